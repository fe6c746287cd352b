"""PyTorch with the CPU standing in for a GPU."""

import copy
import io
import threading

import pytest
import torch
import triton
from triton_programs import double

import smalti
import smalti.torch


def doubled(x):
    assert x.is_cuda and x.device == torch.device("cuda", 0)
    out = torch.empty(x.shape, device="cuda")
    with torch.cuda.device(x.device):
        double[(triton.cdiv(x.numel(), 128),)](x.contiguous(), out, x.numel())
    return out


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return doubled(x)

    @staticmethod
    def backward(context, gradient):
        return doubled(gradient)


def test_tensors_know_which_side_they_are_on(simulated_gpu):
    host = torch.ones(3)
    moved = [
        host.cuda(),
        host.to("cuda:0"),
        host.to(device=0),
        torch.as_tensor(host, device="cuda"),
    ]
    x = moved[0]
    made = [x + 1, x[1:], torch.cat([x, x]), x.half(), copy.deepcopy(x), x.new_ones(2), host.to(x)]
    with torch.device("cuda"):
        made.append(torch.zeros(2))
    assert all(it.is_cuda and not it.is_cpu and it.get_device() == 0 for it in moved + made)
    left = [host, x.cpu(), x.to("cpu"), host.view_as(x), torch.zeros_like(x, device="cpu")]
    assert all(it.device.type == "cpu" and not it.is_cuda for it in [*left, host.copy_(x)])
    assert x.cuda() is x
    for it in moved:
        it.zero_()
    assert host.tolist() == left[1].tolist() == [1, 1, 1]


def test_the_queries_describe_the_target(simulated_gpu):
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1
    assert torch.cuda.get_device_capability() == (9, 0) and torch.cuda.is_bf16_supported()
    with smalti.torch.use("sm_80"):
        assert "A100" in torch.cuda.get_device_name(0)
        assert torch.cuda.get_device_properties("cuda").multi_processor_count == 108
        assert triton.runtime.driver.active.get_current_target().arch == 80
    assert triton.runtime.driver.active.get_current_target().arch == 90
    with pytest.raises(smalti.UsageError, match="no `cuda:1`"):
        torch.zeros(1, device="cuda:1")
    with pytest.raises(smalti.UsageError, match="CUDA graph"):
        torch.cuda.graph(None)


def test_streams_generators_autocast_and_files(simulated_gpu):
    with torch.cuda.stream(torch.cuda.Stream()):
        draws = [torch.rand(4, 4, device="cuda", generator=generator()) for _ in range(2)]
    torch.cuda.current_stream().synchronize()
    torch.cuda.synchronize()
    assert torch.equal(*draws)
    with torch.autocast("cuda", torch.bfloat16):
        assert (draws[0] @ draws[1]).dtype == torch.bfloat16
    assert (draws[0] @ draws[1]).dtype == torch.float32
    large = torch.full((1, 1), 300.0, dtype=torch.half, device="cuda")
    assert torch.mm(large, large, out_dtype=torch.float32).item() == 90000
    torch.save(draws[0], file := io.BytesIO())
    file.seek(0)
    assert torch.load(file, map_location="cuda").is_cuda


def generator():
    return torch.Generator("cuda").manual_seed(1)


@pytest.mark.parametrize("reentrant", [False, True])
def test_backward_passes_and_optimizers(simulated_gpu, reentrant):
    layer = torch.nn.Linear(4, 4).to("cuda")
    x = torch.ones(2, 4, device="cuda", requires_grad=True)
    y = torch.utils.checkpoint.checkpoint(Double.apply, layer(x), use_reentrant=reentrant)
    y.register_hook(lambda gradient: doubled(gradient) / 2)
    y.square().sum().backward()
    torch.testing.assert_close(x.grad, 8 * layer(x) @ layer.weight)
    assert x.grad.is_cuda
    before = layer.weight.detach().clone()
    torch.optim.AdamW(layer.parameters()).step()
    assert layer.weight.is_cuda and not torch.equal(layer.weight, before)


def test_custom_operators_take_their_kernel_for_cuda(simulated_gpu):
    twice = torch.library.custom_op(
        "tests::twice", doubled, mutates_args=(), device_types="cuda", schema="(Tensor x) -> Tensor"
    )
    twice.register_kernel("cpu", lambda x: -x)
    assert twice(torch.ones(2, device="cuda")).tolist() == [2, 2]
    assert torch.ops.tests.twice(torch.ones(2)).tolist() == [-1, -1]


def test_smaltis_own_operator_runs_on_the_simulator(simulated_gpu):
    x = torch.randn(4, 64, device="cuda", requires_grad=True)
    y = smalti.torch.call("softmax", x)
    torch.testing.assert_close(y, x.softmax(1))
    torch.testing.assert_close(*(torch.autograd.grad(it, x, x) for it in (y, x.softmax(1))))
    a = torch.ones(64, 64, dtype=torch.half, device="cuda")
    assert smalti.torch.call("matmul", a, a, allow_fallback=False)[0, 0] == 64
    with smalti.torch.use("sm_80"), pytest.raises(smalti.Refusal, match="sm_80"):
        smalti.torch.call("matmul", a, a, allow_fallback=False)


def test_new_threads_have_the_gpu(simulated_gpu):
    results = []
    thread = threading.Thread(target=lambda: results.append(doubled(torch.ones(2).cuda())))
    thread.start()
    thread.join()
    assert results[0].tolist() == [2, 2]


def test_use_undoes_everything(tmp_path, monkeypatch):
    monkeypatch.setenv("SMALTI_CACHE", str(tmp_path))
    with smalti.torch.use():
        pass
    owners = [torch, torch._C, torch.cuda, torch.autograd, torch.autocast, threading.Thread]
    owners += [triton.runtime.driver, triton.compiler.compiler, triton.runtime.Autotuner]
    before = [dict(vars(owner)) for owner in owners]
    with pytest.raises(KeyError), smalti.torch.use("sm_80"):
        x, kept = torch.ones(1).cuda(), torch.cuda.memory_stats
        raise KeyError
    assert [dict(vars(owner)) for owner in owners] == before
    assert not x.is_cuda and not torch.overrides._get_current_function_mode_stack()
    assert torch._inductor.config.cpu_backend == "cpp"
    assert kept() == torch.cuda.memory_stats()


def test_options_that_make_no_sense(monkeypatch):
    for options in [{"target": "tpu_v5e"}, {"autotune": "best"}, {"allow": "E0701"}]:
        with pytest.raises(smalti.UsageError):
            smalti.torch.install(**options)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(smalti.UsageError, match="TRITON_INTERPRET"):
        smalti.torch.install()
