"""Times Triton from a Python function to PTX, for a TMA matmul with the tiles of smalti's.

Needs `pip install triton==3.9.0`, and no GPU. ptxas is left out, as it is on smalti's side.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource

RUNS = 7

jit: Callable[[Callable[..., Any]], Any] = triton.jit


@jit
def matmul(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    size: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
) -> None:
    band = 8 * (size // bn)
    for tile in tl.range(tl.program_id(0), (size // bm) * (size // bn), 132):
        row = (tile // band * 8 + tile % 8) * bm
        column = tile % band // 8 * bn
        total = tl.zeros((bm, bn), tl.float32)
        for depth in range(0, size, bk):
            total = tl.dot(a.load([row, depth]), b.load([depth, column]), total)
        c.store([row, column], total.to(tl.float16))


class ReachedPtx(Exception):
    """Stops the compiler where it would call ptxas."""


def stop(*_: object) -> None:
    raise ReachedPtx


def seconds_to_ptx(bm: int, bn: int, bk: int, stages: int) -> float:
    blocks = {"a": (bm, bk), "b": (bk, bn), "c": (bm, bn)}
    constants = {"size": 4096, "bm": bm, "bn": bn, "bk": bk}
    signature = {name: f"tensordesc<fp16[{m}, {n}]>" for name, (m, n) in blocks.items()}
    signature |= dict.fromkeys(constants, "constexpr")
    start = time.perf_counter()
    try:
        triton.compile(
            ASTSource(matmul, signature, constants),
            target=GPUTarget("cuda", 90, 32),
            options={"num_warps": 8, "num_stages": stages},
        )
    except ReachedPtx:
        return time.perf_counter() - start
    raise RuntimeError("Triton answered from its cache")


def main() -> None:
    CUDABackend.make_cubin = stop
    for bm, bn, bk, stages in [(128, 128, 64, 4), (128, 256, 64, 3)]:
        # The first run also loads Triton's libraries.
        times = [seconds_to_ptx(bm, bn, bk, stages) for _ in range(RUNS + 1)][1:]
        median, fastest = 1000 * statistics.median(times), 1000 * min(times)
        print(f"{bm}x{bn}x{bk}: median {median:.0f} ms, fastest {fastest:.0f} ms")


if __name__ == "__main__":
    main()
