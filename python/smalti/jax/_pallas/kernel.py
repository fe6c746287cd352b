"""A whole kernel: its parameters, its header and its launch."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from smalti._errors import Refusal

from . import block_specs, internals, memory
from .grid import Grid
from .translator import Translator, refusal
from .values import Ref, Unsupported, array_type, type_name
from .writer import location

Launch = Callable[[str, list[jax.Array]], list[jax.Array]]
"""Runs a kernel's text on its `in` and `inout` arrays, and returns all but the `in` ones."""

_MISPLACED_SET_REGISTERS = "E0312"


def call(
    primitive: Any, arrays: list[jax.Array], params: dict[str, Any], launch: Launch
) -> list[jax.Array]:
    """The results of an `mpmd_map` or a `pallas_call`."""
    try:
        return _call(primitive, arrays, params, launch, sets_registers=True)
    except Refusal as refused:
        if refused.code != _MISPLACED_SET_REGISTERS:
            raise
        # It changes no result, so a kernel that Mosaic takes shouldn't fail for it.
        warnings.warn(f"`set_max_registers` is ignored:\n{refused.report}", stacklevel=2)
        return _call(primitive, arrays, params, launch, sets_registers=False)


def _call(
    primitive: Any,
    arrays: list[jax.Array],
    params: dict[str, Any],
    launch: Launch,
    *,
    sets_registers: bool,
) -> list[jax.Array]:
    t = Translator(params["compiler_params"], sets_registers=sets_registers)
    jaxpr = params["jaxpr"] if primitive.name == "pallas_call" else params["jaxprs"][0]
    t.place = place = internals.first_place(jaxpr)
    try:
        if getattr(params["compiler_params"], "profile_space", 0):
            raise Unsupported("Mosaic's profiler", "leave `profile_space` and `profile_dir` out")
        inputs, outputs = _declare(t, arrays, params)
        if primitive.name == "pallas_call":
            block_specs.translate(t, params, inputs, outputs)
        else:
            _translate_mesh(t, params, [*inputs, *outputs])
    except Unsupported as unsupported:
        raise refusal(unsupported, place) from None

    written = [p.name for p in t.parameters if p.access != "in"]
    if 0 in t.grid.sizes.values():
        results = {p.name: p.array for p in t.parameters if p.array is not None}
    else:
        text = _text(t, params["name"] or jaxpr.debug_info.func_name, location(place))
        supplied = [p.array for p in t.parameters if p.array is not None]
        results = dict(zip(written, launch(text, supplied), strict=True))
    names = [ref.text.removeprefix("%") for ref in outputs]
    return [
        results[name] if name in results else jnp.zeros(aval.shape, aval.dtype)
        for name, aval in zip(names, params["out_avals"], strict=True)
    ]


def _declare(
    t: Translator, arrays: Sequence[jax.Array], params: dict[str, Any]
) -> tuple[list[Ref], list[Ref]]:
    inputs = [t.parameter("in", type_name(x.dtype), x.shape, x) for x in arrays]
    aliased = {
        output: inputs[input] for input, output in dict(params["input_output_aliases"]).items()
    }
    outputs = [
        memory.written(aliased[index])
        if index in aliased
        else t.parameter("out", type_name(aval.dtype), aval.shape)
        for index, aval in enumerate(params["out_avals"])
    ]
    return inputs, outputs


def _translate_mesh(t: Translator, params: dict[str, Any], refs: list[Ref]) -> None:
    mesh, *others = params["meshes"]
    if others or not isinstance(mesh, internals.GpuMesh):
        kinds = " and ".join(type(mesh).__name__ for mesh in params["meshes"])
        raise Unsupported(f"a kernel over {kinds} on a GPU", "run it over one `plgpu.Mesh`")
    t.grid = Grid(
        t,
        dict(zip(mesh.grid_names, mesh.grid, strict=True)),
        dict(zip(mesh.cluster_names, mesh.cluster, strict=True)),
        mesh.thread_name,
        mesh.num_threads or 1,
    )
    t.program = [(t.grid.indices[name], t.grid.sizes[name]) for name in mesh.grid_names]
    (jaxpr,) = params["jaxprs"]
    operands = [
        ref if isinstance(variable.aval, internals.AbstractRef) else memory.load(t, ref)
        for ref, variable in zip(refs, jaxpr.invars, strict=True)
    ]
    t.evaluate(jaxpr, operands)


def _text(t: Translator, name: str, place: str) -> str:
    word = re.sub(r"^[^A-Za-z]+", "", re.sub(r"\W", "_", name, flags=re.ASCII)) or "kernel"
    parameters = (
        f"{p.access} {p.name}: {array_type(p.dtype, p.shape)}{place}" for p in t.parameters
    )
    t.settle()
    header = f"smalti 1\nkernel {word}({', '.join(parameters)}) {t.grid.settings()} {{"
    return "\n".join([header, *t.lines, f"}}{place}\n"])
