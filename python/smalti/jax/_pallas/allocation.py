"""`run_scoped` and `get_global`: shared memory, barriers, accumulators and semaphores."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

import jax

from .. import _internals
from .._internals import Declaration, Equation
from . import keys, memory, naming, tensor_cores, tensor_memory, views
from .translator import Translator, rule
from .values import (
    Barriers,
    Ref,
    Shape,
    Union,
    Unsupported,
    Value,
    bits,
    constant,
    is_float,
    type_name,
)

_MOST_SHARED_COPY_BYTES = 32 << 10


@rule("run_scoped")
def _run_scoped(t: Translator, equation: Equation, *operands: Any) -> list[Any]:
    jaxpr, shared_along = equation.params["jaxpr"], equation.params["collective_axes"]
    declared = equation.params["ref_transforms"]
    variables = [*jaxpr.constvars, *jaxpr.invars][len(operands) :]
    if len(variables) != len(declared):
        # JAX has lowered each reference of a user's `hijax` type to several, but not their transforms.
        if any(declared):
            raise Unsupported("transforms beside a `hijax` type", "allocate its arrays one by one")
        declared = [()] * len(variables)

    words, t.scratch_words = t.scratch_words or naming.arguments(jaxpr, len(declared)), None

    def run() -> list[Any]:
        refs = [
            allocate(t, variable.aval, word, transforms, shared_along)
            for variable, word, transforms in zip(variables, words, declared, strict=True)
        ]
        return t.evaluate(jaxpr, [*operands, *refs])

    return run() if t.is_last else t.scope(run)


@rule("empty_ref", "new_ref")
def _new_ref(t: Translator, equation: Equation, *initial: Value) -> Ref:
    ref: Ref = allocate(t, equation.outvars[0].aval, "", (), ())
    for x in initial:
        memory.store(t, ref, x)
    return ref


@rule("get_global")
def _get_global(t: Translator, equation: Equation) -> Ref:
    aval = equation.params["what"]
    if not _is_semaphore(aval) or not t.target.has_semaphores:
        raise Unsupported(f"`get_global` of {aval}", "allocate it with `run_scoped`")
    return _semaphores(t, aval, "", list(t.grid.sizes))


def scratch(t: Translator, avals: Sequence[Any], shared_along: Sequence[Hashable]) -> list[Any]:
    """What a kernel's last inputs stand for."""
    words = t.words[len(t.words) - len(avals) :]
    return [allocate(t, *pair, (), shared_along) for pair in zip(avals, words, strict=True)]


def allocate(
    t: Translator, aval: Any, word: str, transforms: Sequence[Any], shared_along: Sequence[Hashable]
) -> Any:
    """Messages call it by the `word`, if there is one."""
    declaration = _internals.declaration(aval, transforms)
    aval = declaration.aval
    if isinstance(aval, _internals.UnionType):
        return _union(t, declaration, word, shared_along)
    if isinstance(aval, _internals.AccumulatorType):
        return tensor_cores.accumulator(t, aval, word)
    if _is_kind(aval, _internals.DMA_SEMAPHORE):
        if not t.target.has_dmas:
            raise Unsupported("a TPU's DMA on a GPU", "choose a TPU target")
        handle = t.named(t.ir.dma_semaphores(aval.shape), word or "semaphores")
        return Ref(handle, "i32", aval.shape, "semaphore")
    if t.target.has_vmem:
        return _on_tpu(t, aval, word)
    if _is_semaphore(aval):
        return _semaphores(t, aval, word, shared_along)
    _check_shared(t, shared_along)
    if isinstance(aval.dtype, _internals.BarrierType | _internals.ClusterBarrierType):
        return _barriers(t, aval, word)
    match str(aval.memory_space):
        case "smem" | "vmem":
            # Declared tilings and swizzles change no result, so the compiler chooses its own.
            return _shared(t, aval, word, declaration)
        case "tmem":
            return tensor_memory.allocate(t, declaration, word)
    raise Unsupported(f"an allocation in {aval.memory_space}", "use SMEM, or add an output")


def _check_shared(t: Translator, shared_along: Sequence[Hashable]) -> None:
    if t.grid.threads > 1 and t.grid.thread_name not in shared_along:
        raise Unsupported(
            "memory or barriers that belong to one thread of several",
            f"pass `collective_axes={t.grid.thread_name!r}`, and give each thread a slice",
        )


def _union(t: Translator, union: Declaration, word: str, shared_along: Sequence[Hashable]) -> Union:
    space = str(union.aval.memory_space)
    if t.target.has_vmem or space not in ("smem", "tmem"):
        where = "on a TPU" if t.target.has_vmem else f"in {space}"
        raise Unsupported(f"a `RefUnion` {where}", "allocate its members one by one")
    _check_shared(t, shared_along)
    groups = _internals.union_groups(union)
    return (_shared_union if space == "smem" else tensor_memory.allocate_union)(t, groups, word)


def _shared(t: Translator, aval: Any, word: str, declaration: Declaration | None = None) -> Ref:
    dtype = type_name(aval.dtype)
    handle = t.named(t.ir.smem(dtype, aval.shape), word)
    return Ref(handle, dtype, aval.shape, "shared", allocation=handle, declaration=declaration)


def shared_like(t: Translator, ref: Ref, role: str = "copy") -> Ref:
    """Shared memory for a copy of the reference."""
    word = f"{ref.parameter.name}_{role}" if ref.parameter else ""
    return Ref(t.named(t.ir.smem(ref.dtype, ref.shape), word), ref.dtype, ref.shape, "shared")


def buffer_like(
    t: Translator, ref: Ref, role: str, has_edges: bool, shared_along: Collection[Hashable] = ()
) -> Ref:
    """As `shared_like`, or else the block's own part of a workspace in global memory.

    Only there can it be large, shared with other blocks, or have edges that a load may pass.
    """
    is_small = math.prod(ref.shape) * bits(ref.dtype) // 8 <= _MOST_SHARED_COPY_BYTES
    if is_small and t.has_spare_smem and not has_edges and not shared_along:
        return shared_like(t, ref, role)
    assert ref.parameter
    separate = t.grid.fixed_sizes(shared_along)
    shape = (*separate.values(), *ref.shape)
    whole = t.parameter("zeroed", ref.dtype, shape, word=f"{ref.parameter.name}_{role}")
    assert whole.parameter
    whole.parameter.copy_of = ref.parameter
    own = [views.Range(t.grid.indices[name], None) for name in separate]
    return replace(views.sliced(t, whole, own + views.ranges_of(t, ref.shape, ())), bounds=())


def _on_tpu(t: Translator, aval: Any, word: str) -> Ref:
    """The compiler finds what belongs in scalar memory from how it is used."""
    space = _internals.space_name(aval.memory_space)
    if space == "semaphore_mem":
        handle = t.named(t.ir.semaphores(aval.shape), word or "semaphores")
        return Ref(handle, "i32", aval.shape, "regular semaphore")
    if keys.is_key(aval) and t.key_table:
        # Only a DMA can fill it, from one of the call's operands.
        return Ref(t.named(t.ir.smem("i32", aval.shape), word), "i32", aval.shape, "shared")
    if t.subcores and space in ("vmem", "smem", "vmem_shared", "default", "None"):
        return on_sparse_core(t, type_name(aval.dtype), aval.shape, word, space == "vmem_shared")
    if space not in ("vmem", "smem", "default", "None"):
        raise Unsupported(
            f"an allocation in {space} on a TPU", "use VMEM or SMEM, or add an output"
        )
    ref = _shared(t, aval, word or "scratch")
    is_poisoned = jax.config.jax_pallas_poison_buffers
    if t.zeroes_memory or is_poisoned:
        # Memory of the kernel's own body lasts for all of a block's steps.
        with t.when(t.grid.is_first_step() if t.ir.depth == 0 else None):
            memory.store(t, ref, constant(_poison(ref.dtype) if is_poisoned else 0, ref.dtype))
    return ref


def on_sparse_core(t: Translator, dtype: str, shape: Shape, word: str, is_shared: bool) -> Ref:
    """A subcore's own memory, or what those of a core share."""
    held, conversion = word_for(t, dtype)
    make, space = (t.ir.core_smem, "core") if is_shared else (t.ir.smem, "shared")
    handle = t.named(make(held or dtype, shape), word or "scratch")
    return Ref(handle, dtype, shape, space, held, conversion, allocation=handle)


def word_for(t: Translator, dtype: str) -> tuple[str | None, str]:
    """What a SparseCore's memory holds the type in, if not itself, and the conversion."""
    if not t.holds_words or bits(dtype) >= 32:
        return None, "cast"
    return "u32", "cast" if dtype == "bool" else "low bits"


def _poison(dtype: str) -> float:
    """What `jax_pallas_poison_buffers` asks for: NaN, true, or an integer's highest bit alone."""
    if is_float(dtype):
        return math.nan
    return 1 if dtype == "bool" else (-1 if dtype[0] == "i" else 1) << bits(dtype) - 1


def passed_semaphores(t: Translator, counts: Ref, aval: Any) -> Ref:
    """Those that outlast the kernel, from the parameter that has their counts."""
    counts_bytes = _is_kind(aval, _internals.DMA_SEMAPHORE)
    handle = t.ir.passed_semaphores(counts, counts_bytes)
    t.named(handle, counts.parameter.name if counts.parameter else "")
    return Ref(handle, "i32", counts.shape, "semaphore" if counts_bytes else "regular semaphore")


def _is_semaphore(aval: Any) -> bool:
    return _is_kind(aval, _internals.SEMAPHORE)


def _is_kind(aval: Any, kind: type) -> bool:
    return issubclass(aval.dtype.type, kind)


def _semaphores(t: Translator, aval: Any, word: str, shared_along: Sequence[Hashable]) -> Ref:
    separate = t.grid.fixed_sizes(shared_along)
    ref = t.parameter("zeroed", "i32", (*separate.values(), *aval.shape), word=word)
    own = [views.Range(t.grid.indices[name], None) for name in separate]
    return views.sliced(t, ref, own + views.ranges_of(t, aval.shape, ()))


def _barriers(t: Translator, aval: Any, word: str) -> Barriers:
    kind, groups = aval.dtype, []
    if isinstance(kind, _internals.ClusterBarrierType):
        groups = [t.grid.cluster_axes(names) for names in kind.collective_axes]
    others = sum(math.prod(t.grid.cluster[axis] for axis in group) - 1 for group in groups)
    arrivals = kind.num_arrivals * (1 + others)
    handle = t.named(t.ir.barriers(math.prod(aval.shape), arrivals), word)
    name = f"`%{word}`" if word else "an array of barriers"
    return Barriers(handle, name, aval.shape, tuple(groups), getattr(kind, "leader_tracked", False))


def _shared_union(t: Translator, groups: list[dict[Hashable, Declaration]], word: str) -> Union:
    """Members declare their layouts, since what is written through one may be read in another."""
    placed, size = [], 0
    for members in groups:
        offset = 0
        for pick, member in members.items():
            offset += -offset % _internals.SHARED_UNION_ALIGNMENT
            placed.append((pick, member, offset))
            offset += math.prod(member.aval.shape) * bits(type_name(member.aval.dtype)) // 8
        size = max(size, offset)
    space, union = t.named(t.ir.smem("u8", [size]), word), Union()
    for pick, member, offset in placed:
        dtype, shape = type_name(member.aval.dtype), member.aval.shape
        layout = [_step(transform) for transform in member.layout]
        alias = t.named(t.ir.alias(space, offset, dtype, shape, layout), word)
        union.members[pick] = Ref(
            alias, dtype, shape, "shared", allocation=alias, declaration=member
        )
    return union


def _step(transform: Any) -> tuple[str, Any]:
    match type(transform).__name__:
        case "TilingTransform":
            return "tile", transform.tiling
        case "TransposeTransform":
            return "transpose", transform.permutation
        case "SwizzleTransform":
            return "swizzle", transform.swizzle
        case kind:
            raise Unsupported(f"the transform `{kind}` in a union", "tile, transpose or swizzle")
