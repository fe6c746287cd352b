"""The corpus's correct kernels against the simulator, and random kernels against the evaluator."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..pool import Job
from ..runner import KIT, WORKER, Runner

# Of each family: on the GPU's own target, and then on older ones in turn.
SEEDS, OLDER_SEEDS = 350, 100
SECONDS = 45
# Most of a case's time is the driver's compiler, so each core gets a process. Nothing is compiled
# twice, and the cache would only have them queue for its lock.
SLOTS, VARIABLES = 14, {"CUDA_CACHE_DISABLE": "1", "RAYON_NUM_THREADS": "2"}


def folder_job(runner: Runner, folder: Path, is_listed: bool = False) -> Job:
    save = runner.scratch / "cases" / folder.name
    request = {"task": "folder", "folder": str(folder), "save": str(save)}
    return Job(folder.name, WORKER, request, SECONDS, is_listed=is_listed)


def random_jobs(runner: Runner) -> Iterator[Job]:
    """Seed by seed, so that a step which is cut short has tried every family."""
    own, *older = runner.device["families"]
    seeds, older_seeds = (4, 1) if runner.is_small else (SEEDS, OLDER_SEEDS)
    plan = [(seed, own) for seed in range(seeds)]
    plan += [(seeds + at, older[at % len(older)]) for at in range(older_seeds if older else 0)]
    for seed, target in plan:
        for family in runner.device["families"][target]:
            name = f"random_{family}_{seed}_{target}"
            request = {"task": "random", "family": family, "seed": seed, "target": target}
            yield Job(
                name, WORKER, request | {"save": str(runner.scratch / "cases" / name)}, SECONDS
            )


def run(runner: Runner) -> None:
    shutil.unpack_archive(KIT / "corpus.zip", runner.scratch)
    folders = sorted(launch.parent for launch in runner.scratch.glob("corpus/*/*/launch.json"))
    corpus = [folder_job(runner, folder) for folder in folders[:: 4 if runner.is_small else 1]]
    runner.run([*corpus, *random_jobs(runner)], SLOTS, VARIABLES)
    runner.results.archive(runner.scratch / "cases")


def replay(runner: Runner, folders: Sequence[Path]) -> None:
    runner.run([folder_job(runner, folder.absolute(), is_listed=True) for folder in folders])
    runner.results.archive(runner.scratch / "cases")
