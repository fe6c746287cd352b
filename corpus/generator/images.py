"""Lays matrices out in registers, shared memory and tensor memory, by our own reading of the manual.

Registers are indexed [register, thread], and tensor memory [column, lane].
"""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, cast
from .narrow import BITS, elements, scaled, scales, sparse

# In the places that an instruction must not read. It is invalid as metadata, and NaN as a scale.
JUNK = 0xFFFFFFFF


@dataclass(frozen=True)
class Form:
    """The types of a product, and its options."""

    a: str
    b: str
    d: str = "f32"
    kind: str = ""
    is_sparse: bool = False
    scale_type: str = ""
    # Along one instruction's K.
    scales: int = 0

    @property
    def is_padded(self) -> bool:
        return self.kind.endswith("f8f6f4")

    @property
    def bits(self) -> int:
        """The room that an element takes."""
        return 8 if self.is_padded else BITS[self.a]

    def depth(self, row_bytes: int = 32) -> int:
        return 8 * row_bytes // self.bits * (2 if self.is_sparse else 1)


class Problem:
    """Operands with K last, and their product."""

    def __init__(self, form: Form, m: int, n: int, k: int, rising: bool = True) -> None:
        a = elements("a", form.a, m, k // 2 if form.is_sparse else k)
        b = elements("b", form.b, n, k)
        self.a, self.b, left, right = a.codes, b.codes, a.values, b.values
        if form.is_sparse:
            unit = {32: 0.5, 4: 2}.get(form.bits, 1)
            left, self.metadata = sparse("places", left, unit, rising)
        if form.scales:
            by_row = scales("a scales", form.scale_type, m, form.scales)
            by_column = scales("b scales", form.scale_type, n, form.scales)
            self.a_scales, self.b_scales = by_row.codes, by_column.codes
            left, right = scaled(left, by_row), scaled(right, by_column)
        self.product = left @ right.T + 0.0


def words(rows: Array) -> Array:
    return np.ascontiguousarray(rows).view(np.uint32)


def factor_fragment(rows: Array) -> Array:
    """From 8 or 16 rows of bytes."""
    tiles = words(rows).reshape(len(rows) // 8, 8, -1, 4)
    return tiles.transpose(2, 0, 1, 3).reshape(-1, 32)


def sum_fragment(rows: Array, ptx_type: str) -> Array:
    """From 16 rows of values."""
    values = cast(rows, ptx_type.replace("s", "i"))
    tiles = words(values).reshape(2, 8, rows.shape[1] // 8, 4, -1)
    return tiles.transpose(2, 0, 4, 1, 3).reshape(-1, 32)


def metadata_fragment(metadata: Array, bits: int, selector: int) -> Array:
    """One register, from the bytes of 16 rows whose elements have so many bits."""
    if bits > 8:
        halves = np.ascontiguousarray(metadata).view(np.uint16)
        held = words(np.stack([halves[:8], halves[8:]], axis=2)).reshape(8, -1)
    else:
        held = np.stack([words(metadata[:8]), words(metadata[8:])], axis=2).reshape(8, -1)
    quads, count = np.full((8, 4), JUNK, np.uint32), held.shape[1]
    quads[:, selector * count : (selector + 1) * count] = held
    return quads.reshape(1, 32)


def _scale_words(codes: Array, byte: int) -> Array:
    spread = np.full((len(codes), 4), 0xFF, np.uint8)
    spread[:, byte : byte + codes.shape[1]] = codes
    return words(spread)[:, 0]


def scale_fragment(codes: Array, byte: int, thread: int) -> Array:
    """One register, from the scales of 16 rows or 8 columns."""
    quads, count = np.full((8, 4), JUNK, np.uint32), len(codes) // 8
    quads[:, thread * count : (thread + 1) * count] = _scale_words(codes, byte).reshape(count, 8).T
    return quads.reshape(1, 32)


def core_matrices(rows: Array) -> tuple[Array, int]:
    """Unswizzled K-major rows of bytes, and their descriptor's two offsets."""
    parts = rows.shape[1] // 16
    image = rows.reshape(-1, 8, parts, 16).transpose(0, 2, 1, 3)
    return words(image.ravel()), 8 << 16 | 8 * parts << 32


def metadata_columns(metadata: Array) -> Array:
    """For each 16 rows, 16 lanes."""
    if metadata.shape[1] == 8:
        return words(metadata).T
    halves = np.ascontiguousarray(metadata).view(np.uint16).reshape(-1, 2, 8, 2)
    return words(halves.transpose(0, 3, 2, 1)).reshape(1, -1)


def scale_columns(codes: Array, byte: int) -> Array:
    """For one quarter of the lanes."""
    held = _scale_words(codes, byte)
    return np.pad(held, (0, -len(held) % 32), constant_values=JUNK).reshape(-1, 32)
