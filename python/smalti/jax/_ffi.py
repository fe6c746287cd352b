"""Runs a compiled kernel as an XLA custom call, whose handler is in `crates/xla`."""

import hashlib
import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from smalti import _native
from smalti._errors import error
from smalti._kernel import Compiled, Param
from smalti._simulation import Simulation
from smalti._targets import platform_of

from . import _tpu_call
from ._report import Recorder
from ._tpu_call import Requests

CALL_NAMES = {"cuda": "smalti_kernel", "tpu": "smalti_tpu_kernel"}

# On import, so that a saved executable runs with no tracing. JAX keeps a platform's handler until
# that platform is loaded, if it ever is.
for _name, _platform, _stages in _native.xla_handlers():
    _capsules = {stage: jax.ffi.pycapsule(address) for stage, address in _stages.items()}
    jax.ffi.register_ffi_target(_name, _capsules, platform=_platform)


def call_compiled(
    compiled: Compiled,
    arrays: Sequence[jax.typing.ArrayLike],
    *,
    simulation: Simulation | None = None,
    requests: Requests | None = None,
    recorder: Recorder | None = None,
) -> list[jax.Array]:
    """Takes the kernel's inputs (`in`, `inout`), and gives its outputs (`out`, `inout`, `zeroed`).

    It can be traced. The CPU platform simulates the kernel, or evaluates one for a TPU.
    """
    kernel = compiled.kernel
    for param in kernel.params:
        _check_width(param)
    inputs = [jnp.asarray(array) for array in arrays]
    kernel._check_inputs(inputs)

    remaining = iter(inputs)
    taken = [param for param in kernel.params if param.access != "out"]
    operands = [
        jnp.zeros(param.shape, param.dtype) if param.access == "zeroed" else next(remaining)
        for param in taken
    ]
    aliases = {
        position: kernel.outputs.index(param)
        for position, param in enumerate(taken)
        if param.access != "in"
    }
    # Under `shard_map`, results differ along each mesh axis that some input differs along.
    varying = frozenset().union(*(jax.typeof(array).manual_axis_type.varying for array in inputs))
    mesh_axes = _mesh_axes(compiled)
    if mesh_axes and jax.typeof(lax.axis_index(mesh_axes)).manual_axis_type.varying:
        varying = frozenset(mesh_axes)
    result_type = partial(_result_type, varying=varying)
    platform, requests = platform_of(compiled.target), requests or Requests()
    has_side_effect = compiled._native.prints() or requests.has_side_effect or not kernel.outputs

    def on_handler(*operands: jax.Array) -> list[jax.Array]:
        if mesh_axes:
            operands = (*operands, lax.axis_index(mesh_axes))
        # XLA allocates a workspace as one more result, which nothing uses.
        size = compiled._native.workspace_bytes()
        workspace = [jax.ShapeDtypeStruct((size,), jnp.uint8)] if size else []
        call = jax.ffi.ffi_call(
            CALL_NAMES[platform],
            [*map(result_type, kernel.outputs), *workspace],
            has_side_effect=has_side_effect,
            vmap_method="sequential",
            input_output_aliases=aliases,
        )
        chosen = simulation or Simulation()
        description = compiled._describe(chosen, is_recorded=recorder is not None)
        digest = hashlib.sha256(description.encode()).hexdigest()
        if recorder:
            recorder.add(digest, compiled, chosen)
        attributes = {_native.XLA_ATTRIBUTE: description, _native.XLA_DIGEST_ATTRIBUTE: digest}
        return list(call(*operands, **attributes))[: len(kernel.outputs)]

    def on_tpu(*operands: jax.Array) -> list[jax.Array]:
        supplied = {param.name: array for param, array in zip(taken, operands, strict=True)}
        return _tpu_call.call(
            compiled, supplied, result_type, requests, has_side_effect=has_side_effect
        )

    if platform == "tpu":
        return list(lax.platform_dependent(*operands, cpu=on_handler, tpu=on_tpu))
    return on_handler(*operands)


def _mesh_axes(compiled: Compiled) -> tuple[str, ...]:
    """Those that count the devices of a kernel which has several."""
    devices, mesh = compiled._native.devices(), jax.sharding.get_abstract_mesh()
    if devices == 1:
        return ()
    if mesh.size != devices or math.prod(mesh.shape[it] for it in mesh.manual_axes) != devices:
        raise error(
            "bad-arguments",
            f"`{compiled.kernel.name}` is for {devices} devices, and isn't called on just so many",
            f"call it in a `jax.shard_map` over all the axes of a mesh of {devices} devices",
        )
    return tuple(it for it in mesh.axis_names if it in mesh.manual_axes)


def _check_width(param: Param) -> None:
    if jax.dtypes.canonicalize_dtype(param.dtype) != param.dtype:
        raise error(
            "input-mismatch",
            f"`{param.name}` is {param.dtype}, and JAX narrows its arrays to 32 bits",
            'call `jax.config.update("jax_enable_x64", True)` first',
        )


def _result_type(param: Param, varying: frozenset[str]) -> jax.ShapeDtypeStruct:
    if not varying:
        return jax.ShapeDtypeStruct(param.shape, param.dtype)
    return jax.ShapeDtypeStruct(
        param.shape,
        param.dtype,
        sharding=jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P()),
        manual_axis_type=jax.sharding.ManualAxisType(varying=varying),
    )
