"""Triton's and Gluon's block-scaled products."""

from collections.abc import Iterator

import numpy as np
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout

from ..arrays import DTYPES, cast, integers
from ..case import Buffer, Case, given, result
from ..kernels import scaled as kernels
from ..narrow import BITS, elements, pack, scaled, scales
from ..ptx import drop, drop_wait, substitute
from ..triton_kernel import Triton
from .cuda_threads import cuda

Shape = tuple[int, int, int]
# The types of A and B, and the elements in a block.
Types = tuple[str, str, int]
MXFP8, MXFP4, NVFP4 = ("e4m3", "e5m2", 32), ("e2m1", "e2m1", 32), ("e2m1", "e2m1", 16)


def _buffers(shape: Shape, types: Types, b_major: str = "k", out: str = "f32") -> list[Buffer]:
    (m, n, k), (a_type, b_type, block) = shape, types
    a, b = elements("a", a_type, m, k), elements("b", b_type, n, k)
    scale_type, stored = ("ue8m0", "u8") if block == 32 else ("ue4m3", "f8e4m3")
    by_row = scales("a scales", scale_type, m, k // block)
    by_column = scales("b scales", scale_type, n, k // block)
    return [
        given("a", pack(a.codes, BITS[a_type])),
        given("b", pack(b.codes if b_major == "k" else b.codes.T, BITS[b_type])),
        given("a_scales", by_row.codes.view(DTYPES[stored])),
        given("b_scales", by_column.codes.view(DTYPES[stored])),
        result("c", cast(scaled(a.values, by_row) @ scaled(b.values, by_column).T + 0.0, out)),
    ]


def _constants(shape: Shape, types: Types) -> dict[str, object]:
    return dict(zip(["M", "N", "K", "A", "B", "BLOCK"], [*shape, *types], strict=True))


def _triton(capability: int, shape: Shape, types: Types, b_major: str = "k") -> Case:
    kernel = Triton(kernels.dot_scaled, capability, _constants(shape, types) | {"B_MAJOR": b_major})
    name = f"triton_dot_scaled_{types[0]}_{types[1]}_by{types[2]}_b{b_major}_sm{capability}"
    return Case(name, kernel, _buffers(shape, types, b_major))


def _tritons() -> Iterator[Case]:
    for types in [MXFP8, MXFP4, NVFP4]:
        yield _triton(120, (32, 16, 128), types)
    yield _triton(120, (32, 32, 64), MXFP8, "n")
    yield _triton(100, (128, 16, 128), MXFP8)
    yield _triton(100, (128, 64, 128), NVFP4)
    yield _triton(100, (128, 16, 128), ("e4m3", "e2m1", 32))
    yield _triton(100, (128, 16, 128), ("e2m1", "e5m2", 32))
    yield _triton(100, (128, 128, 32), ("e4m3", "e2m1", 32), "n")
    case = _triton(100, (128, 16, 256), MXFP4)
    yield case
    store = r"tcgen05\.st\.sync\.aligned\.16x32bx2"
    yield case.twin("scales_never_written", "uninitialized", edit=drop(store, 0))
    yield case.twin("scales_read_in_flight", "race", edit=drop(r"tcgen05\.wait::st"))
    beyond = substitute(r"(tcgen05\.mma.*\[ %r\d+) \+ \d+( \], %p\d+;)", r"\1 + 500\2", 0)
    yield case.twin("scales_past_allocation", "out-of-bounds", edit=beyond)


def _scale_layout(rows: int, count: int, blocks: list[list[int]]) -> gl.SharedLinearLayout:
    """In tiles of 128 rows by 4 scales, each 32 lines of 16 bytes, which one `tcgen05.cp` moves."""
    bases = [[0, 1], [0, 2], [32, 0], [64, 0], [1, 0], [2, 0], [4, 0], [8, 0], [16, 0]]
    bases += [[0, it] for it in [4, 8] if it < count] + [[it, 0] for it in [128] if it < rows]
    return gl.SharedLinearLayout(bases, blocks, alignment=128)


def _gluon(shape: Shape, types: Types) -> Case:
    (m, n, k), blocks = shape, shape[0] // 128
    halves = [[1, 0]] * (blocks - 1)

    def layout(ptx_type: str) -> gl.NVMMASharedLayout:
        is_padded = ptx_type == "e2m1" and types[0] != types[1]
        swizzle = 128 if is_padded else min(k * BITS[ptx_type] // 8, 128)
        return gl.NVMMASharedLayout(swizzle, 8, fp4_padded=is_padded, cga_layout=halves)

    constants = _constants(shape, types) | {
        "A_LAYOUT": layout(types[0]),
        "B_LAYOUT": layout(types[1]),
        "A_SCALES": _scale_layout(128, k // types[2], [[128, 0]] * (blocks - 1)),
        "B_SCALES": _scale_layout(n, k // types[2], [[0, 0]] * (blocks - 1)),
        "COPIES": ((0, 0),) * (blocks - 1),
        "SUMS": TensorMemoryLayout((128, n), 1, halves, two_ctas=blocks == 2),
    }
    kernel = Triton(kernels.mma_scaled, 100, constants, cluster=blocks)
    name = f"gluon_tcgen05_scaled_{types[0]}_{types[1]}_by{types[2]}_m{m}_n{n}"
    return Case(name, kernel, _buffers(shape, types, out="f16"))


def _gluons() -> Iterator[Case]:
    case = _gluon((128, 256, 64), NVFP4)
    yield case
    yield case.twin("scaled_product_read_in_flight", "race", edit=drop_wait(0))
    yield _gluon((256, 128, 128), MXFP4)
    yield _gluon((256, 128, 128), ("e4m3", "e2m1", 32))


def _transposes() -> Iterator[Case]:
    x = integers("x", "u8", 32, 32, low=0, high=255)
    rows = [[1, 0], [2, 0], [4, 0]]
    plain = gl.BlockedLayout([4, 1], [8, 4], [1, 1], [0, 1])
    pairs = [[0, 1], [8, 0], [0, 8], [0, 16], [16, 0]], [[0, 2], [0, 4], *rows]
    fours = [[0, 1], [0, 2], [8, 0], [0, 16], [16, 0]], [[0, 4], [0, 8], *rows]
    stored, loaded = (gl.DistributedLinearLayout(*it, [], [], [32, 32]) for it in [pairs, fours])
    for name, layouts in [("stmatrix", [stored, plain]), ("ldmatrix", [plain, loaded])]:
        constants = dict(zip(["STORED", "LOADED"], layouts, strict=True))
        kernel = Triton(kernels.transpose_bytes, 100, constants, warps=1)
        yield Case(f"gluon_{name}_bytes_sm100", kernel, [given("x", x), result("y", np.copy(x))])


def _conversions() -> Iterator[Case]:
    edges = [0, 1, 0x3F0000, 0x400000, 0x400001, 0x410000, 0x800000, 0x3F800000, 0x3F800001]
    edges += [0x7F000000, 0x7F010000, 0x7F7FFFFF, 0x7F800000, 0x7FC00000]
    bits = integers("x", "u32", 256, low=0, high=2**32 - 1)
    bits[: 2 * len(edges)] = [it | sign for it in edges for sign in [0, 1 << 31]]
    # The value of each code but the last, which is NaN.
    powers = 2.0 ** np.arange(-127, 128)
    codes = []
    for source in [bits, bits & 0xFFFF0000]:
        size = np.abs(source.view(np.float32))
        down = np.where(
            np.isinf(size), 255, np.maximum(np.searchsorted(powers, size, "right") - 1, 0)
        )
        for last in [255, 254]:
            for code in [down, np.searchsorted(powers, size)]:
                codes.append(np.where(np.isnan(size), 255, np.minimum(code, last)))
    back = np.append(cast(powers, "bf16").view(np.uint16), np.uint16(0x7FFF))
    buffers = [
        given("x", bits),
        given("halves", cast(bits >> 16, "u16")),
        result("y", cast(np.stack(codes), "u8")),
        result("back", back),
    ]
    for sm in ["80", "100a"]:
        yield cuda("scales", "convert_scales", 128, *buffers, sm=sm)


def cases() -> list[Case]:
    return [*_tritons(), *_gluons(), *_transposes(), *_conversions()]
