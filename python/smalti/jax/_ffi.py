"""Runs a compiled kernel as an XLA custom call, whose handler is in `crates/xla`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from smalti import _native
from smalti._errors import error
from smalti._kernel import Compiled, Param

_TARGET = "smalti_kernel"

# On import, so that a saved executable runs with no tracing. JAX keeps a platform's handler until
# that platform is loaded, if it ever is.
for _platform, _address in _native.xla_handlers():
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_address), platform=_platform)


def call_compiled(
    compiled: Compiled, arrays: Sequence[jax.typing.ArrayLike], *, checks: bool = True
) -> list[jax.Array]:
    """Takes the kernel's inputs (`in`, `inout`), and gives its outputs (`out`, `inout`, `zeroed`).

    It can be traced. The CPU platform simulates the kernel, and `checks` is whether that looks for
    races and reads of unwritten memory.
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
    results = [_result_type(param, varying) for param in kernel.outputs]
    call = jax.ffi.ffi_call(
        _TARGET,
        results,
        has_side_effect=not results or "vprintf" in compiled.ptx,
        vmap_method="sequential",
        input_output_aliases=aliases,
    )
    return list(call(*operands, **{_native.XLA_ATTRIBUTE: compiled._describe(checks)}))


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
