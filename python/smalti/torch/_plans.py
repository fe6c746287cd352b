"""From a request and its tensors' types to a compiled kernel."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from smalti import _native
from smalti._errors import Error, error
from smalti._kernel import Compiled, Kernel, _spell
from smalti._targets import platform_of

from . import _types
from ._request import Request
from ._types import TensorType

MOST_PLANS = 1024
TRANSPOSES = ("transpose_a", "transpose_b")


@dataclass(frozen=True, eq=False)
class Plan:
    compiled: Compiled
    params: tuple[tuple[str, TensorType], ...]
    """Each parameter's access, and the type of its tensor."""


def is_set(request: Request, setting: str) -> bool:
    return _spell(request.settings.get(setting, False)) == "true"


def plan_for(
    request: Request, inputs: Sequence[Tensor], target: str | None, gpu: int | None
) -> tuple[Plan, Sequence[Tensor]]:
    """Also gives the tensors to pass. `gpu` is the ordinal of the one that they are on, if any."""
    if request.kernel == "matmul" and len(inputs) == 2 and platform_of(target or "") == "cuda":
        # It reads a transposed operand as it lies, so `x @ w.T` copies nothing.
        turns = [it.ndim > 1 and not it.is_contiguous() and it.mT.is_contiguous() for it in inputs]
        if any(turns):
            turned = [it.mT if turn else it for it, turn in zip(inputs, turns, strict=True)]
            flipped = tuple(name for name, turn in zip(TRANSPOSES, turns, strict=True) if turn)
            # Any error should be about the tensors as the caller has them.
            with contextlib.suppress(Error):
                return _plan(request, None, types_of(turned), target, gpu, flipped), turned
    own = None if request.is_from_library else request.own_kernel()
    return _plan(request, own, types_of(inputs), target, gpu), inputs


def types_of(tensors: Sequence[Tensor]) -> tuple[TensorType, ...]:
    return tuple(TensorType(it.dtype, tuple(map(int, it.shape))) for it in tensors)


def kernel_for(
    request: Request,
    types: Sequence[TensorType],
    target: str | None,
    gpu: int | None = None,
    flipped: Sequence[str] = (),
) -> Kernel:
    """Checks that it takes tensors of these types."""
    if request.is_from_library:
        settings = request.settings | {name: not is_set(request, name) for name in flipped}
        spelt = [(key, _spell(value)) for key, value in settings.items()]
        arrays = [_types.array_type(*it) for it in types]
        try:
            return Kernel(_native.Kernel.library(request.kernel, arrays, spelt, target, gpu))
        except Error as refusal:
            raise _types.with_help_for_tensors(refusal) from None
    own = request.own_kernel()
    kernel = own.kernel if isinstance(own, Compiled) else own
    if request.settings:
        message = f"`{kernel.name}` has no setting `{next(iter(request.settings))}`"
        raise error("bad-setting", message, "only library kernels have settings")
    _types.check_inputs(kernel, types)
    return kernel


@functools.lru_cache(maxsize=MOST_PLANS)
def _plan(
    request: Request,
    own: Kernel | Compiled | None,
    types: tuple[TensorType, ...],
    target: str | None,
    gpu: int | None,
    flipped: tuple[str, ...] = (),
) -> Plan:
    if gpu is not None and target is None:
        target = _native.target_of_gpu(gpu)
    kernel = kernel_for(request, types, target, gpu, flipped)
    if isinstance(own, Compiled):
        compiled = own
    else:
        allow_fallback = request.options.get("allow_fallback", True)
        compiled = kernel.compile(target, allow_fallback=allow_fallback)
    return Plan(compiled, tuple((it.access, _types.tensor_type(it)) for it in kernel.params))
