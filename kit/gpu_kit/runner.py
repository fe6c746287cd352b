"""What a step has to work with: the kit's programs, the GPU's description, and the clock."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .pool import Answer, Job, run_jobs
from .results import Results

KIT = Path(__file__).parents[1]
SMALTI = str(KIT / "bin/smalti")
WORKER = (SMALTI, "kit-worker")


def environment_for(scratch: Path) -> dict[str, str]:
    """Caches start empty, and are gone afterwards."""
    paths = [KIT, scratch / "python", *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "SMALTI_GPU_TIMEOUT": "10",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        # `smalti bench` looks for cuBLAS among the packages of the Python that it finds.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "CUDA_CACHE_PATH": str(scratch / "cuda"),
        "CUDA_CACHE_MAXSIZE": str(1 << 30),
        "TRITON_CACHE_DIR": str(scratch / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


@dataclass
class Runner:
    results: Results
    device: Answer
    scratch: Path
    slots: int
    is_small: bool
    torch_python: str
    step: str = ""
    deadline: float = 0.0
    is_interrupted: bool = False
    environment: dict[str, str] = field(init=False)
    # For a step that is run again: the answers that stand, and where each case is recorded.
    _finished: dict[tuple[str, str], Answer] = field(default_factory=dict)
    _places: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.environment = environment_for(self.scratch)

    def begin(self, step: str, deadline: float) -> None:
        self.step, self.deadline = step, deadline
        cases = self.results.steps.setdefault(step, {"cases": []})["cases"]
        self._places = {case["name"]: at for at, case in enumerate(cases)}

    def is_over(self) -> bool:
        return self.is_interrupted or time.monotonic() > self.deadline

    def record(self, job: Job, answer: Answer) -> None:
        case = {"name": job.name, "role": job.role, "listed": job.is_listed, **answer}
        cases = self.results.steps[self.step]["cases"]
        if job.name in self._places:
            cases[self._places[job.name]] = case
        else:
            cases.append(case)

    def record_untimed(self, job: Job, check: Answer) -> None:
        """Nothing is timed until it has given the right result."""
        why = f"{check['status']}: " * (check["status"] != "skipped") + check["summary"]
        self.record(job, {"status": "skipped", "summary": why})

    def run(
        self, jobs: Sequence[Job], slots: int = 1, variables: Mapping[str, str] | None = None
    ) -> dict[str, Answer]:
        """Records each answer as it comes, and gives them by name. One slot has the GPU alone."""
        environment = {**self.environment, **(variables or {})}
        keys = [(self.step, job.name) for job in jobs]
        answers = {key[1]: self._finished[key] for key in keys if key in self._finished}
        jobs = [job for job in jobs if job.name not in answers]
        for batch in run_jobs(jobs, min(slots, self.slots), environment, self.is_over):
            for job, answer in batch:
                self.record(job, answer)
                answers[job.name] = answer
                if answer["status"] != "unfinished":
                    self._finished[self.step, job.name] = answer
            self.results.save()
        return answers
