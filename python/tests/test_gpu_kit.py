"""The GPU kit as `scripts/gpu-kit` builds it, against the stand-in driver. No GPU is involved."""

import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest
from page_examples import BUILT, ROOT

import smalti

STAND_IN = str(BUILT / "deps/libsmalti_cuda_standin.so")
PTXAS = ROOT / ".tools/cuda/nvidia/cu13/bin/ptxas"


def build(folder, package=Path(smalti.__file__).parent):
    line = [sys.executable, ROOT / "scripts/gpu-kit", folder, "--profile=dev", "--package", package]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("the kit")
    done = build(folder)
    assert done.returncode == 0, done.stderr
    return folder


class Run:
    """The stand-in is a driver for CUDA 13.0, which is older than the corpus's PTX."""

    def __init__(self, kit, out, *arguments, driver=STAND_IN, timeout="60", **settings):
        settings.setdefault("numerics", "hardware")
        variables = {f"SMALTI_STANDIN_{name.upper()}": value for name, value in settings.items()}
        variables |= {"SMALTI_CUDA_DRIVER": driver, "SMALTI_CUBLAS": STAND_IN}
        variables |= {"SMALTI_STANDIN_VERSION": "13.0", "SMALTI_GPU_TIMEOUT": timeout}
        self.out = out
        self.process = subprocess.Popen(
            [sys.executable, kit / "run", "--small", "--jobs=2", "--out", out, *arguments],
            env=os.environ | variables,
            cwd=out.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def expect(self, status):
        self.text = self.process.communicate()[0]
        assert self.process.returncode == status, self.text
        return self

    def results(self):
        return json.loads((self.out / "results.json").read_text())

    def cases(self, step):
        return {case["name"]: case for case in self.results()["steps"][step]["cases"]}

    def failures(self, step):
        cases = [it for it in self.cases(step).values() if it["role"] == "smalti"]
        return {it["name"]: it["status"] for it in cases if it["status"] not in ("ok", "skipped")}

    def unpack(self, name):
        with tarfile.open(self.out / f"{name}.tar.gz") as archive:
            archive.extractall(self.out.parent, filter="data")
        return self.out.parent / name


def simulate(kit, case):
    line = [kit / "bin/smalti", "sim", case / "kernel.ptx", "--launch", case / "launch.json"]
    line += ["--numerics", "hardware"]
    return subprocess.run(line, capture_output=True, text=True, check=False).stdout


def test_every_step_runs_and_none_is_timed(kit, tmp_path):
    run = Run(kit, tmp_path / "out").expect(0)
    results = run.results()
    assert results["finished"] and results["measured"] is False and "Not measured" in run.text
    assert not re.search(r'_ms"|seconds"|teraflops', json.dumps(results)) and "µs" not in run.text
    passed = {
        name: sum(case["status"] == "ok" and case["role"] == "smalti" for case in step["cases"])
        for name, step in results["steps"].items()
    }
    least = {
        "selftest": 40,
        "kernels": 75,
        "models": 6,
        "pallas": 12,
        "operator": 3,
        "peers": 22,
        "questions": 7,
        "recordings": 48,
    }
    assert list(passed) == list(least) and all(passed[it] >= least[it] for it in least), passed
    assert {it.name for it in run.out.iterdir()} == {
        "results.json",
        "questions.tar.gz",
        "recordings.tar.gz",
    }
    for name, case in run.cases("kernels").items():
        assert case["status"] == "ok" or re.search("sm_1[02]0a|shared memory", case["summary"]), (
            name
        )

    pallas = run.cases("pallas")
    assert pallas["chain"]["calls"] == pallas["chain"]["addresses"] == 3
    assert pallas["matmul by smalti"]["last_call_is_equal"]

    # The sweep times nothing that wasn't checked.
    peers = run.cases("peers")
    checked = [each for case in peers.values() for each in case.get("settings", [])]
    tried = [it["settings"] for it in peers["sweep 1/1"]["sweep"]["tried"]]
    assert len(tried) > 5 and all(it in checked for it in tried if "group" in it)
    unfit = [it["settings"] for it in peers["sweep 1/1"]["sweep"]["skipped"]]
    assert {it["group"] for it in tried[1:] + unfit} == {it["group"] for it in checked}
    assert peers["matmul 128x128 by smalti"]["baseline"]["name"] == "cublas"

    # The simulator sees the race in each control of the release, so those differ where they should.
    controls = [it for it in run.cases("questions").values() if it["role"] == "control"]
    assert [it["status"] for it in controls if "E0701" in it.get("log", "")] == ["fault"] * 4
    variants = sorted(run.unpack("questions").glob("*/*.ptx"))
    assert len({it.read_text() for it in variants}) == len(variants) == 13

    recordings = run.unpack("recordings")
    assert all(it["equal"] == it["elements"] for it in run.cases("recordings").values())
    for name in (
        "div.approx.f32",
        "ex2.approx.ftz.bf16",
        "wgmma.f8e4m3.f8e5m2",
        "mma.sync.i8.i8",
    ):
        assert "matches what is expected" in simulate(kit, recordings / name)
        assert json.loads((recordings / name / "origin.json").read_text())["measured"] is False
    for ptx in [*variants, *recordings.glob("*/kernel.ptx")]:
        subprocess.run([PTXAS, "-arch=sm_90a", ptx, "-o", tmp_path / "kernel.cubin"], check=True)


def test_a_planted_mismatch_and_a_planted_hang_cost_one_case_each(kit, tmp_path):
    planted = {"wrong_on": "own_transform", "hang_on": "tma_copy"}
    run = Run(kit, tmp_path / "out", "--only=selftest", timeout="3", **planted).expect(1)
    failures = run.failures("selftest")
    assert failures == {"own_transform": "mismatch", "tma_copy": "hang"}
    assert "selftest, tma_copy: hang: E0809" in run.text and len(run.cases("selftest")) > 40


def test_a_failing_kernel_is_saved_shrunk_and_replayed(kit, tmp_path):
    planted = {"wrong_on": "cvt.rn.satfinite", "hang_on": "collatz"}
    run = Run(kit, tmp_path / "out", "--only=kernels", timeout="3", **planted).expect(1)
    failures, cases = run.failures("kernels"), run.cases("kernels")
    assert failures.pop("cuda_collatz_sm80") == "hang" and set(failures.values()) == {"mismatch"}
    assert sum(it["status"] == "ok" for it in cases.values()) > 65
    name = min(it for it in failures if it.startswith("random"))
    assert cases[name]["simulator_is_right"] and f"kernels, {name}: mismatch: `v" in run.text

    saved = run.unpack("cases")
    assert {it.name for it in saved.iterdir()} == {"cuda_collatz_sm80", *failures}
    whole, shrunk = saved / name, saved / name / "shrunk"
    lines = [(it / "kernel.smalti").read_text().count("\n") for it in (whole, shrunk)]
    assert lines[1] < lines[0] / 2 and list(shrunk.glob("found_*.npy"))
    assert "matches what is expected" in simulate(kit, shrunk)
    Run(kit, tmp_path / "again", "--replay", shrunk, **planted).expect(1)
    Run(kit, tmp_path / "mended", "--replay", shrunk).expect(0)


@pytest.mark.parametrize(
    ("step", "wrong_on", "failures"),
    [
        ("questions", "writer", ["exit, as compiled", "exit, full wait"]),
        (
            "questions",
            "fence.acq_rel.cluster",
            ["release, full fence", "relayed release, full fence", "cluster=2 at 256x128x128"],
        ),
        ("peers", "transpose", ["transpose by smalti, values"]),
        ("recordings", "s32.u8.u8", ["wgmma.u8.u8", "wgmma.registers.u8.u8", "mma.sync.u8.u8"]),
    ],
)
def test_the_later_steps_notice_a_wrong_bit(kit, tmp_path, step, wrong_on, failures):
    run = Run(kit, tmp_path / "out", "--only", step, wrong_on=wrong_on).expect(1)
    assert run.failures(step) == dict.fromkeys(failures, "mismatch")


def test_a_gpu_that_adds_in_another_way_is_a_disagreement(kit, tmp_path):
    run = Run(kit, tmp_path / "out", "--only=recordings", numerics="fma").expect(1)
    failures = run.failures("recordings")
    assert failures["wgmma.f16.f16"] == "mismatch" and "wgmma.i8.i8" not in failures
    assert run.cases("recordings")["div.approx.f32"]["inexact"] == ["div.approx.f32"]


@pytest.mark.parametrize("capability", ["8.0", "10.0"])
def test_other_gpus_get_the_cases_that_they_can_run(kit, tmp_path, capability):
    steps = ["--only=questions", "--only=recordings"]
    run = Run(kit, tmp_path / "out", *steps, capability=capability).expect(0)
    recordings = run.cases("recordings")
    assert recordings["mma.sync.f16.f16"]["status"] == "ok"
    assert (
        ("tcgen05.mma.f16.f16" in recordings)
        == bool(run.cases("questions"))
        == (capability == "10.0")
    )


def test_a_run_that_is_cut_short_keeps_what_it_has(kit, tmp_path):
    """Every kernel hangs, and would be waited for for a minute."""
    start = time.monotonic()
    run = Run(kit, tmp_path / "late", "--seconds=2", hang="1").expect(3)
    assert time.monotonic() - start < 30 and len(run.results()["steps"]) == 8
    assert set(run.failures("kernels").values()) == {"unfinished"}

    run = Run(kit, tmp_path / "stopped", "--only=selftest", hang="1")
    while not (run.out / "results.json").exists():
        assert run.process.poll() is None
        time.sleep(0.1)
    run.process.send_signal(signal.SIGTERM)
    assert run.expect(3).results()["finished"] is False
    assert run.cases("selftest")["on the simulator"]["status"] == "ok"
    assert "another run" in Run(kit, run.out).expect(2).text


def test_with_no_gpu_nothing_runs(kit, tmp_path):
    assert "E0801" in Run(kit, tmp_path / "out", driver="missing.so").expect(2).text


def test_a_kit_that_is_too_large_or_would_overwrite_is_refused(kit, tmp_path):
    assert "isn't an empty folder" in build(kit).stderr
    package = tmp_path / "smalti"
    package.mkdir()
    (package / "_native.abi3.so").symlink_to(smalti._native.__file__)
    (package / "ballast").write_bytes(os.urandom(30 << 20))
    done = build(tmp_path / "large", package)
    assert done.returncode == 1 and "must be under 40" in done.stderr
    assert not (tmp_path / "large").exists()
