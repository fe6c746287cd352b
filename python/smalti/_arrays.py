"""Arrays on the host, and their bytes as kernels lay them out."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from smalti import _dlpack, _dtypes


class Shaped(Protocol):
    """An array, or a description of one such as `jax.ShapeDtypeStruct`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...


def to_numpy(array: Any) -> NDArray[Any]:
    if hasattr(array, "__dlpack__") and not isinstance(getattr(array, "dtype", None), np.dtype):
        return _dlpack.read(array)
    return np.asarray(array)


def type_of(array: Shaped) -> tuple[str, tuple[int, ...]]:
    """The name of its element type, and its shape."""
    if not isinstance(getattr(array, "dtype", None), np.dtype):
        array = to_numpy(array)
    return _dtypes.name_of(array.dtype), tuple(array.shape)


def _is_packed(dtype: np.dtype[Any]) -> bool:
    """NumPy gives each 4-bit element a byte. Kernels pack them, the first in the low half."""
    return _dtypes.name_of(dtype) in ("i4", "u4")


def to_bytes(array: NDArray[Any]) -> bytes:
    if array.dtype == np.bool_:
        # A view of other bytes can hold any value for true.
        return array.view(np.uint8).astype(np.bool_).tobytes()
    if not _is_packed(array.dtype):
        return array.astype(_dtypes.BY_NAME[_dtypes.name_of(array.dtype)], copy=False).tobytes()
    halves = np.pad(array.ravel().view(np.uint8) & 15, (0, array.size % 2))
    return bytes((halves[0::2] | halves[1::2] << 4).data)


def from_bytes(data: bytearray, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    raw = np.frombuffer(data, np.uint8)
    if _is_packed(dtype):
        raw = np.stack([raw & 15, raw >> 4], axis=-1).ravel()[: math.prod(shape)]
    return raw.view(dtype).reshape(shape)
