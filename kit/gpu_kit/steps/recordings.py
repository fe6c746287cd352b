"""What the GPU gives for approximate instructions and MMAs, to keep as fixtures."""

from ..pool import Job
from ..runner import WORKER, Runner


def run(runner: Runner) -> None:
    folder = runner.scratch / "recordings"

    def job(name: str) -> Job:
        request = {"task": "record", "name": name, "save": str(folder / name)}
        # An integer product is either right or a disagreement, so it needs no line of its own.
        return Job(name, WORKER, request, 20, is_listed=not name.endswith((".i8", ".u8")))

    runner.run([job(name) for name in runner.device["recordings"]], slots=2)
    runner.results.archive(folder)
