"""Cases in which another compiler or library chooses a form that smalti emits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import triton.language as tl
from triton.experimental.gluon import language as gl

from ..arrays import integers, normal, read_box
from ..case import Argument, Case, TensorMap, given, result
from ..kernels import blackwell, signals
from ..triton_kernel import Triton
from .cuda_threads import VALUES, X, answer, cuda, reshaped
from .hopper import wgmma_case
from .operands import operands


def _boxes(rank: int) -> Iterator[Case]:
    box, at = [*[2] * (rank - 1), 64 if rank == 1 else 8], (*[1] * (rank - 1), 4)
    x = given("x", integers("x", "i32", *[side + 1 for side in box[:-1]], 72, low=1, high=999))
    y = result("y", read_box(x.like, list(at), box))
    ones, whole, halves = [1] * (rank - 1), [[0] * rank], [[1, *[0] * (rank - 1)]]

    def layout(warps: int) -> object:
        order = list(range(rank))[::-1]
        return gl.BlockedLayout([*ones, 1], [*ones, 32], [*ones, warps], order, halves)

    kernel = Triton(signals.multicast_box, 90, {"AT": at, "LAYOUT": layout(1)}, 1, cluster=2)
    yield Case(f"gluon_box_rank{rank}_multicast", kernel, [TensorMap(x, box, 0, whole), y])

    a, b, _ = operands(256, 32, 32, "f16", "f16")
    maps = [TensorMap(a, a.like.shape, 64, [[1, 0]]), TensorMap(b, b.like.shape, 32, [[0, 1]])]
    kernel = Triton(signals.load_box_in_pair, 100, {"AT": at, "LAYOUT": layout(4)})
    arguments: list[Argument] = [*maps, TensorMap(x, box, 0, halves), y]
    yield Case(f"gluon_box_rank{rank}_paired", replace(kernel, cluster=2), arguments)


def _waits() -> Iterator[Case]:
    x = normal("x", "f32", 128)
    for name, read_only in [("reads", True), ("writes", False)]:
        kernel = Triton(signals.stores_in_flight, 90, {"READ_ONLY": read_only}, warps=1)
        arguments: list[Argument] = [given("x", x), TensorMap(result("y", x), [32])]
        yield Case(f"gluon_stores_await_{name}_sm90", kernel, arguments)
    kernel = Triton(signals.copies_as_arrivals, 80, warps=1)
    yield Case("gluon_copies_as_arrivals_sm80", kernel, [given("x", x), result("y", x)])


def _products() -> Iterator[Case]:
    yield wgmma_case("f8e4m3", "k", "k", 64)
    yield wgmma_case("f8e5m2", "reg", "k", 64)
    yield wgmma_case("i8", "reg", "k", 64, acc=tl.int32)
    yield wgmma_case("f16", "k", "k", 128, (64, 8, 64), "_n8")
    x = normal("x", "f32", 128, 2)
    constants = {"COLUMNS": 2, "STORE": "32x32b", "LOAD": "32x32b"}
    kernel = Triton(blackwell.tensor_memory_shapes, 100, constants)
    yield Case("gluon_tensor_memory_32x32b_to_32x32b_n2", kernel, [given("x", x), result("y", x)])


def _libraries() -> Iterator[Case]:
    yield cuda("libraries", "library_fences", 64, X, answer(VALUES[:32]))
    swapped = answer(np.roll(VALUES, 64))
    case = cuda("libraries", "library_cluster", 64, X, swapped, sm="90")
    yield reshaped(case, cluster=2)


def cases() -> list[Case]:
    boxes = [case for rank in [1, 3, 4, 5] for case in _boxes(rank)]
    return [*boxes, *_waits(), *_products(), *_libraries()]
