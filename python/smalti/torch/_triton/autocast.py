"""Autocast for two devices, where PyTorch's operators only ever look at the CPU's setting."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from .patches import Patches

_regions: ContextVar[tuple[tuple[str, bool, torch.dtype], ...]] = ContextVar("regions", default=())
"""Each open one's device, and what it has set for that device."""


def _state(device: str) -> tuple[bool, torch.dtype]:
    dtype = torch.get_autocast_dtype(device)
    is_on = torch.is_autocast_enabled(device) and dtype in (torch.float16, torch.bfloat16)
    return is_on, dtype


def _set(is_on: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled("cpu", is_on)
    torch.set_autocast_dtype("cpu", dtype)


def _enter(enter: Any, region: Any) -> Any:
    """A graph is traced for the CPU, so a region for CUDA has a twin for that."""
    entered = enter(region)
    if region.device in ("cpu", "cuda"):
        is_on, dtype = _state(region.device)
        _regions.set((*_regions.get(), (region.device, is_on, dtype)))
        twin = torch.autocast("cpu", dtype if is_on else None, is_on)
        vars(region).setdefault("_smalti_twins", []).append(twin)
        enter(twin)
    return entered


def _exit(exit: Any, region: Any, *failure: Any) -> Any:
    if twins := vars(region).get("_smalti_twins"):
        exit(twins.pop(), *failure)
        _regions.set(_regions.get()[:-1])
    return exit(region, *failure)


def run(function: Callable[..., Any], is_on_gpu: bool, args: Any, kwargs: Any) -> Any:
    """Under the setting of the operands' own device."""
    regions, device = _regions.get(), "cuda" if is_on_gpu else "cpu"
    if not regions or regions[-1][0] == device:
        return function(*args, **kwargs)
    before, own = _state("cpu"), [it[1:] for it in regions if it[0] == device]
    _set(*(own[-1] if own else (False, before[1])))
    try:
        return function(*args, **kwargs)
    finally:
        _set(*before)


def hook(patches: Patches) -> None:
    patches.wrap(torch.autocast, "__enter__", _enter)
    patches.wrap(torch.autocast, "__exit__", _exit)
