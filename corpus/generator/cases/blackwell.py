"""Gluon's tcgen05 products and tensor memory."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
import triton.language as tl

from ..arrays import normal
from ..case import Case, TensorMap, given, result
from ..kernels import blackwell
from ..ptx import drop, drop_wait
from ..triton_kernel import Triton
from .hopper import tile_maps
from .operands import operands


def _tile(
    dtype: str,
    a_mode: str,
    b_major: str,
    swizzle: int,
    shape: tuple[int, int, int] = (128, 64, 64),
    acc: tl.dtype = tl.float32,
) -> Case:
    kernel = Triton(blackwell.tcgen05_tile, 100, {"A": a_mode, "B": b_major, "ACC": acc})
    name = f"gluon_tcgen05_{dtype}_a{a_mode}_b{b_major}_sw{swizzle}_m{shape[0]}"
    return Case(name, kernel, tile_maps(shape, dtype, a_mode, b_major, swizzle))


def _tiles() -> Iterator[Case]:
    short = (64, 64, 64)
    case = _tile("f16", "k", "n", 128)
    yield case
    yield case.twin("tensor_memory_read_in_flight", "race", edit=drop_wait(1))
    yield case.twin("tcgen05_never_committed", "deadlock", edit=drop(r"tcgen05\.commit"))
    yield _tile("f16", "m", "k", 64)
    yield _tile("f16", "tmem", "n", 32)
    yield _tile("f16", "k", "n", 128, (64, 128, 128))
    yield _tile("bf16", "m", "n", 32, short)
    yield _tile("bf16", "k", "k", 0, short)
    yield _tile("bf16", "m", "n", 0, short)
    yield _tile("f16", "m", "n", 128)
    yield _tile("f16", "k", "n", 64)
    yield _tile("bf16", "k", "k", 32, (128, 256, 16))
    yield _tile("f16", "k", "k", 32, (64, 8, 16))
    yield _tile("f32", "k", "k", 128, (64, 16, 32))
    yield _tile("f8e4m3", "k", "k", 64, short)
    yield _tile("i8", "k", "k", 64, short, tl.int32)


def _tensor_memory() -> Iterator[Case]:
    x = normal("x", "f32", 128, 16)
    source, copy = given("x", x), result("y", x)
    for store, load in [("32x32b", "16x64b"), ("16x128b", "32x32b"), ("16x64b", "16x256b")]:
        constants = {"COLUMNS": 16, "STORE": store, "LOAD": load}
        kernel = Triton(blackwell.tensor_memory_shapes, 100, constants)
        yield Case(f"gluon_tensor_memory_{store}_to_{load}", kernel, [source, copy])
    # No other shape is as narrow as one column.
    narrow = [(n, pair) for n in [4, 8] for pair in permutations(["32x32b", "16x64b"])]
    for columns, (store, load) in [(1, ("32x32b", "32x32b")), *narrow]:
        part = normal("x", "f32", 128, columns)
        constants = {"COLUMNS": columns, "STORE": store, "LOAD": load}
        kernel = Triton(blackwell.tensor_memory_shapes, 100, constants)
        name = f"gluon_tensor_memory_{store}_to_{load}_n{columns}"
        yield Case(name, kernel, [given("x", part), result("y", part)])
    kernel = Triton(blackwell.tensor_memory_copy, 100)
    yield Case("gluon_tensor_memory_copy", kernel, [TensorMap(source, [128, 16], 64), copy])


def _half_of_the_lanes() -> Iterator[Case]:
    """With 64 rows, Gluon turns `32x32b` into `16x32bx2`."""
    stores = [(columns, "32x32b", "16x64b") for columns in [2, 4, 8, 64]]
    loads = [(columns, "16x64b", "32x32b") for columns in [2, 4]]
    for columns, store, load in stores + loads:
        x = normal("x", "f32", 64, columns)
        constants = {"COLUMNS": columns, "STORE": store, "LOAD": load}
        kernel = Triton(blackwell.half_of_the_lanes, 100, constants)
        name = f"gluon_tensor_memory_m64_{store}_to_{load}_n{columns}"
        yield Case(name, kernel, [given("x", x), result("y", x)])


def _pipelines() -> Iterator[Case]:
    a, b, c = operands(300, 32, 48, "f16", "f16")
    maps = [TensorMap(a, [128, 16], 32), TensorMap(b, [16, 32], 64), TensorMap(c, [128, 32], 64)]
    yield Case("gluon_three_roles_sm100", Triton(blackwell.three_roles, 100, {"STAGES": 2}), maps)


def _pair(dtype: str, b_major: str, depth: int, acc: tl.dtype = tl.float32, m: int = 256) -> Case:
    a, b, c = operands(m, 32, depth, dtype, "i16" if dtype == "i8" else "f16", b_major=b_major)
    rows, columns = [[1, 0]], [[0, 1]]
    half_of_b = (b, 32, columns) if b_major == "n" else (b, 64, rows)
    maps = [
        TensorMap(x, x.like.shape, swizzle, split)
        for x, swizzle, split in [(a, 64, rows), half_of_b, (c, 64, rows)]
    ]
    kernel = Triton(blackwell.block_pair, 100, {"B": b_major, "ACC": acc}, cluster=2)
    variant = ("" if dtype == "f16" else f"_{dtype}") + ("" if m == 256 else f"_m{m}")
    return Case(f"gluon_block_pair{variant}_sm100", kernel, maps)


def _pairs() -> Iterator[Case]:
    yield _pair("f16", "n", 32)
    yield _pair("f16", "n", 32, m=128)
    yield _pair("f32", "k", 16)
    yield _pair("f8e4m3", "k", 64)
    yield _pair("i8", "k", 64, tl.int32)


def _cancellations() -> Iterator[Case]:
    """Each grid has more blocks than are resident, so that some are cancelled."""
    for blocks, grid in [(1, [12, 6, 4]), (2, [6, 6, 4])]:
        constants = {"SPREAD": ((0,),) * (blocks - 1)}
        kernel = Triton(blackwell.take_over, 100, constants, warps=32, cluster=blocks)
        visits = result("visits", np.ones(grid[::-1], np.int32))
        case = Case(f"gluon_take_over_cluster{blocks}_sm100", kernel, [visits], grid)
        yield case
        if blocks == 1:
            yield case.twin("cancellation_read_in_flight", "race", edit=drop_wait(0))


def cases() -> list[Case]:
    memory = [*_tensor_memory(), *_half_of_the_lanes()]
    return [*_tiles(), *memory, *_pipelines(), *_pairs(), *_cancellations()]
