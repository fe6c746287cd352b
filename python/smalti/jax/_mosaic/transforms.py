"""Completes a `MemRefTransform` that has only `apply`.

A copy with a transform fills shared memory with `apply(array[slice])`. So `apply` runs once, on a
scratch memref of the slice's shape, and each operation that it made becomes a transform with all the
methods that a copy needs. Those then act on the whole array, and on the slice's start.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from smalti._errors import error

from .. import _options
from .._internals import arith, cf, ir, launch_context, mlir, mosaic_utils

Transform = Any
Shape = tuple[int, ...]

_BASE = launch_context.MemRefTransform
_METHODS = [
    name
    for name in ("transform_index", "transform_shape", "transform_gmem_shape", "transform_strides")
    if hasattr(_BASE, name)
]


def register() -> None:
    for name in ["apply", *_METHODS, "batch"]:
        setattr(_BASE, name, _default(name, getattr(_BASE, name)))
    context = launch_context.LaunchContext
    stock = context._prepare_async_copy

    @functools.wraps(stock)
    def prepare(self: Any, ref: Any, index: Any, transforms: Any, *args: Any, **kwargs: Any) -> Any:
        if _options.current() and any(_lacked(it, squeezes=True) for it in transforms):
            transforms = tuple(_completed(transforms, ref.type, *_shapes(ref, index)))
        return stock(self, ref, index, transforms, *args, **kwargs)

    context._prepare_async_copy = prepare


def _default(name: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    """What a subclass inherits. Only a shape can be derived without the copy."""

    def method(self: Transform, *args: Any) -> Any:
        if _options.current() is None:
            return stock(self, *args)
        if name == "apply":
            _refuse(
                self,
                name,
                "everything else follows from it",
                "write one that returns the transformed memref",
            )
        if name in ("transform_shape", "transform_gmem_shape"):
            shapes = set()
            for element in "i8", "f16", "f32":
                with _scratch(args[0], element) as ref:
                    shapes.add(tuple(_applied(self, name, ref).type.shape))
            if len(shapes) == 1:
                return shapes.pop()
            _refuse(self, name, "the shape depends on the type of the elements", "write it too")
        help = "write it too, or use the transform in `async_copy`, which needs only `apply`"
        _refuse(self, name, "that takes the shape of a copy", help)

    return method


def _refuse(transform: Transform, method: str, why: str, help: str) -> NoReturn:
    kind, place = type(transform), None
    with contextlib.suppress(OSError, TypeError):
        place = inspect.getfile(kind), inspect.getsourcelines(kind)[1]
    message = f"`{method}` of the transform `{kind.__name__}` can't be derived: {why}"
    raise error("unsupported-view", message, help, place)


def _lacked(transform: Transform, squeezes: bool) -> str | None:
    """The first method that a copy needs and the class doesn't have."""
    needed = ["apply", *_METHODS, *["batch"] * squeezes]
    return next((it for it in needed if getattr(type(transform), it) is getattr(_BASE, it)), None)


def _shapes(ref: Any, index: Sequence[Any]) -> tuple[Shape, Shape]:
    """Of the array and of the slice, without the axes that the index squeezes."""
    # A gather's rows are an array, which has a shape.
    index = tuple(mosaic_utils.ds(0, it.shape[0]) if hasattr(it, "layout") else it for it in index)
    _, sizes, squeezed = mosaic_utils.parse_indices(index, ref.type.shape, check_oob=False)
    kept = [axis for axis in range(len(sizes)) if not squeezed[axis]]
    return tuple(ref.type.shape[axis] for axis in kept), tuple(sizes[axis] for axis in kept)


def _completed(
    transforms: Sequence[Transform], array: Any, whole: Shape, part: Shape
) -> Iterator[Transform]:
    element, squeezes = str(array.element_type), len(whole) < array.rank
    for transform in transforms:
        lacked = _lacked(transform, squeezes)
        for step in _steps(transform, lacked, part, element) if lacked else [transform]:
            if isinstance(step, _Regroup) and not step.suits(whole):
                why = (
                    f"the array's axes {whole} don't split or join as those of the slice {part} do"
                )
                _refuse(transform, str(lacked), why, "pad the array, or reshape it first")
            with _scratch(whole, element) as ref:
                whole = tuple(step.apply(ref).type.shape)
            part = tuple(step.transform_shape(part))
            yield step


@contextlib.contextmanager
def _scratch(shape: Sequence[int], element: str) -> Iterator[Any]:
    """A memref in a module of its own."""
    with ir.Context.current or mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            kind = ir.MemRefType.get(list(shape), ir.Type.parse(element))
            yield ir.Operation.create("builtin.unrealized_conversion_cast", [kind]).result


def _applied(transform: Transform, lacked: str, ref: Any) -> Any:
    result = transform.apply(ref)
    if not isinstance(result, ir.Value):
        _refuse(transform, lacked, "its `apply` gives no memref", "return the transformed one")
    return result


def _steps(transform: Transform, lacked: str, shape: Shape, element: str) -> list[Transform]:
    steps: list[Transform] = []
    with _scratch(shape, element) as start:
        ref = _applied(transform, lacked, start)
        while ref != start:
            op = ref.owner if isinstance(ref, ir.OpResult) else None
            made = _step(op) if op else None
            if op is None or made is None:
                why = (
                    f"its `apply` uses `{op.operation.name}`"
                    if op
                    else "its `apply` gives no memref"
                )
                help = (
                    "keep to `memref_transpose`, `memref_fold`, `memref_unfold`, `memref_reshape` \
and slices of constant size and start, or write the other methods too"
                )
                _refuse(transform, lacked, why, help)
            steps, ref = made + steps, op.operands[0]
    return steps


def _step(op: Any) -> list[Transform] | None:
    if len(op.operands) != 1:
        return None
    before, after = tuple(op.operands[0].type.shape), tuple(op.result.type.shape)
    match op.operation.name:
        case "memref.cast":
            return []
        case "memref.transpose":
            axes = ir.AffineMapAttr(op.attributes["permutation"]).value.results
            order = tuple(ir.AffineDimExpr(axis).position for axis in axes)
            return [launch_context.TransposeTransform(order)]
        case "memref.expand_shape" | "memref.collapse_shape" as name if before and after:
            splits = name == "memref.expand_shape"
            groups = [
                [ir.IntegerAttr(it).value for it in g] for g in op.attributes["reassociation"]
            ]
            finer = after if splits else before
            # From the last, so that the earlier axes keep their numbers.
            return [
                _Regroup(axis if splits else group[0], tuple(finer[it] for it in group[1:]), splits)
                for axis, group in reversed(list(enumerate(groups)))
                if len(group) > 1
            ]
        case "memref.subview" if len(before) == len(after):
            is_dense = all(step == 1 for step in op.attributes["static_strides"])
            return [_Crop(tuple(op.attributes["static_offsets"]), after)] if is_dense else None
    return None


def _index(value: int) -> Any:
    return mosaic_utils.c(value, ir.IndexType.get())


@dataclass(frozen=True)
class _Regroup:
    """Splits an axis into an outer one and those of the sizes `inner`, or joins them."""

    axis: int
    inner: Shape
    splits: bool

    @property
    def _end(self) -> int:
        """Of the axes that it takes."""
        return self.axis + 1 + (0 if self.splits else len(self.inner))

    def suits(self, whole: Shape) -> bool:
        if self.splits:
            return whole[self.axis] % math.prod(self.inner) == 0
        return whole[self.axis + 1 : self._end] == self.inner

    def _with[T](self, items: Sequence[T], new: Sequence[T]) -> tuple[T, ...]:
        return (*items[: self.axis], *new, *items[self._end :])

    def apply(self, ref: Any) -> Any:
        if self.splits:
            return mosaic_utils.memref_unfold(ref, self.axis, (None, *self.inner))
        return mosaic_utils.memref_fold(ref, self.axis, len(self.inner) + 1)

    def transform_shape(self, shape: Sequence[int]) -> Shape:
        if self.splits:
            return self._with(shape, [shape[self.axis] // math.prod(self.inner), *self.inner])
        return self._with(shape, [math.prod(shape[self.axis : self._end])])

    transform_gmem_shape = transform_shape

    def transform_strides(self, strides: Sequence[int]) -> Shape:
        least = strides[self._end - 1]
        starts = range(len(self.inner) + 1) if self.splits else [len(self.inner)]
        return self._with(strides, [least * math.prod(self.inner[it:]) for it in starts])

    def transform_index(self, index: Sequence[Any]) -> tuple[Any, ...]:
        outer, size = index[self.axis], math.prod(self.inner)
        if self.splits:
            if not mosaic_utils.is_known_divisible(outer, size):
                _require_zero(arith.remui(outer, _index(size)), f"a multiple of {size}")
            zeros = [_index(0)] * len(self.inner)
            return self._with(index, [arith.divui(outer, _index(size)), *zeros])
        for start in index[self.axis + 1 : self._end]:
            _require_zero(start, "zero")
        return self._with(index, [arith.muli(outer, _index(size))])

    def batch(self, leading_rank: int) -> Self:
        return replace(self, axis=self.axis + leading_rank)


def _require_zero(value: Any, what: str) -> None:
    """Any other start would copy other elements than `apply` gives."""
    is_zero = arith.cmpi(arith.CmpIPredicate.eq, value, _index(0))
    cf.assert_(is_zero, f"the start of a slice on an axis that a transform reshapes must be {what}")


@dataclass(frozen=True)
class _Crop:
    """Narrows the slice on the last axes. The array stays as it is."""

    starts: Shape
    sizes: Shape

    def apply(self, ref: Any) -> Any:
        return ref

    def transform_shape(self, shape: Sequence[int]) -> Shape:
        return (*shape[: -len(self.sizes)], *self.sizes)

    def transform_gmem_shape(self, shape: Sequence[int]) -> Shape:
        return tuple(shape)

    transform_strides = transform_gmem_shape

    def transform_index(self, index: Sequence[Any]) -> tuple[Any, ...]:
        leading = len(index) - len(self.starts)
        moved = map(arith.addi, index[leading:], map(_index, self.starts))
        return (*index[:leading], *moved)

    def batch(self, leading_rank: int) -> Self:
        return self
