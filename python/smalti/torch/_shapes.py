"""The outputs' types while PyTorch traces, when sizes may be symbols."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smalti._kernel import _spell

from . import _plans, _types
from ._request import Request
from ._types import TensorType


def outputs_of(request: Request, inputs: Sequence[Tensor]) -> list[TensorType]:
    from torch.fx.experimental.symbolic_shapes import is_concrete_int

    is_fixed = all(is_concrete_int(size) for it in inputs for size in it.shape)
    if not is_fixed and (found := _by_rule(request, inputs)):
        return [found]
    # Reading a symbol's value makes the graph hold for that value alone.
    kernel = _plans.kernel_for(request, _plans.types_of(inputs), request.options.get("target"))
    return [_types.tensor_type(param) for param in kernel.outputs]


def _by_rule(request: Request, inputs: Sequence[Tensor]) -> TensorType | None:
    """One graph then serves every size. Wrong shapes are refused when the kernel is built, at run time."""
    if not inputs or inputs[0].dtype == torch.float4_e2m1fn_x2:
        return None
    dtype = inputs[0].dtype
    shapes: list[list[Any]] = [list(it.shape) for it in inputs]
    match request.kernel, shapes:
        case "softmax" | "rmsnorm" | "attention", [x, *_]:
            return TensorType(dtype, tuple(x))
        case "matmul", [[*batch, _, _] as a, [*_, _, _] as b]:
            turns_a, turns_b = (_plans.is_set(request, it) for it in _plans.TRANSPOSES)
            return TensorType(dtype, (*batch, a[-1 if turns_a else -2], b[-2 if turns_b else -1]))
        case "scaled_matmul", [[*rows, _], [*_, columns, _], _, _]:
            return TensorType(torch.bfloat16, (*rows, columns))
        case "transpose", [x]:
            axes = _axes(request, "perm", len(x), range(len(x))[::-1])
            return TensorType(dtype, tuple(x[axis] for axis in axes)) if axes else None
        case "gather", [x, indices] if len(x) == len(indices):
            # PyTorch never makes a symbol of a size of 1, which is what broadcasts.
            axes = _axes(request, "axis", len(x), [0])
            sizes = [
                own if axis not in axes and isinstance(size, int) and size == 1 else size
                for axis, (own, size) in enumerate(zip(x, indices, strict=True))
            ]
            return TensorType(dtype, tuple(sizes)) if axes else None
    return None


def _axes(request: Request, setting: str, rank: int, default: Sequence[int]) -> list[int]:
    """Empty if the setting isn't a list of axes."""
    try:
        words = _spell(request.settings.get(setting, list(default))).split(",")
        return [range(rank)[int(word)] for word in words]
    except (ValueError, IndexError):
        return []
