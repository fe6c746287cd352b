"""Loads and stores through arrays of indices, as in `ref[rows]` and `ref[rows, columns]`.

The arrays have one shape, and each position in it is a *point*. Only the elements at the points are
accessed, so other threads and copies may be using the rest. The exception is a small input that
nothing writes, which is loaded whole and gathered from.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from . import gathers, views
from .translator import Translator
from .values import ZERO, Ref, Unsupported, Value, constant

_MOST_LOADED = 8192
"""Elements that may be loaded at once, to pick from."""


def is_in(transforms: Sequence[Any]) -> bool:
    return bool(transforms and getattr(transforms[-1], "int_indexer_shape", None))


class Points:
    """What the last of a reference's transforms picks."""

    def __init__(self, t: Translator, ref: Ref, transforms: Sequence[Any]) -> None:
        self._t, indexer = t, transforms[-1]
        self.ref = ref = views.view(t, ref, transforms[:-1])
        if ref.space not in ("global", "shared"):
            raise Unsupported(f"an array of indices into {ref.space} memory", "index what you load")
        self._ranges = views.ranges_of(t, ref.shape, [indexer])
        self._points, self.shape = indexer.int_indexer_shape, indexer.get_indexer_shape()
        picked = [axis for axis, (_, size, _) in enumerate(self._ranges) if size is None]
        self._first = picked[0] if picked[-1] - picked[0] < len(picked) else 0
        """The points' first axis in the result. As in NumPy, they lead if a slice divides the arrays."""
        self._indices = {axis: self._checked(indexer.indices[axis], axis) for axis in picked}

    def _checked(self, given: Any, axis: int) -> Value:
        """A negative index counts from the end, and none may be out of range, as in an array."""
        t, size = self._t, self.ref.shape[axis]
        if 0 in self.shape:
            return ZERO
        index = gathers.narrowed(t, given, size) if type(given) is Value else t.index(given)
        if index.known is not None and -size <= index.known < size:
            return constant(index.known % size)
        wrapped = t.apply("select", t.apply("lt", index, 0), t.apply("add", index, size), index)
        t.promise(wrapped, size, f"an array of indices leaves axis {axis}, which has size {size}")
        return (
            t.reshape(wrapped, ())
            if wrapped.is_uniform
            else t.broadcast(wrapped, self._points, range(len(self._points)))
        )

    def load(self, load: Callable[[Ref], Value]) -> Value:
        t, varying = self._t, [axis for axis, it in self._indices.items() if it.shape]
        if 0 in self.shape:
            return constant(0, self.ref.dtype, self.shape)
        if not varying:
            return self._spread(load(self._view({})))
        candidates = math.prod(self.ref.shape[axis] for axis in varying)
        is_small = candidates * math.prod(self.shape) <= _MOST_LOADED * math.prod(self._points)
        if is_small and t.is_only_read(self.ref.parameter):
            whole = {axis: views.Range(ZERO, self.ref.shape[axis]) for axis in varying}
            return self._gathered(load(self._view(whole)), varying)

        def step(point: Value, found: Value) -> list[Value]:
            at, is_here = t.unravel(point, self._points), constant(True, "bool")
            for axis, position in enumerate(at, self._first):
                is_here = t.apply("and", is_here, t.apply("eq", t.iota(self.shape, axis), position))
            return [t.apply("select", is_here, self._spread(load(self._view_at(at))), found)]

        self._note_loop(
            "load", "if the array is small, index what you load, as `ref[...][indices]`"
        )
        initial = constant(0, self.ref.dtype, self.shape)
        return t.for_(ZERO, constant(math.prod(self._points)), [initial], step)[0]

    def _gathered(self, x: Value, varying: list[int]) -> Value:
        """From a tile that has the whole of these axes."""
        t, positions = self._t, constant(0, "i32", self._points)
        for axis in varying:
            positions = t.offset(self._indices[axis], positions, self.ref.shape[axis])
        points = range(self._first, self._first + len(self._points))
        kept = [a for a, it in enumerate(self._ranges) if it.size is not None or a in varying]
        indexed = [kept.index(axis) for axis in varying]
        others = [axis for axis in range(len(kept)) if axis not in indexed]
        carried = dict(
            zip((a for a in range(len(self.shape)) if a not in points), others, strict=True)
        )
        return gathers.take(
            t, x, indexed, carried, t.broadcast(positions, self.shape, points), "clip"
        )

    def write(self, x: Value, write: Callable[[Ref, Value], None]) -> None:
        """One point after another, so of those that repeat, the last store stays."""
        if 0 in self.shape:
            return
        t, end = self._t, self._first + len(self._points)
        before, after = self.shape[: self._first], self.shape[end:]
        self._note_loop("store", "store to slices, or update what you load with `.at[]`")
        with t.loop(math.prod(self._points)) as point:
            at = t.unravel(point, self._points)
            starts = [*(ZERO for _ in before), *at, *(ZERO for _ in after)]
            part = t.slice(x, starts, (*before, *(1 for _ in at), *after))
            write(self._view_at(at), t.reshape(part, before + after))

    def _view(self, ranges: dict[int, views.Range]) -> Ref:
        own = {axis: views.Range(index, None) for axis, index in self._indices.items()} | ranges
        return views.sliced(self._t, self.ref, [own.get(*it) for it in enumerate(self._ranges)])

    def _view_at(self, at: Sequence[Value]) -> Ref:
        t, arrays = self._t, {axis: it for axis, it in self._indices.items() if it.shape}
        found = {a: t.reshape(t.slice(it, at, (1,) * len(at)), ()) for a, it in arrays.items()}
        return self._view({axis: views.Range(index, None) for axis, index in found.items()})

    def _spread(self, x: Value) -> Value:
        """One point's elements, at every point."""
        axes = [*range(self._first), *range(self._first + len(self._points), len(self.shape))]
        return self._t.broadcast(x, self.shape, axes)

    def _note_loop(self, access: str, help: str) -> None:
        message = f"a {access} uses a loop over its {math.prod(self._points)} indices"
        self._t.fall_back(self._t.place, message, help)
