"""Runs one test in a process of its own, and says what came of it."""

import json
import os
import resource
import signal
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum

import pytest
import triton
from _pytest.runner import runtestprotocol

import smalti


class Kind(StrEnum):
    PASSED = "passed"
    WRONG = "wrong value"
    ALARM = "alarm"
    REFUSED = "refused"
    ERROR = "other error"
    TOO_SLOW = "out of time"
    NO_KERNEL = "passed with no Triton kernel"
    SKIPPED = "skipped"


COUNTED = (Kind.PASSED, Kind.WRONG, Kind.ALARM, Kind.REFUSED, Kind.ERROR, Kind.TOO_SLOW)


@dataclass
class Verdict:
    test: str
    kind: str
    detail: str = ""
    """One line."""
    report: str = ""
    launches: int = 0
    seconds: float = 0
    """Of CPU time."""


def _causes(failure: BaseException | None) -> Iterator[BaseException]:
    while failure:
        yield failure
        failure = failure.__cause__ or failure.__context__


def _kind_of(failure: BaseException) -> tuple[Kind, str]:
    """Any failed assertion counts as a wrong value."""
    for error in filter(None, map(smalti.Error.find, _causes(failure))):
        return Kind.ALARM if isinstance(error, smalti.Fault) else Kind.REFUSED, error.report
    kind = Kind.WRONG if isinstance(failure, AssertionError) else Kind.ERROR
    return kind, f"{type(failure).__name__}: {failure}"


class _Observer:
    def __init__(self) -> None:
        self.failures: list[BaseException] = []
        self.launches = 0

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        self.failures += [call.excinfo.value] if call.excinfo else []

    def count(self, launch: object) -> None:
        self.launches += 1


def _run(case: pytest.Item) -> Verdict:
    observer = _Observer()
    case.config.pluginmanager.register(observer)
    triton.knobs.runtime.launch_enter_hook.add(observer.count)
    with warnings.catch_warnings(record=True) as caught:
        reports = runtestprotocol(case, log=False)
    failed = [report for report in reports if report.failed]
    warned = [it.message.report for it in caught if isinstance(it.message, smalti.KernelWarning)]
    if failed and observer.failures:
        kind, detail = _kind_of(observer.failures[0])
    elif failed:
        kind, detail = Kind.ERROR, failed[0].longreprtext
    elif any(report.skipped for report in reports):
        kind, detail = Kind.SKIPPED, str(observer.failures[0]) if observer.failures else ""
    else:
        kind, detail = Kind.PASSED if observer.launches else Kind.NO_KERNEL, "".join(warned[:1])
    report = "\n".join([it.longreprtext for it in failed] + warned)
    return Verdict(case.nodeid, kind, detail.partition("\n")[0], report, observer.launches)


def judge(case: pytest.Item, seconds: int) -> Verdict:
    with tempfile.TemporaryFile("w+") as answer:
        if (child := os.fork()) == 0:
            try:
                # With no warning by SIGXCPU first: LLVM's handler for that can hang.
                resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
                json.dump(asdict(_run(case)), answer)
                answer.flush()
            finally:
                os._exit(0)
        _, status, usage = os.wait4(child, 0)
        answer.seek(0)
        if text := answer.read():
            verdict = Verdict(**json.loads(text))
        elif os.waitstatus_to_exitcode(status) == -signal.SIGKILL:
            verdict = Verdict(case.nodeid, Kind.TOO_SLOW)
        else:
            verdict = Verdict(case.nodeid, Kind.ERROR, f"its process ended with status {status}")
    verdict.seconds = round(usage.ru_utime + usage.ru_stime, 1)
    return verdict
