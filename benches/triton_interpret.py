"""Times Triton's kernels on the simulator, with all checks, and under `TRITON_INTERPRET=1`.

The two take turns, in a process each, on the same inputs. Compiling is left out, and each result is
compared with PyTorch's. The kernels have the forms and the blocks that are usual on an H100.
"""

import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import triton
import triton.language as tl

import smalti.torch

ROUNDS = 5

type Launch = Callable[[Any], Any]
"""It takes the kernel, and gives its result."""


def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: int,
    n: int,
    k: int,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * bm + tl.arange(0, bm))[:, None]
    columns, depths = (tl.program_id(1) * bn + tl.arange(0, bn))[None, :], tl.arange(0, bk)
    a += rows % m * k + depths[None, :]
    b += depths[:, None] * n + columns % n
    total = tl.zeros((bm, bn), tl.float32)
    for start in range(0, k, bk):
        left = tl.load(a, mask=depths[None, :] < k - start, other=0.0)
        right = tl.load(b, mask=depths[:, None] < k - start, other=0.0)
        total = tl.dot(left, right, total)
        a += bk
        b += bk * n
    tl.store(c + rows * n + columns, total.to(tl.float16), mask=(rows < m) & (columns < n))


def layer_norm(
    x: tl.tensor, scale: tl.tensor, shift: tl.tensor, y: tl.tensor, n: int, block: tl.constexpr
) -> None:
    columns = tl.arange(0, block)
    row, inside = tl.program_id(0) * n + columns, columns < n
    values = tl.load(x + row, mask=inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values) / n, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    result = normal * tl.load(scale + columns, mask=inside) + tl.load(shift + columns, mask=inside)
    tl.store(y + row, result, mask=inside)


def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    o: tl.tensor,
    length: int,
    bm: tl.constexpr,
    bn: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    first, columns = tl.program_id(1) * length, tl.arange(0, depth)[None, :]
    own = (first + tl.program_id(0) * bm + tl.arange(0, bm))[:, None] * depth + columns
    streamed = (first + tl.arange(0, bn))[:, None] * depth + columns
    queries, scale = tl.load(q + own), 1.4426950408889634 / depth**0.5
    peak, total = tl.full((bm,), float("-inf"), tl.float32), tl.zeros((bm,), tl.float32)
    result = tl.zeros((bm, depth), tl.float32)
    for key in range(0, length, bn):
        scores = tl.dot(queries, tl.trans(tl.load(k + streamed + key * depth))) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        values = tl.load(v + streamed + key * depth)
        result = tl.dot(weights.to(tl.float16), values, result * decay[:, None])
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
    tl.store(o + own, (result / total[:, None]).to(tl.float16))


def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: int, block: tl.constexpr) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


def random(*shape: int) -> Any:
    return torch.randn(shape, device="cuda" if torch.cuda.is_available() else "cpu").half()


def launching(grid: tuple[int, ...], inputs: list[Any], *rest: int, **options: int) -> Launch:
    """The result has the first input's shape, and comes after the inputs."""

    def launch(kernel: Any) -> Any:
        result = torch.empty_like(inputs[0])
        kernel[grid](*inputs, result, *rest, **options)
        return result

    return launch


@functools.cache
def cases() -> dict[str, tuple[Any, Launch, Any]]:
    """Each kernel, its launch and its right result."""
    torch.manual_seed(0)
    a, b, x = random(3, 1024, 1024)
    scale, shift = random(2, 1024)
    q, k, v = random(3, 4, 1024, 64)
    functional = torch.nn.functional
    return {
        "Matmul, 1024³ in f16": (
            triton.jit(matmul),
            launching((8, 8), [a, b], 1024, 1024, 1024, 128, 128, 64, num_warps=8),
            a.float() @ b.float(),
        ),
        "Layer norm, 1024 × 1024 in f16": (
            triton.jit(layer_norm),
            launching((1024,), [x, scale, shift], 1024, 1024),
            functional.layer_norm(x.float(), [1024], scale.float(), shift.float()),
        ),
        "Attention, 4 heads of 1024 × 64 in f16": (
            triton.jit(attention),
            launching((8, 4), [q, k, v], 1024, 128, 64, 64, num_warps=8),
            functional.scaled_dot_product_attention(q.float(), k.float(), v.float()),
        ),
        "A small launch: adding 1,000 numbers": (
            triton.jit(add),
            launching((1,), [a[0, :1000], b[0, :1000]], 1000, 1024),
            a[0, :1000].float() + b[0, :1000],
        ),
    }


def timed(name: str) -> tuple[float, float]:
    """Seconds on the clock and of CPU time, after launches that warm it up if it is short."""
    kernel, launch, expected = cases()[name]
    for _ in range(20):
        clock, cpu = time.perf_counter(), time.process_time()
        result = launch(kernel)
        times = time.perf_counter() - clock, time.process_time() - cpu
        if times[0] > 0.01:
            break
    torch.testing.assert_close(result.float().cpu(), expected.cpu(), atol=2e-3, rtol=2e-3)
    return times


def main() -> None:
    # Triton reads it when it is imported, and when a kernel is defined.
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        interpreter = multiprocessing.get_context("spawn").Pool(1)
    smalti.torch.install("sm_90a")
    print("| Kernel | Simulator | Interpreter | Ratio | Ratio of CPU time |\n|---|---|---|---|---|")
    with interpreter:
        for name in cases():
            rounds = [(*timed(name), *interpreter.apply(timed, [name])) for _ in range(ROUNDS + 1)]
            clock, cpu, their_clock, their_cpu = map(statistics.median, zip(*rounds[1:]))
            times = f"{1e3 * clock:,.2f} ms | {1e3 * their_clock:,.2f} ms"
            ratios = f"{their_clock / clock:.1f} | {their_cpu / cpu:.1f}"
            print(f"| {name} | {times} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
