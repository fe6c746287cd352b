"""Turns a launch's arguments into the parameters of its PTX, as Triton's launcher for CUDA does."""

import operator
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from smalti._errors import error

from . import internals, storages

_TF32 = 11


class Tensor(NamedTuple):
    """What a pointer may reach."""

    name: str
    address: int
    element_bytes: int
    shape: Sequence[int]
    strides: Sequence[int]
    poison_bytes: int
    storage: Any


class Descriptor(NamedTuple):
    """A tensor map. Axes are listed outermost first, and strides count elements."""

    base: Tensor
    element_type: int
    shape: Sequence[int]
    strides: Sequence[int]
    box_shape: Sequence[int]
    swizzle_bytes: int
    nan_fill: bool
    element_strides: Sequence[int] | None
    corners: tuple[Sequence[int], Sequence[int]] | None


class Address(bytes):
    """A pointer that was given as a number."""


type Parameter = bytes | Tensor | Descriptor


def scalar(kind: str, value: Any) -> bytes:
    """`kind` is Triton's name for its type."""
    if kind[0] in "iu":
        size = (int(kind[1:]) + 7) // 8
        return (operator.index(value) % (1 << 8 * size)).to_bytes(size, "little")
    if kind == "fp64":
        return struct.pack("<d", value)
    if kind == "fp16":
        return struct.pack("<e", value)
    # The native format gives infinity where the standard one raises.
    single = struct.pack("f", value)
    return single[2:] if kind == "bf16" else single


def pointer(name: str, value: Any) -> bytes | Tensor:
    if value is None or isinstance(value, int):
        return Address(scalar("u64", value)) if value else scalar("u64", 0)
    # `triton.reinterpret` wraps a tensor.
    tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    if not isinstance(tensor, torch.Tensor) and hasattr(value, "data_ptr"):
        return Address(scalar("u64", value.data_ptr()))
    storage = storages.of(tensor)
    if tensor is None or storage is None:
        raise error(
            "bad-arguments",
            f"`{name}` is not a tensor in the simulated GPU's memory",
            'make it with `device="cuda"` after `smalti.torch.install`',
        )
    storages.expose(tensor)
    address, size, shape = tensor.data_ptr(), tensor.element_size(), tensor.shape
    strides = tensor.stride()
    end = address + size * (1 + sum((count - 1) * step for count, step in zip(shape, strides)))
    if address and end > storage.data_ptr() + storage.nbytes():
        raise error(
            "bad-arguments",
            f"`{name}` reaches past its storage, which has {storage.nbytes()} bytes",
            "don't free or shrink the storage of a tensor that a kernel uses",
        )
    poison = storages.poison_bytes(storage, tensor.dtype)
    return Tensor(name, address, size, shape, strides, poison, storage)


def _descriptor(name: str, value: Any, form: dict[str, Any] | None) -> Iterator[Parameter]:
    """`form` is what the compiler has chosen for its tensor map, unless the target has no TMA."""
    base = pointer(name, value.base)
    if form is None:
        yield base
        yield from (scalar("i64", size) for size in (*value.shape, *value.strides))
        yield from (scalar("i1", flag) for flag in internals.descriptor_flags(value))
    else:
        assert isinstance(base, Tensor)
        *box, row = form["block_size"]
        is_im2col = form.get("is_im2col", False)
        yield Descriptor(
            base,
            _TF32 if internals.rounds_to_tf32(value) else form["elem_type"],
            value.shape,
            value.strides,
            # Triton counts padded values, and a launch counts their bytes.
            [*box, row // 2 if form["fp4_padded"] else row],
            form["swizzle"] and 16 << form["swizzle"],
            value.padding == "nan",
            value.element_strides if is_im2col else None,
            (value.pixel_box_lower_corner, value.pixel_box_upper_corner) if is_im2col else None,
        )
    shape = internals.descriptor_shape(value, form)
    yield from (scalar("i32", size) for size in shape)
    yield from (scalar("i64", stride) for stride in value.strides)


def flatten(name: str, kind: Any, value: Any, forms: Iterator[dict[str, Any]]) -> list[Parameter]:
    """The parameters for one argument. `forms` has one for each tensor map that is still to come."""
    if isinstance(kind, tuple):
        names = [f".{it}" for it in getattr(value, "_fields", ())]
        names = names or [f"[{at}]" for at in range(len(kind))]
        parts = zip(names, kind, value, strict=True)
        return [
            it for part, kind, value in parts for it in flatten(name + part, kind, value, forms)
        ]
    if kind == "constexpr":
        return []
    if kind[0] == "*":
        return [pointer(name, value)]
    if kind.startswith("tensordesc"):
        return list(_descriptor(name, value, next(forms, None)))
    if kind[0] in "iu" or kind in ("fp16", "bf16", "fp32", "f32", "fp64"):
        return [scalar(kind, value)]
    raise error(
        "bad-arguments",
        f"`{name}` has the type `{kind}`, which smalti can't pass to a kernel",
        "pass a tensor, a number, a `TensorDescriptor` or a tuple of them",
    )
