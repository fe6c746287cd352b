"""CUDA's `wmma` functions, in every shape, layout and type."""

from collections.abc import Iterator

import numpy as np

from ..arrays import Array, cast, integers, wide
from ..case import Case, given, result
from ..cuda_kernel import with_twins
from .cuda_threads import cuda

SHAPES = [(16, 16, 16), (8, 32, 16), (32, 8, 16)]


def _corners(factor: str, before: str, after: str, shapes: list[tuple[int, int, int]]) -> Case:
    low, high = {"u8": (0, 255), "i8": (-128, 127)}.get(factor, (-3, 3))
    a, b = (integers(tag, factor, 32, 32, low=low, high=high) for tag in "ab")
    c = integers("c", before, 32, 32, low=-99, high=99)
    parts = []
    for m, n, k in shapes:
        parts.append((wide(a)[:m, :k] @ wide(b)[:k, :n] + c[:m, :n]).T.ravel())
        parts.append((wide(a).T[:m, :k] @ wide(b).T[:k, :n] + c.T[:m, :n]).ravel())
    d = result("d", cast(np.concatenate(parts), after))
    inputs = [given("a", a), given("b", b), given("c", c)]
    return cuda("wmma", f"wmma_{factor}_{before}_{after}", 32, *inputs, d)


def _sub_byte() -> Case:
    a, b = (integers(tag, "u8", 8, 32, low=0, high=255) for tag in "ab")
    c = integers("c", "i32", 32, 32, low=-99, high=99)
    x, y = (np.unpackbits(it[:, :16], axis=1, bitorder="little").astype(int) for it in [a, b])
    parts = [
        x.reshape(8, 32, 4) @ weights @ (y.reshape(8, 32, 4) @ weights).T
        for weights in [[1, 2, 4, -8], [1, 2, 4, 8]]
    ]
    parts += [(x[:, None] ^ y).sum(axis=2), x @ y.T]
    d = result("d", cast(np.stack(parts) + c.T[:8, :8], "i32"))
    return cuda("wmma", "wmma_sub_byte", 32, given("a", a), given("b", b), given("c", c), d)


def _layer() -> list[Case]:
    a, b = (integers(tag, "f16", 32, 32) for tag in "ab")
    bias = integers("bias", "f32", 64)
    d = result("d", cast(np.maximum(wide(a) @ wide(b) + bias[:32], 0), "f16"))
    return with_twins(
        cuda("wmma", "wmma_layer", 128, given("a", a), given("b", b), given("bias", bias), d),
        wmma_without_barrier="race",
        wmma_stores_overlap="race",
        wmma_reads_unwritten="uninitialized",
        wmma_in_half_a_warp="divergence",
        wmma_misaligned="misaligned",
        wmma_stride_misaligned="misaligned",
        wmma_past_end="out-of-bounds",
    )


def _elements() -> Case:
    """Each pair of elements is a lane's part of an 8 by 8 tile, as read from ptxas's SASS."""
    x = np.arange(1024).reshape(32, 32)
    square = [(0, 0), (8, 0), (0, 8), (8, 8)]
    tall = [*square, *((row + 16, column) for row, column in square)]
    flat, column = [(0, 0), (0, 8)], [(0, 0), (8, 0), (16, 0), (24, 0)]
    fragments = [
        *[(x, square * 2), (x.T, [it[::-1] for it in square] * 2), (x, square)],
        *[(x, flat * 4), (x.T, tall), (x.T, column)],
        *[(x, tall), (x.T, flat * 4), (x, column)],
    ]

    def pair(matrix: Array, row: int, start: int) -> Array:
        return matrix[row : row + 8, start : start + 8].reshape(32, 2).T

    y = np.concatenate([pair(matrix, *tile) for matrix, tiles in fragments for tile in tiles])
    inputs = [given("x", cast(x, "f16")), given("wide", cast(x, "f32"))]
    return cuda("wmma", "wmma_elements", 32, *inputs, result("y", cast(y, "f16")))


def _types() -> Iterator[Case]:
    for before in ["f32", "f16"]:
        for after in ["f32", "f16"]:
            yield _corners("f16", before, after, SHAPES)
    yield _corners("bf16", "f32", "f32", SHAPES)
    yield _corners("i8", "i32", "i32", SHAPES)
    yield _corners("u8", "i32", "i32", SHAPES)
    yield _corners("f32", "f32", "f32", [(16, 16, 8)])
    yield _corners("f64", "f64", "f64", [(8, 8, 4)])


def cases() -> list[Case]:
    return [*_types(), _sub_byte(), *_layer(), _elements()]
