"""The library's kernels on the shapes of real models, beside cuBLAS and PyTorch's own.

A reference on the CPU would take minutes at these sizes. So one worker does everything on the GPU, through
PyTorch: the inputs, a reference in f32, smalti's operator and the peers, all with the same clock.
"""

import itertools
import statistics
from dataclasses import dataclass

from .. import shapes
from ..pool import Answer, Job
from ..runner import Runner
from ..shapes import Problem

PEERS = {
    "matmul": ["cuBLAS"],
    "attention": ["cuDNN", "PyTorch's FlashAttention", "FlashAttention-3"],
    "softmax": ["torch.softmax"],
    "rmsnorm": ["torch.rms_norm"],
}


def in_order(problems: list[Problem]) -> list[Problem]:
    """The headlines, then the rest. Kernels take turns, so that a step that is cut short has some of each."""
    ordered: list[Problem] = []
    for is_headline in True, False:
        part = [it for it in problems if it.is_headline == is_headline]
        by_kernel = ([it for it in part if it.kernel == kernel] for kernel in PEERS)
        ordered += filter(None, itertools.chain(*itertools.zip_longest(*by_kernel)))
    return ordered


def jobs_for(runner: Runner, problem: Problem) -> list[Job]:
    """smalti's comes first."""
    command = (runner.torch_python, "-m", "gpu_kit.workers.torch_models")
    request = {"problem": vars(problem), "measured": runner.device["measured"]}
    is_hopper = runner.device["target"] == "sm_90a"
    peers = [it for it in PEERS[problem.kernel] if is_hopper or it != "FlashAttention-3"]
    return [
        Job(name, command, request | {"by": by}, 60, role="smalti" if by == "smalti" else "peer")
        for by in ["smalti", *peers]
        for name in [f"{problem.kernel}, {problem.title} by {by}"]
    ]


@dataclass(frozen=True)
class Row:
    problem: Problem
    ours: Answer
    peer: str | None
    """The fastest."""
    peer_ms: float | None

    @staticmethod
    def of(problem: Problem, jobs: list[Job], answers: dict[str, Answer]) -> "Row":
        times = {
            str((job.request or {})["by"]): time["median_ms"]
            for job in jobs[1:]
            if (time := answers[job.name].get("time"))
        }
        peer = min(times, key=times.__getitem__, default=None)
        return Row(problem, answers[jobs[0].name], peer, times[peer] if peer else None)

    @property
    def speed(self) -> float | None:
        """As a fraction of the peer's."""
        time = self.ours.get("time")
        return self.peer_ms / time["median_ms"] if time and self.peer_ms else None

    def cells(self) -> list[str]:
        ours, problem = [self.ours["status"], ""], self.problem
        if time := self.ours.get("time"):
            rate = f"{problem.bytes / time['median_ms'] / 1e6:.0f} GB/s"
            rate = f"{time['teraflops']:.0f} TFLOP/s, " * bool(problem.operations) + rate
            ours = [f"{time['median_ms'] * 1e3:.1f}", rate]
        peer = [self.peer or "", f"{self.peer_ms * 1e3:.1f}" if self.peer_ms else ""]
        return [
            problem.kernel,
            problem.title,
            *ours,
            *peer,
            f"{self.speed:.2f}" if self.speed else "",
        ]


def markdown(rows: list[Row]) -> str:
    header = ["Kernel", "Shape", "smalti, µs", "Rate", "Fastest peer", "Its µs", "Speed beside it"]
    lines = [header, ["---"] * len(header), *(row.cells() for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def summarise(runner: Runner, rows: list[Row]) -> None:
    """The table that ends a run has no room for every shape."""
    for kernel in PEERS:
        own = [row for row in rows if row.problem.kernel == kernel]
        speeds = {row.problem.title: row.speed for row in own if row.speed}
        if not speeds:
            continue
        worst = min(speeds, key=speeds.__getitem__)
        summary = (
            f"{statistics.geometric_mean(speeds.values()):.2f} of the fastest peer on "
            f"{len(speeds)} of {len(own)} shapes; least {speeds[worst]:.2f}, on {worst}"
        )
        job = Job(kernel, (), None, 0, role="peer", is_listed=True)
        runner.record(job, {"status": "ok", "summary": summary})


def run(runner: Runner) -> None:
    problems = [*shapes.problems(), *shapes.other_layouts()]
    problems = list(shapes.small_problems()) if runner.is_small else problems
    answers = runner.run([job for it in in_order(problems) for job in jobs_for(runner, it)])
    rows = [Row.of(it, jobs_for(runner, it), answers) for it in problems]
    summarise(runner, rows)
    if any(row.ours.get("time") for row in rows):
        (runner.results.folder / "models.md").write_text(markdown(rows), encoding="utf-8")
