"""What a jaxpr's variables stand for in the kernel that is being written."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from smalti import _dtypes, _native

from .._internals import Declaration

Shape = tuple[int, ...]
Handle = _native.Handle
"""What the builder calls a result, of any kind."""
Value = _native.Value
"""A scalar or a tile."""

Source = Callable[[Sequence[Any]], Any]
"""Makes a parameter's array from the call's operands, when the call is traced."""

INT32 = np.dtype(np.int32)
ZERO = Value.constant(0, "i32", ())


class Unsupported(Exception):
    """Something that can't be translated. The translator adds the place."""

    def __init__(self, what: str, help: str) -> None:
        super().__init__(what)
        self.what, self.help = what, help


@dataclass(slots=True)
class Parameter:
    handle: Handle
    name: str
    dtype: str
    shape: Shape
    access: str
    source: Source | None = None
    """None for an output."""
    copy_of: "Parameter | None" = None
    restore: Callable[[Any], Any] | None = None
    """Makes the call's result from its array, if that has another shape."""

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

    handle: Handle
    dtype: str
    shape: Shape
    space: str
    """`global`, `shared`, `core`, `tensor`, `metadata`, `accumulator`, or a kind of semaphore."""
    held: str | None = None
    """The type in memory, if it isn't `dtype`."""
    conversion: str = "cast"
    """Between those two types: a `cast`, a `bitcast`, or the same `low bits`."""
    parameter: Parameter | None = None
    allocation: Handle | None = None
    """The shared memory that the user declared, of which it is a view."""
    declaration: Declaration | None = None
    """Of a whole allocation or block."""
    bounds: "tuple[Bound, ...]" = ()
    """What a store to it must keep to, in global memory, where the language would mask it."""
    padding: Padding | None = None


@dataclass(slots=True)
class Union:
    """References that share memory, by the transform that picks each."""

    members: dict[Hashable, Ref] = field(default_factory=dict)


@dataclass(slots=True)
class Barriers:
    """An array of barriers, held as one row."""

    handle: Handle
    name: str
    shape: Shape
    groups: tuple[tuple[int, ...], ...] = ()
    """For a cluster barrier, the sets of cluster axes along which an arrival is repeated."""
    is_leader_tracked: bool = False


stand_ins: ContextVar[Mapping[Any, str] | None] = ContextVar("stand_ins", default=None)
"""The names of wider types that hold some which the IR lacks, in a kernel that has those."""


def type_name(dtype: Any) -> str:
    wider = stand_ins.get()
    return (wider and wider.get(dtype)) or _own_name(dtype)


@cache
def _own_name(dtype: Any) -> str:
    for name, known in _dtypes.BY_NAME.items():
        if known == dtype and name != "f64":
            return name
    raise Unsupported(
        f"the type {dtype}",
        "use bool, an integer, float8_e4m3fn, float8_e5m2 or a float to 32 bits",
    )


def bits(dtype: str) -> int:
    return 8 if dtype == "bool" else int(dtype.lstrip("iubf").partition("e")[0])


def is_float(dtype: str) -> bool:
    return dtype[0] == "f" or dtype == "bf16"


def is_fp8(dtype: str) -> bool:
    return dtype in ("f8e4m3", "f8e5m2")


def tile(handle: Handle, dtype: str, shape: Shape = ()) -> Value:
    """An operation's result, which is a scalar if it has no shape."""
    return Value(handle, dtype, shape, not shape)


def constant(number: Any, dtype: str = "i32", shape: Shape = ()) -> Value:
    if dtype == "i32" or not is_float(dtype):
        return Value.constant(number, dtype, shape)
    if dtype == "f32" and isinstance(number, float) and not math.isnan(number):
        return Value.constant(number, dtype, shape)
    # NumPy rounds as JAX does, and keeps a NaN's bits.
    pattern = np.asarray(number).astype(_dtypes.BY_NAME[dtype]).view(f"u{-(-bits(dtype) // 8)}")
    return Value.from_bits(int(pattern), dtype, shape)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
