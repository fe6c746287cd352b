"""What a jaxpr's variables stand for in the kernel that is being written."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from smalti import _dtypes

from .._internals import Declaration

Shape = tuple[int, ...]


class Unsupported(Exception):
    """Something that can't be translated. The translator adds the place."""

    def __init__(self, what: str, help: str) -> None:
        super().__init__(what)
        self.what, self.help = what, help


@dataclass(slots=True)
class Value:
    """A scalar or a tile."""

    text: str
    dtype: str
    shape: Shape = ()
    is_uniform: bool = True
    """Whether `text` is a scalar, which stands for every element."""
    known: Any = None
    """The number, if it is a literal."""
    wide: "Value | None" = None
    """The same number in the wider type that it was loaded in."""

    def __str__(self) -> str:
        return self.text


@dataclass(slots=True)
class Parameter:
    name: str
    dtype: str
    shape: Shape
    access: str
    array: Any = None
    """What the caller passes, unless it is an output."""
    copy_of: "Parameter | None" = None

    def __str__(self) -> str:
        """For messages, which call a copy by the name that the user knows."""
        return str(self.copy_of) if self.copy_of else f"`%{self.name}`"


@dataclass(slots=True)
class Bound:
    """`size` positions from `start` must lie in an axis of `extent`."""

    start: Value
    size: int | None
    """None for one index."""
    axis: int
    extent: int
    is_of_view: bool
    is_narrowed: bool = False
    """Whether other elements of the array lie beyond it, and the language won't see it left."""


class Position(NamedTuple):
    """Along one axis, for each element of a tile."""

    at: Value
    among: range | None
    """The numbers that it stays among, if they are known."""


@dataclass(slots=True)
class Padding:
    """What lies past the array's edges in a view of global memory, if it isn't undefined."""

    buffer: "Ref | None"
    """It has the view's shape. Without one, the padding is zeros."""
    is_inside: Callable[[Sequence[Position]], Value]
    """Takes a position along each of the view's axes."""


@dataclass(slots=True)
class Ref:
    """A view of memory, or an accumulator."""

    text: str
    dtype: str
    shape: Shape
    space: str
    """`global`, `shared`, `tensor`, `accumulator` or `semaphore`."""
    held: str | None = None
    """The type in memory, if it isn't `dtype`."""
    conversion: str = "cast"
    """The operation between those two types."""
    parameter: Parameter | None = None
    line: int | None = None
    """Where it is declared."""
    declaration: Declaration | None = None
    """Of a whole allocation or block."""
    bounds: "tuple[Bound, ...]" = ()
    """What a store to it must keep to, in global memory, where the language would mask it."""
    padding: Padding | None = None

    def __str__(self) -> str:
        return self.text


@dataclass(slots=True)
class Union:
    """References that share memory, by the transform that picks each."""

    members: dict[Hashable, Ref] = field(default_factory=dict)


@dataclass(slots=True)
class Barriers:
    """An array of barriers, held as one row."""

    text: str
    shape: Shape
    groups: tuple[tuple[int, ...], ...] = ()
    """For a cluster barrier, the sets of cluster axes along which an arrival is repeated."""
    is_leader_tracked: bool = False


@cache
def type_name(dtype: Any) -> str:
    for name, known in _dtypes.BY_NAME.items():
        if known == dtype and name != "f64":
            return name
    raise Unsupported(
        f"the type {dtype}",
        "use bool, an integer, float8_e4m3fn, float8_e5m2 or a float to 32 bits",
    )


def bits(dtype: str) -> int:
    return 8 if dtype == "bool" or dtype[:2] == "f8" else int(dtype.lstrip("iubf"))


def is_float(dtype: str) -> bool:
    return dtype[0] == "f" or dtype == "bf16"


def is_fp8(dtype: str) -> bool:
    return dtype[:2] == "f8"


def constant(number: Any, dtype: str = "i32", shape: Shape = ()) -> Value:
    if dtype == "i32" and not shape:
        return _index(int(number))
    if dtype == "bool":
        return Value("true" if number else "false", dtype, shape, True, bool(number))
    if not is_float(dtype):
        return Value(f"{int(number)}:{dtype}", dtype, shape, True, int(number))
    # A bit pattern is exact, and covers NaNs and infinities.
    pattern = np.asarray(number).astype(_dtypes.BY_NAME[dtype]).view(f"u{bits(dtype) // 8}")
    return Value(f"{int(pattern):#x}:{dtype}", dtype, shape, True, float(number))


@lru_cache(maxsize=1024)
def _index(number: int) -> Value:
    """Most of a kernel's literals are the same few."""
    return Value(f"{number}:i32", "i32", (), True, number)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def counts(numbers: Any) -> str:
    return f"[{', '.join(str(int(number)) for number in numbers)}]"


def array_type(dtype: str, shape: Shape) -> str:
    return f"{dtype}{counts(shape)}" if shape else dtype


def quoted(text: str) -> str:
    plain = text.replace("\\", "\\\\").replace('"', '\\"')
    escaped = (char if char.isprintable() else f"\\u{{{ord(char):x}}}" for char in plain)
    return f'"{"".join(escaped)}"'
