"""`sort`, `top_k`, and the total order that they compare by.

Both find the position that each result comes from, and then gather. They compare *ranks*: signed
integers that are in the same order as the elements.
"""

from collections.abc import Sequence
from typing import Any

from .._internals import Equation
from .arithmetic import aligned
from .reductions import reduce
from .translator import Translator, rule
from .values import ZERO, Value, bits, constant, is_float, resized

_MOST_SELECTED = 16
"""For a larger `k`, `top_k` sorts."""


def rank_of(t: Translator, x: Value) -> Value:
    """Floats are in IEEE 754's total order: -NaN, -∞, ..., -0, +0, ..., ∞, NaN."""
    width = bits(x.dtype)
    if x.dtype == "f8e8m0":
        return t.convert(t.convert(x, "u8", "bitcast"), "i32")
    if is_float(x.dtype):
        word = t.convert(t.convert(x, f"i{width}", "bitcast"), "i32")
        flipped = t.apply("xor", word, 2 ** (width - 1) - 1)
        return t.apply("select", t.apply("lt", word, 0), flipped, word)
    if width < 32:
        return t.convert(x, "i32")
    word = t.convert(x, f"i{width}", "bitcast")
    return word if x.dtype[0] == "i" else t.apply("xor", word, -(2 ** (width - 1)))


def _rank_for_sort(t: Translator, x: Value) -> Value:
    """To `sort`, the zeros are equal, and so are all NaNs, which come last."""
    rank = rank_of(t, x)
    if not is_float(x.dtype):
        return rank
    rank = t.apply("select", t.apply("eq", rank, -1), 0, rank)
    return t.apply("select", t.apply("ne", x, x), 2**31 - 1, rank)


@rule("eq_to", "lt_to", "le_to")
def _compare(t: Translator, equation: Equation, *operands: Value) -> Value:
    """`searchsorted` uses these."""
    ranks = [rank_of(t, x) for x in aligned(t, equation, operands)]
    return t.apply(equation.primitive.name.removesuffix("_to"), *ranks)


@rule("sort")
def _sort(t: Translator, equation: Equation, *operands: Value) -> list[Value]:
    axis, shape = equation.params["dimension"], operands[0].shape
    if 0 in shape or shape[axis] == 1:
        return list(operands)
    ranks = [_rank_for_sort(t, x) for x in operands[: equation.params["num_keys"]]]
    order = argsort(t, ranks, axis)

    def moved(atom: Any, x: Value) -> Value:
        source = t.source_of(atom)
        if source and source.primitive.name == "iota" and source.params["dimension"] == axis:
            return t.convert(order, x.dtype)  # This is `argsort`.
        return x if x.is_uniform else t.gather(x, order, axis, "clip")

    return [moved(*pair) for pair in zip(equation.invars, operands, strict=True)]


def argsort(t: Translator, ranks: Sequence[Value], axis: int) -> Value:
    """A stable `argsort`, by a bitonic network in a loop.

    Each merge first compares mirror images, so every exchange moves the lesser element down. An axis
    of any length then acts as if it were padded with infinities, which never move.
    """
    shape, size = ranks[0].shape, ranks[0].shape[axis]
    here = t.iota(shape, axis)

    def merge(level: Value, *columns: Value) -> list[Value]:
        def exchange(step: Value, *own: Value) -> list[Value]:
            distance = t.apply("shl", 1, t.apply("sub", level, step))
            mirror = t.apply("sub", t.apply("add", distance, distance), 1)
            there = t.apply(
                "xor", here, t.apply("select", t.apply("eq", step, 0), mirror, distance)
            )
            there = t.apply("select", t.apply("lt", there, size), there, here)
            other = [t.gather(x, there, axis, "promised") for x in own]
            stays = t.apply("xor", _precedes(t, other, own), t.apply("lt", here, there))
            return [t.apply("select", stays, *pair) for pair in zip(own, other, strict=True)]

        return t.for_(ZERO, t.apply("add", level, 1), columns, exchange)

    return t.for_(ZERO, constant((size - 1).bit_length()), [*ranks, here], merge)[-1]


def _precedes(t: Translator, first: Sequence[Value], second: Sequence[Value]) -> Value:
    """In lexicographic order."""
    holds = t.apply("lt", first[-1], second[-1])
    for x, y in zip(first[-2::-1], second[-2::-1], strict=True):
        holds = t.apply("or", t.apply("lt", x, y), t.apply("and", t.apply("eq", x, y), holds))
    return holds


@rule("top_k")
def _top_k(t: Translator, equation: Equation, x: Value) -> list[Value]:
    axis, k = equation.params["axis"], equation.params["k"]
    shape = resized(x.shape, axis, k)
    if 0 in shape:
        return [constant(0, x.dtype, shape), constant(0, "i32", shape)]
    rank = rank_of(t, x)
    if k <= _MOST_SELECTED:
        order = _greatest(t, rank, axis, k)
    else:
        order = t.part(argsort(t, [t.apply("not", rank)], axis), axis, 0, k)
    return [t.gather(x, order, axis, "clip"), order]


def _greatest(t: Translator, rank: Value, axis: int, k: int) -> Value:
    """Their positions, one in each round. Of equal elements the first comes first."""
    size, shape = rank.shape[axis], resized(rank.shape, axis, k)
    others = [other for other in range(len(shape)) if other != axis]
    least = -(2 ** (bits(rank.dtype) - 1))

    # An element that has been taken has the least rank, and `size` for its position.
    def take(turn: Value, ranks: Value, positions: Value, found: Value) -> list[Value]:
        best = t.broadcast(reduce(t, "max", ranks, [axis]), rank.shape, others)
        first = reduce(
            t, "min", t.apply("select", t.apply("eq", ranks, best), positions, size), [axis]
        )
        is_taken = t.apply("eq", positions, t.broadcast(first, rank.shape, others))
        is_next = t.apply("eq", t.iota(shape, axis), turn)
        return [
            t.apply("select", is_taken, least, ranks),
            t.apply("select", is_taken, size, positions),
            t.apply("select", is_next, t.broadcast(first, shape, others), found),
        ]

    initial = [rank, t.iota(rank.shape, axis), constant(0, "i32", shape)]
    return t.for_(ZERO, constant(k), initial, take)[-1]
