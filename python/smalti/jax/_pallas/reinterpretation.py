"""Loads through references that a TPU's views can't express.

The rows that hold what is asked for are loaded, and the transforms are applied to the tile.
"""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import accumulate, takewhile
from typing import Any

from . import arithmetic, shapes, views
from .translator import Translator
from .values import Ref, Shape, Unsupported, Value, bits, constant, resized, type_name


def viewable(dtype: str, shape: Shape, transforms: Sequence[Any]) -> int:
    """How many transforms come before a bitcast to another width, or a reshape that joins axes."""
    for count, transform in enumerate(transforms):
        match type(transform).__name__:
            case "NDIndexer":
                shape = transform.get_indexer_shape()
            case "TransposeTransform":
                shape = tuple(shape[axis] for axis in transform.permutation)
            case "BitcastTransform" if bits(type_name(transform.dtype)) != bits(dtype):
                return count
            case "ReshapeTransform":
                if not _boundaries(shape) <= _boundaries(transform.shape):
                    return count
                shape = transform.shape
    return len(transforms)


def _boundaries(shape: Shape) -> set[int]:
    return {1, *accumulate(shape, operator.mul)}


def loaded(
    t: Translator, ref: Ref, transforms: Sequence[Any], load: Callable[[Ref], Value]
) -> Value:
    """Only part of the reference where it can, since a DMA may be filling the rest."""
    kinds = ("BitcastTransform", "ReshapeTransform")
    steps = list(takewhile(lambda it: type(it).__name__ in kinds, transforms))
    indexers = list(
        takewhile(lambda it: type(it).__name__ == "NDIndexer", transforms[len(steps) :])
    )
    shapes = _shapes(ref, steps)
    ranges = views.ranges_of(t, shapes[-1], indexers, "a reshaped or bitcast reference")
    if not steps or not indexers or not all(shapes) or any(start.shape for start, _, _ in ranges):
        return _applied(t, load(ref), transforms)

    if all(type(step).__name__ == "ReshapeTransform" for step in steps):
        ref, shape, ranges = _slot_of(t, ref, shapes[-1], ranges)
        steps, shapes = steps[-1:], [ref.shape, shape]

    # Up to the first axis that changes, each splits into groups that hold the same bytes in every shape.
    kept = len(list(takewhile(lambda sizes: len(set(sizes)) == 1, zip(*shapes, strict=False))))
    groups = [math.gcd(*sizes) for sizes in zip(*shapes, strict=False)][: kept + 1]
    needed, last = [], None
    for axis, count in enumerate(groups):
        first, size, last, ranges[axis] = _groups_of(t, ranges[axis], shapes[-1][axis] // count)
        needed.append((first, size))

    def part(picks: Sequence[tuple[Value, int]]) -> Value:
        own = views.ranges_of(t, ref.shape, ())
        for axis, (first, size) in enumerate(picks):
            rows = ref.shape[axis] // groups[axis]
            own[axis] = views.Range(t.offset(constant(0), first, rows), size * rows)
        return load(views.sliced(t, ref, own))

    x = part(needed)
    if last is not None:
        x = t.concat([x, part([*needed[:-1], (last, 1)])], len(groups) - 1)
    scales = list(zip(x.shape, ref.shape[: len(groups)], strict=False))
    for step, shape in zip(steps, shapes[1:], strict=True):
        leading = [size * some // whole for size, (some, whole) in zip(shape, scales, strict=False)]
        is_reshape = type(step).__name__ == "ReshapeTransform"
        x = (
            t.reshape(x, (*leading, *shape[len(groups) :]))
            if is_reshape
            else _applied(t, x, [step])
        )
    return _applied(t, _indexed(t, x, ranges), transforms[len(steps) + len(indexers) :])


def _slot_of(
    t: Translator, ref: Ref, shape: Shape, ranges: list[views.Range]
) -> tuple[Ref, Shape, list[views.Range]]:
    """Indexes the reference's leading axes, while one position of each holds a single picked row.

    It also gives the shape that the rest is reshaped to, and the ranges in that.
    """
    row, rest = ranges[0], math.prod(shape[1:])
    while len(ref.shape) > 2 and (row.size or 1) == 1 and math.prod(ref.shape[1:]) % rest == 0:
        rows = math.prod(ref.shape[1:]) // rest
        slot, _, _, row = _groups_of(t, row, rows)
        ref = views.sliced(
            t, ref, [views.Range(slot, None), *views.ranges_of(t, ref.shape[1:], ())]
        )
        shape = resized(shape, 0, rows)
    return ref, shape, [row, *ranges[1:]]


def _shapes(ref: Ref, steps: Sequence[Any]) -> list[Shape]:
    """The reference's, and then the one after each bitcast or reshape."""
    shapes, dtype = [ref.shape], ref.dtype
    for step in steps:
        if type(step).__name__ == "ReshapeTransform":
            shapes.append(tuple(step.shape))
            continue
        shape, old, dtype = shapes[-1], dtype, type_name(step.dtype)
        shapes.append(resized(shape, len(shape) - 2, shape[-2] * bits(old) // bits(dtype)))
    return shapes


def _groups_of(
    t: Translator, picked: views.Range, size: int
) -> tuple[Value, int, Value | None, views.Range]:
    """Which groups of `size` positions a range touches, and where it then lies among them.

    They are a count from a first one, and perhaps one more that depends on a run-time start.
    """
    start, extent = picked.start, ((picked.size or 1) - 1) * picked.stride + 1
    if size == 1:
        return start, extent, None, picked._replace(start=constant(0))
    if start.known is not None:
        first, within = divmod(start.known, size)
        count = math.ceil((within + extent) / size)
        return constant(first), count, None, picked._replace(start=constant(within))
    last = t.apply("div", t.apply("add", start, extent - 1), size) if extent > 1 else None
    moved = picked._replace(start=t.apply("rem", start, size))
    return t.apply("div", start, size), math.ceil(extent / size), last, moved


def _applied(t: Translator, x: Value, transforms: Sequence[Any]) -> Value:
    for transform in transforms:
        match type(transform).__name__:
            case "NDIndexer":
                x = _indexed(t, x, views.ranges_of(t, x.shape, [transform]))
            case "TransposeTransform":
                x = t.transpose(x, transform.permutation)
            case "BitcastTransform":
                x = arithmetic.bitcast_along(t, x, type_name(transform.dtype), len(x.shape) - 2)
            case "ReshapeTransform":
                x = t.reshape(x, tuple(transform.shape))
            case kind:
                raise Unsupported(f"the transform `{kind}` here", "apply it before the others")
    return x


def _indexed(t: Translator, x: Value, ranges: Sequence[views.Range]) -> Value:
    if any(start.shape for start, _, _ in ranges):
        raise Unsupported("an array of indices here", "load the reference and index that")
    extents = tuple(1 if size is None else (size - 1) * stride + 1 for _, size, stride in ranges)
    x = t.slice(x, [start for start, _, _ in ranges], extents)
    for axis, (_, size, stride) in enumerate(ranges):
        if size is not None and stride != 1:
            x = shapes.pick(t, x, axis, size, 0, stride)
    return t.reshape(x, tuple(size for _, size, _ in ranges if size is not None))
