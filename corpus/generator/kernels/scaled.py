"""Block-scaled products in Triton and Gluon, which pick the scales' layouts and the descriptors."""

import triton.language as tl
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from .jit import gluon_jit, triton_jit


@triton_jit
def _rows(x: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    return x + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton_jit
def _factor(
    x: tl.tensor, EXTENT: tl.constexpr, K: tl.constexpr, TYPE: tl.constexpr, MAJOR: tl.constexpr
) -> tl.tensor:
    """With K last. Two 4-bit elements share a byte along the contiguous dimension."""
    PER_BYTE: tl.constexpr = 2 if TYPE == "e2m1" else 1
    if MAJOR == "k":
        return tl.load(_rows(x, EXTENT, K // PER_BYTE))
    else:
        return tl.load(_rows(x, K, EXTENT // PER_BYTE)).T


@triton_jit
def dot_scaled(
    a: tl.tensor,
    b: tl.tensor,
    a_scales: tl.tensor,
    b_scales: tl.tensor,
    c: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    B_MAJOR: tl.constexpr,
) -> None:
    sums = tl.dot_scaled(
        _factor(a, M, K, A, "k"),
        tl.load(_rows(a_scales, M, K // BLOCK)),
        A,
        _factor(b, N, K, B, B_MAJOR).T,
        tl.load(_rows(b_scales, N, K // BLOCK)),
        B,
        rhs_k_pack=B != "e2m1" or B_MAJOR == "k",
    )
    tl.store(_rows(c, M, N), sums)


@gluon_jit
def _places(
    x: gl.tensor, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr
) -> gl.tensor:
    row = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))
    return x + row[:, None] * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))[None, :]


@gluon_jit
def _shared(
    x: gl.tensor, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr
) -> gl.shared_memory_descriptor:
    blocked: gl.constexpr = gl.BlockedLayout([1, 4], [32, 1], [4, 1], [1, 0], LAYOUT.cga_layout)
    value = gl.load(_places(x, ROWS, COLUMNS, blocked))
    return gl.allocate_shared_memory(value.dtype, [ROWS, COLUMNS], LAYOUT, value)


@gluon_jit
def _scales(
    x: gl.tensor, LAYOUT: gl.constexpr, SPLIT: gl.constexpr, SHAPE: gl.constexpr
) -> gl.tuple:
    """In shared memory, and their place in tensor memory."""
    blocked: gl.constexpr = gl.BlockedLayout([1, 4], [32, 1], [4, 1], [1, 0], SPLIT)
    value = gl.load(_places(x, SHAPE[0], SHAPE[1], blocked))
    layout: gl.constexpr = blackwell.TensorMemoryScalesLayout(SPLIT)
    staged = gl.allocate_shared_memory(value.dtype, SHAPE, LAYOUT, value)
    return staged, blackwell.allocate_tensor_memory(value.dtype, SHAPE, layout)


@gluon_jit
def mma_scaled(
    a: gl.tensor,
    b: gl.tensor,
    a_scales: gl.tensor,
    b_scales: gl.tensor,
    c: gl.tensor,
    M: gl.constexpr,
    N: gl.constexpr,
    K: gl.constexpr,
    BLOCK: gl.constexpr,
    A: gl.constexpr,
    B: gl.constexpr,
    A_LAYOUT: gl.constexpr,
    B_LAYOUT: gl.constexpr,
    A_SCALES: gl.constexpr,
    B_SCALES: gl.constexpr,
    COPIES: gl.constexpr,
    SUMS: gl.constexpr,
) -> None:
    """One product, for one block or a pair. Its scales come through `tcgen05.cp`."""
    left = _shared(a, M, K // 2 if A == "e2m1" else K, A_LAYOUT)
    right = _shared(b, N, K // 2 if B == "e2m1" else K, B_LAYOUT)
    staged_a, by_row = _scales(a_scales, A_SCALES, A_LAYOUT.cga_layout, [M, K // BLOCK])
    staged_b, by_column = _scales(b_scales, B_SCALES, COPIES, [N, K // BLOCK])
    sums = blackwell.allocate_tensor_memory(gl.float32, [M, N], SUMS)
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, 1)
    hopper.fence_async_shared()
    if SUMS.two_ctas:
        hopper.cluster.barrier()
    blackwell.tcgen05_copy(staged_a, by_row)
    blackwell.tcgen05_copy(staged_b, by_column)
    blackwell.tcgen05_mma_scaled(
        left, right.permute([1, 0]), sums, by_row, by_column, A, B, use_acc=False, mbarriers=[done]
    )
    mbarrier.wait(done, 0, deps=[left, right, staged_a, staged_b])
    mbarrier.invalidate(done)
    layout: gl.constexpr = sums.get_reg_layout()
    gl.store(_places(c, M, N, layout), sums.load(layout).to(c.dtype.element_ty))


@gluon_jit
def transpose_bytes(x: gl.tensor, y: gl.tensor, STORED: gl.constexpr, LOADED: gl.constexpr) -> None:
    """Through shared memory, in layouts for which Gluon picks an 8-bit `stmatrix` or `ldmatrix`."""
    value = gl.load(_places(x, 32, 32, STORED))
    tile = gl.allocate_shared_memory(
        gl.uint8, [32, 32], gl.SwizzledSharedLayout(1, 1, 1, [0, 1]), value
    )
    gl.store(_places(y, 32, 32, LOADED), tile.load(LOADED))
