"""im2col copies. The answers come from padding and sliding windows, and know nothing of corners."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Array, cast, integers, read_box, wide
from ..case import Argument, Case, Json, TensorMap, given, result
from ..cuda_kernel import Cuda, with_twins
from ..kernels import tensor_maps
from ..ptx import drop
from ..triton_kernel import Triton

Sizes = Sequence[int]


def _windows(x: Array, taps: Sizes, padding: Sizes, strides: Sizes) -> Array:
    """What a filter sees, indexed by image, output position, channel and tap."""
    padded = np.pad(x, [(0, 0), *((p, p) for p in padding), (0, 0)])
    windows = sliding_window_view(padded, taps, tuple(range(1, x.ndim - 1)))
    return windows[:, *(slice(None, None, stride) for stride in strides)]


def _im2col(taps: Sizes, padding: Sizes, strides: Sizes) -> Json:
    """The map's keys for a convolution, as CUTLASS and Gluon's tutorial derive them."""
    upper = [p - (size - 1) for p, size in zip(padding, taps, strict=True)]
    corners = {"lower": [-p for p in padding], "upper": upper}
    return {"element_strides": [1, *strides, 1], "im2col": corners}


def _column(image: Sizes, taps: Sizes, padding: Sizes, strides: Sizes, swizzle: int) -> Case:
    """One tap of 32 outputs, which start inside one image and end past the last."""
    channels = max(swizzle, 16) // 2
    x = integers("x", "i16", 3, *image, channels + 8, low=1, high=9999)
    tap = [size - 1 - axis % 2 for axis, size in enumerate(taps)]
    seen = _windows(x, taps, padding, strides)
    for index in reversed(tap):
        seen = seen[..., index]
    rows = seen.reshape(-1, x.shape[-1])
    first = len(rows) - 29
    n, *position = (int(index) for index in np.unravel_index(first, seen.shape[:-1]))
    start = [index * s - p for index, s, p in zip(position, strides, padding, strict=True)]
    source = TensorMap(
        given("x", x), [32, channels], swizzle, options=_im2col(taps, padding, strides)
    )
    constants = {"FROM": (n, *start, 8), "TAP": tuple(tap)}
    kernel = Triton(tensor_maps.load_column, 90, constants, warps=2)
    y = result("y", read_box(rows, [first, 8], [32, channels]))
    return Case(f"gluon_im2col_rank{x.ndim}_sw{swizzle}", kernel, [source, y])


def _convolution(stride: int) -> Case:
    x = integers("x", "f16", 3, 9, 11, 16)
    filters = integers("filters", "f16", 3, 3, 16, 16)
    geometry = [3, 3], [1, 1], [stride, stride]
    y = np.einsum("nhwcrs,rsck->nhwk", _windows(wide(x), *geometry), wide(filters))
    pixels = cast(y.reshape(-1, 16) + 0.0, "f16")
    arguments: list[Argument] = [
        TensorMap(given("x", x), [64, 16], 32, options=_im2col(*geometry)),
        TensorMap(given("filters", filters.reshape(-1, 16)), [16, 16], 32),
        TensorMap(result("y", pixels), [64, 16], 32),
    ]
    constants = {"HEIGHT": y.shape[1], "WIDTH": y.shape[2], "STRIDE": stride, "PADDING": 1}
    kernel = Triton(tensor_maps.convolve, 90, constants)
    return Case(
        f"gluon_convolution_stride{stride}_sm90", kernel, arguments, [-(-len(pixels) // 64)]
    )


def _loads() -> Iterator[Case]:
    yield _column([23], [5], [3], [2], 0)
    yield _column([5, 7], [3, 4], [0, 2], [1, 2], 128)
    yield _column([3, 4, 5], [2, 3, 3], [1, 0, 2], [2, 1, 3], 64)
    yield _convolution(1)
    case = _convolution(2)
    yield case
    yield case.twin("im2col_overwrites_operand", "race", edit=drop(r"wgmma\.wait_group"))
    x, *others = case.arguments
    assert isinstance(x, TensorMap)
    unpadded = replace(x, options=_im2col([3, 3], [0, 0], [2, 2]))
    yield case.twin("im2col_starts_outside_its_box", "fault", arguments=[unpadded, *others])


def _stores() -> Iterator[Case]:
    """Every other pixel of each image's interior, with the last copy running past the end."""
    x = integers("x", "i32", 32, 4, low=1, high=99)
    before = integers("y", "i32", 3, 5, 9, 4, low=100, high=999)
    stored, added = before.copy(), before.copy()
    interior = np.s_[:, 1:-1, 1:-2:2]
    stored[interior] = x[:27].reshape(3, 3, 3, 4)
    added[interior] += stored[interior]
    options = {"element_strides": [1, 1, 2, 1], "im2col": {"lower": [1, 1], "upper": [-1, -2]}}
    outputs = [result("stored", stored, initial=before), result("added", added, initial=before)]
    maps = [TensorMap(output, [16, 4], options=options) for output in outputs]
    kernel = Cuda("im2col.cu", "scatter_pixels", "sm_90a", [64])
    case = Case("cuda_im2col_stores_sm90", kernel, [given("x", x), *maps], [2])
    yield from with_twins(case, im2col_stores_overlap="race")


def cases() -> list[Case]:
    return [*_loads(), *_stores()]
