"""XLA's `gather`, as smalti's gather along one axis.

Each axis of the result either runs along an axis of the operand, or is *picked*: it runs through
the indices, or through the slice that one of them starts.
"""

import math
from collections.abc import Sequence
from typing import Any

from .._internals import Equation, Literal
from .translator import Translator, rule
from .values import Shape, Unsupported, Value, bits, constant

MODES = {"FILL_OR_DROP": "fill", "CLIP": "clip", "PROMISE_IN_BOUNDS": "promised"}


@rule("gather")
def _gather(t: Translator, equation: Equation, x: Value, indices: Value) -> Value:
    params, shape = equation.params, equation.outvars[0].aval.shape
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    mode = MODES.get(params["mode"].name)
    if mode is None:
        raise Unsupported(f"a gather in {params['mode']}", "use fill, clip or promise_in_bounds")
    if 0 in shape:
        return constant(0, x.dtype, shape)
    fill = constant(params["fill_value"], x.dtype) if mode == "fill" else None
    indexed = numbers.start_index_map

    # The result's axis for each axis of the indices, and for each of the operand that has one.
    index_axes = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(x.shape)) if axis not in dropped]
    along = dict(zip(kept, numbers.offset_dims, strict=True))
    batches = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    along.update({axis: index_axes[index_axis] for axis, index_axis in batches})

    whole = (*indexed, *numbers.operand_batching_dims)
    extents = tuple(x.shape[a] if a in whole else size for a, size in enumerate(sizes))
    x = t.slice(x, [0] * len(sizes), extents)
    carried = {along[axis]: axis for axis in along if axis not in indexed}

    if len(indexed) == 1 and sizes[indexed[0]] == 1:
        starts = _positions(t, equation, indices, x.shape[indexed[0]], mode)
        positions = t.broadcast(t.reshape(starts, starts.shape[:-1]), shape, index_axes)
        return take(t, x, indexed, carried, positions, fill or mode)

    positions, is_inside = constant(0, "i32", shape), constant(True, "bool")
    for component, axis in enumerate(indexed):
        given = t.slice(indices, [0] * len(index_axes) + [component], (*indices.shape[:-1], 1))
        given = narrowed(t, t.reshape(given, indices.shape[:-1]), x.shape[axis])
        start = t.apply("min", t.apply("max", given, 0), x.shape[axis] - sizes[axis])
        is_inside = t.apply("and", is_inside, t.apply("eq", start, given))
        start = t.broadcast(start, shape, index_axes)
        if sizes[axis] > 1:
            start = t.apply("add", start, t.iota(shape, along[axis]))
        positions = t.offset(start, positions, x.shape[axis])
    # JAX promises the slices of a batched `dynamic_slice` too, and relies on their being clamped.
    if mode == "promised" and all(sizes[axis] == 1 for axis in indexed):
        is_outside = t.convert(t.apply("not", is_inside), "i32")
        t.promise(is_outside, 1, "an index of a gather is out of range")
    found = take(t, x, indexed, carried, positions, "promised")
    if fill is None:
        return found
    return t.apply("select", t.broadcast(is_inside, shape, index_axes), found, fill)


def _positions(t: Translator, equation: Equation, indices: Value, size: int, mode: str) -> Value:
    """Indices for smalti's gather, in which a negative one counts from the end. In XLA's it doesn't."""
    if original := _before_wrapping(t, equation.invars[1], size):
        return t.reshape(narrowed(t, original, size), indices.shape)
    narrow = narrowed(t, indices, size)
    if mode == "promised" or indices.dtype[0] == "u":
        return narrow
    return t.apply("select", t.apply("lt", narrow, 0), size if mode == "fill" else 0, narrow)


def _before_wrapping(t: Translator, variable: Any, size: int) -> Value | None:
    """If the variable is `jax.numpy`'s `where(i < 0, i + size, i)`, perhaps reshaped, its `i`."""
    source = t.source_of(variable)
    while source and _only_reshapes(source):
        source = t.source_of(source.invars[0])
    if source is None or source.primitive.name != "select_n" or len(source.invars) != 3:
        return None
    condition, original, wrapped = source.invars

    def is_original_with(variable: Any, primitive: str, number: int) -> bool:
        step = t.source_of(variable)
        if step is None or step.primitive.name != primitive:
            return False
        x, y = step.invars
        return x is original and isinstance(y, Literal) and not y.aval.shape and y.val == number

    is_wrapping = is_original_with(condition, "lt", 0) and is_original_with(wrapped, "add", size)
    return t.value_of(original) if is_wrapping else None


def _only_reshapes(equation: Equation) -> bool:
    if equation.primitive.name == "broadcast_in_dim":
        axes = list(equation.params["broadcast_dimensions"])
        return equation.invars[0].aval.size == equation.outvars[0].aval.size and axes == sorted(
            axes
        )
    return equation.primitive.name == "reshape" and not equation.params["dimensions"]


def narrowed(t: Translator, indices: Value, size: int) -> Value:
    """As `i32`, with no index wrapped into range on the way."""
    if indices.dtype != "i32" and bits(indices.dtype) >= 32:
        indices = t.apply("min", indices, size)
        if indices.dtype[0] == "i":
            indices = t.apply("max", indices, -size - 1)
    return t.index(indices)


def take(
    t: Translator,
    x: Value,
    indexed: Sequence[int],
    carried: dict[int, int],
    positions: Value,
    mode: str | Value,
) -> Value:
    """`positions` has the result's shape, and counts through the operand's `indexed` axes.

    `carried` gives the operand's axis for each axis of the result that isn't picked.
    """
    shape = positions.shape
    picked = [axis for axis in range(len(shape)) if axis not in carried]
    # The gathered axis takes the place of the last picked one, or else keeps its own.
    first = min(indexed, default=0)
    in_place = next((a for a in sorted(carried) if carried[a] > first), len(shape))
    main = max(picked, key=lambda axis: (shape[axis] > 1, axis), default=in_place)
    before = [axis for axis in sorted(carried) if axis < main]
    after = [axis for axis in sorted(carried) if axis >= main]
    order = [*(carried[a] for a in before), *indexed, *(carried[a] for a in after)]
    x = t.transpose(x, [*(axis for axis in range(len(x.shape)) if axis not in order), *order])
    length = math.prod(x.shape) // math.prod(shape[axis] for axis in carried)

    def around(size: int) -> Shape:
        return (*(shape[axis] for axis in before), size, *(shape[axis] for axis in after))

    spread = (*shape[:main], length, *shape[main + 1 :])
    if picked and math.prod(spread) <= max(math.prod(x.shape), math.prod(shape)):
        # Repeating a small operand along the other picked axes moves no index.
        x = t.reshape(x, tuple(1 if a in picked and a != main else n for a, n in enumerate(spread)))
        return t.gather(t.broadcast(x, spread, range(len(spread))), positions, main, mode)
    axes = [*before, *picked, *after]
    together = t.transpose(positions, axes)
    merged = t.reshape(together, around(math.prod(shape[axis] for axis in picked)))
    found = t.gather(t.reshape(x, around(length)), merged, len(before), mode)
    return t.transpose(t.reshape(found, together.shape), [*map(axes.index, range(len(axes)))])
