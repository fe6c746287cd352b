"""Experiments on what the PTX manual leaves open. The worker's `questions` module has each one."""

import re
from collections.abc import Iterator

from ..pool import Job, Role
from ..runner import WORKER, Runner

# Of stress, for each variant.
SECONDS = 1.0
EXITS: dict[str, Role] = {"as_compiled": "smalti", "full_wait": "smalti", "no_wait": "control"}
RELEASES: dict[str, Role] = {
    "as_compiled": "smalti",
    "full_fence": "smalti",
    "no_fence": "control",
    "released_before_reading": "control",
}


def jobs(runner: Runner) -> Iterator[Job]:
    def job(name: str, role: Role, **request: object) -> Job:
        request["save"] = str(runner.scratch / "questions" / re.sub(r"\W+", "_", name))
        name = name.replace("_", " ") + " (control)" * (role == "control")
        return Job(name, WORKER, request, 25, role=role, is_listed=True)

    is_small, multiprocessors = runner.is_small, runner.device["multiprocessors"]
    seconds = 0 if is_small else SECONDS
    if runner.device["has_tma"]:
        # Several waves, so that a block's shared memory is taken over as soon as it ends.
        blocks = 2 if is_small else 24 * multiprocessors
        for variant, role in EXITS.items():
            settings = {"variant": variant, "blocks": blocks, "seconds": seconds}
            yield job(f"exit, {variant}", role, task="exit", **settings)
    if runner.device["target"] not in ("sm_90a", "sm_100a"):
        return
    for relayed in (False, True):
        clusters, rounds = (1, 5) if is_small else (multiprocessors, 1000)
        for variant, role in RELEASES.items():
            settings = {
                "variant": variant,
                "clusters": clusters,
                "rounds": rounds,
                "seconds": seconds,
            }
            name = "relayed " * relayed + f"release, {variant}"
            yield job(name, role, task="release", relayed=relayed, **settings)
    if runner.device["target"] == "sm_90a":
        large = [(4096, 4096, 4096), (8192, 8192, 1024), (8192, 8192, 8192)]
        turns, launches = (1, 1) if is_small else (9, 10)
        for size in [(256, 128, 128)] if is_small else large:
            name = f"cluster=2 at {'x'.join(map(str, size))}"
            yield job(name, "smalti", task="pairs", size=size, turns=turns, launches=launches)


def run(runner: Runner) -> None:
    # A control may fault or hang, so they go last.
    runner.run(sorted(jobs(runner), key=lambda it: it.role == "control"))
    runner.results.archive(runner.scratch / "questions")
