"""How Pallas differs between kinds of device. A rule asks for a trait, and never for the kind."""

from typing import NamedTuple


class Traits(NamedTuple):
    platform: str
    """JAX's name for it."""
    has_vmem: bool
    """Whether blocks are windows in VMEM, and kernels take a TPU's meshes and memory spaces."""
    has_dmas: bool
    has_semaphores: bool
    """Whether blocks can signal one another. Otherwise a regular semaphore is one block's own."""
    has_remote_operations: bool
    """Whether a copy or a signal may go to another device."""
    has_warpgroups: bool
    """Whether a block may have several threads, each with its own state."""
    has_masked_accesses: bool
    has_narrow_types: bool
    """Such as `int2`, for which wider ones stand in."""
    has_memory_gathers: bool
    """Whether each element of a load or a store may have an address of its own."""
    has_tf32: bool
    has_coarse_maths: bool
    """Whether its `exp`, `log` and `tanh` are less exact than JAX's are outside a kernel."""
    saturates_fp8_casts: bool
    views_join_axes: bool
    """Whether a reshaped reference is always a view."""
    bitcast_function: str
    """What a message advises for a bitcast of a tile."""


GPU = Traits(
    platform="cuda",
    has_vmem=False,
    has_dmas=False,
    has_semaphores=True,
    has_remote_operations=False,
    has_warpgroups=True,
    has_masked_accesses=False,
    has_narrow_types=False,
    has_memory_gathers=True,
    has_tf32=True,
    has_coarse_maths=True,
    saturates_fp8_casts=True,
    views_join_axes=True,
    bitcast_function="lax.bitcast_convert_type",
)

TPU = Traits(
    platform="tpu",
    has_vmem=True,
    has_dmas=True,
    has_semaphores=False,
    has_remote_operations=True,
    has_warpgroups=False,
    has_masked_accesses=True,
    has_narrow_types=True,
    has_memory_gathers=False,
    has_tf32=False,
    has_coarse_maths=False,
    saturates_fp8_casts=False,
    views_join_axes=False,
    bitcast_function="pltpu.bitcast",
)
