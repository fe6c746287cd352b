"""A worker's loop, and what its answers have in common."""

import json
import statistics
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from ..pool import LOG_CHARACTERS, Answer

RUNS = 50
# Runs take turns on this many copies of the arrays, which hold more than twice any GPU's L2.
SETS = 4
OPTIONAL_PACKAGES = ("numpy", "ml_dtypes", "jax", "absl", "torch", "triton", "flash_attn_3")


class Skipped(Exception):
    """Says why this machine can't run a case."""


class NoCuda(Skipped):
    """Says why a library that is installed can't use this machine's GPU."""


class Fault(Exception):
    """An error in a kernel's execution. It is no `RuntimeError`, as a profiler's own errors are."""


class Mismatch(Exception):
    """Says how a result is wrong."""


def figures(milliseconds: Sequence[float], operations: float) -> dict[str, Any]:
    """A time as `smalti bench --json` has it."""
    low, median, high = statistics.quantiles(milliseconds, method="inclusive")
    return {
        "median_ms": median,
        "quartiles_ms": [low, high],
        "teraflops": operations / median / 1e9,
    }


def answer_to(request: Answer, answer: Callable[[Answer], Answer]) -> Answer:
    try:
        return {"status": "ok", "summary": ""} | answer(request)
    except Skipped as why:
        skipped = {"status": "skipped", "summary": str(why)[:LOG_CHARACTERS]}
        return skipped | ({"no_cuda": True} if isinstance(why, NoCuda) else {})
    except Fault as how:
        return {"status": "fault", "summary": str(how)[:LOG_CHARACTERS], "restart": True}
    except Mismatch as how:
        return {"status": "mismatch", "summary": str(how)}
    except Exception as error:  # noqa: BLE001 - Each library reports a fault in a way of its own.
        if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL_PACKAGES:
            return {"status": "skipped", "summary": f"{error.name} isn't installed"}
        summary = f"{type(error).__name__}: {error}"[:LOG_CHARACTERS]
        traceback.print_exc()
        return {"status": "error", "summary": summary, "restart": True}


def reply(answer: Answer) -> None:
    print("\n" + json.dumps(answer), flush=True)


def serve(answer: Callable[[Answer], Answer]) -> None:
    for line in sys.stdin:
        reply(answer_to(json.loads(line), answer))
