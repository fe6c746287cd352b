"""The operator's first argument: a string that says which kernel to run, and how.

PyTorch keeps compiled graphs on disk, keyed by their constants. So the string changes with whatever
a graph depends on: the kernel's text, smalti's version, and a gradient that the user registered.
"""

import functools
import hashlib
import json
import os
import uuid
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from smalti import _native
from smalti._call import _is_library_name
from smalti._errors import error
from smalti._kernel import Compiled, Kernel, Setting

_named: weakref.WeakValueDictionary[str, Kernel | Compiled] = weakref.WeakValueDictionary()
_names: weakref.WeakKeyDictionary[Kernel | Compiled, str] = weakref.WeakKeyDictionary()
_in_graphs: dict[str, Kernel | Compiled] = {}


@dataclass(frozen=True, eq=False)
class Request:
    kernel: str
    """A library kernel's name, or one from `name_of`."""
    options: dict[str, Any]
    """The keywords of `call` that were given, but for settings."""
    settings: dict[str, Setting] = field(default_factory=dict)
    gradient: str | None = None
    """Stands for the user's gradient, whose code PyTorch can't see."""
    version: str = _native.VERSION

    @property
    def is_from_library(self) -> bool:
        return "#" not in self.kernel

    @property
    def title(self) -> str:
        return self.kernel.partition("#")[0]

    def own_kernel(self) -> Kernel | Compiled:
        if found := _named.get(self.kernel) or _in_graphs.get(self.kernel):
            return found
        raise error(
            "unknown-kernel",
            f"this graph calls the kernel `{self.title}`, which this process hasn't been given",
            "pass the same kernel to `smalti.torch.call` once, before the graph runs",
        )

    def keep_kernel(self) -> None:
        """A graph holds only the string, and may run at any time."""
        if not self.is_from_library:
            _in_graphs.setdefault(self.kernel, self.own_kernel())

    def __str__(self) -> str:
        return _ENCODER.encode({key: value for key, value in vars(self).items() if value})

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def parse(text: str) -> "Request":
        return Request(**{"options": {}} | json.loads(text))


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


_ENCODER = json.JSONEncoder(default=_plain, sort_keys=True)


def name_of(kernel: str | Kernel | Compiled) -> str:
    """A library kernel's own name. Any other's has a digest after it."""
    if isinstance(kernel, str):
        if kernel in _native.LIBRARY:
            return kernel
        if _is_library_name(kernel):
            Kernel.library(kernel)  # Its error suggests a name.
        kernel = _load(kernel, _revision_of(kernel))
    if (name := _names.get(kernel)) is None:
        name = _names[kernel] = _fresh_name(kernel)
    # Of kernels with one text, the latest is used, so that a report shows its file.
    _named[name] = kernel
    return name


def _fresh_name(subject: Kernel | Compiled) -> str:
    if isinstance(subject, Compiled):
        kernel, text = subject.kernel, f"{subject.ptx}{subject.launch}{subject.params}"
    else:
        kernel, text = subject, str(subject) if subject._native.has_ir() else uuid.uuid4().hex
    return f"{kernel.name}#{hashlib.sha256(text.encode()).hexdigest()[:24]}"


def _revision_of(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None  # Loading it says why.
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.lru_cache(maxsize=256)
def _load(path: str, _revision: object) -> Kernel:
    return Kernel.load(path)
