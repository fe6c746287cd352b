"""The primitives of `plsc`. Several have the names of others, so they have a table of their own."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from smalti import _dtypes

from .. import _internals
from .._internals import Equation
from . import indexed_dma, memory, views
from .arithmetic import bitcast_along
from .reductions import reduce, running
from .sorting import argsort, rank_of
from .translator import Rule, Translator
from .values import ZERO, Ref, Unsupported, Value, constant, is_float, tile, type_name

_RULES: dict[str, Rule] = {"dma_start": indexed_dma.translate, "dma_wait": indexed_dma.translate}


def rules_over(others: dict[str, Rule]) -> dict[str, Rule]:
    """One that gives `NotImplemented` leaves the equation to the other of its name."""

    def either(name: str, *arguments: Any) -> Any:
        result = _RULES[name](*arguments)
        return others[name](*arguments) if result is NotImplemented else result

    return others | {name: partial(either, name) for name in _RULES}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _load(t: Translator, ref: Ref, indices: Sequence[Value], mask: Value | None) -> Value:
    tiles = [t.whole(t.index(it)) for it in indices]
    found = t.ir.load_indexed(memory.in_words(t, ref), tiles, mask and t.whole(mask))
    held = tile(found, ref.held or ref.dtype, tiles[0].shape)
    return memory.converted(t, held, ref.dtype, ref.conversion)


def _store(
    t: Translator, ref: Ref, indices: Sequence[Value], x: Value, mask: Value | None, adds: bool
) -> None:
    memory.in_words(t, memory.plain(ref) if adds else ref)
    held = t.whole(memory.converted(t, x, ref.held or ref.dtype, ref.conversion))
    tiles = [t.whole(t.index(it)) for it in indices]
    t.ir.store_indexed(ref, tiles, held, mask and t.whole(mask), adds)


@_rule("gather")
def _gather(t: Translator, equation: Equation, *leaves: Any) -> Any:
    if "tree" not in equation.params:
        return NotImplemented
    ref, transforms, indices, mask = equation.params["tree"].unflatten(leaves)
    return _load(t, views.view(t, ref, transforms), indices, mask)


@_rule("scatter")
def _scatter(t: Translator, equation: Equation, *leaves: Any) -> Any:
    if "tree" not in equation.params:
        return NotImplemented
    ref, transforms, indices, x, mask = equation.params["tree"].unflatten(leaves)
    return _store(t, views.view(t, ref, transforms), indices, x, mask, equation.params["add"])


def _compressed(t: Translator, mask: Value) -> list[Value]:
    """For each element that the mask keeps, where it lies if those of a row are put together."""
    last = len(mask.shape) - 1
    counts = running(t, "add", t.convert(mask, "i32"), last)
    return [*(t.iota(mask.shape, axis) for axis in range(last)), t.apply("sub", counts, 1)]


@_rule("load")
def _load_expanded(t: Translator, equation: Equation, ref: Ref, *leaves: Any) -> Any:
    if not equation.params.get("has_mask"):
        return NotImplemented
    *leaves_before, mask = leaves
    view = views.view(t, ref, equation.params["tree"].unflatten(leaves_before))
    return _load(t, view, _compressed(t, mask), mask)


@_rule("swap")
def _store_compressed(t: Translator, equation: Equation, ref: Ref, x: Value, *leaves: Any) -> Any:
    """Or `addupdate`, which has no mask. Nothing uses the result of either."""
    if (has_mask := equation.params.get("has_mask")) is None:
        return NotImplemented
    view = views.view(t, ref, equation.params["tree"].unflatten(leaves[: len(leaves) - has_mask]))
    if has_mask:
        return _store(t, view, _compressed(t, leaves[-1]), x, leaves[-1], equation.params["add"])
    return memory.store(t, view, t.apply("add", memory.load(t, view), x))


@_rule("barrier")
def _barrier(t: Translator, equation: Equation) -> None:
    t.ir.subcore_barrier()


@_rule("sc_fetch_and_add")
def _fetch_add(t: Translator, equation: Equation, ref: Ref, x: Value, *scalars: Value) -> Value:
    *indices, subcore = scalars
    counter = views.sliced(t, ref, [views.Range(index, None) for index in indices])
    return tile(t.ir.fetch_add(counter, x, subcore), "i32")


@_rule("parallel_loop")
def _parallel_loop(t: Translator, equation: Equation, *leaves: Any) -> list[Value]:
    """Its iterations run in order, which is one of the ways that it may."""
    *bounds, constants, initial = equation.params["tree"].unflatten(leaves)
    start, stop, step = map(t.index, bounds)
    t.promise(t.apply("sub", step, 1), 2**31 - 1, "the step of a `parallel_loop` isn't positive")
    count = t.apply("div", t.apply("sub", t.offset(t.apply("sub", stop, start), step), 1), step)

    def iterate(turn: Value, *carried: Value) -> list[Value]:
        index = t.apply("add", start, t.apply("mul", turn, step))
        return t.evaluate(equation.params["jaxpr"], [*constants, index, *carried])

    return t.for_(ZERO, count, initial, iterate)


@_rule("masked_cumsum")
def _masked_sums(t: Translator, equation: Equation, x: Value, mask: Value) -> Value:
    return running(t, "add", t.apply("select", mask, x, constant(0, x.dtype)), 0)


@_rule("masked_cummax", "masked_cummin")
def _masked_extremes(t: Translator, equation: Equation, x: Value, mask: Value) -> Value:
    """Until the mask first holds, each element is its own result."""
    operation = equation.primitive.name.removeprefix("masked_cum")
    limits = None if is_float(x.dtype) else np.iinfo(_dtypes.BY_NAME[x.dtype])
    least, most = (limits.min, limits.max) if limits else (-math.inf, math.inf)
    neutral = constant(least if operation == "max" else most, x.dtype)
    extremes = running(t, operation, t.apply("select", mask, x, neutral), 0)
    has_begun = t.apply("gt", running(t, "add", t.convert(mask, "i32"), 0), 0)
    return t.apply("select", has_begun, extremes, x)


@_rule("scan_count")
def _count_repeats(t: Translator, equation: Equation, x: Value, mask: Value) -> list[Value]:
    """Each row of a square compares one element with all."""
    square = (*x.shape, *x.shape)
    if len(square) != 2:
        raise Unsupported(f"`scan_count` of {len(x.shape)} axes", "count one register at a time")
    is_same = t.apply("eq", t.broadcast(x, square, [0]), t.broadcast(x, square, [1]))
    counted = t.apply("and", is_same, t.broadcast(mask, square, [0]))
    is_later = t.apply("gt", t.iota(square, 0), t.iota(square, 1))
    so_far = t.convert(t.apply("and", counted, t.apply("not", is_later)), "i32")
    repeats = reduce(t, "or", t.apply("and", counted, is_later), [0])
    return [reduce(t, "add", so_far, [0]), t.apply("and", mask, t.apply("not", repeats))]


@_rule("masked_sort")
def _sort(t: Translator, equation: Equation, keys: Value, values: Value, *masks: Value) -> Any:
    """It is stable, and what a mask leaves out comes last."""
    ranks = [t.whole(rank_of(t, keys))]
    if equation.params["descending"]:
        ranks = [t.apply("not", ranks[0])]
    for mask in map(t.whole, masks):
        ranks = [t.convert(t.apply("not", mask), "i32"), t.apply("select", mask, ranks[0], 0)]
    order = argsort(t, ranks, 0)
    return [t.gather(x, order, 0, "promised") for x in (keys, values, *masks)]


@_rule("all_reduce_population_count", "all_reduce_ffs")
def _reduce_mask(t: Translator, equation: Equation, mask: Value) -> Value:
    if equation.params["reduce"] != 1:
        raise Unsupported("`reduce` other than 1 here", "reduce each register's own mask")
    if equation.primitive.name.endswith("count"):
        found = reduce(t, "add", t.convert(mask, "i32"), [0])
    else:
        found = reduce(t, "min", t.apply("select", mask, t.iota(mask.shape, 0), *mask.shape), [0])
    return t.broadcast(found, mask.shape, ())


@_rule("pack")
def _pack(t: Translator, equation: Equation, *halves: Value) -> Value:
    aval, pairs = equation.outvars[0].aval, (*halves[0].shape, 1)
    columns = [t.reshape(t.convert(x, type_name(aval.dtype)), pairs) for x in halves]
    return t.reshape(t.concat(columns, 1), aval.shape)


@_rule("unpack")
def _unpack(t: Translator, equation: Equation, x: Value) -> list[Value]:
    aval = equation.outvars[0].aval
    pairs = t.reshape(t.convert(x, type_name(aval.dtype)), (*aval.shape, 2))
    return [t.reshape(t.part(pairs, 1, half, 1), aval.shape) for half in (0, 1)]


@_rule("bitcast")
def _bitcast(t: Translator, equation: Equation, x: Value) -> Any:
    dtype = _internals.sparse_bitcast_type(equation)
    return NotImplemented if dtype is None else bitcast_along(t, x, type_name(dtype), -1)
