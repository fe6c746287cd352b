"""Checks or times one of JAX's kernels. Its argument names the compiler: `smalti` or `Mosaic`."""

import hashlib
import importlib
import itertools
import logging
import sys
import time
from collections.abc import Sequence
from functools import cache, partial
from logging.handlers import BufferingHandler
from typing import TYPE_CHECKING, Any

from ..pool import Answer
from .serve import RUNS, SETS, Mismatch, NoCuda, Skipped, figures, serve
from .watchdog import executing

if TYPE_CHECKING:
    from .executable import Executable
    from .pallas_problems import Problem


class InTurn:
    """Calls a function on each set in turn.

    JAX's profiler repeats one call, and would jit anything that has no `lower` and `trace`.
    """

    def __init__(self, run: "Executable", sets: Sequence[Any]) -> None:
        self.run, self.turns = run, itertools.cycle(sets)
        self.lower, self.trace = run.jitted.lower, run.jitted.trace

    def __call__(self) -> Any:
        return self.run(next(self.turns))


def time_of(run: "Executable", sets: Sequence[Any], operations: float) -> Answer:
    """By CUPTI, which sums the kernels' own times. The host's clock also sees the gaps between them."""
    import jax
    from jax.experimental.mosaic.gpu import profiler

    for _ in range(2):  # The first round grows XLA's pool of memory.
        with executing():
            start, turns = time.perf_counter(), itertools.islice(itertools.cycle(sets), RUNS)
            jax.block_until_ready([run.compiled(*inputs) for inputs in turns])
            by_host = (time.perf_counter() - start) / RUNS * 1e3
    answer = {"host_ms": by_host, "summary": f"{by_host * 1e3:.0f} µs by the host"}
    try:
        _, times = profiler.measure(InTurn(run, sets), iterations=RUNS)()
    except RuntimeError as error:  # CUPTI's own, since a kernel's error is a `Fault`.
        return answer | {"why_no_cupti": str(error)}
    return answer | (
        {"time": figures(times, operations)} if times else {"why_no_cupti": "no kernel"}
    )


def check_last_call(run: "Executable", problem: "Problem", first: Sequence[Any]) -> Answer:
    """One input is negated, so that a result which earlier calls left in memory doesn't pass."""
    import jax
    import numpy as np

    from .references import check, wide

    inputs = [-it if at == problem.linear_in else it for at, it in enumerate(problem.inputs)]
    last = [-np.asarray(it) for it in run([jax.device_put(it) for it in inputs])]
    is_equal = all(map(np.array_equal, last, first))
    if not is_equal:
        try:
            for found, expected in zip(last, wide(*first), strict=True):
                check(found, expected)
        except Mismatch as how:
            raise Mismatch(f"in the call after timing, {how}") from None
    return {"last_call_is_equal": is_equal}


def answer_for_problem(request: Answer) -> Answer:
    """A request with `checked`, the digest of a result that was right, asks for a time too."""
    import jax
    import numpy as np

    from .executable import Executable
    from .pallas_problems import problem_of
    from .references import check

    problem = problem_of(request["kernel"], request["small"])
    copies = SETS if "checked" in request else 1
    sets = [[jax.device_put(it.copy()) for it in problem.inputs] for _ in range(copies)]
    run = Executable(problem.function, sets[0])
    outputs = [np.asarray(output) for output in run(sets[0])]
    digest = hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest()[:16]
    found: Answer = {"digest": digest}
    if digest != request.get("checked"):
        pairs = zip(outputs, problem.reference(), strict=True)
        found["worst_row"] = max(check(output, expected) for output, expected in pairs)
    if "checked" in request:
        if request["measured"]:
            found |= time_of(run, sets, problem.operations)
        found |= check_last_call(run, problem, outputs)
    return found


@cache
def why_no_cuda() -> str | None:
    """JAX only logs the error of a plugin that fails its checks, and then misses the platform."""
    import jax

    logger, logged = logging.getLogger("jax._src.xla_bridge"), BufferingHandler(sys.maxsize)
    handlers = [logged, logging.StreamHandler()]
    logger.handlers += handlers
    try:
        backend = jax.default_backend()
        why = "its only platform is the CPU" if backend == "cpu" else None
    except (RuntimeError, AssertionError) as error:  # It asserts, if it sees no device at all.
        why = str(error) or "it sees no NVIDIA device"
    finally:
        del logger.handlers[-len(handlers) :]
    causes = [str(it.exc_info[1]) for it in logged.buffer if it.exc_info]
    return why and "\n".join([*causes, why]).strip()


def answer(compiler: str, request: Answer) -> Answer:
    if request["measured"] and (why := why_no_cuda()):
        raise NoCuda(f"JAX can't start CUDA: {why}")
    # Beside the stand-in driver, smalti's side runs on the simulator.
    if not request["measured"] and compiler != "smalti":
        raise Skipped("Mosaic GPU needs a real GPU")
    if compiler == "smalti":
        importlib.import_module("smalti.jax").install()

    from . import chain

    found = chain.answer(request) if request["kernel"] == "chain" else answer_for_problem(request)
    if not request["measured"]:
        found["summary"] = "on the simulator"
    return found


if __name__ == "__main__":
    serve(partial(answer, sys.argv[1]))
