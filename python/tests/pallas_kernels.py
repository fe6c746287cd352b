"""Small Pallas kernels for the tests of `smalti.jax`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

X = np.arange(256, dtype=np.float32)


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def elementwise(function, *arrays):
    """`function(*arrays)`, through registers alone."""

    def body(*refs):
        *inputs, output = refs
        output[...] = function(*(ref[...] for ref in inputs))

    return plgpu.kernel(body, out_type=like(arrays[0]))(*arrays)


def double(x):
    return elementwise(lambda value: value * 2, x)


def staged_increment(x):
    """`x + 1`, with asynchronous copies in and out of shared memory."""

    def body(x_ref, y_ref, staged, arrived):
        plgpu.copy_gmem_to_smem(x_ref, staged, arrived)
        plgpu.barrier_wait(arrived)
        staged[...] += 1
        plgpu.commit_smem()
        plgpu.copy_smem_to_gmem(staged, y_ref)
        plgpu.wait_smem_to_gmem(0)

    scratch = [plgpu.SMEM(x.shape, x.dtype), plgpu.Barrier()]
    return plgpu.kernel(body, out_type=like(x), scratch_types=scratch)(x)


def pipelined_negate(x):
    def step(_, x_block, y_block):
        y_block[...] = -x_block[...]

    def body(x_ref, y_ref):
        specs = [plgpu.BlockSpec((128,), lambda i: (i,))]
        grid = (x.shape[0] // 128,)
        plgpu.emit_pipeline(step, grid=grid, in_specs=specs, out_specs=specs)(x_ref, y_ref)

    return plgpu.kernel(body, out_type=like(x))(x)


def blocked_square(x, **options):
    def body(x_ref, y_ref):
        y_ref[...] = jnp.square(x_ref[...])

    spec = pl.BlockSpec((128,), lambda i: (i,))
    grid = (x.shape[0] // 128,)
    return pl.pallas_call(body, like(x), grid=grid, in_specs=[spec], out_specs=spec, **options)(x)


def racing_blocks(x):
    """Two blocks write different values to the same place."""

    def body(x_ref, y_ref):
        y_ref[...] = x_ref[...] + jax.lax.axis_index("block").astype(x.dtype)

    return plgpu.kernel(body, out_type=like(x), grid=(2,), grid_names=("block",))(x)
