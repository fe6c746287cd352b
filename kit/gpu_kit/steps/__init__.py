"""The steps, in order of value."""

from collections.abc import Callable
from dataclasses import dataclass

from ..runner import Runner
from . import kernels, models, operator, pallas, peers, questions, recordings, selftest


@dataclass(frozen=True)
class Step:
    name: str
    # Its seconds, if every step uses all that it has.
    share: float
    run: Callable[[Runner], None]


STEPS = [
    Step("selftest", 40, selftest.run),
    Step("kernels", 90, kernels.run),
    Step("models", 95, models.run),
    Step("pallas", 80, pallas.run),
    Step("operator", 35, operator.run),
    Step("peers", 80, peers.run),
    Step("questions", 28, questions.run),
    Step("recordings", 12, recordings.run),
]
