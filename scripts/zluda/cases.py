"""Pairs each PTX file of a checkout with the arrays that `mod.rs` gives it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from . import rust
from .rust import NotUnderstood

FOLDER = "ptx/src/test/spirv_run"
# For each macro: how many arrays it takes, and the threads that ZLUDA launches.
MACROS = {"test_ptx": (2, 1), "test_ptx_with_32": (2, 1), "test_ptx_warp": (1, 64)}


@dataclass(frozen=True)
class Answer:
    """A launch of one block, with the output that it must give."""

    threads: int
    input: NDArray[Any] | None
    output: NDArray[Any]


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    # The macro that names it, and the arguments after the name.
    call: tuple[str, str] | None

    def answer(self) -> Answer | None:
        """None if ZLUDA only compiles the file, or doesn't use it."""
        if not self.path.is_file():
            raise NotUnderstood("`mod.rs` names it, but there is no such file")
        if self.call is None or not self.call[1].strip():
            return None
        macro, arguments = self.call
        if macro not in MACROS:
            raise NotUnderstood(f"`{macro}!` is unknown")
        count, threads = MACROS[macro]
        found = re.fullmatch(r"\s*,\s*\[([^][]*)\]" * count + r"[\s,]*", arguments)
        if not found:
            raise NotUnderstood(f"`{macro}!` needs {count} array literals")
        *inputs, output = map(rust.array, found.groups())
        return Answer(threads, next(iter(inputs), None), output)


def _calls(text: str) -> dict[str, tuple[str, str]]:
    calls = re.findall(r"^\s*(test_ptx\w*)!\(\s*(\w+)(.*?)\);", text, re.MULTILINE | re.DOTALL)
    return {name: (macro, arguments) for macro, name, arguments in calls}


def read_cases(checkout: Path) -> list[Case]:
    folder = checkout / FOLDER
    text = (folder / "mod.rs").read_text()
    # A few calls are commented out for faults of ZLUDA's own tools, and their answers still hold.
    comments = "\n".join(re.findall(r"^//(.*)", text, re.MULTILINE))
    calls = _calls(comments) | _calls(re.sub("//.*", "", text))
    paths = {*folder.rglob("*.ptx"), *(folder / f"{name}.ptx" for name in calls)}
    return [
        Case(str(path.relative_to(folder).with_suffix("")), path, calls.get(path.stem))
        for path in sorted(paths)
    ]
