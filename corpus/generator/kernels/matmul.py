"""Triton's matrix products and attention, where Triton chooses every layout and descriptor."""

import triton.language as tl

from .jit import triton_jit


@triton_jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    ACC: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    column = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    acc = tl.zeros((BM, BN), ACC)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        left = tl.load(a + row * k + depth[None, :], (row < m) & (depth[None, :] < k), other=0.0)
        at = column * k + depth[:, None] if B_TRANSPOSED else depth[:, None] * n + column
        right = tl.load(b + at, (column < n) & (depth[:, None] < k), other=0.0)
        acc = tl.dot(left, right, acc, input_precision=PRECISION, out_dtype=ACC)
    tl.store(c + row * n + column, acc, (row < m) & (column < n))


@triton_jit
def matmul_persistent(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    SPECIALIZE: tl.constexpr,
) -> None:
    BM: tl.constexpr = c.block_shape[0]
    BN: tl.constexpr = c.block_shape[1]
    BK: tl.constexpr = a.block_shape[1]
    across = tl.cdiv(c.shape[1], BN)
    for tile in range(tl.program_id(0), tl.cdiv(c.shape[0], BM) * across, tl.num_programs(0)):
        row = tile // across * BM
        column = tile % across * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for depth in tl.range(0, a.shape[1], BK, warp_specialize=SPECIALIZE):
            acc = tl.dot(a.load([row, depth]), b.load([depth, column]), acc)
        c.store([row, column], acc.to(c.dtype))


@triton_jit
def matmul_split_k(
    a: tl.tensor_descriptor, b: tl.tensor_descriptor, c: tl.tensor_descriptor
) -> None:
    depth = tl.program_id(0) * a.block_shape[1]
    c.atomic_add([0, 0], tl.dot(a.load([0, depth]), b.load([depth, 0])).to(c.dtype))


@triton_jit
def _attend(
    scores: tl.tensor, values: tl.tensor, peak: tl.tensor, total: tl.tensor, acc: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights = tl.exp2(scores - new_peak[:, None])
    fade = tl.exp2(peak - new_peak)
    acc = tl.dot(weights.to(values.dtype), values, acc * fade[:, None])
    return new_peak, total * fade + tl.sum(weights, 1), acc


@triton_jit
def causal_attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    o: tl.tensor,
    scale: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    D: tl.constexpr,
) -> None:
    row = tl.program_id(0) * BM + tl.arange(0, BM)
    feature = tl.arange(0, D)[None, :]
    queries = tl.load(q + row[:, None] * D + feature)
    peak = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BM, BN):
        key = start + tl.arange(0, BN)
        at = key[:, None] * D + feature
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * scale
        scores = tl.where(key[None, :] <= row[:, None], scores, -float("inf"))
        peak, total, acc = _attend(scores, tl.load(v + at), peak, total, acc)
    tl.store(o + row[:, None] * D + feature, acc / total[:, None])


@triton_jit
def attention_tma(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    o: tl.tensor_descriptor,
    scale: tl.tensor,
) -> None:
    BM: tl.constexpr = q.block_shape[0]
    row = tl.program_id(0) * BM
    queries = q.load([row, 0])
    peak = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros(q.block_shape, tl.float32)
    for start in range(0, k.shape[0], k.block_shape[0]):
        scores = tl.dot(queries, tl.trans(k.load([start, 0]))) * scale
        peak, total, acc = _attend(scores, v.load([start, 0]), peak, total, acc)
    o.store([row, 0], (acc / total[:, None]).to(o.dtype))
