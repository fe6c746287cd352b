"""Small programs for Mosaic GPU itself, and how the tests run them."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import arith, gpu, nvvm
from jax.experimental.mosaic import gpu as mgpu

import smalti.jax

ARRAY = mgpu.FragmentedArray


@contextlib.contextmanager
def tracing(target="sm_90a", **options):
    with (
        smalti.jax.use(target, **options),
        mlir.make_ir_context() as context,
        ir.Location.unknown(),
    ):
        mgpu.dialect.register_dialect(context)
        yield


def kernel(body, inputs, outputs, scratch=(), grid=(1, 1, 1), block=(128, 1, 1), **options):
    return mgpu.as_gpu_kernel(body, grid, block, inputs, outputs, scratch, **options)


def like(shape, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def index(value):
    return mgpu.c(value, ir.IndexType.get())


def lane():
    return gpu.thread_id(gpu.Dimension.x)


def numbers(shape, dtype=jnp.float32):
    """Small integers, so that every product of them is exact."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def matmul(
    m, n, k, dtype=jnp.float16, swizzle=128, b_is_k_major=False, a_in_registers=False, syncs=True
):
    """Two stages of TMA loads and wgmma in a loop, and a TMA store."""
    step = swizzle // jnp.dtype(dtype).itemsize
    tiles, out_tiles = (8, step), (8, 8)
    b_part = (n, step) if b_is_k_major else (step, n)

    def body(ctx, a, b, c, scratch):
        a_smem, b_smem, c_smem, full = scratch
        options = {"gmem_transform": mgpu.TileTransform(tiles), "swizzle": swizzle}

        @mgpu.fori(index(k // step), [mgpu.WGMMAAccumulator.zero(m, n)])
        def loop(i, carried):
            slot = arith.remui(i, index(2))
            depth = mgpu.ds(arith.muli(i, index(step)), step)
            left, right = (mgpu.memref_slice(it, slot) for it in (a_smem, b_smem))
            for source, target, part in (
                (a, left, (slice(None), depth)),
                (b, right, (slice(None), depth) if b_is_k_major else depth),
            ):
                ctx.async_copy(
                    src_ref=source, dst_ref=target, gmem_slice=part, barrier=full[slot], **options
                )
            full[slot].wait()
            if a_in_registers:
                left = mgpu.FragmentedArray.load_tiled(left, swizzle=swizzle)
            if b_is_k_major:
                right = mgpu.memref_transpose(right, (1, 0, 3, 2))
            total = mgpu.wgmma(carried[0], left, right, swizzle=swizzle)
            nvvm.wgmma_commit_group_sync_aligned()
            nvvm.wgmma_wait_group_sync_aligned(0)
            if syncs:
                mgpu.commit_shared()
            return [total]

        loop.results[0].value.store_tiled(c_smem, swizzle=32, optimized=False)
        mgpu.commit_shared()
        ctx.async_copy(
            src_ref=c_smem, dst_ref=c, gmem_transform=mgpu.TileTransform(out_tiles), swizzle=32
        )
        ctx.await_async_copy(0)

    scratch = [
        like((2, *mgpu.tile_shape((m, step), tiles)), dtype),
        like((2, *mgpu.tile_shape(b_part, tiles)), dtype),
        like(mgpu.tile_shape((m, n), out_tiles)),
        mgpu.Barrier(2, num_barriers=2),
    ]
    inputs = like((m, k), dtype), like((n, k) if b_is_k_major else (k, n), dtype)
    return kernel(body, inputs, like((m, n)), scratch)
