"""Triton kernels without tensor cores: reductions, scans, atomics and elementwise maths."""

import triton.language as tl
from triton.language.extra import libdevice

from .jit import triton_jit


@triton_jit
def online_softmax(x: tl.tensor, y: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0) * n
    peak = -float("inf")
    total = 0.0
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        chunk = tl.load(x + row + at, at < n, other=-float("inf")).to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(chunk))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(chunk - new_peak))
        peak = new_peak
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        chunk = tl.load(x + row + at, at < n).to(tl.float32)
        tl.store(y + row + at, tl.exp(chunk - peak) / total, at < n)


@triton_jit
def layer_norm(
    x: tl.tensor, gain: tl.tensor, bias: tl.tensor, y: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr
) -> None:
    column = tl.arange(0, BLOCK)
    inside = column < n
    at = tl.program_id(0) * n + column
    row = tl.load(x + at, inside, other=0).to(tl.float32)  # blamed: row_past_end
    centred = tl.where(inside, row - tl.sum(row) / n, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    scaled = centred * scale * tl.load(gain + column, inside)
    tl.store(y + at, scaled + tl.load(bias + column, inside), inside)


@triton_jit
def _compose(
    decay: tl.tensor, value: tl.tensor, next_decay: tl.tensor, next_value: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    return decay * next_decay, value * next_decay + next_value


@triton_jit
def scans(x: tl.tensor, sums: tl.tensor, recurrence: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(x + at)
    tl.store(sums + at, tl.cumsum(row, reverse=True))
    _, states = tl.associative_scan((row | 1, row), 0, _compose)
    tl.store(recurrence + at, states)


@triton_jit
def histogram(
    x: tl.tensor, counts: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr, BINS: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n, other=0).to(tl.int32)
    tl.atomic_add(counts + tl.arange(0, BINS), tl.histogram(values, BINS, mask=at < n))


@triton_jit
def scatter(
    x: tl.tensor,
    slot: tl.tensor,
    sums: tl.tensor,
    half_sums: tl.tensor,
    peaks: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at)
    slots = tl.load(slot + at)
    tl.atomic_add(sums + slots, values, sem="relaxed")
    tl.atomic_add(half_sums + tl.arange(0, BLOCK), values.to(tl.float16), sem="relaxed")
    tl.atomic_max(peaks + slots, values)


@triton_jit
def locked_sum(x: tl.tensor, total: tl.tensor, lock: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.arange(0, BLOCK)
    mine = tl.load(x + tl.program_id(0) * BLOCK + at)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + at, tl.load(total + at) + mine)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton_jit
def order(x: tl.tensor, ascending: tl.tensor, largest_at: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(x + at)
    tl.store(ascending + at, tl.sort(row))
    tl.store(largest_at + tl.program_id(0), tl.argmax(row, 0))


@triton_jit
def philox(bits: tl.tensor, seed: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.arange(0, BLOCK)
    tl.store(bits + at, tl.randint(seed, at))


@triton_jit
def special_functions(x: tl.tensor, y: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.arange(0, BLOCK)
    value = tl.load(x + at)
    tl.store(y + at, tl.erf(value))
    tl.store(y + BLOCK + at, libdevice.tanh(value))
    # Arguments this large take the slow range reduction, which uses a table and local memory.
    tl.store(y + 2 * BLOCK + at, tl.sin(value * 1048576.0))
    tl.store(y + 3 * BLOCK + at, tl.log(tl.abs(value)))
    tl.store(y + 4 * BLOCK + at, tl.sigmoid(value))


@triton_jit
def transpose(x: tl.tensor, y: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    row = tl.arange(0, ROWS)
    column = tl.arange(0, COLUMNS)
    tile = tl.load(x + row[:, None] * COLUMNS + column[None, :])
    tl.store(y + column[:, None] * ROWS + row[None, :], tl.trans(tile))


@triton_jit
def gather(x: tl.tensor, indices: tl.tensor, y: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.gather(tl.load(x + at), tl.load(indices + at), 0))


@triton_jit
def quantize(x: tl.tensor, codes: tl.tensor, back: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.arange(0, BLOCK)
    value = tl.load(x + at) * 16.0
    narrow = value.to(tl.float8e4nv)
    tl.store(codes + at, narrow.to(tl.uint8, bitcast=True))
    tl.store(codes + BLOCK + at, value.to(tl.float8e5).to(tl.uint8, bitcast=True))
    tl.store(back + at, narrow.to(tl.bfloat16))
