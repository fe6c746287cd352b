"""Integer and bit instructions."""

import math
import operator
from collections.abc import Callable, Iterator
from fractions import Fraction

from .table import Instruction


def limits(kind: str) -> tuple[int, int]:
    span = 1 << int(kind[1:])
    return (-span // 2, span // 2 - 1) if kind[0] == "s" else (0, span - 1)


def value_of(bits: int, kind: str) -> int:
    """The low bits, read as a type such as `s8` or `u32`."""
    low, high = limits(kind)
    return (bits - low) % (high - low + 1) + low


def _clamp(value: int, kind: str) -> int:
    low, high = limits(kind)
    return min(max(value, low), high)


def _fields(bits: int, kind: str) -> list[int]:
    return [value_of(bits >> shift, kind) for shift in range(0, 32, int(kind[1:]))]


def _typed(
    name: str, kind: str, shape: str, function: Callable[..., int], width: int | None = None
) -> Instruction:
    """`shape` has a `v` for each value of the type, and an `n` for each count of bits."""
    operands = [f"i{kind[1:]}" if letter == "v" else "count" for letter in shape]

    def evaluate(*bits: int) -> int:
        pairs = zip(bits, shape, strict=True)
        return function(*(value_of(b, kind) if letter == "v" else b for b, letter in pairs))

    text = name if "%" in name else f"{name}.{kind}"
    return Instruction(text, width or int(kind[1:]), operands, evaluate)


def _extract(value: int, position: int, length: int, kind: str) -> int:
    return value_of(value >> position, f"{kind[0]}{length}") if length else 0


def _divisions(kind: str) -> Iterator[Instruction]:
    bits = kind[1:]

    def divisor(b: int) -> int:
        return b & ~3 | 2

    # The divisor is made neither 0 nor -1, for which the manual leaves results open.
    setup = f"{{ .reg .b{bits} t; and.b{bits} t, %2, -4; or.b{bits} t, t, 2;"
    divide = f"{setup} div.{kind} %0, %1, t; }}"
    yield _typed(divide, kind, "vv", lambda a, b: math.trunc(Fraction(a, divisor(b))))
    if kind[0] == "u":
        yield _typed(f"{setup} rem.{kind} %0, %1, t; }}", kind, "vv", lambda a, b: a % divisor(b))


def _numeric(kind: str) -> Iterator[Instruction]:
    width = int(kind[1:])
    yield _typed("mul.hi", kind, "vv", lambda a, b: a * b >> width)
    yield _typed("mad.hi", kind, "vvv", lambda a, b, c: (a * b >> width) + c)
    yield _typed("min", kind, "vv", min)
    yield _typed("max", kind, "vv", max)
    yield _typed("shr", kind, "vn", operator.rshift)
    yield _typed(f"set.lt.u32.{kind} %0, %1, %2;", kind, "vv", lambda a, b: -(a < b), 32)
    yield from _divisions(kind)
    if width < 64:
        yield _typed("mul.wide", kind, "vv", operator.mul, 2 * width)
    if kind[0] == "s":
        yield _typed("sub", kind, "vv", operator.sub)
        yield _typed("mad.lo", kind, "vvv", lambda a, b, c: a * b + c)
        yield _typed("abs", kind, "v", abs)
        yield _typed("neg", kind, "v", operator.neg)
    if width > 16:
        yield _typed("sad", kind, "vvv", lambda a, b, c: abs(a - b) + c)
        yield _typed("bfind", kind, "v", lambda a: max(a, ~a).bit_length() - 1, 32)
        yield _typed("bfe", kind, "vnn", lambda a, at, length: _extract(a, at, length, kind))


def _insert(a: int, b: int, position: int, length: int) -> int:
    field = ((1 << length) - 1) << position
    return b & ~field | a << position & field


def _bitwise(width: int) -> Iterator[Instruction]:
    kind = f"b{width}"
    yield _typed("shl", kind, "vn", operator.lshift)
    yield _typed("cnot", kind, "v", operator.not_)
    yield _typed("popc", kind, "v", int.bit_count, 32)
    yield _typed("clz", kind, "v", lambda a: width - a.bit_length(), 32)
    yield _typed("brev", kind, "v", lambda a: int(f"{a:0{width}b}"[::-1], 2))
    yield _typed("bfi", kind, "vvnn", _insert)


def _permute(a: int, b: int, selectors: int) -> int:
    source = _fields(a, "s8") + _fields(b, "s8")
    chosen = [source[n % 8] >> (7 if n & 8 else 0) for n in _fields(selectors, "u4")[:4]]
    return int.from_bytes(bytes(byte % 256 for byte in chosen), "little")


def _dot(a: list[int], b: list[int]) -> int:
    return sum(x * y for x, y in zip(a, b, strict=True))


def _halves(function: Callable[[int, int], int], kind: str) -> Callable[[int, int], int]:
    def evaluate(a: int, b: int) -> int:
        low, high = map(function, _fields(a, kind), _fields(b, kind))
        return high << 16 | low % 2**16

    return evaluate


def _words() -> Iterator[Instruction]:
    def word(opcode: str, shape: str, function: Callable[..., int]) -> Instruction:
        return Instruction(opcode, 32, ["i32" if s == "v" else "count" for s in shape], function)

    yield _typed("add.sat", "s32", "vv", lambda a, b: _clamp(a + b, "s32"))
    yield _typed("sub.sat", "s32", "vv", lambda a, b: _clamp(a - b, "s32"))
    yield _typed("min.relu", "s32", "vv", lambda a, b: max(min(a, b), 0))
    yield _typed("szext.clamp", "s32", "vn", lambda a, n: _extract(a, 0, n, "s32"))
    yield _typed("szext.wrap", "u32", "vn", lambda a, n: _extract(a, 0, n % 32, "u32"))
    yield word("bmsk.clamp.b32", "nn", lambda at, length: ((1 << length) - 1) << at)
    yield word("shf.l.wrap.b32", "vvn", lambda a, b, n: (b << 32 | a) << n % 32 >> 32)
    yield word("shf.l.clamp.b32", "vvn", lambda a, b, n: (b << 32 | a) << min(n, 32) >> 32)
    yield word("shf.r.wrap.b32", "vvn", lambda a, b, n: (b << 32 | a) >> n % 32)
    yield word("shf.r.clamp.b32", "vvn", lambda a, b, n: (b << 32 | a) >> min(n, 32))
    yield word("prmt.b32", "vvv", _permute)
    yield word("lop3.b32 %0, %1, %2, %3, 0xCA;", "vvv", lambda a, b, c: a & b | ~a & c)
    yield word("slct.b32.s32", "vvv", lambda a, b, c: b if c >> 31 else a)
    yield word("mul24.lo.s32", "vv", lambda a, b: value_of(a, "s24") * value_of(b, "s24"))
    yield word("mul24.hi.u32", "vv", lambda a, b: value_of(a, "u24") * value_of(b, "u24") >> 16)
    yield word("dp4a.s32.u32", "vvv", lambda a, b, c: _dot(_fields(a, "s8"), _fields(b, "u8")) + c)
    yield word(
        "dp2a.hi.u32.s32", "vvv", lambda a, b, c: _dot(_fields(a, "u16"), _fields(b, "s8")[2:]) + c
    )
    yield word("add.s16x2", "vv", _halves(operator.add, "s16"))
    yield word("min.s16x2", "vv", _halves(min, "s16"))
    yield word("max.u16x2", "vv", _halves(max, "u16"))


def _carries() -> Iterator[Instruction]:
    def upper(first: str, second: str, function: Callable[..., int]) -> Instruction:
        return _typed(f"{{ .reg .u32 t; {first}; {second}; }}", "u32", "vvv", function)

    add, subtract = "add.cc.u32 t, %1, %2", "sub.cc.u32 t, %1, %2"
    yield upper(add, "addc.u32 %0, %3, %1", lambda a, b, c: c + a + (a + b >> 32))
    yield upper(subtract, "subc.u32 %0, %3, %1", lambda a, b, c: c - a - (a < b))
    yield upper(
        "mad.lo.cc.u32 t, %1, %2, %3", "madc.hi.u32 %0, %1, %2, 0", lambda a, b, c: a * b + c >> 32
    )


def _resize(opcode: str) -> Instruction:
    """The result goes to a register of at least 32 bits, which extends it by its own sign."""
    *modifiers, target, source = opcode.split(".")
    narrow = _clamp if "sat" in modifiers else value_of
    operand = f"i{max(int(source[1:]), 32)}"
    width = max(int(target[1:]), 32)
    return Instruction(opcode, width, [operand], lambda a: narrow(value_of(a, source), target))


def _packed(kind: str) -> Instruction:
    size = int(kind[1:])

    def evaluate(a: int, b: int, rest: int = 0) -> int:
        upper, lower = (_clamp(value_of(x, "s32"), kind) % (1 << size) for x in [a, b])
        return (rest << size | upper) << size | lower

    if size == 16:
        return Instruction(f"cvt.pack.sat.{kind}.s32", 32, ["i32"] * 2, evaluate)
    return Instruction(f"cvt.pack.sat.{kind}.s32.b32", 32, ["i32"] * 3, evaluate)


def numeric() -> list[Instruction]:
    return [each for sign in "su" for width in [16, 32, 64] for each in _numeric(f"{sign}{width}")]


def bits() -> list[Instruction]:
    resizes = "s32.s8 u32.s16 s8.u32 u16.s64 s64.s32 s64.u32 u64.s8"
    resizes += " sat.s8.s32 sat.u8.s32 sat.s16.u32 sat.u32.s32 sat.s32.s64 sat.s64.u64"
    return [
        *_bitwise(32),
        *_bitwise(64),
        *_words(),
        *_carries(),
        *(_resize(f"cvt.{types}") for types in resizes.split()),
        *(_packed(kind) for kind in ["u8", "s8", "s16"]),
    ]
