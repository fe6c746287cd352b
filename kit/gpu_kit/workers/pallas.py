"""Checks or times one of JAX's kernels. Its argument names the compiler: `smalti` or `Mosaic`."""

import hashlib
import importlib
import itertools
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..pool import Answer
from .serve import RUNS, SETS, Skipped, figures, serve


class InTurn:
    """Calls a jitted function on each set in turn.

    JAX's profiler repeats one call, and would jit anything that has no `lower` and `trace`.
    """

    def __init__(self, function: Any, sets: Sequence[Any]) -> None:
        self.function, self.turns = function, itertools.cycle(sets)
        self.lower, self.trace = function.lower, function.trace

    def __call__(self) -> Any:
        return self.function(*next(self.turns))


def time_of(run: InTurn, operations: float) -> Answer:
    """By CUPTI, which sums the kernels' own times. The host's clock also sees the gaps between them."""
    import jax
    from jax.experimental.mosaic.gpu import profiler

    jax.block_until_ready([run() for _ in range(RUNS)])  # This grows XLA's pool of memory.
    start = time.perf_counter()
    jax.block_until_ready([run() for _ in range(RUNS)])
    by_host = (time.perf_counter() - start) / RUNS * 1e3
    answer = {"host_ms": by_host, "summary": f"{by_host * 1e3:.0f} µs by the host"}
    try:
        _, times = profiler.measure(run, iterations=RUNS)()
    except RuntimeError as error:
        return answer | {"why_no_cupti": str(error)}
    return answer | (
        {"time": figures(times, operations)} if times else {"why_no_cupti": "no kernel"}
    )


def answer(compiler: str, request: Answer) -> Answer:
    """A request with `checked`, the digest of a result that was right, asks for a time too."""
    import jax
    import numpy as np

    from .pallas_problems import problem_of
    from .references import check

    has_gpu = jax.default_backend() != "cpu"
    # Beside the stand-in driver, smalti's side runs on the simulator.
    if not has_gpu and (request["measured"] or compiler != "smalti"):
        raise Skipped("this JAX can't use the GPU")
    # JAX's causal kernel breaks a rule of barriers (E0741), as docs/pallas.md says.
    checks = request["kernel"] != "causal_attention"
    if compiler == "smalti":
        importlib.import_module("smalti.jax").install(checks=checks)

    problem = problem_of(request["kernel"], request["small"])
    copies = SETS if "checked" in request else 1
    sets = [[jax.device_put(it.copy()) for it in problem.inputs] for _ in range(copies)]
    run = InTurn(jax.jit(problem.function), sets)
    outputs = [np.asarray(output) for output in jax.tree.leaves(run())]
    digest = hashlib.sha256(b"".join(output.tobytes() for output in outputs)).hexdigest()[:16]
    found: Answer = {"digest": digest}
    if not has_gpu:
        found["summary"] = "on the simulator" + ("" if checks else ", with checks off")
    if digest != request.get("checked"):
        pairs = zip(outputs, problem.reference(), strict=True)
        found["worst_row"] = max(check(output, expected) for output, expected in pairs)
    if "checked" in request and request["measured"]:
        found |= time_of(run, problem.operations)
    return found


if __name__ == "__main__":
    serve(partial(answer, sys.argv[1]))
