"""XLA's `scatter` and `dynamic_update_slice`, which is what `x.at[...]` updates trace to.

A tile can't be written in part, so each element of the result selects: itself, or its update. A
scatter has a *window* of updates for each *point* of its indices, and applies the points in order.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from .._internals import Equation
from . import gathers, shapes
from .expansions import expand
from .reductions import reduce
from .translator import Translator, rule
from .values import ZERO, Shape, Unsupported, Value, constant, resized

_MOST_COMPARED = 8192
"""Pairs of a point and a position, at once."""


@rule("dynamic_update_slice")
def _update_slice(t: Translator, equation: Equation, x: Value, new: Value, *starts: Value) -> Value:
    if 0 in new.shape:
        return x
    sides = enumerate(zip(starts, x.shape, new.shape, strict=True))
    clamped = {axis: shapes.clamped(t, start, whole - size) for axis, (start, whole, size) in sides}
    return t.apply("select", *_placed(t, new, clamped, x.shape), x)


def _placed(
    t: Translator, window: Value, starts: dict[int, Value], shape: Shape
) -> tuple[Value, Value]:
    """Which elements of a tile of this shape a window covers, and a tile that has the window there.

    A start is in range. It is a scalar, or has size 1 along each axis that the window doesn't span.
    """
    covers, axes = constant(True, "bool", shape), range(len(shape))
    for axis, (size, whole) in enumerate(zip(window.shape, shape, strict=True)):
        if size == whole:
            continue
        start, grown = starts.get(axis, ZERO), resized(window.shape, axis, whole)
        offsets = t.apply("sub", t.iota(shape, axis), t.broadcast(start, shape, axes))
        is_inside = t.apply("and", t.apply("ge", offsets, 0), t.apply("lt", offsets, size))
        covers = is_inside if covers.known else t.apply("and", covers, is_inside)
        if size == 1 or window.is_uniform:
            continue
        if start.known is None:
            offsets = t.apply("sub", t.iota(grown, axis), t.broadcast(start, grown, axes))
            window = t.gather(window, offsets, axis, "clip")
        else:
            edges = start.known, whole - size - start.known
            before, after = (constant(0, window.dtype, resized(grown, axis, n)) for n in edges)
            window = t.concat([before, window, after], axis)
    return covers, t.broadcast(window, shape, axes)


@rule("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
def _scatter(t: Translator, equation: Equation, x: Value, indices: Value, updates: Value) -> Value:
    if 0 in x.shape or 0 in updates.shape:
        return x
    scatter = _Scatter(t, equation, x.shape, indices, updates)
    if scatter.count == 1:
        return scatter.apply_point(ZERO, x)[0]
    if scatter.has_one_update_each():
        return scatter.apply_last_points(x)
    t.fall_back(
        t.place,
        f"an update of an array uses a loop over its {scatter.count} indices",
        "update whole rows or single elements, and if no index repeats, pass `unique_indices=True`",
    )
    return t.for_(ZERO, constant(scatter.count), [x], scatter.apply_point)[0]


class _Scatter:
    def __init__(
        self, t: Translator, equation: Equation, shape: Shape, indices: Value, updates: Value
    ) -> None:
        self._t, self._params, self._shape, self._updates = t, equation.params, shape, updates
        numbers = equation.params["dimension_numbers"]
        self._mode = gathers.MODES.get(equation.params["mode"].name)
        if self._mode is None:
            mode = equation.params["mode"]
            raise Unsupported(f"a scatter in {mode}", "use drop, clip or promise_in_bounds")

        rank = len(updates.shape)
        self._index_axes = [a for a in range(rank) if a not in numbers.update_window_dims]
        """The axis of the updates for each axis of the indices."""
        dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
        kept = [axis for axis in range(len(shape)) if axis not in dropped]
        self._along = dict(zip(kept, numbers.update_window_dims, strict=True))
        """The axis of the updates for each axis of the operand that has one."""
        batches = zip(
            numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
        )
        self._batches = {axis: self._index_axes[index_axis] for axis, index_axis in batches}
        self._along.update(self._batches)
        self._point_axes = [axis for axis in range(rank) if axis not in self._along.values()]
        self.count = math.prod(updates.shape[axis] for axis in self._point_axes)
        self._window = self._arranged_shape(updates.shape)

        self._starts: dict[int, Value] = {}
        self._is_kept = constant(True, "bool", indices.shape[:-1])
        indexed = numbers.scatter_dims_to_operand_dims
        for axis, given in zip(indexed, _components(t, equation, indices), strict=True):
            last = shape[axis] - self._window[axis]
            self._starts[axis] = start = shapes.clamped(t, given, last)
            if self._mode != "clip" and (given.known is None or given.known != start.known):
                is_inside = t.apply("eq", start, gathers.narrowed(t, given, shape[axis]))
                self._is_kept = t.apply("and", self._is_kept, is_inside)
        # As for a gather, JAX promises slices that it knows may be out of range.
        if self._mode == "promised" and all(self._window[axis] == 1 for axis in indexed):
            is_outside = t.convert(t.apply("not", self._is_kept), "i32")
            t.promise(is_outside, 1, "an index of an update is out of range")

    def apply_point(self, point: Value, x: Value) -> list[Value]:
        t, sizes = self._t, [self._updates.shape[axis] for axis in self._point_axes]
        at = dict(zip(self._point_axes, t.unravel(point, sizes), strict=True))
        window = self._of_point(self._updates, range(len(self._updates.shape)), at)
        starts = {a: self._of_point(it, self._index_axes, at) for a, it in self._starts.items()}
        covers, new = _placed(t, window, starts, x.shape)
        if not self._is_kept.known:
            is_kept = self._of_point(self._is_kept, self._index_axes, at)
            covers = t.apply("and", covers, t.broadcast(is_kept, x.shape, range(len(x.shape))))
        return [t.apply("select", covers, self._combined(x, new), x)]

    def _of_point(self, x: Value, axes: Sequence[int], at: dict[int, Value]) -> Value:
        """A point's part of a tile that has these axes of the updates, with the operand's axes."""
        t, sizes = self._t, dict(zip(axes, x.shape, strict=True))
        shape = self._arranged_shape([sizes.get(a, 1) for a in range(len(self._updates.shape))])
        part = tuple(1 if axis in at else size for axis, size in sizes.items())
        x = t.slice(x, [at[a] if a in at and sizes[a] > 1 else ZERO for a in axes], part)
        if math.prod(part) == 1:
            return t.broadcast(t.reshape(x, ()), shape, ())
        order = [own for _, own in sorted(self._along.items()) if sizes.get(own, 1) > 1]
        x = t.reshape(x, tuple(sizes[axis] for axis in sorted(order)))
        x = t.transpose(x, [sorted(order).index(axis) for axis in order])
        return t.broadcast(x, shape, [axis for axis, size in enumerate(shape) if size > 1])

    def _arranged_shape(self, sizes: Sequence[int]) -> Shape:
        axes = range(len(self._shape))
        return tuple(sizes[self._along[axis]] if axis in self._along else 1 for axis in axes)

    def has_one_update_each(self) -> bool:
        """Whether windows are whole or apart, and only one point counts for each."""
        is_unique = self._params["unique_indices"] and self._mode != "clip"
        sizes = [1 if axis in self._starts else size for axis, size in enumerate(self._shape)]
        is_set = self._params["update_jaxpr"] is None
        return (is_set or is_unique) and not self._batches and self._window == tuple(sizes)

    def apply_last_points(self, x: Value) -> Value:
        """Finds the last point at each position along the indexed axes, and gathers its window."""
        t, indexed = self._t, sorted(self._starts)
        extents = tuple(x.shape[axis] for axis in indexed)
        targets = constant(0, "i32", self._is_kept.shape)
        for axis in indexed:
            targets = t.offset(self._starts[axis], targets, x.shape[axis])
        targets = t.reshape(t.apply("select", self._is_kept, targets, -1), (self.count,))
        points = t.broadcast(_last_points(t, targets, extents), x.shape, indexed)
        carried = {axis: own for axis, own in self._along.items() if axis not in indexed}
        if self._updates.is_uniform:
            new = t.broadcast(self._updates, x.shape, ())
        else:
            new = gathers.take(t, self._updates, self._point_axes, carried, points, "clip")
        return t.apply("select", t.apply("ge", points, 0), self._combined(x, new), x)

    def _combined(self, old: Value, new: Value) -> Value:
        jaxpr, constants = self._params["update_jaxpr"], self._params["update_consts"]
        if jaxpr is None:
            return new
        function: Any = partial(jax.core.eval_jaxpr, jaxpr, constants)
        for _ in old.shape:
            function = jax.vmap(function)
        return expand(self._t, function, old, new)[0]


def _components(t: Translator, equation: Equation, indices: Value) -> list[Value]:
    """The indices along each indexed axis. Taken from before they were joined, constants stay known."""
    *shape, count = indices.shape
    source = t.source_of(equation.invars[1])
    is_joined = source is not None and source.primitive.name == "concatenate"
    if source and is_joined and all(it.aval.shape == (*shape, 1) for it in source.invars):
        parts = [t.value_of(it) for it in source.invars]
    else:
        parts = [t.part(indices, len(shape), component, 1) for component in range(count)]
    return [t.reshape(part, tuple(shape)) for part in parts]


def _last_points(t: Translator, targets: Value, extents: Shape) -> Value:
    """For each row-major position in `extents`, the last place in `targets` that has it, or -1."""
    (count,) = targets.shape
    chunk = min(max(_MOST_COMPARED // math.prod(extents), 1), count)
    pairs, positions = (chunk, *extents), ZERO
    for axis, extent in enumerate(extents, 1):
        positions = t.offset(t.iota(pairs, axis), positions, extent)

    def among(first: Value) -> Value:
        hits = t.apply(
            "eq", t.broadcast(t.slice(targets, [first], (chunk,)), pairs, [0]), positions
        )
        points = t.apply("select", hits, t.apply("add", t.iota(pairs, 0), first), -1)
        return reduce(t, "max", points, [0])

    def step(index: Value, found: Value) -> list[Value]:
        # The last chunk overlaps the one before it.
        first = t.apply("min", t.apply("mul", index, chunk), count - chunk)
        return [t.apply("max", found, among(first))]

    if chunk == count:
        return among(ZERO)
    return t.for_(ZERO, constant(-(-count // chunk)), [constant(-1, "i32", extents)], step)[0]
