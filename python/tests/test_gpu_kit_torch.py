"""The GPU kit's workers for `smalti.torch`, on CPU tensors. Mocks stand for PyTorch's CUDA runtime."""

import json
from unittest import mock

import pytest
import torch

import smalti.torch
from gpu_kit import shapes
from gpu_kit.workers import torch_common, torch_models, torch_operator
from gpu_kit.workers.serve import Mismatch

SMALL = list(shapes.small_problems())


def request(problem, measured=False):
    return {"problem": json.loads(json.dumps(vars(problem))), "by": "smalti", "measured": measured}


def test_the_library_takes_every_shape_at_its_full_size():
    for problem in [*shapes.problems(), *shapes.other_layouts()]:
        dtype = getattr(torch, problem.dtype)
        inputs = [torch.empty(shape, dtype=dtype, device="meta") for shape in problem.inputs]
        assert torch_models.bind(problem, "smalti", inputs)().shape == problem.output


@pytest.mark.parametrize("problem", SMALL, ids=lambda it: it.kernel)
@pytest.mark.parametrize("spoil", [lambda it: it + 0.25, lambda it: float("nan")])
def test_one_wrong_element_is_a_mismatch(problem, spoil, monkeypatch):
    def spoilt(*inputs, call=smalti.torch.call, **settings):
        result = call(*inputs, **settings)
        result.view(-1)[7] = spoil(result.view(-1)[7] * 1.25)
        return result

    assert torch_models.measure(request(problem), "cpu")["worst_element"] < 0.6
    monkeypatch.setattr(smalti.torch, "call", spoilt)
    with pytest.raises(Mismatch, match="^1 of .* element 7 is"):
        torch_models.measure(request(problem), "cpu")


def test_a_kernel_that_writes_nothing_leaves_nans():
    with torch_common.poisoning():
        assert torch.ones(1).new_empty(64).isnan().all()
    assert not torch.are_deterministic_algorithms_enabled()


def test_timed_runs_take_turns_and_are_checked_afterwards():
    def time_by_events(runs):
        assert len({run.args[1].data_ptr() for run in runs}) == 11
        return [0.5, 0.25, 1.0]

    def spoiling(runs):
        runs[-1].args[1].zero_()
        return time_by_events(runs)

    with mock.patch.object(torch_models.torch_peers, "time_by_events", time_by_events):
        time = torch_models.measure(request(SMALL[0], measured=True), "cpu")["time"]
    assert (time["median_ms"], time["teraflops"]) == (0.5, 2 * 2 * 24 * 64 * 40 / 0.5e9)
    with mock.patch.object(torch_models.torch_peers, "time_by_events", spoiling):  # noqa: SIM117
        with pytest.raises(Mismatch):
            torch_models.measure(request(SMALL[0], measured=True), "cpu")
    torch_models.prepare.cache_clear()


def test_the_cases_for_a_gpu_as_far_as_mocks_go(monkeypatch):
    """A mock with `autospec` refuses any call that the real one would."""
    cases = torch_operator.Cases("cpu", "sm_90a")
    monkeypatch.setattr(cases, "needs_gpu", lambda: None)
    monkeypatch.setattr(torch_operator, "HOST_CALLS", 2)
    names = ("Stream", "stream", "_sleep", "graph", "CUDAGraph")
    with mock.patch.multiple(
        torch.cuda, autospec=True, **dict.fromkeys(names, mock.DEFAULT)
    ) as mocks:
        mocks["stream"].return_value = mock.MagicMock()
        cases.stream()
        with pytest.raises(Mismatch, match="a replayed product"):
            cases.graph()  # This graph replays nothing.
    assert "µs a call" in cases.host_time()["summary"]
