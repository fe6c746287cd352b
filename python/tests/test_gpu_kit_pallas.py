"""The GPU kit's JAX worker, when things go wrong. Kernels run on the CPU, and a list stands for CUPTI."""

import itertools
import json
import os
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.experimental.mosaic.gpu import profiler
from page_examples import ROOT

import smalti.jax
from gpu_kit.pool import Job, run_jobs
from gpu_kit.steps.pallas import BLACKWELL, HOPPER
from gpu_kit.workers import chain, executable, pallas, pallas_problems, references
from gpu_kit.workers.serve import Mismatch, answer_to

TIMINGS = [("kernel", float(time)) for time in (9, 1, 2, 4, 3)]
# The first call, two rounds by the host's clock, the profiler's warm-up and runs, and the last call.
FIRST, BY_HOST, PROFILED, LAST = 1, 3, 14, 18
CHAIN = {"kernel": "chain", "small": True, "measured": False, "graphs": True, "in_clusters": True}


@pytest.fixture
def cupti(monkeypatch):
    found = SimpleNamespace(_cupti_init=lambda: None, _cupti_get_timings=lambda _: TIMINGS)
    monkeypatch.setattr(profiler, "mosaic_gpu_lib", SimpleNamespace(_mosaic_gpu_ext=found))
    monkeypatch.setattr(pallas, "why_no_cuda", lambda: None)
    monkeypatch.setattr(pallas, "RUNS", len(TIMINGS))
    return found


@pytest.fixture
def on_hopper(monkeypatch):
    monkeypatch.setattr(smalti.jax, "install", lambda: None)
    with smalti.jax.use("sm_90a"):
        yield


def plant(monkeypatch, call, change):
    """That call of a compiled function gives `change` of its outputs and the previous call's."""
    compile_it, calls, outputs = executable.Executable.__init__, itertools.count(1), [None]

    def planted(self, *arguments):
        compile_it(self, *arguments)
        compiled = self.compiled

        def run(*inputs):
            outputs.append(compiled(*inputs))
            return change(outputs[-1], outputs[-2]) if next(calls) == call else outputs[-1]

        self.compiled = run

    monkeypatch.setattr(executable.Executable, "__init__", planted)


def time_a_product(monkeypatch):
    def problem(name, _):
        return pallas_problems.square_product(jax.numpy.dot, *references.normal(name, *shapes))

    shapes = [(64, 64)] * 2
    monkeypatch.setattr(pallas_problems, "problem_of", problem)
    request = {"kernel": "dot", "small": True, "measured": True, "checked": ""}
    return answer_to(request, lambda it: pallas.answer("Mosaic", it))


def test_a_kernel_is_checked_and_then_profiled_on_each_set(cupti, on_hopper, monkeypatch):
    request = {"kernel": "matmul", "small": True, "measured": True}
    checked = pallas.answer("smalti", request)
    assert "time" not in checked and checked["worst_row"] < 1e-3
    timed = pallas.answer("smalti", request | {"checked": checked["digest"]})
    assert (timed["time"]["median_ms"], timed["time"]["quartiles_ms"]) == (3, [2, 4])
    assert timed["last_call_is_equal"]
    # A result that isn't the one which was checked is checked again.
    monkeypatch.setattr(references, "TOLERANCE", 1e-5)
    with pytest.raises(Mismatch):
        pallas.answer("smalti", request | {"checked": "another"})

    run = pallas.InTurn(executable.Executable(lambda x: x, [0]), [[1], [2], [3]])
    # The first set goes to the warm-up, and the second to the first timed run.
    assert profiler.measure(run, iterations=len(TIMINGS))()[0] == [2]


@pytest.mark.parametrize("call", [FIRST, BY_HOST, PROFILED, LAST])
@pytest.mark.parametrize("kind", [jax.errors.JaxRuntimeError, ValueError])
def test_a_fault_in_any_call_restarts_the_worker(cupti, monkeypatch, call, kind):
    def fail(*_):
        raise kind("INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS")

    plant(monkeypatch, call, fail)
    answer = time_a_product(monkeypatch)
    assert answer["status"] == "fault" and answer["restart"] and "ILLEGAL" in answer["summary"]


def test_without_cupti_there_is_still_the_hosts_time(cupti, monkeypatch):
    def refuse():
        raise RuntimeError("CUPTI has another subscriber")

    cupti._cupti_init = refuse
    answer = time_a_product(monkeypatch)
    assert answer["status"] == "ok" and "host_ms" in answer and "time" not in answer
    assert "subscriber" in answer["why_no_cupti"]


def test_a_stale_result_after_timing_is_a_mismatch(cupti, monkeypatch):
    plant(monkeypatch, LAST, lambda _, previous: previous)
    answer = time_a_product(monkeypatch)
    assert answer["status"] == "mismatch" and "after timing" in answer["summary"]


@pytest.mark.parametrize("name", HOPPER + BLACKWELL)
def test_negating_the_named_input_negates_every_output(name):
    problem = pallas_problems.problem_of(name, is_small=True)
    before = problem.reference()
    problem.inputs[problem.linear_in] *= -1
    for found, expected in zip(problem.reference(), before, strict=True):
        references.check(-found, expected)


@pytest.mark.parametrize("output", range(len(chain.OUTPUTS)))
def test_the_chain_notices_each_stale_output(on_hopper, monkeypatch, output):
    plant(monkeypatch, 2, lambda new, old: [*new[:output], old[output], *new[output + 1 :]])
    with pytest.raises(Mismatch, match=f"call 2: .* of {chain.OUTPUTS[output]} are wrong"):
        pallas.answer("smalti", CHAIN)


def test_the_chain_has_enough_kernels_for_a_graph_at_its_full_size(on_hopper):
    function, inputs = chain.function_of(chain.SIZE, True), chain.inputs_of(chain.SIZE, 0)
    kernels = smalti.jax.compile(function, *inputs)
    assert any(np.prod(it.launch.get("cluster") or 1) == 2 for it in kernels)
    assert {"inout", "zeroed"} <= {param.access for it in kernels for param in it.params}
    program = jax.jit(function).trace(*inputs).lower(lowering_platforms=("cuda",))
    assert program.compiler_ir("hlo").as_hlo_text().count('target="smalti_kernel"') >= 5


def test_xlas_list_of_thunks_says_whether_it_made_a_command_buffer(tmp_path):
    assert chain.read_dump(tmp_path)["command_buffer"] is None
    thunks = ["001: kCustomCall [source]", "002: kCustomKernel", "003: kCustomCall"]
    (tmp_path / "m.thunk_sequence.txt").write_text("\n".join(thunks))
    assert chain.read_dump(tmp_path)["command_buffer"] is False
    nested = f"000: kCommandBuffer\n    {thunks[0]}\n    {thunks[1]}\n{thunks[2]}"
    (tmp_path / "m.thunk_sequence_after_thunk_passes.txt").write_text(nested)
    found = chain.read_dump(tmp_path)
    assert found["command_buffer"] and found["summary"].startswith("1 of 2 kernels")


def ask(arguments, requests, path="", **variables):
    paths = [path, ROOT / "kit", os.environ.get("PYTHONPATH")]
    variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    jobs = [Job(json.dumps(it), (sys.executable, *arguments), it, 300) for it in requests]
    batches = run_jobs(jobs, 1, os.environ | variables, lambda: False)
    return [answer for batch in batches for _, answer in batch]


LOOPS = """
import os, time
import jax, numpy as np
from gpu_kit.workers.executable import Executable
from gpu_kit.workers.serve import serve

def answer(request):
    def loop(x):
        time.sleep(request["on_host"])
        return jax.lax.while_loop(lambda x: x[0, 0] > 0, lambda x: x @ x, x)

    inputs = [np.eye(256, dtype=np.float32) * request["forever"]]
    Executable(loop, inputs)(inputs)
    time.sleep(request["on_host"])
    return {"pid": os.getpid()}

serve(answer)
"""


def test_only_an_execution_that_never_ends_is_a_hang():
    """Tracing and checking each outlast the limit in the first request."""
    requests = [{"forever": 0, "on_host": 3}, *({"forever": it, "on_host": 0} for it in (1, 0))]
    slow, hung, after = ask(["-c", LOOPS], requests, SMALTI_GPU_TIMEOUT="2")
    assert [it["status"] for it in (slow, hung, after)] == ["ok", "hang", "ok"]
    assert "in 2 s" in hung["summary"] and slow["pid"] != after["pid"]


def test_a_plugin_that_fails_its_check_is_quoted(tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    plugin = "def initialize():\n    raise RuntimeError('cuDNN is too old')\n"
    (tmp_path / "jax_plugins/failing.py").write_text(plugin)
    worker, request = ["-m", "gpu_kit.workers.pallas", "Mosaic"], {"measured": True}
    answers = ask(worker, [request] * 2, tmp_path, JAX_PLATFORMS="cuda,cpu")
    for answer in answers:
        assert answer["status"] == "skipped" and answer["no_cuda"]
        assert answer["summary"].startswith("JAX can't start CUDA: cuDNN is too old")
    assert "in initialize" in answers[0]["log"]


@pytest.mark.parametrize("kind", ["RuntimeError", "AssertionError"])
def test_pytorchs_reason_for_having_no_gpu_is_quoted(tmp_path, kind):
    torch = f"class cuda:\n    def init():\n        raise {kind}('the driver is too old')\n"
    (tmp_path / "torch.py").write_text(torch)
    [answer] = ask(["-m", "gpu_kit.workers.torch_peers"], [{"measured": True}], tmp_path)
    assert answer["no_cuda"] and answer["summary"].endswith("CUDA: the driver is too old")
