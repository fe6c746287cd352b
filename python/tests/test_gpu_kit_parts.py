"""What the stand-in driver can't show of the GPU kit: stuck processes, and what becomes of times."""

import math
import os
import sys
import time
import zipfile
from collections import Counter

import numpy as np
import pytest

from gpu_kit import main, runner, shapes, table
from gpu_kit.pool import Job, run_jobs
from gpu_kit.results import Results
from gpu_kit.steps import STEPS, kernels
from gpu_kit.workers import references
from gpu_kit.workers.serve import Mismatch

WORKER = """
import json, os, subprocess, sys
for line in sys.stdin:
    task = json.loads(line)["task"]
    if task == "stick":
        print(subprocess.Popen(["sleep", "600"]).pid, file=sys.stderr, flush=True)
        os.wait()
    if task == "crash":
        os.abort()
    print('{"noise": 1}\\n' + json.dumps({"status": "ok", "pid": os.getpid()}), flush=True)
"""


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().split()[2] != "Z"
    except FileNotFoundError:
        return False


def test_a_stuck_or_crashed_worker_costs_one_job_and_leaves_no_process():
    tasks = ["answer", "answer", "stick", "answer", "crash", "answer"]
    command = (sys.executable, "-c", WORKER)
    jobs = [Job(it, command, {"task": it}, 2 if it == "stick" else 60) for it in tasks]
    answers = [
        answer for batch in run_jobs(jobs, 1, os.environ, lambda: False) for _, answer in batch
    ]
    assert [it["status"] for it in answers] == ["ok", "ok", "timeout", "ok", "error", "ok"]
    workers = [it["pid"] for it in answers if "pid" in it]
    assert workers[0] == workers[1] and len(set(workers)) == 3
    time.sleep(0.5)
    assert not any(map(is_running, [*workers, int(answers[2]["log"])]))


def made_up_runner(tmp_path, monkeypatch, answer_to):
    """For an H100, whose workers give what `answer_to` does."""
    families = ["elementwise", "memory", "views", "rearranging", "layouts", "mma", "clusters"]
    families += ["large_clusters", "scopes"]
    device = {"name": "none", "target": "sm_90a", "measured": True, "multiprocessors": 132}
    device |= {"has_tma": True, "has_clusters": True, "families": {"sm_90a": families}}
    device["recordings"] = [f"wgmma.registers.f8e4m3.f8e5m2.{it}" for it in range(36)]
    monkeypatch.setattr(runner, "run_jobs", lambda jobs, *_: [[(it, answer_to(it)) for it in jobs]])
    zipfile.ZipFile(tmp_path / "corpus.zip", "w").close()
    monkeypatch.setattr("gpu_kit.steps.kernels.KIT", tmp_path)
    results = Results(tmp_path, {"measured": True, "device": device})
    return runner.Runner(results, device, tmp_path, 16, False, sys.executable)


def step_named(name):
    return next(step for step in STEPS if step.name == name)


def run_step(made_up, step):
    made_up.begin(step.name, math.inf)
    step.run(made_up)


def test_times_are_listed_with_the_sweeps_best_and_a_wrong_kernel_has_none(tmp_path, monkeypatch):
    def timed(median):
        return {"median_ms": median, "quartiles_ms": [median] * 2, "teraflops": 100 / median}

    def answer_to(job):
        if job.request:
            return {"status": "ok", "summary": "", "time": timed(0.5)}
        words = set(job.command)
        if {"--set=tile_n=256", "--set=cluster=2", "--set=group=16"} <= words:
            fault = {
                "code": "E0808",
                "kind": "device",
                "severity": "error",
                "message": "no",
                "notes": [],
            }
            return job.read({"ok": False, "diagnostics": [fault]})
        median = 0.2 if "--set=cluster=2" in words else 0.25
        report = {
            "ok": True,
            "measured": True,
            "time": timed(median),
            "relative_speed": 0.1 / median,
        }
        report["baseline"] = {"name": "cublas", "time": timed(0.1)}
        sweep = {"tried": [], "best": {"tile_k": "64"}}
        return job.read(report | ({"sweep": sweep} if "--sweep" in words else {}))

    made_up = made_up_runner(tmp_path, monkeypatch, answer_to)
    run_step(made_up, step_named("peers"))
    assert {
        "  matmul 4096x4096 by smalti: 250.0 µs, 400 TFLOP/s, 0.40 of cublas (100.0 µs)",
        "  causal attention 1x32x4096x64 by cuDNN: 500.0 µs, 200 TFLOP/s",
        "  sweep 2/4: skipped: fault: E0808: no",
        "  matmul 4096x4096 by smalti, swept: 200.0 µs, 500 TFLOP/s, 0.50 of cublas (100.0 µs) tile_k=64",
        "Disagreements: 1, on none as sm_90a.",
    } <= set(table.table(made_up.results).splitlines())


def test_every_models_shape_is_timed_beside_its_fastest_peer(tmp_path, monkeypatch):
    def answer_to(job):
        problem, by = job.request["problem"], job.request["by"]
        if by == "FlashAttention-3" or (by, problem["kernel"]) == ("smalti", "softmax"):
            return {"status": "skipped" if job.role == "peer" else "mismatch", "summary": "no"}
        is_slow = by == "smalti" and problem["title"].startswith("Phi-2")
        median = {"smalti": 0.2, "cuDNN": 0.4}.get(by, 0.1) * (2 if is_slow else 1)
        return {"status": "ok", "summary": "", "time": {"median_ms": median, "teraflops": 7}}

    made_up = made_up_runner(tmp_path, monkeypatch, answer_to)
    run_step(made_up, step_named("models"))
    every = [*shapes.problems(), *shapes.other_layouts()]
    ours = [case["name"] for _, case in made_up.results.cases() if case["role"] == "smalti"]
    names = {f"{it.kernel}, {it.title} by smalti": it for it in every}
    assert sorted(ours) == sorted(names) and len(ours) == len(every)
    order = [names[it] for it in ours]
    assert order == sorted(order, key=lambda it: not it.is_headline)
    assert {it.kernel for it in order[:4]} == {it.kernel for it in every}

    text = table.table(made_up.results)
    assert "attention: 0.47 of the fastest peer on 10 of 10 shapes; least 0.25, on Phi-2" in text
    assert "  softmax:" not in text and "Disagreements: 4," in text
    rows = (tmp_path / "models.md").read_text(encoding="utf-8").splitlines()
    assert len(rows) == 2 + len(every) and "| mismatch |  | torch.softmax | 100.0 |  |" in rows[31]
    assert rows[2].endswith("1×4096×6144 | 200.0 | 7 TFLOP/s, 252 GB/s | cuBLAS | 100.0 | 0.50 |")


def test_the_table_stays_short_when_everything_fails(tmp_path, monkeypatch):
    made_up = made_up_runner(
        tmp_path, monkeypatch, lambda _: {"status": "fault", "summary": "x" * 999}
    )
    for step in STEPS:
        run_step(made_up, step)
    assert len(table.table(made_up.results).encode()) < 11_800
    assert len(list(kernels.random_jobs(made_up))) > 2000


def test_the_sweep_is_timed_straight_after_the_matmul(tmp_path, monkeypatch):
    made_up = made_up_runner(tmp_path, monkeypatch, lambda _: {"status": "ok", "summary": ""})
    run_step(made_up, step_named("peers"))
    timed = [case["name"] for _, case in made_up.results.cases() if case["listed"]]
    assert timed[:5] == ["matmul 4096x4096 by smalti", *(f"sweep {it}/4" for it in range(1, 5))]


def test_time_that_is_left_goes_to_unfinished_cases_alone(tmp_path, monkeypatch):
    asked, late = Counter(), {"sweep 2/4, group=8, values", "softmax by smalti"}

    def answer_to(job):
        asked[job.name] += 1
        is_late = job.name in late and asked[job.name] == 1
        return {"status": "unfinished" if is_late else "ok", "summary": ""}

    made_up, steps = made_up_runner(tmp_path, monkeypatch, answer_to), [step_named("peers")]
    main.run_steps(made_up, steps, math.inf)
    main.resume_steps(made_up, steps, time.monotonic())
    assert main.exit_status(made_up.results) == 3 and "sweep 2/4" not in asked
    main.resume_steps(made_up, steps, math.inf)
    assert {name for name, times in asked.items() if times > 1} == late
    found = [(case["name"], case["status"]) for _, case in made_up.results.cases()]
    assert sorted(found) == sorted((name, "ok") for name in asked)


NO_CUDA = {"status": "skipped", "summary": "it can't start CUDA:\ntoo old", "no_cuda": True}


@pytest.mark.parametrize(
    ("step", "answer", "gap"),
    [
        ("pallas", NO_CUDA, "All of pallas was skipped: it can't start CUDA: too old"),
        ("pallas", {"status": "skipped", "summary": "no jax"}, "All of pallas was skipped: no jax"),
        ("peers", NO_CUDA, "Part of peers was skipped: it can't start CUDA: too old"),
        ("pallas", {"status": "timeout", "summary": ""}, "Cases that ran out of time: 20."),
    ],
)
def test_the_verdict_says_what_wasnt_tried(tmp_path, monkeypatch, step, answer, gap):
    made_up = made_up_runner(
        tmp_path,
        monkeypatch,
        lambda job: answer if job.request else {"status": "ok", "summary": ""},
    )
    run_step(made_up, step_named(step))
    verdict = table.table(made_up.results).splitlines()[-2:]
    assert verdict == ["Disagreements: 0, on none as sm_90a.", gap]
    assert main.exit_status(made_up.results) == 3


def test_jax_is_asked_for_cuda_whatever_is_inherited(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    made_up, platforms = made_up_runner(tmp_path, monkeypatch, None), set()

    def run_jobs(jobs, slots, environment, is_over):
        platforms.add(environment["JAX_PLATFORMS"])
        return [[(it, NO_CUDA) for it in jobs]]

    monkeypatch.setattr(runner, "run_jobs", run_jobs)
    run_step(made_up, step_named("pallas"))
    assert platforms == {"cuda,cpu"}


@pytest.mark.parametrize("wrong", [0.0, np.nan, np.inf])
def test_one_wrong_element_fails_the_check(wrong):
    expected = np.full((1024, 4096), 1.1, np.float32)
    found = expected.astype(np.float16)
    references.check(found, expected)
    found[7, 9] = wrong
    with pytest.raises(Mismatch, match=r"row \(7,\)"):
        references.check(found, expected)
