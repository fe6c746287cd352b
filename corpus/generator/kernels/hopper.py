"""Gluon kernels for Hopper. They name a swizzle, and Gluon derives descriptors and addresses."""

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from .jit import gluon_jit


@gluon_jit
def tile_for(tensor: tma.tensor_descriptor) -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(tensor.dtype, tensor.block_shape, tensor.layout)


@gluon_jit
def ring_for(tensor: tma.tensor_descriptor, STAGES: gl.constexpr) -> gl.shared_memory_descriptor:
    shape: gl.constexpr = [STAGES, tensor.block_shape[0], tensor.block_shape[1]]
    return gl.allocate_shared_memory(tensor.dtype, shape, tensor.layout)


@gluon_jit
def barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.shared_memory_descriptor:
    group = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(COUNT):
        mbarrier.init(group.index(index), ARRIVALS)
    return group


@gluon_jit
def _load_pair(
    a: tma.tensor_descriptor, b: tma.tensor_descriptor
) -> tuple[gl.shared_memory_descriptor, gl.shared_memory_descriptor]:
    left = tile_for(a)
    right = tile_for(b)
    loaded = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.expect(loaded, a.nbytes_per_cta + b.nbytes_per_cta)
    tma.async_load(a, [0, 0], loaded, left)
    tma.async_load(b, [0, 0], loaded, right)
    mbarrier.wait(loaded, 0)
    mbarrier.invalidate(loaded)
    return left, right


@gluon_jit
def store_tile(c: tma.tensor_descriptor, row: gl.tensor, value: gl.tensor) -> None:
    staging = tile_for(c)
    staging.store(value.to(c.dtype))
    hopper.fence_async_shared()
    tma.async_store(c, [row, 0], staging)
    tma.store_wait(0)


@gluon_jit
def _as_core_matrices(tile: gl.shared_memory_descriptor) -> gl.shared_memory_descriptor:
    """Rewrites a 64x64 tile as 8x8 blocks, the only unswizzled order that tensor cores read."""
    within: gl.constexpr = [[0, 1], [0, 2], [0, 4], [1, 0], [2, 0], [4, 0]]
    between: gl.constexpr = [[0, 8], [0, 16], [0, 32], [8, 0], [16, 0], [32, 0]]
    value = tile.load(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
    layout: gl.constexpr = gl.SharedLinearLayout(within + between, alignment=128)
    blocks = gl.allocate_shared_memory(tile.dtype, tile.shape, layout, value)
    hopper.fence_async_shared()
    return blocks


@gluon_jit
def load_operands(
    a: tma.tensor_descriptor, b: tma.tensor_descriptor
) -> tuple[gl.shared_memory_descriptor, gl.shared_memory_descriptor]:
    left, right = _load_pair(a, b)
    if a.layout.swizzle_byte_width == 0:
        left, right = _as_core_matrices(left), _as_core_matrices(right)
    return left, right


@gluon_jit
def wgmma_tile(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    c: tma.tensor_descriptor,
    A: gl.constexpr,
    B: gl.constexpr,
    ACC: gl.constexpr,
) -> None:
    """One product. `A` and `B` name the contiguous dimension; `A` may also be in registers."""
    BITS: gl.constexpr = a.dtype.primitive_bitwidth
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [gl.num_warps(), 1], [16, c.block_shape[1], 256 // BITS]
    )
    left, right = load_operands(a, b)
    if A == "m" or A == "mreg":
        left = left.permute([1, 0])
    if A == "reg" or A == "mreg":
        left = left.load(gl.DotOperandLayout(0, layout, 32 // BITS))
    if B == "k":
        right = right.permute([1, 0])
    acc = hopper.warpgroup_mma(left, right, gl.zeros(c.block_shape, ACC, layout))
    store_tile(c, 0, acc)


@gluon_jit
def _produce(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    upper: gl.shared_memory_descriptor,
    lower: gl.shared_memory_descriptor,
    right: gl.shared_memory_descriptor,
    full: gl.shared_memory_descriptor,
    empty: gl.shared_memory_descriptor,
) -> None:
    STAGES: gl.constexpr = full.shape[0]
    BM: gl.constexpr = a.block_shape[0]
    BK: gl.constexpr = a.block_shape[1]
    step = 0
    for row in range(gl.program_id(0) * 2 * BM, a.shape[0], gl.num_programs(0) * 2 * BM):
        for depth in range(0, a.shape[1], BK):
            slot = step % STAGES
            mbarrier.wait(empty.index(slot), (step // STAGES + 1) & 1)
            mbarrier.expect(full.index(slot), 2 * a.nbytes_per_cta + b.nbytes_per_cta)
            tma.async_load(a, [row, depth], full.index(slot), upper.index(slot))
            tma.async_load(a, [row + BM, depth], full.index(slot), lower.index(slot))
            tma.async_load(b, [depth, 0], full.index(slot), right.index(slot))
            step += 1


@gluon_jit
def _consume(
    c: tma.tensor_descriptor,
    k: gl.tensor,
    left: gl.shared_memory_descriptor,
    right: gl.shared_memory_descriptor,
    full: gl.shared_memory_descriptor,
    empty: gl.shared_memory_descriptor,
    HALF: gl.constexpr,
) -> None:
    STAGES: gl.constexpr = full.shape[0]
    BM: gl.constexpr = c.block_shape[0]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, c.block_shape[1], 16])
    step = 0
    for row in range(gl.program_id(0) * 2 * BM, c.shape[0], gl.num_programs(0) * 2 * BM):
        acc = hopper.warpgroup_mma_init(gl.zeros(c.block_shape, gl.float32, layout))
        for depth in range(0, k, left.shape[2]):
            slot = step % STAGES
            mbarrier.wait(full.index(slot), (step // STAGES) & 1)
            acc = hopper.warpgroup_mma(left.index(slot), right.index(slot), acc, is_async=True)
            # This step's product stays in flight, so it is the last step's slot that is free.
            hopper.warpgroup_mma_wait(1, deps=[acc])
            mbarrier.arrive(empty.index((step + STAGES - 1) % STAGES), pred=depth > 0)
            step += 1
        value = hopper.warpgroup_mma_wait(0, deps=[acc])
        mbarrier.arrive(empty.index((step - 1) % STAGES))
        store_tile(c, row + HALF * BM, value)


@gluon_jit
def two_consumers(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    c: tma.tensor_descriptor,
    STAGES: gl.constexpr,
) -> None:
    """A persistent product: one warp loads, and two warpgroups share each tile of `b`."""
    upper = ring_for(a, STAGES)
    lower = ring_for(a, STAGES)
    right = ring_for(b, STAGES)
    full = barriers(STAGES, 1)
    empty = barriers(STAGES, 2)
    k = a.shape[1]
    gl.warp_specialize(
        [
            (_consume, (c, k, upper, right, full, empty, 0)),
            (_consume, (c, k, lower, right, full, empty, 1)),
            (_produce, (a, b, upper, lower, right, full, empty)),
        ],
        [4, 1],
        [160, 40],
    )


@gluon_jit
def multicast_matmul(
    a: tma.tensor_descriptor, b: tma.tensor_descriptor, c: tma.tensor_descriptor
) -> None:
    """Two blocks take half of the rows each, and one copy brings `b` to both."""
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [4, 1], [16, c.block_shape[1], 16], cga_layout=[[1, 0]]
    )
    left = tile_for(a)
    right = tile_for(b)
    loaded = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.expect(loaded, a.nbytes_per_cta + b.nbytes_per_cta)
    tma.async_load(a, [0, 0], loaded, left)
    tma.async_load(b, [0, 0], loaded, right, multicast=True)
    mbarrier.wait(loaded, 0)
    store_tile(c, 0, hopper.warpgroup_mma(left, right, gl.zeros(c.block_shape, gl.float32, layout)))
