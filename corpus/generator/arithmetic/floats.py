"""Floating-point instructions. Each answer is worked out from the opcode's modifiers."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction

from .formats import FORMATS, Format, Real, is_nan, is_negative, round_to_integer
from .integers import limits, value_of
from .table import Bits, Instruction

_MODES = ["rn", "rna", "rz", "rm", "rp"]


def _mode(modifiers: list[str]) -> str:
    return next((m.removesuffix("i") for m in modifiers if m.removesuffix("i") in _MODES), "rn")


def _stand_in(value: Real) -> float:
    """A float that acts as `value` does beside a zero, an infinity or a NaN."""
    return value if isinstance(value, float) else -1.0 if value < 0 else 1.0


def _add(a: Real, b: Real, mode: str) -> Real:
    if any(isinstance(x, float) and x != 0 for x in [a, b]):
        return _stand_in(a) + _stand_in(b)
    if total := Fraction(a) + Fraction(b):
        return total
    negative = is_negative(a) if is_negative(a) == is_negative(b) else mode == "rm"
    return -0.0 if negative else 0.0


def _multiply(a: Real, b: Real) -> Real:
    exact = isinstance(a, Fraction) and isinstance(b, Fraction)
    return a * b if exact else _stand_in(a) * _stand_in(b)


def _reciprocal(a: Real) -> Real:
    return math.copysign(math.inf, a) if a == 0 else 1 / a


def _square_root(a: Real) -> Real:
    if a < 0:
        return math.nan
    if isinstance(a, float):
        return a
    scaled = int(a * 4**700)
    root = math.isqrt(scaled)
    # The half stands for whatever lies beyond the last bit, far below any format's precision.
    return Fraction(2 * root + (root * root != scaled), 2**701)


def _extreme(name: str, values: list[Real], modifiers: list[str]) -> Real:
    numbers = [value for value in values if not is_nan(value)]
    if not numbers or ("NaN" in modifiers and len(numbers) < len(values)):
        return math.nan
    return (min if name == "min" else max)(numbers, key=lambda x: (x, not is_negative(x)))


def _exact(name: str, x: list[Real], modifiers: list[str]) -> Real:
    mode = _mode(modifiers)
    operations: dict[str, Callable[[], Real]] = {
        "add": lambda: _add(x[0], x[1], mode),
        "sub": lambda: _add(x[0], -x[1], mode),
        "mul": lambda: _multiply(x[0], x[1]),
        "fma": lambda: _add(_multiply(x[0], x[1]), x[2], mode),
        "div": lambda: _multiply(x[0], _reciprocal(x[1])),
        "rcp": lambda: _reciprocal(x[0]),
        "sqrt": lambda: _square_root(x[0]),
        "abs": lambda: -x[0] if is_negative(x[0]) else x[0],
        "neg": lambda: -x[0],
        "min": lambda: _extreme("min", x, modifiers),
        "max": lambda: _extreme("max", x, modifiers),
    }
    return operations[name]()


def _finish(value: Real, form: Format, modifiers: list[str]) -> Bits:
    if "sat" in modifiers:
        value = 0.0 if is_nan(value) else min(max(value, 0.0), 1.0)
    if "relu" in modifiers and value < 0:
        value = 0.0
    bits = form.encode(value, _mode(modifiers), finite="satfinite" in modifiers)
    if "ftz" in modifiers:
        bits = form.flush(bits)
    everything = 2 * form.sign - 1
    if is_nan(value):
        return Bits(bits, form.nan)
    # The manual doesn't say which zero a clamp gives.
    clamped = "sat" in modifiers or "relu" in modifiers
    return Bits(bits, everything ^ form.sign if clamped and bits & ~form.sign == 0 else everything)


def _read(bits: int, form: Format, modifiers: list[str]) -> Real:
    bits %= 2 * form.sign
    return form.decode(form.flush(bits) if "ftz" in modifiers else bits)


def _pack(parts: list[Bits], width: int) -> Bits:
    return Bits(
        sum(part.value << width * index for index, part in enumerate(parts)),
        sum(part.known << width * index for index, part in enumerate(parts)),
    )


def arithmetic(opcode: str) -> Instruction:
    name, *modifiers, kind = opcode.split(".")
    form, count = FORMATS[kind.removesuffix("x2")], 1 + kind.endswith("x2")

    def element(operands: tuple[int, ...], shift: int) -> Bits:
        values = [_read(bits >> shift, form, modifiers) for bits in operands]
        return _finish(_exact(name, values, modifiers), form, modifiers)

    def evaluate(*operands: int) -> Bits:
        return _pack([element(operands, form.bits * n) for n in range(count)], form.bits)

    arity = {"fma": 3, "rcp": 1, "sqrt": 1, "abs": 1, "neg": 1}.get(name, 2)
    return Instruction(opcode, form.bits * count, [kind] * arity, evaluate)


def comparison(test: str, kind: str) -> Instruction:
    form = FORMATS[kind]

    def evaluate(*operands: int) -> int:
        a, b = (form.decode(bits) for bits in operands)
        if is_nan(a) or is_nan(b):
            return test == "nan" or test.endswith("u")
        return test == "num" or (test != "nan" and bool(getattr(operator, test[:2])(a, b)))

    text = f"{{ .reg .pred p; setp.{test}.{kind} p, %1, %2; selp.u32 %0, 1, 0, p; }}"
    return Instruction(text, 32, [kind, kind], evaluate)


def to_integer(opcode: str) -> Instruction:
    _, *modifiers, target, source = opcode.split(".")
    (low, high), width = limits(target), int(target[1:])

    def evaluate(bits: int) -> int:
        value = _read(bits, FORMATS[source], modifiers)
        if is_nan(value):
            return 1 << (width - 1) if source == "f64" or width == 64 else 0
        return round_to_integer(Fraction(min(max(value, low), high)), _mode(modifiers))

    return Instruction(opcode, 32 if width == 8 else width, [f"from_{source}"], evaluate)


def from_integer(opcode: str) -> Instruction:
    _, *modifiers, target, source = opcode.split(".")

    def evaluate(bits: int) -> Bits:
        return _finish(Fraction(value_of(bits, source)), FORMATS[target], modifiers)

    return Instruction(opcode, FORMATS[target].bits, [f"i{source[1:]}"], evaluate)


def conversion(opcode: str) -> Instruction:
    """From one floating-point type to another, or to a whole number of the same type."""
    _, *modifiers, target, source = opcode.split(".")
    to, of = FORMATS[target.removesuffix("x2")], FORMATS[source.removesuffix("x2")]

    def element(bits: int) -> Bits:
        value = _read(bits, of, modifiers)
        if isinstance(value, Fraction) and any(
            m in modifiers for m in ["rni", "rzi", "rmi", "rpi"]
        ):
            value = Fraction(round_to_integer(value, _mode(modifiers))) or 0.0 * _stand_in(value)
        return _finish(value, to, modifiers)

    def as_tf32(bits: int) -> Bits:
        # Only the upper 19 bits are the number, so a NaN there is the manual's to choose.
        rounded = element(bits)
        return Bits(rounded.value << 13, 0 if is_nan(of.decode(bits)) else rounded.known << 13)

    if target == "tf32":
        return Instruction(opcode, 32, ["from_f32"], as_tf32)
    if not target.endswith("x2"):
        return Instruction(opcode, to.bits, [f"from_{source}"], element)
    if source == "f32":
        return Instruction(
            opcode,
            2 * to.bits,
            ["from_f32"] * 2,
            lambda a, b: _pack([element(b), element(a)], to.bits),
        )
    operand = "from_f8x2" if of.bits == 8 else f"from_{source}"
    return Instruction(
        opcode,
        2 * to.bits,
        [operand],
        lambda a: _pack([element(a), element(a >> of.bits)], to.bits),
    )
