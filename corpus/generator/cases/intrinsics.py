"""What nvcc makes of CUDA's SIMD intrinsics and of virtual functions."""

import numpy as np

from ..arrays import Array, cast, integers
from ..case import Case, given, result
from .cuda_threads import VALUES, X, answer, cuda


def _simd_rows(a: Array, b: Array, bits: int) -> list[Array]:
    """In the order of `ROWS` in simd.cu."""

    def parts(kind: str) -> tuple[Array, Array]:
        dtype = f"{kind}{bits // 8}"
        return a.view(dtype).astype(np.int64), b.view(dtype).astype(np.int64)

    (ua, ub), (sa, sb), top = parts("u"), parts("i"), 1 << (bits - 1)
    halved = np.sign(sa + sb) * ((abs(sa + sb) + 1) // 2)
    rows = [ua + ub, np.clip(sa + sb, -top, top - 1), np.maximum(ua - ub, 0), (ua + ub + 1) // 2]
    rows += [halved, abs(sa - sb), np.minimum(ua, ub), np.maximum(sa, sb), sa < sb, -1 * (ua >= ub)]
    sums = [abs(x - y).reshape(len(a), -1).sum(axis=1) for x, y in [(ua, ub), (sa, sb)]]
    return [cast(row, f"u{bits}").view(np.uint32) for row in rows] + [cast(s, "u32") for s in sums]


def cases() -> list[Case]:
    a, b = (integers(tag, "u32", 64, low=0, high=2**32 - 1) for tag in "ab")
    y = result("y", np.stack(_simd_rows(a, b, 8) + _simd_rows(a, b, 16)))
    lane = np.arange(128) % 3
    areas = np.choose(lane, [VALUES * VALUES, 3 * VALUES, 3 * VALUES]) + np.choose(
        lane, [115, 98, 98]
    )
    return [
        cuda("simd", "simd_intrinsics", 64, given("a", a), given("b", b), y),
        cuda("virtual", "virtual_calls", 128, X, answer(areas)),
    ]
