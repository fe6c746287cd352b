"""Triton kernels without tensor cores."""

import math
from collections.abc import Iterator

import numpy as np

from ..arrays import Array, cast, integers, normal, softmax, wide
from ..case import Case, given, result
from ..kernels import rows
from ..ptx import drop
from ..triton_kernel import Triton


def _normalisations() -> Iterator[Case]:
    x = normal("x", "bf16", 3, 300)
    y = result("y", cast(softmax(wide(x)), "bf16"), rtol=2**-7)
    kernel = Triton(rows.online_softmax, 80, {"BLOCK": 128})
    yield Case("triton_softmax_bf16_sm80", kernel, [given("x", x), y, 300], grid=[3])

    x, gain, bias = normal("x", "f16", 3, 200), normal("g", "f16", 200), normal("b", "f16", 200)
    centred = wide(x) - wide(x).mean(axis=1, keepdims=True)
    normed = centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5) * gain + bias
    y = result("y", cast(normed, "f16"), atol=1e-5, rtol=2**-10)
    arguments = [given("x", x), given("gain", gain), given("bias", bias), y]
    kernel = Triton(rows.layer_norm, 80, {"BLOCK": 256})
    case = Case("triton_layer_norm_sm80", kernel, [*arguments, 200], grid=[3])
    yield case
    yield case.twin("row_past_end", "out-of-bounds", grid=[4], blame=True)
    # The second sum reuses the first one's shared memory while slower warps still read it.
    yield case.twin("reduction_scratch_reused", "race", edit=drop(r"bar\.sync", only=1))


def _scans() -> Iterator[Case]:
    x = integers("x", "i32", 2, 256, low=-1000, high=1000)
    sums = np.cumsum(x[:, ::-1], axis=1)[:, ::-1]
    states = x.copy()
    for column in range(1, 256):
        states[:, column] += states[:, column - 1] * (x[:, column] | 1)
    outputs = [result("sums", cast(sums, "i32")), result("recurrence", states)]
    kernel = Triton(rows.scans, 80, {"BLOCK": 256})
    yield Case("triton_scan_sm80", kernel, [given("x", x), *outputs], grid=[2])

    x = normal("x", "f32", 2, 64)
    outputs = [result("ascending", np.sort(x)), result("largest_at", cast(x.argmax(1), "i32"))]
    kernel = Triton(rows.order, 80, {"BLOCK": 64}, warps=2)
    yield Case("triton_sort_argmax_sm80", kernel, [given("x", x), *outputs], grid=[2])


def _atomics() -> Iterator[Case]:
    x = integers("x", "u8", 1000, low=0, high=31)
    counts = result("counts", cast(np.bincount(x, minlength=32), "i32"))
    kernel = Triton(rows.histogram, 80, {"BLOCK": 256, "BINS": 32})
    yield Case("triton_histogram_sm80", kernel, [given("x", x), counts, 1000], grid=[4])

    x = integers("x", "f32", 3, 128, low=-60, high=20)
    slot = integers("slot", "u8", 3, 128, low=0, high=63)
    sums, floor = np.zeros(64, np.float32), np.full(64, -100, np.float32)
    peaks = floor.copy()
    np.add.at(sums, slot, x)
    np.maximum.at(peaks, slot, x)
    arguments = [given("x", x), given("slot", slot), result("sums", sums)]
    arguments += [result("half_sums", cast(x.sum(0), "f16")), result("peaks", peaks, initial=floor)]
    for capability in [80, 90]:
        kernel = Triton(rows.scatter, capability, {"BLOCK": 128}, warps=1)
        yield Case(f"triton_scatter_atomics_sm{capability}", kernel, arguments, grid=[3])

    lock = result("lock", np.zeros(1, np.int32))
    kernel = Triton(rows.locked_sum, 80, {"BLOCK": 128})
    arguments = [given("x", x), result("total", x.sum(0)), lock]
    case = Case("triton_spin_lock_sm80", kernel, arguments, grid=[3])
    yield case
    yield case.twin("lock_never_released", "deadlock", edit=drop(r"atom\.\S*exch"))


def _philox(seed: int, counter: Array) -> Array:
    """The first word of Philox-4x32 with ten rounds."""
    word = np.uint64(0xFFFFFFFF)
    zeros = np.zeros_like(counter)
    c0, c1, c2, c3 = counter, zeros, zeros, zeros
    for round_number in range(10):
        k0 = np.uint64(seed + round_number * 0x9E3779B9) & word
        k1 = np.uint64(round_number * 0xBB67AE85) & word
        first, second = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (
            (second >> 32) ^ c1 ^ k0,
            second & word,
            (first >> 32) ^ c3 ^ k1,
            first & word,
        )
    return cast(c0, "u32")


def _elementwise() -> Iterator[Case]:
    block = {"BLOCK": 128}
    bits = result("bits", _philox(12345, np.arange(128, dtype=np.uint64)))
    yield Case("triton_philox_sm80", Triton(rows.philox, 80, block), [bits, 12345])

    x = normal("x", "f32", 128)
    w = wide(x)
    erf = np.array([math.erf(value) for value in w])
    y = np.stack([erf, np.tanh(w), np.sin(w * 2**20), np.log(abs(w)), 1 / (1 + np.exp(-w))])
    arguments = [given("x", x), result("y", cast(y, "f32"), atol=1e-7, rtol=1e-6)]
    yield Case(
        "triton_special_functions_sm80", Triton(rows.special_functions, 80, block), arguments
    )

    indices = integers("indices", "i32", 128, low=0, high=127)
    arguments = [given("x", x), given("indices", indices), result("y", x[indices])]
    yield Case("triton_gather_sm80", Triton(rows.gather, 80, block), arguments)

    narrow = cast(x * 16, "f8e4m3")
    codes = np.stack([narrow.view(np.uint8), cast(x * 16, "f8e5m2").view(np.uint8)])
    arguments = [given("x", x), result("codes", codes), result("back", cast(wide(narrow), "bf16"))]
    for capability in [89, 100]:
        kernel = Triton(rows.quantize, capability, block, warps=1)
        yield Case(f"triton_quantize_fp8_sm{capability}", kernel, arguments)

    x = normal("x", "f16", 32, 64)
    kernel = Triton(rows.transpose, 90, {"ROWS": 32, "COLUMNS": 64})
    yield Case("triton_transpose_sm90", kernel, [given("x", x), result("y", cast(x.T, "f16"))])


def cases() -> list[Case]:
    return [*_normalisations(), *_scans(), *_atomics(), *_elementwise()]
