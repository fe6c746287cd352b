"""Tensors on the simulated GPU and on the CPU stay apart, and so do written and unwritten ones."""

import pytest
import torch
import triton
import triton.language as tl
from triton_programs import double

import smalti
import smalti.torch

pytestmark = pytest.mark.usefixtures("simulated_gpu")


def doubled(x, argument=None):
    out = torch.zeros_like(x)
    double[(1,)](argument or x, out, x.numel())
    return out


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_move_in_a_compiled_function_copies(backend):
    def step(x):
        old = x.cpu()
        x.add_(1)
        return old, old.cuda()

    x = torch.zeros(2, device="cuda")
    old, back = torch.compile(step, backend=backend)(x)
    assert (old.tolist(), x.tolist()) == ([0, 0], [1, 1])
    assert (old.is_cuda, back.is_cuda) == (False, True)


def test_a_compiled_function_branches_on_its_inputs_own_device():
    step = torch.compile(lambda x: x + 1 if x.is_cuda else x - 1, backend="aot_eager")
    results = [step(torch.zeros(1, device=device)) for device in ("cpu", "cuda", "cpu")]
    assert [(it.item(), it.is_cuda) for it in results] == [(-1, False), (1, True), (-1, False)]


def test_inductors_own_kernel_may_leave_a_view():
    x = torch.arange(8.0, device="cuda")
    assert torch.equal(torch.compile(lambda it: it.as_strided([8], [1]) + 1)(x[:4]), x + 1)


@pytest.mark.parametrize("region", ["cpu", "cuda"])
def test_autocast_applies_to_its_own_device(region):
    with torch.autocast(region, torch.bfloat16):
        ones = {device: torch.ones(2, 2, device=device) for device in ("cpu", "cuda")}
        assert [device for device, x in ones.items() if (x @ x).dtype != x.dtype] == [region]


def test_written_data_that_looks_unwritten_is_no_fault():
    x = torch.empty(128, dtype=torch.int32, device="cuda")
    pattern = x[0].item()
    assert torch.equal(doubled(x.fill_(pattern)), 2 * x)


def test_a_copy_of_unwritten_memory_is_unwritten():
    with pytest.raises(smalti.Fault) as caught:
        doubled(torch.empty(16, 8, device="cuda").T.contiguous())
    assert caught.value.code == "E0503"


def test_an_argument_may_be_anything_with_an_address():
    x = torch.ones(4, device="cuda")
    pointer = type("Pointer", (), {"dtype": x.dtype, "data_ptr": lambda self: x.data_ptr()})()
    assert doubled(x, pointer).tolist() == [2] * 4


def test_checking_every_configuration_restores_what_a_table_points_to():
    @triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], key=[])
    @triton.jit
    def increment(table):
        x = tl.load(table).to(tl.pointer_type(tl.float32)) + tl.arange(0, 64)
        tl.store(x, tl.load(x) + 1)

    x = torch.zeros(64, device="cuda")
    with smalti.torch.use(autotune="all"):
        increment[(1,)](torch.tensor([x.data_ptr()], device="cuda"))
    assert x.tolist() == [1] * 64
