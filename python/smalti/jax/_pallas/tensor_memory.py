"""Blackwell's tensor memory, and MMAs into it."""

from collections.abc import Hashable
from typing import Any

from .. import _internals
from .._internals import Declaration, Equation
from . import memory, reductions, tensor_cores, views
from .translator import Translator, rule
from .values import Barriers, Ref, Union, Unsupported, Value, bits, constant, type_name


def allocate(t: Translator, aval: Any, word: str, shape: tuple[int, ...] | None = None) -> Ref:
    dtype, held, shape = type_name(aval.dtype), _held(aval), shape or aval.shape
    handle = t.named(t.ir.tmem(held, shape), word)
    t.place_at_first_use(handle)
    if held == dtype:
        return Ref(handle, dtype, shape, "tensor")
    return Ref(handle, dtype, shape, "tensor", held, "low bits")


def allocate_union(t: Translator, groups: list[dict[Hashable, Declaration]], word: str) -> Union:
    """Members are slices of one array, so they must agree on what a column holds."""
    avals = {pick: member.aval for group in groups for pick, member in group.items()}
    first, *others = members = list(avals.values())
    if not others:
        return Union({pick: allocate(t, first, word) for pick in avals})
    if not all(it.dtype == first.dtype and it.layout == first.layout for it in others):
        raise Unsupported(
            "a union in tensor memory whose members differ in type or layout",
            "make a union for each type",
        )
    per_column = 32 // bits(_held(first))
    if not all(
        _columns(it) * per_column == it.shape[1] and it.shape[:-1] == (128,) for it in members
    ):
        raise Unsupported(
            "a union in tensor memory whose members aren't plain matrices of 128 rows",
            "allocate its members one by one",
        )
    offsets, width = {}, 0
    for group in groups:
        offset = 0
        for pick in group:
            offsets[pick] = offset
            offset += _columns(avals[pick])
            offset += -offset % _internals.TENSOR_UNION_ALIGNMENT
        width = max(width, offset)
    whole, union = allocate(t, first, word, (128, width * per_column)), Union()
    for pick, offset in offsets.items():
        starts = constant(0), constant(offset * per_column)
        ranges = [views.Range(*it) for it in zip(starts, avals[pick].shape, strict=True)]
        union.members[pick] = views.sliced(t, whole, ranges)
    return union


def _columns(aval: Any) -> int:
    """How many columns of 32 bits Mosaic gives a matrix."""
    return int(aval.layout.cols_in_shape(aval.shape[-2:], bits(type_name(aval.dtype))))


def _held(aval: Any) -> str:
    """An f16 with a cell to itself may be a sum, which the tensor cores keep in its low half."""
    dtype = type_name(aval.dtype)
    return "u32" if dtype == "f16" and aval.layout.vector_length == 1 else dtype


@rule("async_load")
def _load(t: Translator, equation: Equation, ref: Ref, *leaves: Any) -> list[Value]:
    x = memory.load(t, memory.target(t, equation, ref, leaves))
    how = equation.params["reduce"]
    if how is None:
        return [x]
    operand = t.apply("abs", x) if how.startswith("abs") else x
    return [x, reductions.reduce(t, how.removeprefix("abs"), operand, [len(x.shape) - 1])]


@rule("wait_load_tmem", "commit_tmem")
def _wait(t: Translator, equation: Equation) -> None:
    """Loads and stores are synchronous, and the compiler places their waits and fences."""


@rule("async_copy_smem_to_tmem")
def _copy(t: Translator, equation: Equation, source: Ref, target: Ref, *rest: Any) -> None:
    params, leaves = equation.params, iter(rest)
    if params["collective_axis"] is not None:
        raise Unsupported("a collective copy to tensor memory", "have each block store its own")
    source = views.view(t, source, views.take(leaves, params["smem_tree"]))
    target = views.view(t, target, views.take(leaves, params["tmem_tree"]))
    memory.store(t, target, memory.load(t, source))


@rule("tcgen05_mma")
def _mma(
    t: Translator, equation: Equation, sums: Ref, a: Any, b: Any, adds: Value, *rest: Any
) -> None:
    params, leaves = equation.params, iter(rest)
    if params["scaled"] or params["sparse"]:
        raise Unsupported("block-scaled and sparse MMAs", "scale or expand the operands first")
    barriers = next(leaves) if params["arrive"] else None
    sums = views.view(t, sums, views.take(leaves, params["acc_transforms_tree"]))
    a = tensor_cores.factor(t, a, views.take(leaves, params["a_transforms_tree"]))
    b = tensor_cores.factor(t, b, views.take(leaves, params["b_transforms_tree"]))
    paired, is_issuer = _pairing(t, params["collective_axis"])
    with t.when(is_issuer):
        adds = t.convert(adds, "bool")
        t.ir.mma(sums, a, b, tf32=b.dtype == "f32", accumulate=adds, paired=paired)
        if barriers is not None:
            picks = views.take(leaves, params["barrier_transforms_tree"])
            t.ir.commit_mma(views.barrier(t, barriers, picks), paired=paired)


@rule("tcgen05_commit_arrive")
def _commit(t: Translator, equation: Equation, barriers: Barriers, *rest: Any) -> None:
    params, leaves = equation.params, iter(rest)
    barrier = views.barrier(t, barriers, views.take(leaves, params["barrier_transforms_tree"]))
    paired, is_issuer = _pairing(t, params["collective_axis"])
    with t.when(is_issuer), t.when(next(leaves, None)):
        t.ir.commit_mma(barrier, paired=paired)


def _pairing(t: Translator, name: Any) -> tuple[bool, Value | None]:
    """Whether an operation is for a pair of blocks, and whether this block is the one that starts it."""
    if name is None:
        return False, None
    axis = t.grid.cluster_axis(name)
    if t.grid.cluster[axis] != 2 or any(size > 1 for size in t.grid.cluster[:axis]):
        raise Unsupported(
            f"a collective MMA along {name!r}", "make it the cluster's last axis, with two blocks"
        )
    return True, t.apply("eq", t.grid.positions[axis], 0)
