"""Reads DLPack tensors. NumPy's own reader refuses bfloat16 and the 8-bit floats."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smalti import _dtypes
from smalti._errors import error

# The CPU's own memory, and what CUDA has pinned of it.
_HOST_DEVICES = (1, 3)

# By DLPack's type code and bits.
_TYPES = {
    **{(0, bits): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"u{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"f{bits}" for bits in (16, 32, 64)},
    (4, 16): "bf16",
    (6, 8): "bool",
    (10, 8): "f8e4m3",
    (12, 8): "f8e5m2",
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("owner_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read(source: Any) -> NDArray[Any]:
    """A copy of a tensor in the host's memory."""
    if source.__dlpack_device__()[0] not in _HOST_DEVICES:
        help = "copy it to the CPU first, or run the kernel where it is with `smalti.torch.call`"
        raise error("input-mismatch", "a tensor isn't in the host's memory", help)
    try:
        capsule = source.__dlpack__(max_version=(1, 1))
    except TypeError:
        capsule = source.__dlpack__()
    # The capsule is only borrowed, so it frees the tensor when this function returns.
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _copy(_Tensor.from_address(address))
    if name != b"dltensor_versioned" or _Versioned.from_address(address).version[0] != 1:
        help = "convert it to a NumPy array first"
        raise error("input-mismatch", "a tensor isn't in version 0 or 1 of DLPack", help)
    return _copy(_Versioned.from_address(address).tensor)


def _copy(tensor: _Tensor) -> NDArray[Any]:
    name = _TYPES.get((tensor.code, tensor.bits))
    if name is None or tensor.lanes != 1:
        message = f"a kernel can't take DLPack's type {tensor.code} of {tensor.bits} bits"
        raise error(
            "input-mismatch", message, f"convert it to one of: {', '.join(_TYPES.values())}"
        )
    dtype, shape = _dtypes.BY_NAME[name], tuple(tensor.shape[: tensor.rank])
    if 0 in shape:
        return np.empty(shape, dtype)
    steps = tensor.strides[: tensor.rank] if tensor.strides else None
    return np.array(_Memory(tensor.data + tensor.byte_offset, shape, steps, dtype.itemsize)).view(
        dtype
    )


class _Memory:
    """Shows NumPy the elements as unsigned integers. With no steps, they are row-major."""

    def __init__(
        self, address: int, shape: tuple[int, ...], steps: list[int] | None, size: int
    ) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "typestr": np.dtype(f"u{size}").str,
            "shape": shape,
            "strides": tuple(step * size for step in steps) if steps else None,
        }
