"""Worker processes, which are replaced when one crashes or overruns its time."""

import faulthandler
import multiprocessing
import os
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Self

from .model import Case, Result, Status, Suite

_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    # Most of a case's time is XLA compiling the few operations that make its inputs and reference.
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "0",
    "OPENBLAS_NUM_THREADS": "1",
    # Cases are numbered in the order of their parameters, which every worker must agree on.
    "PYTHONHASHSEED": "0",
}


class StartError(Exception):
    """A worker could not load the tests."""


def _serve(pipe: Connection, log: str, suite: Suite) -> None:
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    faulthandler.enable()
    from .harness import Harness  # Only workers import JAX.

    harness = Harness(suite)
    pipe.send(list(harness.cases()))
    while True:
        pipe.send(harness.run(pipe.recv()))


class _Worker:
    def __init__(self, suite: Suite) -> None:
        context = multiprocessing.get_context("spawn")
        handle, self._log = tempfile.mkstemp(prefix="jax-conformance-")
        os.close(handle)
        self.pipe, theirs = context.Pipe()
        arguments = (theirs, self._log, suite)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self.ready = False
        self.case: Case | None = None
        self.started = 0.0

    def await_cases(self) -> list[Case]:
        try:
            cases: list[Case] = self.pipe.recv()
        except EOFError:
            raise StartError(self.output()) from None
        self.ready = True
        return cases

    def begin(self, case: Case) -> None:
        os.truncate(self._log, 0)
        self.case, self.started = case, time.monotonic()
        self.pipe.send(case)

    def output(self) -> str:
        return Path(self._log).read_text(errors="replace")[-8000:]

    def crash(self) -> Result:
        self._process.join()
        reason = f"crash: the process ended with status {self._process.exitcode}"
        return Result(Status.WRONG, reason, self.output())

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()
        os.remove(self._log)


class Pool:
    def __init__(self, suite: Suite, jobs: int) -> None:
        os.environ.update(_ENVIRONMENT)
        self._suite = suite
        self._workers = [_Worker(suite) for _ in range(jobs)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.stop()

    def cases(self) -> list[Case]:
        """Every case in the file. Call it once, before `run`."""
        return self._workers[0].await_cases()

    def run(self, cases: Sequence[Case], time_limit: float) -> Iterator[tuple[Case, Result]]:
        waiting = deque(cases)
        while waiting or any(worker.case for worker in self._workers):
            for worker in self._workers:
                if waiting and worker.ready and worker.case is None:
                    worker.begin(waiting.popleft())
            readable: list[Any] = wait([worker.pipe for worker in self._workers], timeout=1)
            for worker in list(self._workers):
                case = worker.case
                if case is None:
                    if worker.pipe in readable:
                        worker.await_cases()
                elif worker.pipe in readable:
                    yield case, self._collect(worker)
                elif time.monotonic() - worker.started > time_limit:
                    self._replace(worker)
                    yield case, Result(Status.WRONG, "hang: no result within the time limit")

    def _collect(self, worker: _Worker) -> Result:
        try:
            result: Result = worker.pipe.recv()
        except (EOFError, ConnectionError):
            result = worker.crash()
            self._replace(worker)
        worker.case = None
        return result

    def _replace(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        worker.stop()
        self._workers.append(_Worker(self._suite))
