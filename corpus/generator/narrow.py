"""Factors of products in PTX's own types, down to 4 bits, with their scales and sparsity."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from .arrays import Array, random_state, wide

_FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e3m2": 6, "e2m3": 6, "e2m1": 4, "s4": 4, "u4": 4}
BITS |= dict.fromkeys(["e4m3", "e5m2", "s8", "u8"], 8)


@dataclass(frozen=True)
class Coded:
    """A matrix, as each element's bits and as its value."""

    codes: Array
    values: Array


def elements(tag: str, ptx_type: str, *shape: int) -> Coded:
    """Any value of an integer or of a float under 8 bits, and otherwise small whole numbers."""
    random, bits = random_state(tag, shape), BITS[ptx_type]
    if ptx_type in _FLOATS and bits >= 8:
        floats = random.randint(-3, 4, shape).astype(_FLOATS[ptx_type])
        return Coded(floats.view(f"u{bits // 8}"), wide(floats))
    codes = random.randint(0, 1 << bits, shape).astype(np.uint8)
    if ptx_type in _FLOATS:
        return Coded(codes, wide(codes.view(_FLOATS[ptx_type])))
    is_negative = (codes >> (bits - 1) == 1) & ptx_type.startswith("s")
    return Coded(codes, wide(codes) - is_negative * 2.0**bits)


def scales(tag: str, ptx_type: str, *shape: int) -> Coded:
    """Near one, so that sums stay exact."""
    random = random_state(tag, shape)
    if ptx_type == "ue8m0":
        codes = random.randint(126, 129, shape).astype(np.uint8)
        return Coded(codes, wide(codes.view(ml_dtypes.float8_e8m0fnu)))
    codes = (2 * random.randint(0x18, 0x22, shape)).astype(np.uint8)
    return Coded(codes, wide(codes.view(ml_dtypes.float8_e4m3fn)))


def scaled(values: Array, by: Coded) -> Array:
    """Each row in as many equal blocks as it has scales."""
    return np.asarray(values * np.repeat(by.values, values.shape[1] // by.values.shape[1], axis=1))


def pack(codes: Array, bits: int) -> Array:
    """Each row's elements end to end, low bits first, as bytes."""
    spread = (codes[..., None].astype(np.uint64) >> np.arange(bits, dtype=np.uint64)) & 1
    rows = spread.astype(np.uint8).reshape(*codes.shape[:-1], -1)
    return np.packbits(rows, axis=-1, bitorder="little")


def in_bytes(codes: Array, ptx_type: str) -> Array:
    """As the `f8f6f4` kinds have them in registers and in tensor memory."""
    return codes << 2 if ptx_type == "e2m1" else codes


def padded(codes: Array, ptx_type: str) -> Array:
    """As the `f8f6f4` kinds have them in shared memory. The padding is all ones."""
    chunks = pack(codes.reshape(len(codes), -1, 16), BITS[ptx_type])
    ones = [(0, 0), (0, 0), (0, 16 - chunks.shape[2])]
    return np.pad(chunks, ones, constant_values=0xFF).reshape(len(codes), -1)


def sparse(tag: str, stored: Array, unit: float, rising: bool = True) -> tuple[Array, Array]:
    """Spreads rows over twice their length, two units in each four. A tf32 is two units.

    Gives the dense rows, and each row's metadata as bytes.
    """
    random, (rows, length) = random_state(tag, stored.shape), stored.shape
    if unit < 1:
        place = random.randint(0, 2, (rows, length, 1))
        dense = (place == np.arange(2)) * stored[..., None]
        return dense.reshape(rows, -1), pack(np.where(place[..., 0], 0b1110, 0b0100), 4)
    units = stored.reshape(rows, -1, 2, int(unit))
    places = random.rand(rows, units.shape[1], 4).argsort(axis=2)[..., :2]
    places = np.sort(places) if rising else places
    dense = np.zeros((rows, units.shape[1], 4, int(unit)))
    np.put_along_axis(dense, places[..., None], units, axis=2)
    return dense.reshape(rows, -1), pack(places.reshape(rows, -1), 2)
