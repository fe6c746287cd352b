"""Keeps Pallas's promise that only the latest `wgmma` is still running when a call of it returns.

Pipelines with `delay_release` rely on that. Mosaic's own lowering emits no wait for it, so by the
PTX manual their next copy races with the product before. `lowering="mosaic"` leaves it so.
"""

from collections.abc import Callable
from typing import Any

from .. import _options
from .._internals import llvm, mosaic_lowering_rules, wgmma_p


def register() -> None:
    for rules in mosaic_lowering_rules.values():
        if wgmma_p in rules:
            rules[wgmma_p] = _waiting(rules[wgmma_p])


def _waiting(rule: Callable[..., Any]) -> Callable[..., Any]:
    def waiting(*args: Any, **params: Any) -> Any:
        sums = rule(*args, **params)
        options = _options.current()
        if options and options.lowering == "smalti":
            llvm.InlineAsmOp(
                None, [], "wgmma.wait_group.sync.aligned 1;", "", has_side_effects=True
            )
        return sums

    return waiting
