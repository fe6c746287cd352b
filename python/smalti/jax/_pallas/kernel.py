"""A whole kernel: its parameters, its header and its launch."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from smalti._errors import Refusal
from smalti._kernel import Compiled, Fallback, Kernel

from .. import _internals
from . import (
    allocation,
    block_specs,
    keys,
    memory,
    mesh,
    naming,
    narrow_types,
    random_bits,
    sparse_core,
    windows,
)
from .grid import Grid, SteppedGrid
from .translator import Choices, Translator, refusal
from .values import Handle, Parameter, Ref, Unsupported, Value, stand_ins, type_name
from .writer import Place

Launch = Callable[[Compiled, list[jax.Array]], list[jax.Array]]
"""Runs a kernel on its `in` and `inout` arrays, and returns all but the `in` ones."""

_MISPLACED_SET_REGISTERS = "E0312"
_TOO_MUCH_SHARED_MEMORY = "E0401"


class Translation(NamedTuple):
    """A compiled `mpmd_map` or `pallas_call`, and how its arrays become the kernel's."""

    compiled: Compiled | None
    """None if the grid is empty."""
    place: Place
    parameters: list[Parameter]
    outputs: list[tuple[Handle, Any]]
    """The parameter and the type of each of the call's results."""

    def results(self, operands: Sequence[jax.Array], launch: Launch) -> list[jax.Array]:
        arrays = {it.handle: it.source(operands) for it in self.parameters if it.source}
        if self.compiled:
            written = [it.handle for it in self.parameters if it.access != "in"]
            arrays = dict(zip(written, launch(self.compiled, [*arrays.values()]), strict=True))
        for it in self.parameters:
            if it.restore and it.handle in arrays:
                arrays[it.handle] = it.restore(arrays[it.handle])
        return [
            arrays[handle] if handle in arrays else jnp.zeros(aval.shape, aval.dtype)
            for handle, aval in self.outputs
        ]


class _Translated(Compiled):
    """A Pallas kernel, whose translation may have taken fallbacks before the compiler's."""

    def __init__(self, compiled: Compiled, fallbacks: Sequence[Fallback]) -> None:
        super().__init__(compiled.kernel, compiled.target, compiled._native)
        self._fallbacks = tuple(fallbacks)

    @property
    def fallbacks(self) -> tuple[Fallback, ...]:
        return self._fallbacks + super().fallbacks


def translate(
    primitive: Any, avals: Sequence[Any], params: dict[str, Any], target: str, choices: Choices
) -> Translation:
    """`avals` are the types of the call's operands."""
    t = Translator(params["compiler_params"], choices)
    widening = narrow_types.admitted(t) if choices.has_narrow_types else nullcontext()
    try:
        with _internals.lowering(lambda: t.place), widening:
            if choices.has_generator:
                random_bits.declare_generator(t)
            return _translate(t, primitive, avals, params, target)
    except random_bits.NeedsGenerator:
        choices = choices._replace(has_generator=True)
    except mesh.NeedsMesh as needs:
        # Zeros could land on what another device has already sent.
        choices = choices._replace(
            reaches_devices=True, reaches_cores=needs.has_cores, zeroes_memory=False
        )
    except memory.NeedsWords:
        choices = choices._replace(holds_words=True)
    except Refusal as refused:
        may_widen = choices.target.has_narrow_types and not choices.has_narrow_types
        if may_widen and narrow_types.are_in(params):
            # Looking for them beforehand would cost every kernel a walk.
            choices = choices._replace(has_narrow_types=True)
        elif refused.code == _TOO_MUCH_SHARED_MEMORY and choices.has_spare_smem:
            # Only the compiler knows how much the kernel's own arrays and its scratch leave.
            choices = choices._replace(has_spare_smem=False)
        elif refused.code == _MISPLACED_SET_REGISTERS and choices.sets_registers:
            # It changes no result, so a kernel that Mosaic takes shouldn't fail for it.
            warnings.warn(f"`set_max_registers` is ignored:\n{refused.report}", stacklevel=2)
            choices = choices._replace(sets_registers=False)
        else:
            raise
    return translate(primitive, avals, params, target, choices)


def _translate(
    t: Translator, primitive: Any, avals: Sequence[Any], params: dict[str, Any], target: str
) -> Translation:
    jaxpr = params["jaxpr"] if primitive.name == "pallas_call" else params["jaxprs"][0]
    t.place = place = _internals.first_place(jaxpr)
    t.words, t.scratch_words = naming.kernel_arguments(jaxpr)
    t.is_wrapped = t.scratch_words is not None
    try:
        if getattr(params["compiler_params"], "profile_space", 0):
            raise Unsupported("Mosaic's profiler here", "use `plgpu.kernel`, on a GPU target")
        if primitive.name == "pallas_call":
            block_specs.check_blocks(params)
        inputs, outputs = _declare(t, avals, params)
        if t.target.has_vmem:
            refs = _with_semaphores(t, [*inputs, *outputs], [*avals, *params["out_avals"]])
            _translate_for_tpu(t, primitive, params, refs[: len(inputs)], refs[len(inputs) :])
            mesh.declare(t, params)
        elif primitive.name == "pallas_call":
            block_specs.translate(t, params, inputs, outputs)
        else:
            _translate_mesh(t, params, [*inputs, *outputs])
    except (Unsupported, OverflowError) as unsupported:
        raise refusal(unsupported, place) from None

    t.place = place
    handles, compiled = [ref.handle for ref in outputs], None
    for parameter in t.parameters:
        if parameter.access != "in" and parameter.handle not in handles:
            t.ir.discard(parameter)
    if 0 not in t.grid.sizes.values():
        name = _symbol(params["name"] or jaxpr.debug_info.func_name)
        kernel = Kernel(t.ir.finish(name, [it.access for it in t.parameters]))
        compiled = _Translated(kernel.compile(target), t.fallbacks)
    results = list(zip(handles, params["out_avals"], strict=True))
    return Translation(compiled, place, t.parameters, results)


def _declare(
    t: Translator, avals: Sequence[Any], params: dict[str, Any]
) -> tuple[list[Ref], list[Ref]]:
    # The sizes of a run-time grid come first, and the kernel's function doesn't take them.
    first = params["grid_mapping"].num_dynamic_grid_bounds if "grid_mapping" in params else 0
    t.passes_semaphores = any(map(_internals.is_semaphore, (*avals, *params["out_avals"])))
    if t.passes_semaphores and not t.target.has_dmas:
        raise Unsupported(
            "a semaphore as an input or an output", "start and wait for each DMA in one kernel"
        )
    spaces = {_internals.space_name(it.memory_space) for it in (*avals, *params["out_avals"])}
    if t.passes_semaphores and spaces & {"vmem", "smem"}:
        raise Unsupported(
            "an array that stays in VMEM or SMEM between kernels that pass semaphores",
            "keep it in HBM, or start and wait for its DMA in one kernel",
        )
    words = chain(t.words, repeat(""))
    inputs = [
        keys.parameter(t, avals, index, next(words))
        if keys.is_key(aval)
        else t.parameter("in", _type_of(aval), aval.shape, itemgetter(index), word=next(words))
        for index, aval in enumerate(avals[first:], first)
    ]
    aliased = {
        output: inputs[input] for input, output in dict(params["input_output_aliases"]).items()
    }
    outputs = [
        memory.written(aliased[index])
        if index in aliased and not keys.is_key(aval)
        else t.parameter("out", _type_of(aval), aval.shape, word=word)
        for index, (aval, word) in enumerate(zip(params["out_avals"], words, strict=False))
    ]
    if stand_ins.get():
        for refs, own in (
            (inputs, avals[len(avals) - len(inputs) :]),
            (outputs, params["out_avals"]),
        ):
            for ref, aval in zip(refs, own, strict=True):
                narrow_types.convert_in_xla(t, ref, aval.dtype)
    return inputs, outputs


def _type_of(aval: Any) -> str:
    return "i32" if _internals.is_semaphore(aval) else type_name(aval.dtype)


def _with_semaphores(t: Translator, refs: list[Ref], avals: Sequence[Any]) -> list[Ref]:
    """The same references, with semaphores in place of their counts. `avals` may have more in front."""
    passed: dict[Handle, Ref] = {}
    for ref, aval in zip(reversed(refs), reversed(avals), strict=False):
        if _internals.is_semaphore(aval) and ref.handle not in passed:
            passed[ref.handle] = allocation.passed_semaphores(t, ref, aval)
    return [passed.get(ref.handle, ref) for ref in refs]


def _translate_mesh(t: Translator, params: dict[str, Any], refs: list[Ref]) -> None:
    mesh, *others = params["meshes"]
    if others or not isinstance(mesh, _internals.GpuMesh):
        kinds = " and ".join(type(mesh).__name__ for mesh in params["meshes"])
        raise Unsupported(
            f"a kernel over {kinds} on a GPU",
            "run it over one `plgpu.Mesh`, or choose a TPU target",
        )
    t.grid = Grid(
        t,
        dict(zip(mesh.grid_names, mesh.grid, strict=True)),
        dict(zip(mesh.cluster_names, mesh.cluster, strict=True)),
        mesh.thread_name,
        mesh.num_threads or 1,
    )
    t.program = [(t.grid.indices[name], t.grid.sizes[name]) for name in mesh.grid_names]
    _evaluate_mesh_body(t, params, refs)


def _translate_for_tpu(
    t: Translator, primitive: Any, params: dict[str, Any], inputs: list[Ref], outputs: list[Ref]
) -> None:
    if not isinstance(params["compiler_params"], _internals.TpuParams | None):
        raise Unsupported("a GPU's `compiler_params` on a TPU", "choose a GPU target")
    is_sparse = any(map(sparse_core.subcores_of, params.get("meshes", ())))
    # Neither a semaphore nor a subcore's scalar memory can be filled.
    t.zeroes_memory &= not (is_sparse or t.passes_semaphores)
    if t.zeroes_memory:
        for parameter in t.parameters:
            parameter.access = "zeroed" if parameter.access == "out" else parameter.access
    if primitive.name == "pallas_call":
        windows.translate(t, params, inputs, outputs)
        return
    cores, *others = params["meshes"]
    if isinstance(cores, _internals.GpuMesh):
        raise Unsupported("a kernel over a `plgpu.Mesh` on a TPU", "choose a GPU target")
    if others or not (is_sparse or isinstance(cores, _internals.TensorCoreMesh)):
        kinds = " and ".join(type(it).__name__ for it in params["meshes"])
        raise Unsupported(f"a kernel over {kinds}", "give each kind of core a kernel of its own")
    if is_sparse:
        sparse_core.translate(t, params, [*inputs, *outputs])
        return
    t.grid, t.core_axes = SteppedGrid(t, cores.shape, parallel=1), [cores.axis_name]
    t.program = [(t.grid.indices[cores.axis_name], cores.num_cores)]
    _evaluate_mesh_body(t, params, [*inputs, *outputs])


def _evaluate_mesh_body(t: Translator, params: dict[str, Any], refs: list[Ref]) -> None:
    (jaxpr,) = params["jaxprs"]
    # An aliased input and its output are one reference.
    placed: dict[Handle, Ref] = {}

    def operand(ref: Ref, aval: Any) -> Ref | Value:
        if not isinstance(aval, _internals.AbstractRef):
            x = memory.load(t, ref)
            return keys.looked_up(t, x, aval) if keys.is_key(aval) else x
        if t.target.has_vmem and ref.handle not in placed:
            placed[ref.handle] = windows.whole(t, ref, aval.memory_space or "any")
        return placed.get(ref.handle, ref)

    avals = [variable.aval for variable in jaxpr.invars]
    operands = [operand(ref, aval) for ref, aval in zip(refs, avals, strict=False)]
    scratch = allocation.scratch(t, avals[len(refs) :], ())
    t.evaluate(jaxpr, [*operands, *scratch])


def _symbol(name: str) -> str:
    return re.sub(r"^[^A-Za-z]+", "", re.sub(r"\W", "_", name, flags=re.ASCII)) or "kernel"
