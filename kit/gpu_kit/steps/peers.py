"""The library's kernels beside cuBLAS, PyTorch, Triton and a copy.

A reference at these sizes takes many seconds of one core. So all of smalti's kernels are checked
first, in parallel, which also fills the driver's cache. Then each is timed with the GPU alone.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any

from ..pool import Answer, Job
from ..runner import Runner
from .command import smalti, verdict

# The sweep is cut up by these settings, so that its checks fill the cores, and a hang costs a part.
TILE_WIDTHS, CLUSTERS, GROUPS = (256, 128), (1, 2), (4, 8, 16)
SMALL_INPUTS = {
    "softmax": ["x=f32:4x64"],
    "rmsnorm": ["x=f32:4x64"],
    "gather": ["x=f32:4x64", "indices=i32:4x64"],
    "transpose": ["x=f32:4x64"],
}


@dataclass(frozen=True)
class Problem:
    kernel: str
    shape: tuple[int, ...]
    causal: bool = False

    def __str__(self) -> str:
        return "causal " * self.causal + f"{self.kernel} {'x'.join(map(str, self.shape))}"

    def arguments(self) -> list[str]:
        spec = f"f16:{'x'.join(map(str, self.shape))}"
        inputs = [f"--in={name}={spec}" for name in ("ab" if self.kernel == "matmul" else "qkv")]
        return [self.kernel, *inputs, *["--set=causal=true"] * self.causal]


def problems(is_small: bool) -> list[Problem]:
    size, width = (128, 128) if is_small else (4096, 2048)
    heads = [(1, width // each, size, each) for each in (128, 64)]
    attentions = [Problem("attention", it, causal) for it in heads for causal in (False, True)]
    return [Problem("matmul", (size, size)), *attentions]


def triton(by: str, tile: tuple[int, ...], warps: int, stages: int) -> dict[str, Any]:
    return {"peer": "Triton", "by": by, "tile": tile, "warps": warps, "stages": stages}


def rivals(problem: Problem, target: str) -> dict[str, dict[str, Any]]:
    """What `workers.torch_peers` is asked for, by name. Triton may have faster settings."""
    found: dict[str, dict[str, Any]]
    if problem.kernel == "matmul":
        found = {"torch.matmul": {"peer": "PyTorch"}}
        settings = [
            triton("tma", (128, 256, 64), 8, 3),
            triton("tma", (128, 128, 64), 4, 4),
            triton("pointers", (256, 128, 64), 8, 3),
            triton("pointers", (128, 128, 32), 4, 4),
        ]
    else:
        found = {
            "cuDNN": {"peer": "PyTorch", "backend": "CUDNN_ATTENTION"},
            "PyTorch's FlashAttention": {"peer": "PyTorch", "backend": "FLASH_ATTENTION"},
        }
        settings = []
        if problem.shape[-1] == 128 and not problem.causal:
            settings = [
                triton("tma", (128, 128, 128), 8, 2),
                triton("pointers", (128, 64, 128), 8, 2),
            ]
            if target == "sm_90a":
                found["FlashAttention-3"] = {"peer": "FlashAttention-3"}
    for it in settings:
        if it["by"] != "tma" or target == "sm_90a":
            found[f"Triton, {it['by']} {'x'.join(map(str, it['tile']))}"] = it
    return found


def rival_jobs(runner: Runner, problem: Problem) -> list[Job]:
    command = (runner.torch_python, "-m", "gpu_kit.workers.torch_peers")
    common = vars(problem) | {"measured": runner.device["measured"]}
    return [
        Job(f"{problem} by {name}", command, common | it, 60, role="peer", is_listed=True)
        for name, it in rivals(problem, runner.device["target"]).items()
    ]


def read_values(report: Answer) -> Answer:
    """Its times are left out, since it shared the GPU."""
    tried = [it["settings"] for it in report.get("sweep", {}).get("tried", [])]
    return verdict(report) | {"max_abs_error": report.get("max_abs_error"), "settings": tried}


def read_times(report: Answer) -> Answer:
    keys = ("time", "baseline", "relative_speed", "why_no_cublas", "sweep")
    answer = verdict(report) | {key: report[key] for key in keys if key in report}
    if report["ok"] and report["measured"]:
        name, time = report["baseline"]["name"], report["baseline"]["time"]["median_ms"]
        best = report.get("sweep", {}).get("best") or {}
        settings = "".join(f" {key}={value}" for key, value in best.items())
        answer["summary"] = (
            f"{report['relative_speed']:.2f} of {name} ({time * 1e3:.1f} µs){settings}"
        )
    return answer


@dataclass(frozen=True)
class Bench:
    """A call of `smalti bench`, with the calls that check all that it times."""

    checks: list[Job]
    timing: Job


def bench(runner: Runner, name: str, arguments: list[str], groups: tuple[int, ...] = ()) -> Bench:
    parts = {f", group={it}": [f"--set=group={it}"] for it in groups} or {"": []}
    # Only one job need spend a reference on cuBLAS. The others are pointed at a file that isn't it.
    prefix = ("env", "SMALTI_CUBLAS=/dev/null") if groups else ()
    checks = [
        Job(f"{name}{part}, values", prefix + command, None, 75, read_values)
        for part, more in parts.items()
        for command in [smalti("bench", *arguments, *more, "--runs=1")]
    ]
    runs = 1 if runner.is_small else 20 if groups else 50
    command = smalti("bench", *arguments, "--no-reference", f"--runs={runs}")
    return Bench(checks, Job(name, command, None, 40, read_times, is_listed=True))


def sweeps(runner: Runner, matmul: Problem) -> list[Bench]:
    clusters = CLUSTERS if runner.device["target"] == "sm_90a" else CLUSTERS[:1]
    parts = list(itertools.product(TILE_WIDTHS, clusters))[-1 if runner.is_small else 0 :]
    return [
        bench(
            runner,
            f"sweep {at}/{len(parts)}",
            [*matmul.arguments(), "--sweep", f"--set=tile_n={width}", f"--set=cluster={cluster}"],
            GROUPS,
        )
        for at, (width, cluster) in enumerate(parts, 1)
    ]


def run(runner: Runner) -> None:
    every = problems(runner.is_small)
    plan: list[Bench | Job] = []
    for problem in every:
        ours = bench(runner, f"{problem} by smalti", problem.arguments())
        plan += [ours, *rival_jobs(runner, problem)]
    for kernel, inputs in SMALL_INPUTS.items():
        small = [f"--in={it}" for it in inputs if runner.is_small]
        plan.append(bench(runner, f"{kernel} by smalti", [kernel, *small]))
    parts = sweeps(runner, every[0])
    # Straight after the matmul, since a step that runs out of time loses its last cases.
    plan[1:1] = parts

    checks = [check for it in plan if isinstance(it, Bench) for check in it.checks]
    values = runner.run(checks, runner.slots)
    jobs = []
    for it in plan:
        if isinstance(it, Job):
            jobs.append(it)
        elif failed := [
            values[job.name] for job in it.checks if values[job.name]["status"] != "ok"
        ]:
            runner.record_untimed(it.timing, failed[0])
        else:
            jobs.append(it.timing)
    times = runner.run(jobs)

    winners = [answer for it in parts if (answer := times.get(it.timing.name, {})).get("time")]
    if winners:
        best = min(winners, key=lambda it: it["time"]["median_ms"])
        job = replace(parts[0].timing, name=f"{every[0]} by smalti, swept")
        runner.record(job, {**best, "sweep": {"best": best["sweep"]["best"]}})
