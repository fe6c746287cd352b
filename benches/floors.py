"""Each library kernel's floor on time beside its problem's roofline, on the shapes of real models.

    python benches/floors.py [--target T]... [-k WORDS]

Nothing runs: a floor is counted from the PTX. A roofline has only the problem's own products,
exponentials and bytes, so their ratio is the work that the kernel adds or spreads unevenly.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from tables import table

import smalti

# The GPU kit times the same shapes.
sys.path.append(str(Path(__file__).parents[1] / "kit"))
from gpu_kit.shapes import Problem, problems

SHORTEST = 10e-6
"""Below this, starting a kernel costs as much as its work, so the ratio isn't held to the goal."""


@dataclass(frozen=True)
class Card:
    """The peaks in docs/timing.md."""

    multiprocessors: int
    clock: float
    operations: int
    """Of one multiprocessor in a cycle, which also takes 16 exponentials."""
    bandwidth: float
    goal: float


CARDS = {
    "sm_90a": Card(132, 1.98e9, 4096, 3.352e12, 1.10),
    "sm_80": Card(108, 1.41e9, 2048, 2.039e12, 1.15),
    "sm_100a": Card(148, 1.965e9, 8192, 8e12, 1.15),
}


def roofline_of(problem: Problem, card: Card) -> float:
    cycles = max(problem.operations / card.operations, problem.exponentials / 16)
    return max(cycles / card.multiprocessors / card.clock, problem.bytes / card.bandwidth)


def compile_problem(problem: Problem, target: str) -> smalti.Compiled:
    zero = np.zeros((), getattr(ml_dtypes, problem.dtype, problem.dtype))
    inputs = [np.broadcast_to(zero, shape) for shape in problem.inputs]
    return smalti.compile(problem.kernel, *inputs, target=target, **problem.settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--target", action="append", choices=CARDS)
    parser.add_argument("-k", default="", metavar="WORDS", help="only the rows that have these")
    options = parser.parse_args()
    for target in options.target or CARDS:
        card, rows, verdicts = CARDS[target], [], []
        for problem in problems():
            if options.k not in f"{problem.kernel} {problem.title}":
                continue
            floor, roofline = compile_problem(problem, target).floor(), roofline_of(problem, card)
            ratio = floor.seconds / roofline
            verdict = "" if roofline <= SHORTEST else "yes" if ratio <= card.goal else "no"
            times = (f"{seconds * 1e6:,.1f}" for seconds in (roofline, floor.seconds))
            busiest = floor.busiest + (", with some work left out" if floor.left_out else "")
            rows.append(
                [f"`{problem.kernel}`", problem.title, *times, busiest, f"{ratio:.2f}", verdict]
            )
            verdicts.append(verdict)
        goal = f"within {card.goal - 1:.0%}"
        header = ["Kernel", "Shape", "Roofline, µs", "Floor, µs", "Bound by", "Ratio"]
        table(f"Floors on {target}", [*header, goal.capitalize()], rows)
        met, judged = verdicts.count("yes"), len(verdicts) - verdicts.count("")
        print(f"{met} of the {judged} whose roofline is over 10 µs are {goal}.\n", flush=True)


if __name__ == "__main__":
    main()
