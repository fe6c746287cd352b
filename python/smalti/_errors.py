"""The exceptions, and the warning."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from smalti import _native

_TEXT = re.compile(r"smalti: (?P<kind>[a-z-]+)\n(?P<report>error\[(?P<code>E\d{4})\].*)", re.DOTALL)
_START = re.compile(r"^(error|warning)\[(E\d{4})\]", re.MULTILINE)


class Error(Exception):
    """The base of smalti's exceptions. Its text is the kind, then the report."""

    code: str
    """Such as `E0701`."""
    kind: str
    """Such as `refused`, `race` or `deadlock`."""
    report: str
    """What went wrong, the source lines involved, and what to do."""

    def __init__(self, code: str, kind: str, report: str) -> None:
        super().__init__(f"smalti: {kind}\n{report}")
        self.code, self.kind, self.report = code, kind, report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.kind, self.report), self.__dict__

    @property
    def errors(self) -> "list[Error]":
        """Each error in the report by itself. With `keep_going`, there is one for each distinct fault."""
        starts = list(_START.finditer(self.report))
        ends = [start.start() for start in starts[1:]] + [len(self.report)]
        return [
            of_kind(
                it[2], _native.kind_of(it[2]) or self.kind, self.report[it.start() : end].strip()
            )
            for it, end in zip(starts, ends, strict=False)
            if it[1] == "error"
        ]

    @staticmethod
    def find(exception: BaseException) -> "Error | None":
        """The error that `exception` is or carries, if any.

        A kernel that faults under JAX raises one of JAX's exceptions, with the same text.
        """
        if isinstance(exception, Error):
            return exception
        found = _TEXT.search(str(exception))
        return of_kind(found["code"], found["kind"], found["report"]) if found else None


class Refusal(Error):
    """The kernel is invalid, or can't be compiled or simulated. It didn't run."""


class Fault(Error):
    """The kernel ran and went wrong: a race, a deadlock, an access out of bounds or the like."""


class UsageError(Error):
    """The request makes no sense: an unknown name, an unreadable file, or the wrong arrays."""


class DeviceError(Error):
    """The GPU or its driver is missing, or reported a failure."""


class KernelWarning(UserWarning):
    """The kernel ran, but something may be wrong, such as an output that it left partly unwritten."""

    code: str
    """Such as `E0509`."""
    report: str

    def __init__(self, code: str, report: str) -> None:
        super().__init__(code, report)
        self.code, self.report = code, report

    def __str__(self) -> str:
        return f"smalti:\n{self.report}"


_shown: dict[str, dict[Any, int]] = {}
"""For each file, what `warnings` keeps of those that it shows only once."""

for _class in (Error, Refusal, Fault, UsageError, DeviceError, KernelWarning):
    _class.__module__ = "smalti"


def of_kind(code: str, kind: str, report: str) -> Error:
    classes = {"refused": Refusal, "usage": UsageError, "file": UsageError, "device": DeviceError}
    return classes.get(kind, Fault)(code, kind, report)


def error(slug: str, message: str, help: str, place: tuple[str, int] | None = None) -> Error:
    """An exception with the code that `slug` names, which shows the file and line in `place`."""
    return _native.error(slug, message, help, place)


@contextmanager
def reporting_memory_errors() -> Iterator[None]:
    """Gives a `MemoryError` the code that the native module's own allocations fail with."""
    try:
        yield
    except MemoryError as cause:
        raise error(
            "array-too-large",
            "not enough memory for a copy of the kernel's arrays",
            "use smaller arrays, or give the process more memory",
        ) from cause


def warn(code: str, report: str, file: str, line: int) -> None:
    """Warns at a line of the kernel, which is on no thread's stack."""
    warning = KernelWarning(code, report)
    warnings.warn_explicit(warning, KernelWarning, file, line, registry=_shown.setdefault(file, {}))
