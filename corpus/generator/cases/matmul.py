"""Triton's matrix products and attention."""

import math
from collections.abc import Iterator

import numpy as np
import triton.language as tl

from ..arrays import cast, normal, softmax, wide
from ..case import Case, TensorMap, given, result
from ..kernels import matmul
from ..ptx import drop
from ..triton_kernel import Triton
from .operands import operands


def _pointers(
    name: str,
    capability: int,
    dtype: str,
    shape: tuple[int, int, int],
    tile: tuple[int, int, int],
    precision: str | None = None,
    acc: tl.dtype = tl.float32,
) -> Case:
    # Tensor cores take 8-bit and 32-bit operands with the depth contiguous.
    transposed = dtype not in ["f16", "bf16"]
    out = {"i8": "i16", "bf16": "bf16"}.get(dtype, "f16")
    buffers = operands(*shape, dtype, out, b_major="k" if transposed else "n")
    constants = dict(zip(["BM", "BN", "BK"], tile, strict=True))
    kernel = Triton(matmul.matmul, capability, constants, stages=3)
    kernel = kernel.with_constants(ACC=acc, B_TRANSPOSED=transposed, PRECISION=precision)
    grid = [math.ceil(shape[axis] / tile[axis]) for axis in [0, 1]]
    return Case(f"triton_matmul_{name}_sm{capability}", kernel, [*buffers, *shape], grid)


def _pointer_products() -> Iterator[Case]:
    shape, small, tall = (50, 48, 80), (32, 32, 32), (64, 32, 32)
    yield _pointers("ragged", 80, "f16", (37, 29, 43), (32, 32, 16))
    case = _pointers("bf16", 80, "bf16", shape, small)
    yield case
    yield case.twin("cp_async_never_awaited", "race", edit=drop(r"cp\.async\.wait_group"))
    yield _pointers("f16_accumulator", 80, "f16", shape, small, acc=tl.float16)
    yield _pointers("tf32", 80, "f32", (40, 16, 48), (32, 16, 16), "tf32")
    yield _pointers("ieee", 80, "f32", (40, 16, 48), (16, 16, 16), "ieee")
    yield _pointers("f64", 80, "f64", (16, 16, 48), (16, 16, 16), "ieee", tl.float64)
    yield _pointers("int8", 80, "i8", shape, small, acc=tl.int32)
    yield _pointers("e4m3", 89, "f8e4m3", shape, small)
    yield _pointers("e5m2", 120, "f8e5m2", shape, small)
    for capability in [90, 100]:
        yield _pointers("f16", capability, "f16", shape, tall)
        yield _pointers("tf32", capability, "f32", (40, 16, 48), (64, 16, 16), "tf32")
    yield _pointers("e4m3", 90, "f8e4m3", shape, tall)


def _descriptor_products() -> Iterator[Case]:
    a, b, c = operands(150, 40, 72, "f16", "f16")
    for name, capability, rows, warps, cluster, specialize in [
        ("persistent", 90, 64, 4, 1, False),
        ("persistent_cluster", 90, 128, 4, 2, False),
        ("persistent", 100, 128, 4, 1, False),
        ("specialized", 100, 128, 4, 1, True),
        ("persistent", 120, 32, 2, 1, False),
    ]:
        maps = [TensorMap(a, [rows, 16]), TensorMap(b, [16, 32]), TensorMap(c, [rows, 32])]
        constants = {"SPECIALIZE": specialize}
        kernel = Triton(matmul.matmul_persistent, capability, constants, warps, 3, cluster)
        yield Case(f"triton_matmul_{name}_sm{capability}", kernel, maps, grid=[3])

    a, b, c = operands(64, 64, 64, "f16", "f16")
    maps = [TensorMap(a, [64, 16]), TensorMap(b, [16, 64]), TensorMap(c, [64, 64])]
    yield Case("triton_matmul_split_k_sm90", Triton(matmul.matmul_split_k, 90), maps, grid=[4])


def _attention() -> Iterator[Case]:
    length, depth = 128, 16
    q, k, v = (given(name, normal(name, "f16", length, depth)) for name in "qkv")
    scores = wide(q.like) @ wide(k.like).T / math.sqrt(depth)
    scale = math.log2(math.e) / math.sqrt(depth)
    # The weights and the output are each rounded to f16, and the values reach about 4.
    atol, rtol = 2e-3, 1e-3

    masked = np.where(np.tri(length, dtype=bool), scores, -np.inf)
    o = result("o", cast(softmax(masked) @ wide(v.like), "f16"), atol, rtol)
    for capability in [80, 90]:
        kernel = Triton(matmul.causal_attention, capability, {"BM": 64, "BN": 32, "D": depth})
        name = f"triton_attention_causal_sm{capability}"
        yield Case(name, kernel, [q, k, v, o, scale], grid=[2])

    o = result("o", cast(softmax(scores) @ wide(v.like), "f16"), atol, rtol)
    maps = [TensorMap(x, [rows, depth]) for x, rows in [(q, 64), (k, 32), (v, 32), (o, 64)]]
    for capability in [90, 100]:
        kernel = Triton(matmul.attention_tma, capability)
        yield Case(f"triton_attention_tma_sm{capability}", kernel, [*maps, scale], grid=[2])


def cases() -> list[Case]:
    return [*_pointer_products(), *_descriptor_products(), *_attention()]
