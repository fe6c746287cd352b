"""`install` and `use`, which import Triton when they are first called."""

import atexit
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from smalti._simulation import Numerics

_installed = ExitStack()
"""It is never closed, but it keeps what `install` has entered from being collected."""


def install(
    target: str | None = None,
    *,
    checks: bool = True,
    numerics: Numerics = "fma",
    keep_going: bool = False,
    allow: Iterable[str] = (),
    autotune: Literal["first", "all"] = "first",
) -> None:
    """From now on the CPU stands in for a GPU, and Triton's and Gluon's kernels run on the simulator.

    `target` defaults to the one in force, else the GPU present, else `sm_90a`. `checks=False` turns
    off the search for races and unwritten memory, and `numerics="hardware"` adds up MMAs as the target's
    tensor cores do. With `keep_going` a launch reports each distinct fault, and it lets those in
    `allow` pass, such as `E0701@kernels.py:42`. Autotuners take their first configuration that fits
    the GPU. With `autotune="all"` they check the others too.
    """
    from . import _triton

    options = _triton.Options.choose(target, checks, numerics, keep_going, allow, autotune)
    _installed.enter_context(_triton.in_force(options))
    atexit.register(options.warn_of_stray_allowances)


@contextmanager
def use(
    target: str | None = None,
    *,
    checks: bool = True,
    numerics: Numerics = "fma",
    keep_going: bool = False,
    allow: Iterable[str] = (),
    autotune: Literal["first", "all"] = "first",
) -> Iterator[None]:
    """As `install`, for a block. Afterwards, the tensors that were on the GPU are plain CPU tensors."""
    from . import _triton

    options = _triton.Options.choose(target, checks, numerics, keep_going, allow, autotune)
    with _triton.in_force(options):
        yield
    options.warn_of_stray_allowances()
