"""From a kernel's name or file to its results, in one call."""

import os
from collections.abc import Iterable
from typing import Any, Literal

from smalti import _arrays, _native
from smalti._arrays import Shaped
from smalti._errors import error, reporting_memory_errors
from smalti._kernel import Compiled, Kernel, Setting
from smalti._simulation import Numerics

type KernelChoice = str | os.PathLike[str] | Kernel


def compile(
    kernel: KernelChoice,
    /,
    *inputs: Shaped,
    target: str | None = None,
    allow_fallback: bool = True,
    **settings: Setting,
) -> Compiled:
    """Compiles a library kernel, a `.smalti` file or a `Kernel`.

    A library kernel takes its types and shapes from `inputs`. Only library kernels have settings.
    """
    if isinstance(kernel, str) and _is_library_name(kernel):
        kernel = Kernel.library(kernel, *inputs, target=target, **settings)
    else:
        kernel = kernel if isinstance(kernel, Kernel) else Kernel.load(kernel)
        if settings:
            message = f"`{kernel.name}` has no setting `{next(iter(settings))}`"
            raise error("bad-setting", message, "only library kernels have settings")
        if inputs:
            kernel._check_inputs(inputs)
    return kernel.compile(target, allow_fallback=allow_fallback)


def call(
    kernel: KernelChoice,
    /,
    *inputs: Any,
    target: str | None = None,
    allow_fallback: bool = True,
    device: Literal["sim", "gpu"] = "sim",
    checks: bool = True,
    numerics: Numerics = "fma",
    keep_going: bool = False,
    allow: Iterable[str] = (),
    **settings: Setting,
) -> Any:
    """Compiles a kernel, and runs it on NumPy arrays or DLPack tensors in the host's memory.

    Gives the kernel's one output as a NumPy array, or else a tuple of them all. The inputs don't
    change: an `inout` parameter's new value is an output.
    """
    with reporting_memory_errors():
        arrays = [_arrays.to_numpy(array) for array in inputs]
    compiled = compile(kernel, *arrays, target=target, allow_fallback=allow_fallback, **settings)
    outputs = compiled.run(
        *arrays, device=device, checks=checks, numerics=numerics, keep_going=keep_going, allow=allow
    )
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _is_library_name(name: str) -> bool:
    """A misspelt one counts, so that it gets a suggestion."""
    looks_like_path = os.path.exists(name) or any(mark in name for mark in "./\\")
    return name in _native.LIBRARY or not looks_like_path
