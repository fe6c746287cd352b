"""Triton kernels that several files of tests use."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["n"], do_not_specialize_on_alignment=["x", "out"])
def double(x, out, n, BLOCK: tl.constexpr = 128):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


@triton.jit(do_not_specialize=["stride", "width"])
def sum_rows(x, out, stride, width):
    row, columns = tl.program_id(0), tl.arange(0, 64)
    values = tl.load(x + row * stride + columns, mask=columns < width, other=0.0)
    tl.store(out + row, tl.sum(values))


@triton.jit
def gather_tables(table, out):
    at = tl.arange(0, 32)
    pointers = tl.load(table + at % 2).to(tl.pointer_type(tl.float32))
    tl.store(out + at, tl.load(pointers + at // 2))


@triton.jit
def matmul(a, b, c, K: tl.constexpr, TILE: tl.constexpr):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, K, TILE):
        total = tl.dot(a.load([row, k]), b.load([k, column]), total)
    c.store([row, column], total)
