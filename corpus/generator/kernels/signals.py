"""Gluon kernels for the rarer copies and waits that smalti emits."""

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import ampere, blackwell, hopper
from triton.experimental.gluon.language.nvidia.hopper import cluster, mbarrier, tma

from .hopper import tile_for
from .jit import gluon_jit


@gluon_jit
def _write_out(tile: gl.shared_memory_descriptor, y: gl.tensor, LAYOUT: gl.constexpr) -> None:
    flat = tile.load(LAYOUT).reshape([tile.numel])
    gl.store(y + gl.arange(0, tile.numel, flat.type.layout), flat)


@gluon_jit
def multicast_box(
    x: tma.tensor_descriptor, y: gl.tensor, AT: gl.constexpr, LAYOUT: gl.constexpr
) -> None:
    """One copy reaches two blocks, and each writes out half of it."""
    tile = tile_for(x)
    loaded = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.expect(loaded, x.nbytes_per_cta)
    tma.async_load(x, AT, loaded, tile, multicast=True)
    mbarrier.wait(loaded, 0)
    _write_out(tile, y, LAYOUT)
    mbarrier.invalidate(loaded)


@gluon_jit
def load_box_in_pair(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    x: tma.tensor_descriptor,
    y: gl.tensor,
    AT: gl.constexpr,
    LAYOUT: gl.constexpr,
) -> None:
    """Both halves of a box signal the first block. Gluon pairs copies only beside a paired MMA."""
    layout: gl.constexpr = blackwell.TensorMemoryLayout(
        (128, 32), col_stride=1, cga_layout=[[1, 0]], two_ctas=True
    )
    acc = blackwell.allocate_tensor_memory(gl.float32, [256, 32], layout)
    left, right, tile = tile_for(a), tile_for(b), tile_for(x)
    loaded = mbarrier.allocate_mbarrier(two_ctas=True)
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.init(done, 1)
    mbarrier.expect(loaded, a.nbytes_per_cta + b.nbytes_per_cta + x.nbytes_per_cta)
    tma.async_load(a, [0, 0], loaded, left)
    tma.async_load(b, [0, 0], loaded, right)
    tma.async_load(x, AT, loaded, tile)
    mbarrier.wait(loaded, 0)
    blackwell.tcgen05_mma(left, right, acc, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0, deps=[left, right])
    cluster.barrier()
    _write_out(tile, y, LAYOUT)


@gluon_jit
def stores_in_flight(x: gl.tensor, y: tma.tensor_descriptor, READ_ONLY: gl.constexpr) -> None:
    """Four rows leave through two buffers, each reused while the other's store is in flight."""
    WIDTH: gl.constexpr = y.block_shape[0]
    at = gl.arange(0, WIDTH, gl.BlockedLayout([1], [32], [1], [0]))
    buffers = (tile_for(y), tile_for(y))
    for row in gl.static_range(4):
        tma.store_wait(1, read_only=READ_ONLY)
        buffers[row % 2].store(gl.load(x + row * WIDTH + at))
        hopper.fence_async_shared()
        tma.async_store(y, [row * WIDTH], buffers[row % 2])
    tma.store_wait(0, read_only=READ_ONLY)
    buffers[0]._keep_alive()
    buffers[1]._keep_alive()


@gluon_jit
def copies_as_arrivals(x: gl.tensor, y: gl.tensor) -> None:
    """Each thread's `cp.async` is one of the barrier's arrivals."""
    layout: gl.constexpr = gl.BlockedLayout([4], [32], [1], [0])
    tile = gl.allocate_shared_memory(gl.float32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    loaded = ampere.mbarrier.allocate_mbarrier()
    ampere.mbarrier.init(loaded, 32)
    ampere.async_copy.async_load(tile, x + gl.arange(0, 128, layout))
    ampere.async_copy.mbarrier_arrive(loaded, increment_count=False)
    ampere.mbarrier.wait(loaded, 0)
    _write_out(tile, y, gl.BlockedLayout([1], [32], [1], [0]))
