"""Along which axes of a grid one step may touch elements that another writes.

Index maps, and the indices of the kernel's loads and stores, are evaluated for every step at once.
Each integer is a span of values for each step, so each access is a box. What depends on data, or on
anything but simple arithmetic, spans everything. If one span for a loop's counter makes steps seem
to meet, the loop is evaluated for every iteration too, along a new first axis of the numbers.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _internals
from .._internals import Equation, Jaxpr, Literal, Slice
from . import nesting

Numbers = NDArray[np.int64]

_MOST_CELLS = 1 << 22
"""With more steps than this, or more pieces of boxes, any axis may be shared."""


class Span(NamedTuple):
    """Both ends are included. Each is one number for all steps, or has one for each on its last axis."""

    low: Any
    high: Any


_ANYTHING = Span(np.int64(-(2**31)), np.int64(2**31 - 1))


class Box(NamedTuple):
    sides: list[Span]
    is_written: bool
    is_reached: Any = np.True_
    """Where it is false, a branch or a loop's end skips the access."""
    loops: tuple[object, ...] = ()
    """Something to tell each loop around it by, or None for one that isn't unrolled."""


class Footprints:
    """Of some of a `pallas_call`'s blocks, which are all of one array."""

    def __init__(self, params: dict[str, Any], blocks: Sequence[int]) -> None:
        self._mapping, self._jaxpr = params["grid_mapping"], params["jaxpr"]
        self._specs = [self._mapping.block_mappings[block] for block in blocks]
        variables = self._jaxpr.invars[self._mapping.slice_block_ops]
        self._variables = [variables[block] for block in blocks]

    def axes_sharing_blocks(self) -> set[int]:
        """Steps that differ along any other axis have no element of these blocks in common."""
        grid, first = self._mapping.grid, self._specs[0]
        axes = {axis for axis, size in enumerate(grid) if size > 1}
        if all(are_alike(first, spec) for spec in self._specs):
            axes -= _axes_in_position(first)
        return self._narrowed(axes, lambda steps: [Box(it, True) for it in self._blocks(steps)])

    def axes_sharing_elements(self) -> set[int]:
        """The same for the elements that the kernel touches, unless all of them only read one."""
        axes = self._narrowed(self.axes_sharing_blocks(), lambda steps: self._walk(steps).boxes)
        return self._narrowed(axes, lambda steps: self._walk(steps, unrolls=True).boxes)

    def are_iterations_apart(self) -> bool:
        """Whether all accesses are in one loop, no iteration of which meets another, in any step."""
        if not 0 < math.prod(self._mapping.grid) <= _MOST_CELLS:
            return False
        boxes = self._walk(self._steps(), unrolls=True).boxes
        if not boxes or any(box.loops != boxes[0].loops or None in box.loops for box in boxes):
            return False
        shape = boxes[0].is_reached.shape

        def flat(numbers: Any) -> Any:
            return np.broadcast_to(numbers, shape).ravel()

        as_steps = [
            Box([Span(*map(flat, it)) for it in box.sides], box.is_written, flat(box.is_reached))
            for box in boxes
        ]
        return not _shared_axes(as_steps, np.arange(math.prod(shape))[None])

    def may_load_past_an_edge(self) -> bool:
        """Along an axis that the blocks span, where that is no fault."""
        spec, grid = self._specs[0], self._mapping.grid
        sides = enumerate(zip(spec.block_shape, spec.array_aval.shape, strict=True))
        whole = {axis for axis, (side, size) in sides if getattr(side, "block_size", None) == size}
        if not whole or not 0 < math.prod(grid) <= _MOST_CELLS:
            return bool(whole)
        return not whole.isdisjoint(self._walk(self._steps()).passed)

    def _steps(self) -> Numbers:
        grid = self._mapping.grid
        return np.indices(grid, np.int64).reshape(len(grid), math.prod(grid))

    def _narrowed(self, axes: set[int], boxes: Callable[[Numbers], list[Box]]) -> set[int]:
        grid = self._mapping.grid
        if not axes or not 0 < math.prod(grid) <= _MOST_CELLS:
            return axes
        steps = self._steps()
        return axes & _shared_axes(boxes(steps), steps)

    def _blocks(self, steps: Numbers) -> list[list[Span]]:
        blocks = []
        for spec in self._specs:
            walk = _Walk([], {}, np.ones(steps.shape[1], bool))
            ids = zip(spec.index_map_jaxpr.invars, steps, strict=False)
            positions = walk.run(spec.index_map_jaxpr, {it: Span(at, at) for it, at in ids})
            blocks.append([_side(*pair) for pair in zip(spec.block_shape, positions, strict=True)])
        return blocks

    def _walk(self, steps: Numbers, *, unrolls: bool = False) -> "_Walk":
        program = [
            (Span(at, at), size)
            for axis, (at, size) in enumerate(zip(steps, self._mapping.grid, strict=True))
            if axis not in self._mapping.vmapped_dims
        ]
        views = [
            _View.of_block(spec, sides)
            for spec, sides in zip(self._specs, self._blocks(steps), strict=True)
        ]
        own = dict(zip(self._variables, views, strict=True))
        walk = _Walk(program, own, np.ones(steps.shape[1], bool), unrolls)
        walk.run(self._jaxpr, {})
        return walk


def are_alike(first: Any, second: Any) -> bool:
    """Whether two block specs are plainly the same."""
    maps = str(first.index_map_jaxpr), str(second.index_map_jaxpr)
    return bool(first.block_shape == second.block_shape) and maps[0] == maps[1]


def _axes_in_position(spec: Any) -> set[int]:
    """The axes whose index is itself a block's position."""
    index_map = spec.index_map_jaxpr
    positions = [
        position
        for position, dimension in zip(index_map.outvars, spec.block_shape, strict=True)
        if type(dimension).__name__ != "Element"
    ]
    return {
        axis
        for axis, index in enumerate(index_map.invars)
        if any(index is position for position in positions)
    }


def _side(dimension: Any, position: Span) -> Span:
    size = getattr(dimension, "block_size", 1)
    if type(dimension).__name__ == "Element":
        return Span(*(it - dimension.padding[0] for it in (position.low, position.high + size - 1)))
    return Span(position.low * size, position.high * size + size - 1)


class _View(NamedTuple):
    starts: list[Span]
    """Of its first element, along each axis of the array."""
    axes: list[tuple[int, int, int]]
    """For each of its own: the array's axis, the size and the stride."""
    passed: frozenset[int] = frozenset()
    """The array's axes along which an index may have left it."""

    @staticmethod
    def of_block(spec: Any, sides: list[Span]) -> "_View":
        sizes = [getattr(dimension, "block_size", None) for dimension in spec.block_shape]
        starts = [Span(it.low, it.high - (n or 1) + 1) for it, n in zip(sides, sizes, strict=True)]
        return _View(starts, [(axis, n, 1) for axis, n in enumerate(sizes) if n is not None])

    def indexed(self, indices: Sequence[Any]) -> "_View":
        starts, axes, passed = list(self.starts), [], set(self.passed)
        for index, (axis, whole, stride) in zip(indices, self.axes, strict=True):
            start, size, step = index, 1, 1
            if isinstance(index, Slice):
                start, size, step = index.start, index.size, index.stride
                axes.append((axis, size, stride * step))
            low, high = start if isinstance(start, Span) else (start, start)
            # A literal may count from the end. Nothing outside the view is touched.
            last = whole - 1 - (size - 1) * step
            is_literal = not isinstance(index, Slice) and np.ndim(low) == 0 and low == high
            if np.any(low < (-whole if is_literal else 0)) or np.any(high > last):
                passed.add(axis)
            low, high = np.clip(low, 0, last), np.where(low < 0, last, np.clip(high, 0, last))
            starts[axis] = Span(starts[axis].low + low * stride, starts[axis].high + high * stride)
        return _View(starts, axes, frozenset(passed))

    def sides(self) -> list[Span]:
        reach = {axis: (size - 1) * stride for axis, size, stride in self.axes}
        return [Span(it.low, it.high + reach.get(i, 0)) for i, it in enumerate(self.starts)]


@dataclass
class _Walk:
    """Collects a box for each use of some references."""

    program: list[tuple[Span, int]]
    views: dict[Any, _View]
    is_reached: NDArray[np.bool_]
    """For each step, and for each iteration of the loops that are unrolled around this code."""
    unrolls: bool = False
    loops: tuple[object, ...] = ()
    boxes: list[Box] = field(default_factory=list)
    passed: set[int] = field(default_factory=set)
    """The array's axes along which a load may leave its view."""

    def run(self, jaxpr: Jaxpr, spans: dict[Any, Span]) -> list[Span]:
        for equation in jaxpr.eqns:
            if bodies := nesting.bodies(equation):
                self._enter(equation, bodies, spans)
                continue
            for ref in equation.invars:
                if type(ref) is not Literal and ref in self.views:
                    self._access(equation, ref, spans)
            if len(equation.outvars) == 1 and _is_index(equation.outvars[0].aval):
                operands = [_span(atom, spans) for atom in equation.invars]
                spans[equation.outvars[0]] = self._computed(equation, operands)
        return [_span(atom, spans) for atom in jaxpr.outvars]

    def _enter(
        self, equation: Equation, bodies: list[nesting.Body], spans: dict[Any, Span]
    ) -> None:
        name = equation.primitive.name
        if name in nesting.CALLS:
            results = self._within(bodies[0]).run(bodies[0].jaxpr, _inputs(bodies[0], spans))
            spans.update(zip(equation.outvars, results, strict=True))
        elif not any(ref in self.views for ref in nesting.references(equation)):
            return
        elif name in ("scan", "while"):
            self._loop(equation, bodies, spans)
        else:
            for number, body in enumerate(bodies):
                walk = self._within(body)
                if name == "cond" and not equation.params.get("branches_platforms"):
                    low, high = (
                        np.clip(it, 0, len(bodies) - 1) for it in _span(equation.invars[0], spans)
                    )
                    walk.is_reached = self.is_reached & (low <= number) & (number <= high)
                walk.run(body.jaxpr, _inputs(body, spans))

    def _within(self, body: nesting.Body) -> "_Walk":
        views = {it: view for outer, view in self.views.items() for it in body.variables_for(outer)}
        return replace(self, views=views)

    def _loop(self, equation: Equation, bodies: list[nesting.Body], spans: dict[Any, Span]) -> None:
        *tests, body = bodies
        count = len(body.jaxpr.outvars) if tests else _internals.scan_arity(equation)[1]
        first = len(equation.invars) - count if tests else len(body.operands)
        starts = [_span(it, spans) for it in equation.invars[first : first + count]]
        counters = list(zip(starts, self._strides(body, count, spans), strict=True))

        def inputs(of: nesting.Body, iterations: Span) -> dict[Any, Span]:
            carried = of.jaxpr.invars[len(of.operands) :]
            values = (_counted(start, stride, iterations) for start, stride in counters)
            return _inputs(of, spans) | dict(zip(carried, values, strict=False))

        def unrolled(length: int) -> Span:
            numbers = np.arange(length).reshape(-1, *[1] * self.is_reached.ndim)
            return Span(numbers, numbers)

        walk, most = self._within(body), _MOST_CELLS // self.is_reached.size if self.unrolls else 0
        iterations = _ANYTHING
        if not tests:
            length = equation.params["length"]
            iterations = Span(np.int64(0), np.int64(max(length - 1, 0)))
            if 0 < length <= most:
                iterations = unrolled(length)
                walk.is_reached = self.is_reached & (iterations.low >= 0)
        for test in tests:
            testing = replace(self._within(test), loops=(None,))
            testing.run(test.jaxpr, inputs(test, _ANYTHING))
            length = 2
            while length <= most:
                (holds,) = self._aside().run(test.jaxpr, inputs(test, unrolled(length)))
                if holds is _ANYTHING:
                    break
                goes_on = self.is_reached & (holds.high > 0) & (unrolled(length).low >= 0)
                goes_on = np.logical_and.accumulate(goes_on)
                if not goes_on[-1].any():
                    iterations, walk.is_reached = unrolled(length), goes_on
                    break
                length *= 2
        walk.loops += (object() if np.ndim(iterations.low) else None,)
        walk.run(body.jaxpr, inputs(body, iterations))

    def _aside(self) -> "_Walk":
        """A walk that only computes."""
        return _Walk(self.program, {}, self.is_reached)

    def _strides(self, body: nesting.Body, count: int, spans: dict[Any, Span]) -> list[Span]:
        """What an iteration adds to each of a loop's carried values."""
        inner, jaxpr = _inputs(body, spans), body.jaxpr
        self._aside().run(jaxpr, inner)
        sums = {it.outvars[0]: it.invars for it in jaxpr.eqns if it.primitive.name == "add"}
        strides, carried = [], jaxpr.invars[len(body.operands) :][:count]
        for before, after in zip(carried, jaxpr.outvars, strict=False):
            terms = () if type(after) is Literal else sums.get(after, ())
            others = [it for it in terms if it is not before]
            if before.aval.shape or before.aval.dtype != "int32":
                strides.append(_ANYTHING)
            elif after is before:
                strides.append(Span(np.int64(0), np.int64(0)))
            else:
                strides.append(_span(others[0], inner) if len(others) == 1 else _ANYTHING)
        return strides

    def _access(self, equation: Equation, ref: Any, spans: dict[Any, Span]) -> None:
        view, leaves = self.views[ref], nesting.indexing(equation)
        is_written = ref in nesting.written(equation)
        if leaves is not None:
            for step in equation.params["tree"].unflatten([_span(it, spans) for it in leaves]):
                if not is_box(step):
                    view = view._replace(passed=view.passed | {axis for axis, _, _ in view.axes})
                    break
                view = view.indexed(step.indices)
        if not is_written:
            self.passed |= view.passed
        self.boxes.append(Box(view.sides(), is_written, self.is_reached, self.loops))

    def _computed(self, equation: Equation, operands: list[Span]) -> Span:
        name, aval = equation.primitive.name, equation.outvars[0].aval
        if name in ("program_id", "num_programs") and self.program:
            index, size = self.program[equation.params["axis"]]
            return index if name == "program_id" else Span(np.int64(size), np.int64(size))
        if not all(_is_index(atom.aval) for atom in equation.invars):
            return _ANYTHING
        if name in _AT_CORNERS:
            corners = [_AT_CORNERS[name](x, y) for x in operands[0] for y in operands[-1]]
            corners = list(np.broadcast_arrays(*corners))
            low, high = np.min(corners, 0), np.max(corners, 0)
        elif name in _EXACT and all(np.array_equal(*span) for span in operands):
            with np.errstate(divide="ignore"):
                low = high = np.asarray(_EXACT[name](*(it.low for it in operands)), np.int64)
        else:
            return _ANYTHING
        least, most = (0, 1) if aval.dtype == bool else _limits(aval.dtype)
        return Span(low, high) if least <= low.min() and high.max() <= most else _ANYTHING


def _inputs(body: nesting.Body, spans: dict[Any, Span]) -> dict[Any, Span]:
    return {variable: _span(atom, spans) for variable, atom in body.operands.items()}


def _counted(start: Span, stride: Span, iterations: Span) -> Span:
    """A loop's `int32` counter after so many iterations."""
    if start is _ANYTHING or stride is _ANYTHING or iterations is _ANYTHING:
        return _ANYTHING
    moves = list(np.broadcast_arrays(*(x * y for x in stride for y in iterations)))
    low, high = start.low + np.min(moves, 0), start.high + np.max(moves, 0)
    least, most = _limits(np.int32)
    return Span(low, high) if least <= low.min() and high.max() <= most else _ANYTHING


_AT_CORNERS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "neg": lambda x, _: -x,
    **dict.fromkeys(("convert_element_type", "multiple_of", "stage"), lambda x, _: x),
}
"""Their least and greatest results come from the ends of their operands' spans."""

_EXACT: dict[str, Callable[..., Any]] = {
    "div": lambda x, y: (x - np.fmod(x, y)) // y,
    "rem": np.fmod,
    "sign": np.sign,
    "abs": np.abs,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "select_n": lambda which, *cases: np.choose(which, cases, mode="clip"),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _limits(dtype: Any) -> tuple[int, int]:
    """Of the numbers that are followed. The ends of `_ANYTHING` stay out, since it may hide more."""
    own = np.iinfo(dtype)
    return max(own.min, _ANYTHING.low + 1), min(own.max, _ANYTHING.high - 1)


def _is_index(aval: Any) -> bool:
    is_scalar = not isinstance(aval, _internals.AbstractRef) and getattr(aval, "shape", None) == ()
    return is_scalar and getattr(aval.dtype, "kind", None) in ("b", "i", "u")


def is_box(transform: Any) -> bool:
    return (
        type(transform).__name__ == "NDIndexer"
        and not transform.int_indexer_shape
        and all(isinstance(it.size, int) for it in transform.indices if isinstance(it, Slice))
    )


def _span(atom: Any, spans: dict[Any, Span]) -> Span:
    if type(atom) is not Literal:
        return spans.get(atom, _ANYTHING)
    if _is_index(atom.aval) and abs(int(atom.val)) < _ANYTHING.high:
        return Span(np.int64(atom.val), np.int64(atom.val))
    return _ANYTHING


def _reached(box: Box, count: int) -> NDArray[np.bool_]:
    return np.asarray(box.is_reached & np.ones(count, bool))


def _shared_axes(boxes: list[Box], steps: Numbers) -> set[int]:
    """Cuts the array into cells at every side of a box, and looks at who touches the written ones."""
    count, every_axis = steps.shape[1], set(range(len(steps)))
    if not any(box.is_written for box in boxes):
        return set()
    if sum(np.count_nonzero(_reached(box, count)) for box in boxes) > _MOST_CELLS:
        return every_axis

    def flat(numbers: Iterable[Any]) -> Any:
        """From numbers for each box, one for each time that it is reached."""
        pairs = zip(numbers, (_reached(box, count) for box in boxes), strict=True)
        return np.concatenate([np.broadcast_to(it, where.shape)[where] for it, where in pairs])

    step_of = flat(np.arange(count) for _ in boxes)
    # A piece is one access's box within one cell.
    owners = np.arange(len(step_of))
    cells = np.zeros_like(owners)
    for sides in zip(*(box.sides for box in boxes), strict=True):
        starts, ends = flat(side.low for side in sides), flat(side.high + 1 for side in sides)
        cuts = np.union1d(starts, ends)
        firsts = np.searchsorted(cuts, starts[owners])
        pieces = np.maximum(np.searchsorted(cuts, ends[owners]) - firsts, 0)
        if pieces.sum() > _MOST_CELLS:
            return every_axis
        within = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
        cells = np.repeat(cells * len(cuts) + firsts, pieces) + within
        cells, owners = np.unique(cells, return_inverse=True)[1], np.repeat(owners, pieces)

    writes = flat(box.is_written for box in boxes)[owners]
    writer = np.full(len(cells), -1)
    writer[cells[writes]] = step_of[owners[writes]]
    is_written = writer[cells] >= 0
    users, writers = step_of[owners[is_written]], writer[cells[is_written]]
    return {axis for axis in every_axis if (steps[axis, users] != steps[axis, writers]).any()}
