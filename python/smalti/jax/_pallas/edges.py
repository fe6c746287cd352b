"""Which elements of a view of global memory lie inside its array, through any chain of views."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from .values import Padding, Position, Ref, Value, constant
from .writer import Writer


def zero_padded(t: Writer, array: Ref) -> Ref:
    """The array, for loads that find zeros past its edges. Views of it keep that."""
    return replace(array, padding=Padding(None, lambda at: _is_within(t, at, array.shape)))


def is_inside(t: Writer, padding: Padding, shape: Sequence[int]) -> Value:
    """For each element of a view of this shape. It is a literal if all plainly are."""
    axes = enumerate(shape)
    return padding.is_inside([Position(t.iota(tuple(shape), i), range(n)) for i, n in axes])


def carried(
    padding: Padding | None,
    view_of: Callable[[Ref], Ref],
    in_source: Callable[[Sequence[Position]], Sequence[Position]],
) -> Padding | None:
    """The padding of a view, from that of its source."""
    if padding is None:
        return None
    buffer = padding.buffer and view_of(padding.buffer)
    return Padding(buffer, lambda positions: padding.is_inside(in_source(positions)))


def before_slicing(
    t: Writer, positions: Sequence[Position], ranges: Sequence[tuple[Value, int | None, int]]
) -> list[Position]:
    own, found = iter(positions), []
    for start, size, stride in ranges:
        at, among = Position(constant(0), range(1)) if size is None else next(own)
        if among and start.known is not None:
            among = range(start.known + among[0] * stride, start.known + among[-1] * stride + 1)
        found.append(Position(t.offset(start, at, stride), None if start.known is None else among))
    return found


def before_reshaping(
    t: Writer, positions: Sequence[Position], new: Sequence[int], old: Sequence[int]
) -> list[Position]:
    flat = constant(0)
    for (at, _), size in zip(positions, new, strict=True):
        flat = t.offset(at, flat, size)
    # A whole array that is reshaped has edges along its new axes.
    holds = _is_within(t, positions, new)
    found = zip(t.unravel(t.apply("select", holds, flat, -1), old), old, strict=True)
    return [Position(at, range(size) if holds.known else None) for at, size in found]


def _is_within(t: Writer, positions: Sequence[Position], shape: Sequence[int]) -> Value:
    holds = constant(True, "bool")
    for (at, among), size in zip(positions, shape, strict=True):
        if not among or among[0] < 0 or among[-1] >= size:
            own = t.apply("lt", t.convert(at, "u32"), size)
            holds = own if holds.known else t.apply("and", holds, own)
    return holds
