"""Along which axes of a grid one step may touch elements that another writes.

Index maps, and the indices of the kernel's loads and stores, are evaluated for every step at once.
Each integer is a span of values for each step, so each access is a box. What depends on data, or on
anything but simple arithmetic, spans everything.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _internals
from .._internals import Equation, Jaxpr, Literal, Slice
from . import control, nesting

Numbers = NDArray[np.int64]

_MOST_CELLS = 1 << 22
"""With more steps than this, or more pieces of boxes, any axis may be shared."""


class Span(NamedTuple):
    """Both ends are included. Each is one number for all steps, or has one for each."""

    low: Any
    high: Any


_ANYTHING = Span(np.int64(-(2**31)), np.int64(2**31 - 1))


class Box(NamedTuple):
    sides: list[Span]
    is_written: bool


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
        return self._narrowed(self.axes_sharing_blocks(), self._accesses)

    def _narrowed(self, axes: set[int], boxes: Callable[[Numbers], list[Box]]) -> set[int]:
        grid = self._mapping.grid
        if not axes or not 0 < math.prod(grid) <= _MOST_CELLS:
            return axes
        steps = np.indices(grid, np.int64).reshape(len(grid), -1)
        return axes & _shared_axes(boxes(steps), steps)

    def _blocks(self, steps: Numbers) -> list[list[Span]]:
        blocks = []
        for spec in self._specs:
            walk = _Walk([], {})
            ids = zip(spec.index_map_jaxpr.invars, steps, strict=False)
            positions = walk.run(spec.index_map_jaxpr, {it: Span(at, at) for it, at in ids})
            blocks.append([_side(*pair) for pair in zip(spec.block_shape, positions, strict=True)])
        return blocks

    def _accesses(self, steps: Numbers) -> list[Box]:
        program = [
            (Span(at, at), size)
            for axis, (at, size) in enumerate(zip(steps, self._mapping.grid, strict=True))
            if axis not in self._mapping.vmapped_dims
        ]
        views = [
            _View.of_block(spec, sides)
            for spec, sides in zip(self._specs, self._blocks(steps), strict=True)
        ]
        walk = _Walk(program, dict(zip(self._variables, views, strict=True)))
        walk.run(self._jaxpr, {})
        return walk.boxes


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

    @staticmethod
    def of_block(spec: Any, sides: list[Span]) -> "_View":
        sizes = [getattr(dimension, "block_size", None) for dimension in spec.block_shape]
        starts = [Span(it.low, it.high - (n or 1) + 1) for it, n in zip(sides, sizes, strict=True)]
        return _View(starts, [(axis, n, 1) for axis, n in enumerate(sizes) if n is not None])

    def indexed(self, indices: Sequence[Any]) -> "_View":
        starts, axes = list(self.starts), []
        for index, (axis, whole, stride) in zip(indices, self.axes, strict=True):
            start, size, step = index, 1, 1
            if isinstance(index, Slice):
                start, size, step = index.start, index.size, index.stride
                axes.append((axis, size, stride * step))
            low, high = start if isinstance(start, Span) else (start, start)
            # A literal may count from the end. Any other index that leaves the view is a fault.
            last = whole - 1 - (size - 1) * step
            low, high = np.clip(low, 0, last), np.where(low < 0, last, np.clip(high, 0, last))
            starts[axis] = Span(starts[axis].low + low * stride, starts[axis].high + high * stride)
        return _View(starts, axes)

    def sides(self) -> list[Span]:
        reach = {axis: (size - 1) * stride for axis, size, stride in self.axes}
        return [Span(it.low, it.high + reach.get(i, 0)) for i, it in enumerate(self.starts)]


class _Walk:
    """Collects a box for each use of some references."""

    def __init__(self, program: list[tuple[Span, int]], views: dict[Any, _View]) -> None:
        self._program, self._views = program, views
        self.boxes: list[Box] = []

    def run(self, jaxpr: Jaxpr, spans: dict[Any, Span]) -> list[Span]:
        for equation in jaxpr.eqns:
            if bodies := nesting.bodies(equation):
                results = [self._enter(equation, body, spans) for body in bodies]
                if equation.primitive.name == "jit":
                    spans.update(zip(equation.outvars, results[0], strict=True))
                continue
            for ref in equation.invars:
                if type(ref) is not Literal and ref in self._views:
                    self._access(equation, ref, spans)
            if len(equation.outvars) == 1 and _is_index(equation.outvars[0].aval):
                operands = [_span(atom, spans) for atom in equation.invars]
                spans[equation.outvars[0]] = self._computed(equation, operands)
        return [_span(atom, spans) for atom in jaxpr.outvars]

    def _enter(self, equation: Equation, body: nesting.Body, spans: dict[Any, Span]) -> list[Span]:
        inner = {variable: _span(atom, spans) for variable, atom in body.operands.items()}
        if equation.primitive.name == "scan":
            fixed, carried = _internals.scan_arity(equation)
            if carried and control.counts_up(body.jaxpr, fixed, 0):
                low, high = _span(equation.invars[fixed], spans)
                inner[body.jaxpr.invars[fixed]] = Span(low, high + equation.params["length"] - 1)
        views = {
            variable: view
            for outer, view in self._views.items()
            for variable in body.variables_for(outer)
        }
        walk = _Walk(self._program, views)
        results = walk.run(body.jaxpr, inner)
        self.boxes += walk.boxes
        return results

    def _access(self, equation: Equation, ref: Any, spans: dict[Any, Span]) -> None:
        view, leaves = self._views[ref], nesting.indexing(equation)
        if leaves is not None:
            for step in equation.params["tree"].unflatten([_span(it, spans) for it in leaves]):
                if not _is_box(step):
                    break
                view = view.indexed(step.indices)
        self.boxes.append(Box(view.sides(), ref in _internals.written_inputs(equation)))

    def _computed(self, equation: Equation, operands: list[Span]) -> Span:
        name, aval = equation.primitive.name, equation.outvars[0].aval
        if name in ("program_id", "num_programs") and self._program:
            index, size = self._program[equation.params["axis"]]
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


def _is_box(transform: Any) -> bool:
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


def _shared_axes(boxes: list[Box], steps: Numbers) -> set[int]:
    """Cuts the array into cells at every side of a box, and looks at who touches the written ones."""
    count, every_axis = steps.shape[1], set(range(len(steps)))
    if not any(box.is_written for box in boxes):
        return set()
    if len(boxes) * count > _MOST_CELLS:
        return every_axis
    # A piece is one step's box within one cell.
    owners = np.arange(len(boxes) * count)
    cells = np.zeros_like(owners)
    for sides in zip(*(box.sides for box in boxes), strict=True):
        starts = np.concatenate([np.broadcast_to(side.low, count) for side in sides])
        ends = np.concatenate([np.broadcast_to(side.high + 1, count) for side in sides])
        cuts = np.union1d(starts, ends)
        firsts = np.searchsorted(cuts, starts[owners])
        pieces = np.maximum(np.searchsorted(cuts, ends[owners]) - firsts, 0)
        if pieces.sum() > _MOST_CELLS:
            return every_axis
        within = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
        cells = np.repeat(cells * len(cuts) + firsts, pieces) + within
        cells, owners = np.unique(cells, return_inverse=True)[1], np.repeat(owners, pieces)

    writes = np.array([box.is_written for box in boxes])[owners // count]
    writer = np.full(len(cells), -1)
    writer[cells[writes]] = owners[writes] % count
    is_written = writer[cells] >= 0
    users, writers = owners[is_written] % count, writer[cells[is_written]]
    return {axis for axis in every_axis if (steps[axis, users] != steps[axis, writers]).any()}
