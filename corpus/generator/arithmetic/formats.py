"""Binary floating-point formats, and rounding to them from exact rationals."""

import math
from dataclasses import dataclass
from fractions import Fraction

# Zeros, infinities and NaN are floats, and every other number is a `Fraction`.
Real = Fraction | float


def is_negative(value: Real) -> bool:
    return math.copysign(1, value) < 0 if isinstance(value, float) else value < 0


def is_nan(value: Real) -> bool:
    return isinstance(value, float) and math.isnan(value)


def round_to_integer(value: Fraction, mode: str) -> int:
    """`mode` is PTX's: `rn`, `rna`, `rz`, `rm` or `rp`."""
    if mode == "rna":
        return math.trunc(value + Fraction(-1 if value < 0 else 1, 2))
    results = {
        "rn": round(value),
        "rz": math.trunc(value),
        "rm": math.floor(value),
        "rp": math.ceil(value),
    }
    return results[mode]


@dataclass(frozen=True)
class Format:
    exponent_bits: int
    mantissa_bits: int
    has_infinity: bool = True

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def sign(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def largest(self) -> int:
        """The bits of the largest finite number."""
        return self.sign - 1 - (1 << self.mantissa_bits if self.has_infinity else 1)

    @property
    def nan(self) -> int:
        """The bits that every quiet NaN has."""
        payload = (1 << (self.mantissa_bits - 1)) - 1 if self.has_infinity else 0
        return self.sign - 1 - payload

    def flush(self, bits: int) -> int:
        return bits & self.sign if (bits & ~self.sign) >> self.mantissa_bits == 0 else bits

    def decode(self, bits: int) -> Real:
        sign, magnitude = -1 if bits & self.sign else 1, bits & (self.sign - 1)
        if magnitude == 0:
            return sign * 0.0
        if magnitude > self.largest:
            infinite = self.has_infinity and magnitude == self.largest + 1
            return sign * math.inf if infinite else math.nan
        exponent = max(magnitude >> self.mantissa_bits, 1)
        significand = magnitude - ((exponent - 1) << self.mantissa_bits)
        return sign * significand * Fraction(2) ** (exponent - self.bias - self.mantissa_bits)

    def encode(self, value: Real, mode: str = "rn", finite: bool = False) -> int:
        """Rounds once. With `finite`, what would be infinite is the largest number instead."""
        if is_nan(value):
            return self.nan
        sign = self.sign if is_negative(value) else 0
        if value == 0:
            return sign
        if abs(value) == math.inf:
            return sign | (self.largest + (not finite))
        exact = Fraction(value)
        exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
        exponent = max(exponent - (abs(exact) < Fraction(2) ** exponent), 1 - self.bias)
        units = round_to_integer(exact / Fraction(2) ** (exponent - self.mantissa_bits), mode)
        magnitude = abs(units) + ((exponent + self.bias - 1) << self.mantissa_bits)
        towards_zero = mode in ["rz", "rp" if sign else "rm"]
        return sign | min(magnitude, self.largest + (not finite and not towards_zero))


FORMATS = {
    "f64": Format(11, 52),
    "f32": Format(8, 23),
    "tf32": Format(8, 10),
    "f16": Format(5, 10),
    "bf16": Format(8, 7),
    "e5m2": Format(5, 2),
    "e4m3": Format(4, 3, has_infinity=False),
}
