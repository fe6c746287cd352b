"""Loads, stores, atomics and semaphores."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from .._internals import Equation
from . import edges, index_arrays, reinterpretation, views
from .translator import Translator, rule
from .values import Ref, Shape, Unsupported, Value, bits, constant, tile, type_name

_MOST_COPIED_ELEMENTS = 16384


class NeedsWords(Exception):
    """A SparseCore's kernel loads or stores a narrow type, and must be translated to hold it in 32 bits."""


def in_words(t: Translator, ref: Ref) -> Ref:
    """The reference, for a load or a store."""
    if t.subcores and not t.holds_words and bits(ref.held or ref.dtype) < 32:
        raise NeedsWords
    return ref


def written(ref: Ref) -> Ref:
    """Notes that the kernel writes to the reference."""
    if ref.parameter and ref.parameter.access == "in":
        ref.parameter.access = "inout"
    return ref


def stored_to(t: Translator, ref: Ref) -> Ref:
    """As `written`, for a plain access, which unlike a copy may not pass an array's edge."""
    if ref.parameter and ref.space == "global":
        views.promise_bounds(t, ref.bounds, str(ref.parameter))
    return written(ref)


def kept_in_view(t: Translator, ref: Ref) -> Ref:
    """For a load or a DMA, which may not leave a view for its neighbours in the array."""
    if ref.parameter and ref.space == "global":
        narrowed = [bound for bound in ref.bounds if bound.is_narrowed]
        views.promise_bounds(t, narrowed, str(ref.parameter))
    return ref


def plain(ref: Ref) -> Ref:
    """The reference, for an operation that takes memory as it is."""
    if ref.held:
        raise Unsupported(
            f"this use of {ref.held} memory as {ref.dtype}", "load it, and store it elsewhere"
        )
    return ref


def load(t: Translator, ref: Ref, mask: Value | None = None) -> Value:
    """With a `mask`, the elements that it leaves out are undefined."""
    in_words(t, ref)
    if mask is not None and not mask.known and ref.space == "shared":
        handle = t.ir.load_masked(ref, t.whole(mask))
    else:
        handle = t.ir.load(ref)
    held = tile(handle, ref.held or ref.dtype, ref.shape)
    if ref.padding and not (is_inside := edges.is_inside(t, ref.padding, ref.shape)).known:
        other = load(t, ref.padding.buffer) if ref.padding.buffer else constant(0, held.dtype)
        held = t.apply("select", is_inside, held, other)
    x = converted(t, held, ref.dtype, ref.conversion)
    if ref.held and ref.conversion == "cast" and ref.space == "global":
        # A TPU's index maps compute only in 32 bits.
        return Value(x, x.dtype, x.shape, x.is_uniform, wide=held)
    return x


def converted(t: Translator, x: Value, dtype: str, conversion: str) -> Value:
    if x.dtype == dtype:
        return x
    if conversion != "low bits":
        return t.convert(x, dtype, conversion)
    word = t.convert(x, f"u{bits(x.dtype)}", "bitcast")
    return t.convert(t.convert(word, f"u{bits(dtype)}"), dtype, "bitcast")


def store(t: Translator, ref: Ref, x: Value) -> None:
    held = converted(t, x, ref.held or ref.dtype, ref.conversion)
    t.ir.store(stored_to(t, in_words(t, ref)), held)
    if ref.padding and ref.padding.buffer:
        store(t, ref.padding.buffer, held)


def copy(t: Translator, source: Ref, target: Ref) -> None:
    """By loads and stores, in pieces that fit the registers."""
    with _each_piece(t, target.shape) as ranges:
        store(t, views.sliced(t, target, ranges), load(t, views.sliced(t, source, ranges)))


def fill(t: Translator, target: Ref, x: Value) -> None:
    """With a scalar, in such pieces."""
    with _each_piece(t, target.shape) as ranges:
        store(t, views.sliced(t, target, ranges), x)


@contextmanager
def _each_piece(t: Translator, shape: Shape) -> Iterator[list[views.Range] | None]:
    piece: list[int] = []
    for size in reversed(shape):
        most = _MOST_COPIED_ELEMENTS // math.prod(piece)
        piece.insert(0, next(n for n in range(min(size, most), 0, -1) if size % n == 0))
    counts = [size // n for size, n in zip(shape, piece, strict=True)]
    if math.prod(counts) == 1:
        yield None
        return
    with t.loop(math.prod(counts)) as position:
        indices = zip(t.unravel(position, counts), piece, strict=True)
        yield [views.Range(t.offset(constant(0), index, n), n) for index, n in indices]


def update(t: Translator, ref: Ref, operation: str, x: Value) -> None:
    t.ir.atomic(combining(operation), stored_to(t, plain(ref)), x)
    if ref.padding and ref.padding.buffer:
        update(t, ref.padding.buffer, operation, x)


def combining(operation: str) -> str:
    if operation not in ("add", "min", "max", "and", "or", "xor"):
        raise Unsupported(f"the reduction `{operation}`", "use add, min, max, and, or or xor")
    return operation


@rule("get", "load")
def _get(t: Translator, equation: Equation, ref: Ref | Value, *leaves: Any) -> Value:
    if isinstance(ref, Value):
        return ref  # A state that `run_state` has left in registers.
    transforms, aval = equation.params["tree"].unflatten(leaves), equation.outvars[0].aval
    if 0 in aval.shape:
        return constant(0, type_name(aval.dtype), aval.shape)
    if once := views.without_repeats(transforms):
        return t.broadcast(_loaded(t, ref, once), aval.shape, range(len(aval.shape)))
    return _loaded(t, ref, transforms)


def _loaded(t: Translator, ref: Ref, transforms: Sequence[Any]) -> Value:
    if index_arrays.is_in(transforms):
        return _load_points(t, index_arrays.Points(t, ref, transforms))
    ref, rest = _viewed(t, ref, transforms)
    return _load_through(t, kept_in_view(t, ref), rest)


def _viewed(t: Translator, ref: Ref, transforms: Sequence[Any]) -> tuple[Ref, Sequence[Any]]:
    """The view that the first transforms make, and the rest, which the target has no views for."""
    count = len(transforms)
    if not t.target.views_join_axes:
        count = reinterpretation.viewable(ref.dtype, ref.shape, transforms)
    return views.view(t, ref, transforms[:count]), transforms[count:]


def _load_through(t: Translator, ref: Ref, transforms: Sequence[Any]) -> Value:
    if not transforms:
        return load(t, ref)
    return reinterpretation.loaded(t, ref, transforms, partial(load, t))


def _store_through(t: Translator, ref: Ref, transforms: Sequence[Any], x: Value) -> None:
    if transforms:
        reinterpretation.store(t, ref, transforms, x, partial(load, t), partial(_store_masked, t))
    else:
        store(t, ref, x)


def _store_masked(t: Translator, ref: Ref, x: Value, mask: Value) -> None:
    if mask.known:
        store(t, ref, x)
    elif ref.space != "shared":
        store(t, ref, t.apply("select", mask, x, load(t, ref)))
    else:
        held = converted(t, x, ref.held or ref.dtype, ref.conversion)
        t.ir.store_masked(written(in_words(t, ref)), held, t.whole(mask))


def _load_points(t: Translator, points: index_arrays.Points) -> Value:
    def gather(it: index_arrays.Gather) -> Value:
        ref = kept_in_view(t, it.view)
        held = tile(
            t.ir.gather(ref, it.indices(t), it.axis, "clip"), ref.held or ref.dtype, it.shape
        )
        return converted(t, held, ref.dtype, ref.conversion)

    return points.load(lambda ref: load(t, kept_in_view(t, ref)), gather)


def _store_points(t: Translator, points: index_arrays.Points, x: Value) -> None:
    def scatter(it: index_arrays.Gather, x: Value) -> None:
        held = converted(t, x, it.view.held or it.view.dtype, it.view.conversion)
        t.ir.scatter(stored_to(t, it.view), it.indices(t), held, it.axis)

    points.store(x, partial(store, t), scatter)


@rule("store")
def _store(t: Translator, equation: Equation, ref: Ref, x: Value, *leaves: Any) -> None:
    transforms = equation.params["tree"].unflatten(leaves)
    if index_arrays.is_in(transforms):
        _store_points(t, index_arrays.Points(t, ref, transforms), x)
    else:
        store(t, views.view(t, ref, transforms), x)


def _write(
    t: Translator,
    ref: Ref,
    transforms: Sequence[Any],
    x: Value,
    write: Callable[[Translator, Ref, Value], None],
) -> None:
    if index_arrays.is_in(transforms):
        index_arrays.Points(t, ref, transforms).write(x, partial(write, t))
    else:
        write(t, views.view(t, ref, transforms), x)


@rule("swap")
def _swap(t: Translator, equation: Equation, ref: Ref, x: Value, *leaves: Any) -> Value | None:
    if 0 in x.shape:
        return x
    transforms = equation.params["tree"].unflatten(leaves)
    if not index_arrays.is_in(transforms):
        return _swapped(t, equation, *_viewed(t, ref, transforms), x)
    points = index_arrays.Points(t, ref, transforms)
    old = _load_points(t, points) if t.is_used(equation.outvars[0]) else None
    _store_points(t, points, x)
    return old


def _swapped(
    t: Translator, equation: Equation, ref: Ref, transforms: Sequence[Any], x: Value
) -> Value | None:
    old = _load_through(t, ref, transforms) if t.is_used(equation.outvars[0]) else None
    _store_through(t, ref, transforms, x)
    return old


@rule("masked_load")
def _masked_load(t: Translator, equation: Equation, *leaves: Any) -> Value:
    ref, transforms, mask, other = _masked_operands(t, equation, leaves)
    if mask is None:
        return _load_through(t, *_viewed(t, ref, transforms))
    ref = views.view(t, ref, transforms)
    other = constant(0, ref.dtype) if other is None else _spread(t, other, ref)
    mask = _spread(t, mask, ref)
    return t.apply("select", mask, load(t, ref, mask), t.convert(other, ref.dtype))


@rule("masked_swap")
def _masked_swap(t: Translator, equation: Equation, *leaves: Any) -> Value | None:
    ref, transforms, x, mask = _masked_operands(t, equation, leaves)
    if mask is None:
        return _swapped(t, equation, *_viewed(t, ref, transforms), x)
    ref = views.view(t, ref, transforms)
    old = load(t, ref) if t.is_used(equation.outvars[0]) else None
    _store_masked(t, ref, x, _spread(t, mask, ref))
    return old


def _masked_operands(t: Translator, equation: Equation, leaves: tuple[Any, ...]) -> Any:
    if not t.target.has_masked_accesses:
        raise Unsupported(
            f"{t.written_as(equation)} on a GPU",
            "index the reference, and use `jnp.where`; for a ragged edge, use a `BlockSpec`",
        )
    return equation.params["args_tree"].unflatten(leaves)


def _spread(t: Translator, x: Value, ref: Ref) -> Value:
    return t.broadcast(x, ref.shape, range(len(ref.shape) - len(x.shape), len(ref.shape)))


@rule("addupdate")
def _add_update(t: Translator, equation: Equation, ref: Ref, x: Value, *leaves: Any) -> None:
    if 0 in x.shape:
        return
    transforms = equation.params["tree"].unflatten(leaves)
    if index_arrays.is_in(transforms):
        index_arrays.Points(t, ref, transforms).write(x, partial(_add, t))
    else:
        ref, rest = _viewed(t, ref, transforms)
        _store_through(t, ref, rest, t.apply("add", _load_through(t, ref, rest), x))


def _add(t: Translator, ref: Ref, x: Value) -> None:
    store(t, ref, t.apply("add", load(t, ref), x))


@rule("mgpu_atomic_store")
def _atomic(t: Translator, equation: Equation, *leaves: Any) -> None:
    ref, transforms, x = equation.params["args_tree"].unflatten(leaves)
    operation = equation.params["atomic_type"].name.lower()
    _write(t, ref, transforms, x, lambda t, view, part: update(t, view, operation, part))
