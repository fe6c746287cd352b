"""What test_torch_cuda.py runs. It prints each case's name as it passes."""

import contextlib
import os
import re
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch_on_stand_in as gpu
from torch_kernels import ACCUMULATE, whole

import smalti
from smalti.torch import _cuda, call

LOG = Path(os.environ["SMALTI_STANDIN_LOG"])
STARTS = ("cuLaunchKernel", "cuLaunchKernelEx")


def case(function):
    torch.manual_seed(0)
    function()
    print(function.__name__, flush=True)


@contextlib.contextmanager
def counting():
    """The driver's calls, and what PyTorch is asked for."""
    start, counts = len(LOG.read_text().split()), Counter()
    gpu.asked.clear()
    yield counts
    counts.update(LOG.read_text().split()[start:])
    counts.update(gpu.asked, launch=sum(counts[it] for it in STARTS))


@case
def a_call_is_one_launch_with_no_copy_and_no_wait():
    x, w = whole(40, 64), whole(48, 64)
    on_gpu = x.to("cuda:0"), w.to("cuda:0").T
    with counting() as counts:
        results = [call("matmul", *on_gpu) for _ in range(3)]
    assert [counts[it] for it in ("cuModuleLoadDataEx", "launch", "allocate")] == [1, 3, 3]
    assert not [it for it in +counts if re.search("cpy|copy|ynchronize|Event", it)]
    # The stand-in runs a stream's work only once it is waited for, and this waits for the current one.
    assert all(it.is_cuda and torch.equal(it.cpu(), x @ w.T) for it in results)


@case
def views_that_a_kernel_cant_address_are_copied():
    x = whole(9, 21, dtype=torch.float8_e4m3fn)
    on_gpu = x.to("cuda:0")
    for view in [((8, 21), (21, 1), 21), ((9, 7), (21, 3), 2), ((4, 21), (0, 1), 0)]:
        found = call("transpose", on_gpu.as_strided(*view))
        assert torch.equal(found.cpu().float(), x.as_strided(*view).float().T)


@case
def a_graph_clears_its_workspace_and_reads_new_values():
    x, w = (it.to("cuda:0") for it in (whole(8, 1024), whole(1024, 64)))
    with counting() as counts:
        call("matmul", x, w, splits=4)
    assert counts["allocate"] == 2, "it has an output and a workspace"
    with gpu.graph() as replay:
        y = call("matmul", x, w, splits=4)
    for _ in range(2):
        torch.ops.aten.copy_(x, new := whole(8, 1024))
        replay()
        assert torch.equal(y.cpu(), (new.float() @ w.cpu().float()).to(y.dtype))


@case
def a_graph_restores_inout_and_zeroed_parameters():
    x = torch.arange(256, dtype=torch.int32)
    on_gpu = x.to("cuda:0")
    call(ACCUMULATE, on_gpu, on_gpu)
    with gpu.graph() as replay:
        total, count = call(ACCUMULATE, on_gpu, on_gpu)
    replay(), replay()
    assert all(map(torch.equal, (it.cpu() for it in (total, count, on_gpu)), (2 * x, x, x)))


@case
def a_kernel_runs_on_its_tensors_gpu():
    x = torch.randn(4, 64)
    for device in ("cuda:1", "cuda:0"):
        y = call("softmax", x.to(device))
        assert y.device == torch.device(device) and torch.allclose(y.cpu(), x.softmax(-1))


@case
def old_kernels_are_unloaded_unless_a_graph_has_them():
    x = torch.randn(2, 8).to("cuda:0")
    call("softmax", x)
    with gpu.graph() as replay:
        y = call("softmax", x)
    rows = [torch.ones(1, width).to("cuda:0") for width in range(1, 81)]
    with mock.patch.object(_cuda, "MOST_PLANS", 4), counting() as counts:
        results = [call("softmax", it) for it in rows]
    assert counts["cuModuleUnload"] > 10 and len(_cuda._loaded) <= 16
    replay()
    assert torch.allclose(y.cpu(), x.cpu().softmax(-1))
    assert all(torch.allclose(it.cpu().sum(), torch.ones(())) for it in results)


@case
def mistakes_are_explained():
    x = torch.ones(4).to("cuda:0")
    for inputs, keywords, message in [
        ([x, torch.ones(4)], {}, "both `cuda:0` and `cpu`"),
        ([x, x], {"keep_going": True}, "mean nothing on a GPU"),
        ([x, x], {"target": "tpu_v5e"}, "can't run on CUDA tensors"),
    ]:
        with pytest.raises(smalti.UsageError, match=message):
            call("rmsnorm", *inputs, **keywords)
    with pytest.raises(smalti.DeviceError, match="sm_100a"):
        call("rmsnorm", x, x, target="sm_100a")
