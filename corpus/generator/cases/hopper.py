"""Gluon's wgmma, in every operand order and swizzle, and in pipelines."""

from collections.abc import Iterator

import triton.language as tl

from ..case import Case, TensorMap
from ..kernels import hopper
from ..ptx import drop, drop_wait, substitute
from ..triton_kernel import Triton
from .operands import operands


def tile_maps(
    shape: tuple[int, int, int], dtype: str, a_mode: str, b_major: str, swizzle: int
) -> list[TensorMap]:
    """Maps whose boxes are the whole of `a`, `b` and `c`."""
    out = {"i8": "i16", "bf16": "bf16"}.get(dtype, "f16")
    a_major = "m" if a_mode.startswith("m") else "k"
    a, b, c = operands(*shape, dtype, out, a_major, b_major)
    return [
        TensorMap(x, x.like.shape, min(limit, x.like.strides[0]) & ~16)
        for x, limit in [(a, swizzle), (b, swizzle), (c, 128)]
    ]


def wgmma_case(
    dtype: str,
    a_mode: str,
    b_major: str,
    swizzle: int,
    shape: tuple[int, int, int] = (64, 64, 64),
    suffix: str = "",
    acc: tl.dtype = tl.float32,
) -> Case:
    constants = {"A": a_mode, "B": b_major, "ACC": acc}
    kernel = Triton(hopper.wgmma_tile, 90, constants, warps=shape[0] // 16)
    name = f"gluon_wgmma_{dtype}_a{a_mode}_b{b_major}_sw{swizzle}{suffix}"
    return Case(name, kernel, tile_maps(shape, dtype, a_mode, b_major, swizzle))


def _tiles() -> Iterator[Case]:
    for swizzle in [128, 64, 32, 0]:
        # Between them the two types meet all six pairs of operand orders.
        for a_mode, b_major in [("k", "n"), ("m", "k"), ("reg", "n")]:
            yield wgmma_case("f16", a_mode, b_major, swizzle)
        for a_mode, b_major in [("k", "k"), ("m", "n"), ("reg", "k")]:
            yield wgmma_case("bf16", a_mode, b_major, swizzle)
    yield wgmma_case("f16", "mreg", "n", 128)
    yield wgmma_case("f16", "k", "n", 128, (64, 128, 128), "_n128_k128")
    yield wgmma_case("f16", "k", "k", 128, (64, 128, 128), "_n128_k128")
    yield wgmma_case("bf16", "m", "n", 128, (64, 256, 16), "_n256")
    yield wgmma_case("f16", "m", "n", 128, (128, 64, 64), "_two_warpgroups")
    yield wgmma_case("f16", "k", "n", 128, suffix="_f16_accumulator", acc=tl.float16)
    yield wgmma_case("f32", "k", "k", 128, (64, 16, 32))
    yield wgmma_case("f32", "reg", "k", 64, (64, 16, 32))
    yield wgmma_case("i8", "k", "k", 64, acc=tl.int32)
    yield wgmma_case("f8e4m3", "reg", "k", 64)
    yield wgmma_case("f8e5m2", "k", "k", 32)


def _tile_twins() -> Iterator[Case]:
    case = wgmma_case("f16", "k", "n", 128)
    yield case.twin("accumulator_read_in_flight", "race", edit=drop(r"wgmma\.wait_group"))
    yield case.twin("wgmma_before_copy_lands", "race", edit=drop_wait(0))
    yield case.twin("store_without_proxy_fence", "race", edit=drop(r"fence\.proxy\.async"))


def _pipelines() -> Iterator[Case]:
    a, b, c = operands(300, 32, 48, "f16", "f16")
    maps = [TensorMap(a, [64, 16], 32), TensorMap(b, [16, 32], 64), TensorMap(c, [64, 32], 64)]
    kernel = Triton(hopper.two_consumers, 90, {"STAGES": 2})
    case = Case("gluon_two_consumers_sm90", kernel, maps, grid=[2])
    yield case
    # The slot goes back to the producer while the product that reads it is in flight.
    late_wait = substitute(r"(wgmma\.wait_group\S*) 1;", r"\1 2;")
    yield case.twin("slot_released_early", "race", edit=late_wait)
    # Each consumer holds its slot until the next one is full, so one slot is not enough.
    yield case.twin("ring_too_short", "deadlock", kernel=kernel.with_constants(STAGES=1))
    # Nobody gives up the registers that the consumers ask for.
    yield case.twin("registers_never_freed", "deadlock", edit=drop(r"setmaxnreg\.dec"))

    a, b, c = operands(128, 64, 64, "f16", "f16")
    split, whole = [[1, 0]], [[0, 0]]
    maps = [TensorMap(x, x.like.shape, 128, at) for x, at in [(a, split), (b, whole), (c, split)]]
    yield Case("gluon_multicast_sm90", Triton(hopper.multicast_matmul, 90, cluster=2), maps)


def cases() -> list[Case]:
    return [*_tiles(), *_tile_twins(), *_pipelines()]
