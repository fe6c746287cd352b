"""Runs jobs in worker processes, so that a crash, a fault or a hang costs one job."""

import contextlib
import json
import os
import queue
import re
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Answer = dict[str, Any]
# Only smalti's failures are disagreements. A control is a variant that is allowed to fail.
Role = Literal["smalti", "peer", "control"]

LOG_CHARACTERS = 1500
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Job:
    name: str
    command: tuple[str, ...]
    # A line for a worker that stays for more. With none, the command answers once and ends.
    request: Mapping[str, Any] | None
    seconds: float
    # Turns the answer of a `smalti` command into the kit's.
    read: Callable[[Answer], Answer] = dict
    role: Role = "smalti"
    is_listed: bool = False


def find_answer(output: str) -> Answer | None:
    """Kernels and libraries print too, so an answer is an object of a known kind that starts a line."""
    for start in re.finditer(r"^\{", output, re.MULTILINE):
        with contextlib.suppress(ValueError):
            found: Answer = json.JSONDecoder().raw_decode(output, start.start())[0]
            if "status" in found or "ok" in found:
                return found
    return None


class Worker:
    """A process with a group of its own, which holds any compiler that it starts."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - `stop` closes it.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            bufsize=0,
            start_new_session=True,
        )

    def ask(self, job: Job, is_over: Callable[[], bool]) -> Answer:
        assert self._process.stdin and self._process.stdout
        if job.request is not None:
            with contextlib.suppress(BrokenPipeError):  # The end of its output says the same.
                self._process.stdin.write(json.dumps(job.request).encode() + b"\n")
        end, output = time.monotonic() + job.seconds, b""
        while not is_over():
            if time.monotonic() > end:
                # Workers report a kernel's hang themselves. This may be any slow work on the host.
                return self._give_up("timeout", f"no answer in {job.seconds:g} s")
            if not select.select([self._process.stdout], [], [], POLL_SECONDS)[0]:
                continue
            chunk = self._process.stdout.read(1 << 20)
            if not chunk:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
                status = self._process.returncode
                return self._give_up("error", f"its process ended with status {status}")
            output += chunk
            if answer := find_answer(output.decode(errors="replace")):
                return job.read(answer)
        return self._give_up("unfinished", "its step's time ran out")

    def _give_up(self, status: str, summary: str) -> Answer:
        return {"status": status, "summary": summary, "restart": True}

    def take_log(self) -> str:
        self._log.seek(0)
        text = self._log.read().decode(errors="replace")
        self._log.truncate(0)
        return text[-LOG_CHARACTERS:]

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        # It holds the GPU until it has gone, but one that is stuck in the driver may never go.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(3)
        for file in filter(None, (self._process.stdin, self._process.stdout, self._log)):
            file.close()


class Slot:
    """Runs one job at a time, and keeps a worker for each command that it has met."""

    def __init__(self, environment: Mapping[str, str], is_over: Callable[[], bool]) -> None:
        self._environment, self._is_over = environment, is_over
        self._workers: dict[tuple[str, ...], Worker] = {}

    def run(self, job: Job) -> Answer:
        if self._is_over():
            return {"status": "unfinished", "summary": "its step's time ran out before it"}
        try:
            if job.command not in self._workers:
                self._workers[job.command] = Worker(job.command, self._environment)
            answer = self._workers[job.command].ask(job, self._is_over)
        except Exception as error:  # noqa: BLE001 - A fault of the kit's own costs one job too.
            self.stop()
            return {"status": "error", "summary": f"the kit failed: {error!r}"}
        log = self._workers[job.command].take_log()
        if answer.pop("restart", False) or job.request is None:
            self._workers.pop(job.command).stop()
        return answer | ({"log": log} if log and answer["status"] != "ok" else {})

    def stop(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()


def run_jobs(
    jobs: Sequence[Job], slots: int, environment: Mapping[str, str], is_over: Callable[[], bool]
) -> Iterator[list[tuple[Job, Answer]]]:
    """Answers every job, in batches as they come. No worker is left when it ends."""
    waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
    answered: queue.SimpleQueue[tuple[Job, Answer]] = queue.SimpleQueue()
    abandoned = threading.Event()
    for job in jobs:
        waiting.put(job)

    def serve() -> None:
        slot = Slot(environment, lambda: abandoned.is_set() or is_over())
        with contextlib.suppress(queue.Empty):
            while True:
                job = waiting.get_nowait()
                answered.put((job, slot.run(job)))
        slot.stop()

    threads = [threading.Thread(target=serve) for _ in range(min(slots, len(jobs)))]
    for thread in threads:
        thread.start()
    try:
        while any(thread.is_alive() for thread in threads) or not answered.empty():
            time.sleep(POLL_SECONDS)
            if count := answered.qsize():
                yield [answered.get() for _ in range(count)]
    finally:
        abandoned.set()
        for thread in threads:
            thread.join()
