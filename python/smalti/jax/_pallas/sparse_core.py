"""A kernel over a SparseCore's scalar or vector subcores: its mesh, and its operands."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import lax

from smalti import _dtypes

from .. import _internals
from . import allocation, keys, memory, subcores, windows
from .grid import Grid
from .translator import Translator
from .values import Handle, Ref, Unsupported, Value, bits, tile

_KINDS = {"SC_SCALAR_SUBCORE": "scalar", "SC_VECTOR_SUBCORE": "vector"}
_LEAST_COPIED = 8
"""Words, in a DMA."""


def subcores_of(mesh: Any) -> str | None:
    return _KINDS.get(getattr(getattr(mesh, "core_type", None), "name", ""))


def translate(t: Translator, params: dict[str, Any], refs: list[Ref]) -> None:
    (mesh,), (jaxpr,) = params["meshes"], params["jaxprs"]
    t.subcores, t.rules = subcores_of(mesh), subcores.rules_over(t.rules)
    t.grid = grid = Grid(t, {})
    grid.sizes = dict(mesh.shape)
    grid.indices = {name: tile(t.ir.block_index(at), "i32") for at, name in enumerate(grid.sizes)}
    t.ir.set_grid([*grid.sizes.values(), 1, 1][:3], grid.cluster, 1, ())
    t.ir.set_subcores(t.subcores == "vector")
    t.core_axes = [*grid.sizes][:1]
    t.program = [(grid.indices[name], size) for name, size in grid.sizes.items()]

    # An aliased input and its output are one reference.
    placed: dict[Handle, Ref | Value] = {}
    written = _internals.written_inputs(jaxpr)
    for ref, variable in zip(refs, jaxpr.invars, strict=False):
        if ref.handle not in placed:
            placed[ref.handle] = _operand(t, ref, variable.aval, variable in written)
    scratch = allocation.scratch(t, [it.aval for it in jaxpr.invars[len(refs) :]], ())
    t.evaluate(jaxpr, [*(placed[ref.handle] for ref in refs), *scratch])


def _operand(t: Translator, ref: Ref, aval: Any, is_written: bool) -> Ref | Value:
    """One that doesn't stay in HBM is fetched at the start."""
    if keys.is_key(aval):
        raise Unsupported("a key as an operand of a SparseCore", "pass `jax.random.key_data(key)`")
    if ref.space != "global":
        return ref
    ref, is_value = _in_words(t, ref), not isinstance(aval, _internals.AbstractRef)
    if not is_value and not windows.has_window(aval.memory_space or "any"):
        return ref
    if is_written:
        help = "leave it in HBM, and copy scratch there"
        raise Unsupported(f"a SparseCore's result in {aval.memory_space}", help)
    if not is_value:
        return _fetched(t, ref)
    if ref.shape:
        return memory.load(t, _fetched(t, ref))
    copy = _fetched(t, _repeated(t, ref))
    if t.subcores == "vector":
        return t.reshape(t.part(memory.load(t, copy), 0, 0, 1), ())
    return memory.load(t, replace(copy, handle=t.ir.slice(copy, [(0, None, 1)]), shape=()))


def _fetched(t: Translator, ref: Ref) -> Ref:
    assert ref.parameter
    word = f"{ref.parameter.name}_copy"
    copy = allocation.on_sparse_core(t, ref.dtype, ref.shape, word, is_shared=False)
    done = t.ir.dma_semaphores(())
    t.ir.dma(ref, copy, done, [])
    t.ir.wait_dma(ref, copy, done, [])
    return copy


def _repeated(t: Translator, scalar: Ref) -> Ref:
    """XLA makes it long enough to copy."""
    parameter = scalar.parameter
    assert parameter and parameter.source
    source, parameter.shape = parameter.source, (_LEAST_COPIED,)
    parameter.source = lambda operands: jnp.broadcast_to(source(operands), parameter.shape)
    t.ir.redeclare(parameter, parameter.dtype, parameter.shape)
    return replace(scalar, shape=parameter.shape)


def _in_words(t: Translator, ref: Ref) -> Ref:
    """If the kernel holds narrow types in 32 bits, XLA converts this one."""
    (held, conversion), parameter = allocation.word_for(t, ref.dtype), ref.parameter
    if held is None or parameter is None:
        return ref
    if t.passes_semaphores:
        raise Unsupported(
            f"loads or stores of {ref.dtype} beside a semaphore that outlasts the kernel",
            "keep the array in 32 bits, or wait for each DMA in the kernel that starts it",
        )
    own, source, restore = _dtypes.BY_NAME[ref.dtype], parameter.source, parameter.restore
    unsigned = own if ref.dtype == "bool" else _dtypes.BY_NAME[f"u{bits(ref.dtype)}"]

    def widen(operands: Sequence[Any]) -> Any:
        assert source
        return _same_bits(source(operands), unsigned).astype(jnp.uint32)

    def narrow(words: Any) -> Any:
        array = _same_bits(words.astype(unsigned), own)
        return restore(array) if restore else array

    parameter.dtype, parameter.source, parameter.restore = held, source and widen, narrow
    t.ir.redeclare(parameter, held, parameter.shape)
    t.fall_back(
        t.place,
        f"XLA converts {parameter} between {ref.dtype} and 32 bits, in which the kernel holds it",
        "load and store only types of 32 bits: a kernel that just moves others keeps them narrow",
    )
    return replace(ref, held=held, conversion=conversion)


def _same_bits(array: Any, dtype: Any) -> Any:
    return array if array.dtype == dtype else lax.bitcast_convert_type(array, dtype)
