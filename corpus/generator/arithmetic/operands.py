"""Operands for the tables: the edges of each type first, then random values."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, random_state
from .formats import FORMATS

LANES = 48


@dataclass(frozen=True)
class Operands:
    width: int
    # The bits that each thread passes as the first operand, as the second, and so on.
    values: list[list[int]]

    def array(self) -> Array:
        return np.array(self.values, f"u{self.width // 8}")


def _by_position(width: int, lanes: list[tuple[int, ...]]) -> Operands:
    return Operands(width, [[v % 2**width for v in row] for row in zip(*lanes, strict=True)])


def _integers(width: int) -> Operands:
    top, random = 1 << (width - 1), random_state("integers", width)
    edges = [0, 1, -1, top, top - 1]
    lanes = [(a, b, b - a, a) for a in edges for b in edges]
    # Ties for the conversions to f32 and f16.
    lanes += [(tie, -7, 3, 5) for tie in [2**24 + 1, 2**24 + 3, -(2**24) - 1, 2049, 65520]]

    def draw() -> int:
        shift = 0 if random.randint(2) else int(random.randint(width))
        return int.from_bytes(random.bytes(width // 8), signed=True) >> shift

    lanes += [(draw(), draw(), draw(), draw()) for _ in range(LANES - len(lanes))]
    return _by_position(width, list(lanes))


def _counts() -> Operands:
    edges = [0, 1, 8, 31, 32, 33, 64]
    pairs = [(a, b) for a in edges for b in [0, 5, 16, 32]]
    pairs += [(n * 7 % 67, n * 5 % 41) for n in range(LANES - len(pairs))]
    # Neighbouring positions hold a bit position and a length, in either order.
    return _by_position(32, [(b, a, b, a) for a, b in pairs])


def _floats(name: str) -> Operands:
    form, random = FORMATS[name], random_state("floats", name)
    # Every one of these is exact in Python's floats.
    ulp, inf, nan = 2.0**-form.mantissa_bits, math.inf, math.nan
    tiny, normal, huge = (float(form.decode(b)) for b in [1, 1 << form.mantissa_bits, form.largest])
    edges: list[tuple[float, float, float]] = [
        *[(0.0, -0.0, 0.0), (-0.0, -0.0, -0.0), (-0.0, 0.0, 1), (1.5, -1.5, 2.25), (3, 3, -9)],
        *[(inf, -inf, 1), (-inf, 0.0, 1), (inf, 2, -inf), (nan, 1, 1), (-2, nan, 1), (nan, nan, 0)],
        *[(huge, huge, -huge), (-huge, -huge, 1), (-huge, 2, huge), (1, 0.0, nan)],
        *[(tiny, tiny, tiny), (-3 * tiny, 0.5, -0.0), (normal, -tiny, tiny), (normal, 0.25, 0.0)],
        *[(1, ulp / 2, 1), (1 + ulp, ulp / 2, 2), (-1, -ulp / 8, 3), (1 + ulp, 1 - ulp, -1)],
        # The product is a tie, which only the tiny addend breaks.
        (1 + ulp, 1.5, -tiny),
    ]
    lanes = [tuple(form.encode(value) for value in edge) for edge in edges]
    while len(lanes) < LANES:
        scaled = random.standard_normal(3) * 2.0 ** random.randint(-3, 4, 3)
        lanes.append(tuple(form.encode(float(value)) for value in scaled))
    return _by_position(form.bits, lanes)


def _to_convert(name: str) -> Operands:
    """Ties and limits of every narrower type, and of the integers."""
    values: list[float] = [
        0.0,
        -0.0,
        math.inf,
        -math.inf,
        math.nan,
        0.5,
        -0.5,
        1.5,
        2.5,
        -2.5,
        -0.7,
    ]
    values += [127.5, -128.5, 255.5, 32767.5, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, -1e19, 2e19]
    values += [448, 464, -480, 57344, 61440, 65504, 65520, -65519, 3.4e38, 1e300, -1e-300, 1e-40]
    values += [2.0**-25, -1.5 * 2**-24, 2.0**-10, 1.5 * 2**-16, math.pi]
    for bits in [2, 3, 7, 10, 23]:
        # In f64 the second is just short of a tie, so that rounding twice gets it wrong.
        values += [1 + 2.0 ** -(bits + 1), -(1 + 3 * 2.0 ** -(bits + 1) - 2.0**-40)]
    encoded = [FORMATS[name].encode(float(value)) for value in values]
    return Operands(FORMATS[name].bits, [encoded, encoded[::-1]])


def _pairs(single: Operands) -> Operands:
    rows = [zip(row, reversed(row), strict=True) for row in single.values]
    return Operands(2 * single.width, [[a | b << single.width for a, b in row] for row in rows])


def _bytes() -> Operands:
    edges = [0x00, 0x80, 0x01, 0x87, 0x08, 0x7B, 0x7C, 0xFC, 0x7E, 0x7F, 0xFF]
    return Operands(8, [edges + [n * 37 % 256 for n in range(LANES - len(edges))]])


_FLOATS = ["f16", "bf16", "f32", "f64"]

OPERANDS: dict[str, Operands] = {
    **{f"i{width}": _integers(width) for width in [16, 32, 64]},
    "count": _counts(),
    **{name: _floats(name) for name in _FLOATS},
    **{f"{name}x2": _pairs(_floats(name)) for name in ["f16", "bf16", "f32"]},
    **{f"from_{name}": _to_convert(name) for name in _FLOATS},
    "from_f16x2": _pairs(_to_convert("f16")),
    "from_f8x2": _pairs(_bytes()),
}
