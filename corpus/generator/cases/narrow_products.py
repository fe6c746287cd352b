"""Products of 8-bit operands that are unsigned, or whose types differ."""

from collections.abc import Iterator

import numpy as np
import triton.language as tl

from ..arrays import DTYPES, Array, cast, integers, product
from ..case import Case, TensorMap, given, result
from ..kernels import blackwell, hopper, matmul
from ..ptx import substitute
from ..triton_kernel import Triton
from .cuda_threads import cuda

FP8 = ["f8e4m3", "f8e5m2"]


def _triton() -> Iterator[Case]:
    m, n, k = 64, 16, 64
    for a_type, b_type in [FP8, FP8[::-1]]:
        a = given("a", integers("a", a_type, m, k))
        b = given("b", cast(integers("b", b_type, k, n).T, b_type))
        c = result("c", product(a.like, b.like.T, "f16"))
        maps = [TensorMap(x, x.like.shape, x.like.strides[0]) for x in [a, b, c]]
        for mode in ["k", "reg"]:
            kernel = Triton(hopper.wgmma_tile, 90, {"A": mode, "B": "k", "ACC": tl.float32})
            yield Case(f"gluon_wgmma_{a_type}_{b_type}_a{mode}_bk_sw64", kernel, maps)
        kernel = Triton(blackwell.tcgen05_tile, 100, {"A": "k", "B": "k", "ACC": tl.float32})
        yield Case(f"gluon_tcgen05_{a_type}_{b_type}_ak_bk_sw64_m64", kernel, maps)
        kernel = Triton(matmul.matmul, 89, {"BM": 32, "BN": n, "BK": 32}, warps=2)
        kernel = kernel.with_constants(ACC=tl.float32, B_TRANSPOSED=True, PRECISION=None)
        name = f"triton_matmul_{a_type[2:]}_{b_type[2:]}_sm89"
        yield Case(name, kernel, [a, b, c, m, n, k], grid=[2])


def _bytes(tag: str, rows: int, is_float: bool) -> Array:
    if not is_float:
        return integers(tag, "u8", rows, 32, low=0, high=255)
    # From 0.5 to 4 in size in both formats, so that every sum is exact.
    signs = integers(f"{tag} signs", "u8", rows, 32, low=0, high=1)
    return cast(integers(tag, "u8", rows, 32, low=0x38, high=0x44) + 0x80 * signs, "u8")


def _unsigned() -> Case:
    a, b = given("a", _bytes("a", 64, False)), given("b", _bytes("b", 16, False))
    c = result("c", product(a.like, b.like.T, "i32"))
    maps = [TensorMap(x, x.like.shape, x.like.strides[0]) for x in [a, b, c]]
    constants = {"A": "k", "B": "k", "ACC": tl.int32}
    edit = substitute(r"(ttng\.tc_gen5_mma [^:]*) :", r"\1 {is_unsigned} :")
    kernel = Triton(blackwell.tcgen05_tile, 100, constants, edit_ir=edit)
    return Case("gluon_tcgen05_u8_ak_bk_sw32_m64", kernel, maps)


def _cuda() -> Iterator[Case]:
    for kind, types, out in [("int8", ["i8", "u8"], "i32"), ("fp8", FP8, "f32")]:
        for name, rows, sm in [("mma", 16, "89"), ("wgmma", 64, "90a")]:
            a, b = _bytes("a", rows, kind == "fp8"), _bytes("b", 8, kind == "fp8")
            views = [(a.view(DTYPES[x]), b.view(DTYPES[y]).T) for x in types for y in types]
            c = np.stack([product(left, right, out) for left, right in views])
            outputs = [result(it, c) for it in (["c"] if name == "mma" else ["c", "again"])]
            buffers = [given("a", a), given("b", b), *outputs]
            yield cuda("narrow_products", f"{name}_{kind}_pairs", 2 * rows, *buffers, sm=sm)


def cases() -> list[Case]:
    return [*_triton(), _unsigned(), *_cuda()]
