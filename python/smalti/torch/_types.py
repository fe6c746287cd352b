"""Element types and shapes, between PyTorch's and a kernel's.

PyTorch has no tensors of elements narrower than a byte, so those are packed along the last axis.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from smalti import _dtypes
from smalti._errors import Error, error, of_kind
from smalti._kernel import Kernel, Param

BY_NAME = {
    "bool": torch.bool,
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    "f4e2m1": torch.float4_e2m1fn_x2,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "f8e8m0": torch.float8_e8m0fnu,
    "bf16": torch.bfloat16,
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
}
_NAMES = {dtype: name for name, dtype in BY_NAME.items()}
_PER_BYTE = {"f4e2m1": 2, "i4": 2, "u4": 2, "u2": 4}

type ArrayType = tuple[str, tuple[int, ...]]


class TensorType(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]


def array_type(dtype: Any, shape: Sequence[int]) -> ArrayType:
    """What a kernel calls a tensor's type, and its shape in single elements."""
    if (name := _NAMES.get(dtype)) is None:
        help = f"convert it to one of: {', '.join(map(str, _NAMES))}"
        raise error("input-mismatch", f"a kernel can't take a tensor of {dtype}", help)
    if name in _PER_BYTE:
        *outer, last = shape or (1,)
        return name, (*outer, last * _PER_BYTE[name])
    return name, tuple(shape)


def tensor_type(param: Param) -> TensorType:
    name = _dtypes.name_of(param.dtype)
    if name not in _PER_BYTE:
        return TensorType(BY_NAME[name], param.shape)
    count = _PER_BYTE[name]
    if not param.shape or param.shape[-1] % count:
        message = f"`{param.name}` is {name}{list(param.shape)}, whose rows aren't whole bytes"
        raise error("input-mismatch", message, f"make its last axis a multiple of {count}")
    return TensorType(BY_NAME.get(name, torch.uint8), (*param.shape[:-1], param.shape[-1] // count))


def with_help_for_tensors(refusal: Error) -> Error:
    """The library says how to convert an array in NumPy."""
    advice = rf"convert it to ({'|'.join(BY_NAME)}); in NumPy, .*"
    report = re.sub(advice, lambda it: f"convert it with `.to({BY_NAME[it[1]]})`", refusal.report)
    return of_kind(refusal.code, refusal.kind, report)


def check_inputs(kernel: Kernel, given: Sequence[TensorType]) -> None:
    if len(given) != len(kernel.inputs):
        kernel._native.check_inputs([array_type(*it) for it in given])
    for param, (dtype, shape) in zip(kernel.inputs, given, strict=True):
        if (dtype, shape) == (wanted := tensor_type(param)):
            continue
        message = (
            f"`{param.name}` is {dtype}{list(shape)}, "
            f"but `{kernel.name}` takes {wanted.dtype}{list(wanted.shape)}"
        )
        if wanted.shape != param.shape:
            help = "pack its elements along the last axis, from the low bits of each byte"
        elif dtype != wanted.dtype:
            help = f"convert it with `.to({wanted.dtype})`"
        else:
            help = "pass a tensor of that shape, or change the kernel's sizes"
        raise error("input-mismatch", message, help)
