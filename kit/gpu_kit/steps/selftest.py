"""`smalti selftest`, with a process for each of its kernels, since a fault spoils a process's GPU."""

from ..pool import Answer, Job
from ..runner import Runner
from .command import smalti, verdict

SECONDS = 40
SLOTS = 12


def read_names(report: Answer) -> Answer:
    return verdict(report) | {"names": [row["kernel"] for row in report.get("results", [])]}


def read_one(report: Answer) -> Answer:
    keys = ("differing_elements", "max_difference", "inexact")
    return verdict(report) | {key: row[key] for row in report.get("results", []) for key in keys}


def run(runner: Runner) -> None:
    # With no driver it only simulates, which is quick and gives the kernels' names.
    command = (
        "env",
        "SMALTI_CUDA_DRIVER=/dev/null",
        *smalti("selftest", "--target", runner.device["target"]),
    )
    [simulated] = runner.run([Job("on the simulator", command, None, SECONDS, read_names)]).values()
    jobs = [
        Job(name, smalti("selftest", "--require-gpu", "--only", name), None, SECONDS, read_one)
        for name in simulated.get("names", [])
    ]
    runner.run(jobs, SLOTS)
