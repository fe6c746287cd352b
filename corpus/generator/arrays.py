"""Element types and repeatable inputs."""

import zlib
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i16": np.dtype(np.int16),
    "u16": np.dtype(np.uint16),
    "i32": np.dtype(np.int32),
    "u32": np.dtype(np.uint32),
    "i64": np.dtype(np.int64),
    "u64": np.dtype(np.uint64),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}


def dtype_name(array: Array) -> str:
    return next(name for name, dtype in DTYPES.items() if dtype == array.dtype)


def cast(array: Array, dtype: str) -> Array:
    return np.ascontiguousarray(array).astype(DTYPES[dtype])


def wide(array: Array) -> Array:
    return array.astype(np.float64)


def random_state(*key: object) -> np.random.RandomState:
    """The legacy generator, because NumPy promises never to change its stream."""
    return np.random.RandomState(zlib.crc32(repr(key).encode()))


def integers(tag: str, dtype: str, *shape: int, low: int = -3, high: int = 3) -> Array:
    """Whole numbers from `low` to `high`. Small ones make sums exact in any order.

    Equal arguments give equal values, so that related cases share their files.
    """
    return cast(random_state(tag, shape).randint(low, high + 1, shape, dtype=np.int64), dtype)


def normal(tag: str, dtype: str, *shape: int) -> Array:
    return cast(random_state(tag, shape).standard_normal(shape), dtype)


def product(a: Array, b: Array, dtype: str) -> Array:
    """`a @ b`, rounded once."""
    return cast(wide(a) @ wide(b) + 0.0, dtype)


def softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _overlap(array: Array, start: list[int], box: list[int]) -> tuple[Any, Any]:
    """The part of a box that lies inside an array, as an index into each."""
    inside = [(max(s, 0), min(s + b, n)) for s, b, n in zip(start, box, array.shape, strict=True)]
    in_array = tuple(slice(low, high) for low, high in inside)
    in_box = tuple(slice(low - s, high - s) for (low, high), s in zip(inside, start, strict=True))
    return in_array, in_box


def read_box(array: Array, start: list[int], box: list[int]) -> Array:
    """The box at `start`, with zeros where it leaves the array."""
    in_array, in_box = _overlap(array, start, box)
    tile = np.zeros(box, array.dtype)
    tile[in_box] = array[in_array]
    return tile


def write_box(array: Array, start: list[int], tile: Array) -> Array:
    """A copy of `array` with `tile` at `start`, less what would leave the array."""
    in_array, in_box = _overlap(array, start, list(tile.shape))
    result = array.copy()
    result[in_array] = tile[in_box]
    return result
