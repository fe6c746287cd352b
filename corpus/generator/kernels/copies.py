"""Gluon kernels that move tiles. Ordinary accesses read what a copy wrote, and the reverse."""

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import ampere, hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from .hopper import tile_for
from .jit import gluon_jit


@gluon_jit
def tma_round_trip(
    x: tma.tensor_descriptor,
    seen: gl.tensor,
    y: tma.tensor_descriptor,
    FROM: gl.constexpr,
    TO: gl.constexpr,
    LAYOUT: gl.constexpr,
) -> None:
    """Loads a box and writes it to `seen`, then stores it plus one as a box of `y`."""
    incoming = tile_for(x)
    outgoing = tile_for(y)
    loaded = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.expect(loaded, x.nbytes_per_cta)
    tma.async_load(x, FROM, loaded, incoming)
    mbarrier.wait(loaded, 0)
    tile = incoming.load(LAYOUT)  # blamed: tma_not_awaited
    flat = tile.reshape([tile.numel])
    gl.store(seen + gl.arange(0, tile.numel, flat.type.layout), flat)
    outgoing.store(tile + 1)
    hopper.fence_async_shared()
    tma.async_store(y, TO, outgoing)
    tma.store_wait(0, read_only=False)
    incoming._keep_alive()
    mbarrier.invalidate(loaded)


@gluon_jit
def tma_reductions(x: gl.tensor, y: tma.tensor_descriptor, INTEGER: gl.constexpr) -> None:
    """Every block folds its tile into one band of `y` for each operation."""
    ROWS: gl.constexpr = y.block_shape[0]
    COLUMNS: gl.constexpr = y.block_shape[1]
    layout: gl.constexpr = gl.BlockedLayout([1, 2], [4, 8], [2, 2], [1, 0])
    row = gl.program_id(0) * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, layout))
    column = gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))
    tile = tile_for(y)
    tile.store(gl.load(x + row[:, None] * COLUMNS + column[None, :]))
    hopper.fence_async_shared()
    tma.async_atomic_add(y, [0, 0], tile)
    tma.async_atomic_min(y, [ROWS, 0], tile)
    tma.async_atomic_max(y, [2 * ROWS, 0], tile)
    if INTEGER:
        tma.async_atomic_and(y, [3 * ROWS, 0], tile)
        tma.async_atomic_or(y, [4 * ROWS, 0], tile)
        tma.async_atomic_xor(y, [5 * ROWS, 0], tile)
    tma.store_wait(0)


@gluon_jit
def cp_async_reverse(x: gl.tensor, y: gl.tensor, n: gl.tensor, BLOCK: gl.constexpr) -> None:
    """Copies that signal an mbarrier, with a zero-filled tail, read back by other threads."""
    wide: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    narrow: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    tile = gl.allocate_shared_memory(gl.float32, [BLOCK], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    loaded = ampere.mbarrier.allocate_mbarrier()
    ampere.mbarrier.init(loaded, 1)
    at = gl.arange(0, BLOCK, wide)
    ampere.async_copy.async_load(tile, x + at, at < n)
    ampere.async_copy.mbarrier_arrive(loaded)
    ampere.mbarrier.arrive(loaded)
    ampere.mbarrier.wait(loaded, 0)
    gl.store(y + BLOCK - 1 - gl.arange(0, BLOCK, narrow), tile.load(narrow))


@gluon_jit
def fragments(
    x: gl.tensor, y: gl.tensor, COLUMNS: gl.constexpr, ROWS: gl.constexpr, ORDER: gl.constexpr
) -> None:
    """Takes a tile into and out of an accumulator's layout, by `ldmatrix` and `stmatrix`.

    The tile's size picks x1, x2 or x4, and a column-major `ORDER` picks `.trans`.
    """
    plain: gl.constexpr = gl.BlockedLayout([1, 1], [4, 8], [1, 1], [1, 0])
    matrix: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [1, 1], [16, 8])
    shared: gl.constexpr = gl.SwizzledSharedLayout(8, 1, 1, ORDER)
    for_load = gl.allocate_shared_memory(gl.float16, [ROWS, COLUMNS], shared)
    for_store = gl.allocate_shared_memory(gl.float16, [ROWS, COLUMNS], shared)

    row = gl.arange(0, ROWS, gl.SliceLayout(1, plain))[:, None]
    plain_at = row * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, plain))[None, :]
    matrix_row = gl.arange(0, ROWS, gl.SliceLayout(1, matrix))[:, None]
    matrix_at = matrix_row * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, matrix))[None, :]

    for_load.store(gl.load(x + plain_at))
    gl.store(y + matrix_at, for_load.load(matrix))
    for_store.store(gl.load(x + matrix_at))
    gl.store(y + ROWS * COLUMNS + plain_at, for_store.load(plain))


@gluon_jit
def cluster_transpose(x: gl.tensor, y: gl.tensor, SIDE: gl.constexpr) -> None:
    """Changes which block holds which half of a tile, through distributed shared memory."""
    by_rows: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], [[1, 0]])
    by_columns: gl.constexpr = gl.BlockedLayout([4, 1], [8, 4], [1, 4], [0, 1], [[0, 1]])
    row = gl.arange(0, SIDE, gl.SliceLayout(1, by_rows))[:, None]
    column = gl.arange(0, SIDE, gl.SliceLayout(0, by_rows))[None, :]
    tile = gl.convert_layout(gl.load(x + row * SIDE + column), by_columns)
    new_row = gl.arange(0, SIDE, gl.SliceLayout(1, by_columns))[:, None]
    new_column = gl.arange(0, SIDE, gl.SliceLayout(0, by_columns))[None, :]
    gl.store(y + new_column * SIDE + new_row, tile)


@gluon_jit
def tma_reduce_boxes(
    x: gl.tensor, y: tma.tensor_descriptor, FOLDS: gl.constexpr, STARTS: gl.constexpr
) -> None:
    """Every block folds its box of `x` into `y` with each of `FOLDS`, at that one's start."""
    tile = tile_for(y)
    at = gl.arange(0, tile.numel, gl.BlockedLayout([1], [32], [1], [0]))
    tile.store(gl.load(x + gl.program_id(0) * tile.numel + at).reshape(y.block_shape))
    hopper.fence_async_shared()
    for index in gl.static_range(len(FOLDS)):
        if FOLDS[index] == "add":
            tma.async_atomic_add(y, STARTS[index], tile)
        elif FOLDS[index] == "min":
            tma.async_atomic_min(y, STARTS[index], tile)
        elif FOLDS[index] == "max":
            tma.async_atomic_max(y, STARTS[index], tile)
        elif FOLDS[index] == "and":
            tma.async_atomic_and(y, STARTS[index], tile)
        elif FOLDS[index] == "or":
            tma.async_atomic_or(y, STARTS[index], tile)
        else:
            tma.async_atomic_xor(y, STARTS[index], tile)
    tma.store_wait(0)
