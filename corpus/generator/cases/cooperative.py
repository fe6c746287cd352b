"""Cooperative groups: the grid's barrier, and tiles of more than a warp."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..arrays import cast
from ..case import Case, result
from ..cuda_kernel import with_twins
from .cuda_threads import VALUES, X, answer, cuda


def _cases() -> Iterator[Case]:
    y = result("y", cast(np.cumsum(VALUES), "i32"), initial=VALUES)
    case = replace(cuda("cooperative", "grid_scan", 32, y, blocks=4), cooperative=True)
    yield from with_twins(case, grid_sync_missing="race")
    yield case.twin("grid_sync_in_plain_launch", "fault", cooperative=False)

    tiles = VALUES.reshape(2, 64)[:, ::-1]
    shared = tiles.sum(axis=1) + tiles.max(axis=1) + tiles[:, 40] + (tiles > 990).any(axis=1)
    y = answer((np.cumsum(tiles, axis=1) + shared[:, None]).ravel())
    yield from with_twins(cuda("cooperative", "wide_tiles", 128, X, y), tile_sync_missing="race")


def cases() -> list[Case]:
    return list(_cases())
