"""The steps, in order of value."""

from collections.abc import Callable
from dataclasses import dataclass

from ..runner import Runner
from . import kernels, pallas, peers, questions, recordings, selftest


@dataclass(frozen=True)
class Step:
    name: str
    # Its seconds, if every step uses all that it has.
    share: float
    run: Callable[[Runner], None]


STEPS = [
    Step("selftest", 50, selftest.run),
    Step("kernels", 130, kernels.run),
    Step("pallas", 100, pallas.run),
    Step("peers", 130, peers.run),
    Step("questions", 35, questions.run),
    Step("recordings", 15, recordings.run),
]
