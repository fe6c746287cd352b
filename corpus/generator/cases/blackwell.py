"""Gluon's tcgen05 products and tensor memory."""

from collections.abc import Iterator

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
    kernel = Triton(blackwell.tensor_memory_copy, 100)
    yield Case("gluon_tensor_memory_copy", kernel, [TensorMap(source, [128, 16], 64), copy])


def _pipelines() -> Iterator[Case]:
    a, b, c = operands(300, 32, 48, "f16", "f16")
    maps = [TensorMap(a, [128, 16], 32), TensorMap(b, [16, 32], 64), TensorMap(c, [128, 32], 64)]
    yield Case("gluon_three_roles_sm100", Triton(blackwell.three_roles, 100, {"STAGES": 2}), maps)

    a, b, c = operands(256, 32, 32, "f16", "f16")
    rows, columns = [[1, 0]], [[0, 1]]
    maps = [
        TensorMap(x, x.like.shape, swizzle, split)
        for x, swizzle, split in [(a, 64, rows), (b, 32, columns), (c, 64, rows)]
    ]
    yield Case("gluon_block_pair_sm100", Triton(blackwell.block_pair, 100, cluster=2), maps)


def cases() -> list[Case]:
    return [*_tiles(), *_tensor_memory(), *_pipelines()]
