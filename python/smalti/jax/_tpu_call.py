"""Runs a compiled kernel on a TPU, as the `tpu_custom_call` that XLA hands to Mosaic."""

import base64
import dataclasses
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from smalti import _native
from smalti._errors import error
from smalti._kernel import Compiled, Param

from . import _internals

# The least that XLA gives a kernel unasked, and the most.
_DEFAULT_VMEM_BYTES = (16 << 20, 32 << 20)
_VMEM = 1
_COLORS = {"hbm": 0, "semaphores": 8}
"""XLA's numbers for memories."""


@dataclass(frozen=True)
class Requests:
    """What a Pallas kernel asks of its call."""

    vmem_limit_bytes: int | None = None
    has_side_effect: bool = False
    cost_estimate: Any = None
    disable_semaphore_checks: bool = False
    mesh_axes: tuple[str, ...] = ()
    """The axes of the devices' mesh that it names."""

    @staticmethod
    def of(params: dict[str, Any]) -> "Requests":
        effects = getattr(params["compiler_params"], "has_side_effects", False)
        return Requests(
            getattr(params["compiler_params"], "vmem_limit_bytes", None),
            getattr(effects, "value", effects) not in (False, "pure"),
            params["cost_estimate"],
            getattr(params["compiler_params"], "disable_semaphore_checks", False),
            _internals.named_mesh_axes(params),
        )


def call(
    compiled: Compiled,
    supplied: dict[str, jax.Array],
    result_type: Callable[[Param], jax.ShapeDtypeStruct],
    requests: Requests,
    *,
    has_side_effect: bool,
) -> list[jax.Array]:
    """`supplied` has each parameter but the `out` ones."""
    operands, results = compiled._buffers()
    last = {buffer.name: position for position, buffer in enumerate(operands)}
    aliases = {last[it.name]: index for index, it in enumerate(results) if it.name in last}
    function = jax.ffi.ffi_call(
        "tpu_custom_call",
        [result_type(buffer) for buffer in results],
        has_side_effect=has_side_effect,
        vmap_method="sequential",
        input_output_aliases=aliases,
        custom_call_api_version=1,
        legacy_backend_config=_config(compiled, requests),
    )
    arrays = [_as(supplied[buffer.name], buffer) for buffer in operands]
    with _metadata(requests):
        found = function(*arrays)
    return [_as(*pair) for pair in zip(found, compiled.kernel.outputs, strict=True)]


def check_vmem(compiled: Compiled, requests: Requests, place: tuple[str, int] | None) -> None:
    limit = requests.vmem_limit_bytes
    if limit is not None and compiled.vmem_bytes > limit:
        raise error(
            "tpu-out-of-memory",
            f"the kernel's buffers need {compiled.vmem_bytes} bytes of VMEM, "
            f"and its `vmem_limit_bytes` is {limit}",
            "raise the limit or leave it out, or use smaller blocks",
            place,
        )


def _metadata(requests: Requests) -> AbstractContextManager[Any]:
    """XLA learns from it which devices a kernel may reach."""
    if not requests.mesh_axes:
        return nullcontext()
    axes = {"mesh_axes": json.dumps(requests.mesh_axes)}
    text = json.dumps(axes, indent=0, separators=(",", ":"))
    context: AbstractContextManager[Any] = set_xla_metadata(kernel_metadata=text)
    return context


def _config(compiled: Compiled, requests: Requests) -> str:
    call: dict[str, Any] = {
        "body": base64.b64encode(compiled.mlir.encode()).decode(),
        "serialization_format": 1,
    }
    # A SparseCore's text has only whole registers.
    if not (sparse_cores := compiled._native.sparse_cores()):
        call["needs_layout_passes"] = True
    call |= _colors(compiled)
    has_communication, collective_id, skip_device_barrier = compiled._native.communication()
    flags = {
        "has_communication": has_communication,
        "skip_device_barrier": skip_device_barrier,
        "disable_semaphore_checks": requests.disable_semaphore_checks,
    }
    call |= {name: True for name, is_set in flags.items() if is_set}
    if collective_id is not None:
        call["collective_id"] = collective_id
    if requests.cost_estimate is not None:
        call["cost_estimate"] = dataclasses.asdict(requests.cost_estimate)
    config: dict[str, Any] = {"custom_call_config": call}
    if sparse_cores:
        config |= _internals.sparse_core_settings(sparse_cores)
    if limit := requests.vmem_limit_bytes or _vmem_limit(compiled):
        config["scoped_memory_configs"] = [{"memory_space": _VMEM, "offset": 0, "size": limit}]
    return json.dumps(config)


def _colors(compiled: Compiled) -> dict[str, Any]:
    """Keeps XLA from moving what a DMA may be using. A semaphore's operand stays where it was made."""
    operands, results = compiled._native.pinned()
    colors = {
        "input_memory_space_colors": [
            {"operand_index": index, "color": _COLORS[memory]}
            for index, memory in enumerate(operands)
            if memory == "hbm"
        ],
        "output_memory_space_colors": [
            {"color": _COLORS[memory], **({"shape_index": [index]} if results[1:] else {})}
            for index, memory in enumerate(results)
            if memory
        ],
    }
    return {name: given for name, given in colors.items() if given}


def _vmem_limit(compiled: Compiled) -> int | None:
    """None if the default will do. Spilled registers are given as much room as the buffers."""
    least, most = _DEFAULT_VMEM_BYTES
    wanted = 2 * compiled.vmem_bytes
    if wanted <= least:
        return None
    return min(max(wanted, most), _native.vmem_capacity(compiled.target))


def _as(array: jax.Array, buffer: Param) -> jax.Array:
    """The same bytes, with another shape or another type of that width."""
    if jnp.bool_ in (array.dtype, buffer.dtype):
        return array.astype(buffer.dtype).reshape(buffer.shape)
    return lax.bitcast_convert_type(array, buffer.dtype).reshape(buffer.shape)
