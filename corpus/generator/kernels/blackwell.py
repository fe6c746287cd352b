"""Gluon kernels for Blackwell's tcgen05 instructions and tensor memory."""

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import clc
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from .hopper import barriers, load_operands, ring_for, store_tile, tile_for
from .jit import gluon_jit


@gluon_jit
def _tensor_memory(
    DTYPE: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr
) -> blackwell.tensor_memory_descriptor:
    layout: gl.constexpr = blackwell.TensorMemoryLayout((ROWS, COLUMNS), col_stride=1)
    return blackwell.allocate_tensor_memory(DTYPE, [ROWS, COLUMNS], layout)


@gluon_jit
def tcgen05_tile(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    c: tma.tensor_descriptor,
    A: gl.constexpr,
    B: gl.constexpr,
    ACC: gl.constexpr,
) -> None:
    """One product. `A` and `B` name the contiguous dimension; `A` may also be in tensor memory."""
    left, right = load_operands(a, b)
    acc = _tensor_memory(ACC, c.block_shape[0], c.block_shape[1])
    if A == "m":
        left = left.permute([1, 0])
    if A == "tmem":
        staged = _tensor_memory(a.dtype, a.block_shape[0], a.block_shape[1])
        staged.store(left.load(staged.get_reg_layout()))
        left = staged
    if B == "k":
        right = right.permute([1, 0])
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, 1)
    blackwell.tcgen05_mma(left, right, acc, use_acc=False)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0, deps=[right])
    mbarrier.invalidate(done)
    store_tile(c, 0, acc.load())


@gluon_jit
def _offsets(ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    row = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))
    return row[:, None] * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))[None, :]


@gluon_jit
def tensor_memory_shapes(
    x: gl.tensor, y: gl.tensor, COLUMNS: gl.constexpr, STORE: gl.constexpr, LOAD: gl.constexpr
) -> None:
    """Stores to tensor memory in one shape, and loads in another."""
    tile = _tensor_memory(gl.float32, 128, COLUMNS)
    stored: gl.constexpr = tile.get_reg_layout(instr_variant=STORE)
    loaded: gl.constexpr = tile.get_reg_layout(instr_variant=LOAD)
    tile.store(gl.load(x + _offsets(128, COLUMNS, stored)))
    gl.store(y + _offsets(128, COLUMNS, loaded), tile.load(loaded))


@gluon_jit
def tensor_memory_copy(x: tma.tensor_descriptor, y: gl.tensor) -> None:
    """Global to shared to tensor memory, with no register on the way."""
    COLUMNS: gl.constexpr = x.block_shape[1]
    staging = tile_for(x)
    tile = _tensor_memory(gl.float32, 128, COLUMNS)
    done = barriers(2, 1)
    mbarrier.expect(done.index(0), x.nbytes_per_cta)
    tma.async_load(x, [0, 0], done.index(0), staging)
    mbarrier.wait(done.index(0), 0)
    blackwell.tcgen05_copy(staging, tile)
    blackwell.tcgen05_commit(done.index(1))
    mbarrier.wait(done.index(1), 0, deps=[staging])
    layout: gl.constexpr = tile.get_reg_layout()
    gl.store(y + _offsets(128, COLUMNS, layout), tile.load(layout))


@gluon_jit
def _load(
    a: tma.tensor_descriptor, b: tma.tensor_descriptor, ring: gl.tuple, STAGES: gl.constexpr
) -> None:
    left, right, full, empty = ring
    step = 0
    for row in range(0, a.shape[0], a.block_shape[0]):
        for depth in range(0, a.shape[1], a.block_shape[1]):
            slot = step % STAGES
            mbarrier.wait(empty.index(slot), (step // STAGES + 1) & 1)
            mbarrier.expect(full.index(slot), a.nbytes_per_cta + b.nbytes_per_cta)
            tma.async_load(a, [row, depth], full.index(slot), left.index(slot))
            tma.async_load(b, [depth, 0], full.index(slot), right.index(slot))
            step += 1


@gluon_jit
def _multiply(
    tiles: gl.tensor, steps: gl.tensor, ring: gl.tuple, output: gl.tuple, STAGES: gl.constexpr
) -> None:
    left, right, full, empty = ring
    accs, ready, drained = output
    for tile in range(tiles):
        mbarrier.wait(drained.index(tile % 2), (tile // 2 + 1) & 1)
        for depth in range(steps):
            step = tile * steps + depth
            slot = step % STAGES
            mbarrier.wait(full.index(slot), (step // STAGES) & 1)
            acc = accs.index(tile % 2)
            blackwell.tcgen05_mma(left.index(slot), right.index(slot), acc, use_acc=depth > 0)
            blackwell.tcgen05_commit(empty.index(slot))
        blackwell.tcgen05_commit(ready.index(tile % 2))


@gluon_jit
def _drain(c: tma.tensor_descriptor, tiles: gl.tensor, output: gl.tuple) -> None:
    accs, ready, drained = output
    for tile in range(tiles):
        mbarrier.wait(ready.index(tile % 2), (tile // 2) & 1)
        value = accs.index(tile % 2).load()
        mbarrier.arrive(drained.index(tile % 2))
        store_tile(c, tile * c.block_shape[0], value)


@gluon_jit
def three_roles(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    c: tma.tensor_descriptor,
    STAGES: gl.constexpr,
) -> None:
    """One warp loads, one multiplies, and a warpgroup drains two accumulators in turn."""
    BM: gl.constexpr = c.block_shape[0]
    BN: gl.constexpr = c.block_shape[1]
    layout: gl.constexpr = blackwell.TensorMemoryLayout((BM, BN), col_stride=1)
    accs = blackwell.allocate_tensor_memory(gl.float32, [2, BM, BN], layout)
    ring = (ring_for(a, STAGES), ring_for(b, STAGES), barriers(STAGES, 1), barriers(STAGES, 1))
    output = (accs, barriers(2, 1), barriers(2, 1))
    tiles = gl.cdiv(c.shape[0], BM)
    steps = gl.cdiv(a.shape[1], a.block_shape[1])
    gl.warp_specialize(
        [
            (_drain, (c, tiles, output)),
            (_multiply, (tiles, steps, ring, output, STAGES)),
            (_load, (a, b, ring, STAGES)),
        ],
        [1, 1],
        [40, 40],
    )


@gluon_jit
def block_pair(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    c: tma.tensor_descriptor,
    B: gl.constexpr,
    ACC: gl.constexpr,
) -> None:
    """One product across two blocks (`cta_group::2`), each holding half of `a` and half of `b`."""
    layout: gl.constexpr = blackwell.TensorMemoryLayout(
        (c.block_shape[0] // 2, c.block_shape[1]), col_stride=1, cga_layout=[[1, 0]], two_ctas=True
    )
    acc = blackwell.allocate_tensor_memory(ACC, c.block_shape, layout)
    left = tile_for(a)
    right = tile_for(b)
    loaded = mbarrier.allocate_mbarrier(two_ctas=True)
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.init(done, 1)
    mbarrier.expect(loaded, a.nbytes_per_cta + b.nbytes_per_cta)
    tma.async_load(a, [0, 0], loaded, left)
    tma.async_load(b, [0, 0], loaded, right)
    mbarrier.wait(loaded, 0)
    if B == "k":
        right = right.permute([1, 0])
    blackwell.tcgen05_mma(left, right, acc, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0, deps=[left, right])
    store_tile(c, 0, acc.load())


@gluon_jit
def _count_visit(visits: gl.tensor, x: gl.tensor, y: gl.tensor, z: gl.tensor) -> None:
    gl.atomic_add(visits + (z * gl.num_programs(1) + y) * gl.num_programs(0) + x, 1)


@gluon_jit
def take_over(visits: gl.tensor, SPREAD: gl.constexpr) -> None:
    """Each cluster visits its own place in the grid, and that of one which it has cancelled."""
    layout: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0], cga_layout=SPREAD)
    response = gl.allocate_shared_memory(gl.int64, [2], layout)
    answered = mbarrier.allocate_mbarrier()
    mbarrier.init(answered, 1)
    mbarrier.expect(answered, 16)
    clc.try_cancel(response, answered)
    _count_visit(visits, gl.program_id(0), gl.program_id(1), gl.program_id(2))
    mbarrier.wait(answered, 0)
    answer = clc.load_result(response)
    mbarrier.invalidate(answered)
    if answer.is_canceled():
        _count_visit(visits, answer.program_id(0), answer.program_id(1), answer.program_id(2))


@gluon_jit
def half_of_the_lanes(
    x: gl.tensor, y: gl.tensor, COLUMNS: gl.constexpr, STORE: gl.constexpr, LOAD: gl.constexpr
) -> None:
    """As `tensor_memory_shapes`, with 64 rows."""
    tile = _tensor_memory(gl.float32, 64, COLUMNS)
    stored: gl.constexpr = tile.get_reg_layout(instr_variant=STORE)
    loaded: gl.constexpr = tile.get_reg_layout(instr_variant=LOAD)
    tile.store(gl.load(x + _offsets(64, COLUMNS, stored)))
    gl.store(y + _offsets(64, COLUMNS, loaded), tile.load(loaded))
