"""Gluon's TMA reductions, in every rank, swizzle and type."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..arrays import DTYPES, integers, read_box, write_box
from ..case import Argument, Case, TensorMap, given, result
from ..kernels import copies
from ..triton_kernel import Triton

FOLDS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# By rank, the box without its innermost dimension.
OUTER: dict[int, list[int]] = {1: [], 2: [8], 3: [1, 8], 4: [1, 2, 4], 5: [1, 2, 2, 2]}


def _reduce(rank: int, swizzle: int, dtype: str, folds: Sequence[str]) -> Case:
    """Each fold has a band of `y`. Above rank 1, the box hangs over the end of every band's rows."""
    chunk = 16 // DTYPES[dtype].itemsize
    width = 32 if rank == 1 else chunk * max(swizzle, 16) // 16
    box = [*OUTER[rank], width]
    shift = chunk if rank > 1 and width > chunk else 0
    starts = [[band * box[0], *[0] * (rank - 1)] for band in range(len(folds))]
    starts = [[*start[:-1], start[-1] + shift] for start in starts]

    # Negative values wrap in the unsigned types, so that `min` and `max` tell those from the signed.
    x = integers("x", dtype, 2, *box, low=-50, high=50)
    after = before = integers("y", dtype, len(folds) * box[0], *box[1:], low=-50, high=50)
    for name, start in zip(folds, starts, strict=True):
        fold = FOLDS[name]
        after = write_box(after, start, fold(fold(x[0], x[1]), read_box(after, start, box)))
    constants = {"FOLDS": tuple(folds), "STARTS": tuple(tuple(start) for start in starts)}
    kernel = Triton(copies.tma_reduce_boxes, 90, constants, warps=1)
    y = result("y", after, initial=before)
    arguments: list[Argument] = [given("x", x), TensorMap(y, box, swizzle)]
    return Case(f"gluon_tma_reduce_rank{rank}_sw{swizzle}_{dtype}", kernel, arguments, grid=[2])


def _ranks() -> Iterator[Case]:
    for rank in OUTER:
        yield _reduce(rank, 0, "i32", list(FOLDS))
        # Gluon has no swizzles of rank 1.
        for swizzle in [32, 64, 128] if rank > 1 else []:
            yield _reduce(rank, swizzle, "i32", ["add"])


def _types() -> Iterator[Case]:
    yield _reduce(2, 32, "u32", list(FOLDS))
    yield _reduce(2, 32, "u64", list(FOLDS))
    yield _reduce(2, 32, "i64", ["min", "max"])
    yield _reduce(2, 32, "f32", ["add"])


def cases() -> list[Case]:
    return [*_ranks(), *_types()]
