"""Gluon's copies: TMA in every rank and swizzle, reductions, `cp.async` and matrix fragments."""

from collections.abc import Iterator

import numpy as np
from triton.experimental.gluon import language as gl

from ..arrays import cast, integers, normal, read_box, write_box
from ..case import Argument, Case, TensorMap, given, result
from ..kernels import copies
from ..ptx import drop_wait
from ..triton_kernel import Triton

# By rank, without the innermost dimension: the array, the box, and where it is loaded and stored.
# Loads hang over both ends of the array. Stores, which may not start before it, hang over its end.
OUTER: dict[int, tuple[list[int], list[int], list[int], list[int]]] = {
    1: ([], [], [], []),
    2: ([9], [8], [-2], [3]),
    3: ([2, 7], [2, 8], [0, -1], [0, 1]),
    4: ([2, 3, 3], [2, 2, 4], [0, 1, -1], [0, 1, 0]),
    5: ([2, 2, 2, 3], [2, 2, 2, 2], [0, 0, -1, 1], [0, 0, 0, 2]),
}


def _round_trip(rank: int, swizzle: int, dtype: str) -> Case:
    shape, box, source, target = OUTER[rank]
    chunk = 16 // integers("x", dtype, 1).itemsize
    width = chunk * (8 if rank == 1 else max(swizzle, 16) // 16)
    shape, box = [*shape, width], [*box, width]
    # Narrow boxes would miss the array altogether if they moved sideways.
    shift = chunk if width > chunk else 0
    source, target = [*source, shift if rank % 2 == 0 else -shift], [*target, shift]

    x = integers("x", dtype, *shape, low=1, high=120)
    tile = read_box(x, source, box)
    y = result("y", write_box(np.zeros_like(x), target, tile + 1))
    ones = [1] * (rank - 1)
    lanes = [32] if rank == 1 else [*ones[1:], 8, 4]
    layout = gl.BlockedLayout([*ones, chunk // 4], lanes, [*ones, 2], list(range(rank))[::-1])
    constants = {"FROM": tuple(source), "TO": tuple(target), "LAYOUT": layout}
    kernel = Triton(copies.tma_round_trip, 90, constants, warps=2)
    source_map, target_map = TensorMap(given("x", x), box, swizzle), TensorMap(y, box, swizzle)
    arguments: list[Argument] = [source_map, result("seen", tile), target_map]
    return Case(f"gluon_tma_rank{rank}_sw{swizzle}_{dtype}", kernel, arguments)


def _strided_view() -> Case:
    """Maps over every other row, and a run of columns that ends within a 16-byte chunk."""
    window, box, source, target = np.s_[1::2, 8:35], [8, 32], [-1, 0], [1, 8]
    x = integers("x", "f16", 14, 48, low=1, high=120)
    tile, y = read_box(x[window], source, box), np.zeros_like(x)
    y[window] = write_box(y[window], target, tile + 1)
    layout = gl.BlockedLayout([1, 2], [8, 4], [1, 2], [1, 0])
    constants = {"FROM": tuple(source), "TO": tuple(target), "LAYOUT": layout}
    maps = [TensorMap(b, box, 64, window=window) for b in [given("x", x), result("y", y)]]
    kernel = Triton(copies.tma_round_trip, 90, constants, warps=2)
    return Case("gluon_tma_strided_view", kernel, [maps[0], result("seen", tile), maps[1]])


def _round_trips() -> Iterator[Case]:
    yield _strided_view()
    yield _round_trip(1, 0, "f32")
    for rank, dtype in [(2, "f16"), (3, "f32"), (4, "u8"), (5, "i32")]:
        for swizzle in [0, 32, 64, 128]:
            yield _round_trip(rank, swizzle, dtype)
    case = _round_trip(2, 64, "f16")
    yield case.twin("tma_not_awaited", "race", edit=drop_wait(0), blame=True)


def _reductions() -> Iterator[Case]:
    for dtype in ["i32", "f16", "bf16"]:
        x = integers("x", dtype, 3, 8, 32, low=-50, high=50)
        folds: list[np.ufunc] = [np.add, np.minimum, np.maximum]
        if dtype == "i32":
            folds += [np.bitwise_and, np.bitwise_or, np.bitwise_xor]
        before = integers("y", dtype, len(folds), 8, 32, low=-50, high=50)
        after = np.stack([f(f.reduce(x), band) for f, band in zip(folds, before, strict=True)])
        y = result("y", cast(after, dtype).reshape(-1, 32), initial=before.reshape(-1, 32))
        kernel = Triton(copies.tma_reductions, 90, {"INTEGER": dtype == "i32"})
        arguments: list[Argument] = [given("x", x), TensorMap(y, [8, 32], 64)]
        yield Case(f"gluon_tma_reductions_{dtype}", kernel, arguments, grid=[3])


def _fragments() -> Iterator[Case]:
    for count, rows, columns in [(1, 8, 8), (2, 16, 8), (4, 16, 16)]:
        x = normal("x", "f16", rows, columns)
        for suffix, order in [("", (1, 0)), ("_trans", (0, 1))]:
            constants = {"COLUMNS": columns, "ROWS": rows, "ORDER": order}
            kernel = Triton(copies.fragments, 90, constants, warps=1)
            arguments = [given("x", x), result("y", np.stack([x, x]))]
            yield Case(f"gluon_fragments_x{count}{suffix}", kernel, arguments)


def _others() -> Iterator[Case]:
    x = normal("x", "f32", 400)
    y = result("y", cast(read_box(x, [0], [512])[::-1], "f32"))
    kernel = Triton(copies.cp_async_reverse, 80, {"BLOCK": 512})
    yield Case("gluon_cp_async_mbarrier_sm80", kernel, [given("x", x), y, 400])

    x = normal("x", "f32", 32, 32)
    kernel = Triton(copies.cluster_transpose, 90, {"SIDE": 32}, cluster=2)
    arguments = [given("x", x), result("y", cast(x.T, "f32"))]
    yield Case("gluon_cluster_transpose_sm90", kernel, arguments)


def cases() -> list[Case]:
    return [*_round_trips(), *_reductions(), *_fragments(), *_others()]
