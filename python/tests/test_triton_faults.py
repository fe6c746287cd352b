"""Mistakes in Triton and Gluon kernels, each reported at its Python line, and their near misses."""

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton_programs import double, gather_tables, sum_rows

import smalti
import smalti.torch

pytestmark = pytest.mark.usefixtures("simulated_gpu")
start_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared


def assert_faults(code, launch, *texts):
    with pytest.raises(smalti.Fault) as fault:
        launch()
    assert fault.value.code == code, fault.value
    for text in texts:
        assert text in fault.value.report
    return fault.value


@triton.jit
def unmasked(x, out):
    at = tl.arange(0, 128)
    tl.store(out + at, tl.load(x + at, mask=at < 100))


@triton.jit
def add_up(x, total):
    so_far = tl.load(total)
    tl.store(total, so_far + tl.load(x + tl.program_id(0)))


@triton.jit
def reverse(x, out, N: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    values = tl.load(x + at)
    tl.store(out + N - 1 - at, values)


@triton.jit(do_not_specialize=["n"])
def increment(x, out, n):
    at = tl.arange(0, 128)
    tl.store(out + at, 1 + tl.load(x + at, mask=at < n), mask=at < n)


@gluon.jit
def copy_tile(tile, out, WAITS: gl.constexpr):
    staged = gl.allocate_shared_memory(tile.dtype, tile.block_type.shape, tile.layout)
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=1)
    mbarrier.expect(full, tile.block_type.nbytes)
    start_load(tile, [0], full, staged)
    if WAITS:
        mbarrier.wait(full, phase=0)
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    values = staged.load(layout)
    gl.store(out + gl.arange(0, 128, layout), values)


def test_a_missing_mask():
    x = torch.zeros(100, device="cuda")
    texts = ["element [100] of `out`, whose shape is [100]", "tl.store(out + at", __file__]
    assert_faults("E0720", lambda: unmasked[(1,)](x, torch.empty_like(x)), *texts)


def test_a_sum_that_is_not_atomic():
    x, total = torch.ones(4, device="cuda"), torch.zeros(1, device="cuda")
    texts = ["element [0] of `total`", "so_far = tl.load(total)", "tl.store(total", "tl.atomic_add"]
    assert_faults("E0701", lambda: add_up[(4,)](x, total), *texts)


def test_a_reversal_in_place():
    x, out = torch.arange(512.0, device="cuda"), torch.empty(512, device="cuda")
    reverse[(4,)](x, out, 512)
    assert torch.equal(out, x.flip(0))
    texts = ["of `x` (which is element", "values = tl.load(x + at)", "tl.store(out + N - 1"]
    assert_faults("E0701", lambda: reverse[(4,)](x, x, 512), *texts)


def test_a_missing_wait_in_gluon():
    x, out = torch.randn(128, device="cuda"), torch.empty(128, device="cuda")
    tile = TensorDescriptor.from_tensor(x, [128], gl.NVMMASharedLayout(0, 32, rank=1))
    copy_tile[(1,)](tile, out, True)
    assert torch.equal(out, x)
    texts = ["start_load(tile", "values = staged.load(layout)"]
    assert_faults("E0701", lambda: copy_tile[(1,)](tile, out, False), *texts)


def test_running_off_a_view_into_another_argument():
    x = torch.zeros(256, device="cuda")
    assert_faults("E0720", lambda: double[(1,)](x[:100], x[100:], 101), "element [100] of `x`")


def test_reading_between_the_rows_of_a_view():
    x, out = torch.zeros(5, 100, device="cuda")[:, :40], torch.zeros(5, device="cuda")
    text = "element [0, 40] of `x`, whose shape is [5, 40] and strides are [100, 1]"
    assert_faults("E0720", lambda: sum_rows[(5,)](x, out, 40, 40), text)


def test_a_table_that_outlives_its_tensor():
    kept, freed = torch.zeros(16, device="cuda"), torch.zeros(1 << 24, device="cuda")
    table = torch.tensor([kept.data_ptr(), freed.data_ptr()], device="cuda")
    out = torch.zeros(32, device="cuda")
    del freed
    assert_faults("E0720", lambda: gather_tables[(1,)](table, out), "still alive")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32, torch.int8])
def test_using_what_empty_left(dtype):
    x, out = (torch.empty(100, dtype=dtype, device="cuda") for _ in range(2))
    x[:40] = 1
    increment[(1,)](x, out, 40)
    texts = ["element [40] of `x` is read, but nothing", "1 + tl.load(x", "`torch.empty`"]
    assert_faults("E0503", lambda: increment[(1,)](x, out, 100), *texts)


def test_copying_what_empty_left_is_a_warning():
    x, out = torch.empty(512, device="cuda"), torch.zeros(512, device="cuda")
    x[:500] = 1
    with pytest.warns(smalti.KernelWarning, match=r"E0509.*element \[0\] of `out`"):
        reverse[(4,)](x, out, 512)


def test_what_one_kernel_leaves_unwritten_is_a_fault_in_the_next():
    x = torch.ones(64, device="cuda")
    middle, out = torch.empty_like(x), x.new_empty(1)
    double[(1,)](x, middle, 63)
    assert_faults("E0503", lambda: sum_rows[(1,)](middle, out, 0, 64), "element [63] of `x`")


def test_unwritten_elements_may_be_loaded_and_dropped():
    @triton.jit
    def sum_some(x, out, n):
        at = tl.arange(0, 128)
        tl.store(out, tl.sum(tl.where(at < n, tl.load(x + at) + 1, 0)))

    x, out = torch.empty(128, device="cuda"), torch.empty(1, device="cuda")
    x[:50] = 1
    sum_some[(1,)](x, out, 50)
    assert out.item() == 100


def test_allowing_a_fault_and_turning_checks_off():
    x, total = torch.ones(4, device="cuda"), torch.zeros(1, device="cuda")
    line = add_up.fn.__code__.co_firstlineno + 3
    allow = [f"E0701@test_triton_faults.py:{line}"]
    with smalti.torch.use(allow=allow), pytest.warns(smalti.KernelWarning, match="E0790"):
        add_up[(4,)](x, total)
    with smalti.torch.use(checks=False):
        add_up[(4,)](x, total)
        assert_faults("E0720", lambda: add_up[(5,)](x, total), "element [4] of `x`")
