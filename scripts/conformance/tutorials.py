"""Runs the examples of Pallas's quickstarts and tutorials, which it reads from a JAX checkout."""

import ast
import contextlib
import io
import json
import linecache
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

import jax
import numpy as np

import smalti
import smalti.jax

from . import products, shims
from .harness import result_of
from .model import Result, Status

_PLATFORM = re.compile(r"\A#.*\b(GPU|TPU) (version|example)")


def run(checkout: Path, target: str, only: re.Pattern[str], full_size: bool, verbose: bool) -> bool:
    """Prints a line for each example, and gives whether none was wrong."""
    platform = "TPU" if target in smalti.TPU_TARGETS else "GPU"
    pages = tomllib.loads((Path(__file__).parent / "known/tutorials.toml").read_text())
    smalti.jax.install(target)
    products.register(is_tpu=platform == "TPU")
    products.as_the_target_adds.set_global(True)
    shims.restore_old_keywords()
    launches = shims.Launches()
    counts: Counter[Status] = Counter()
    for name, known in pages.items():
        path = checkout / "docs/pallas" / name
        if platform not in known["platforms"] or not only.search(name):
            continue
        if target in known.get("not_for", ()):
            continue
        if not path.with_suffix(".md").is_file():
            print(f"{name}: not in this checkout")
            continue
        page = _Page(known, launches, {} if full_size else known.get("smaller", {}))
        for number, text in enumerate(_cells(path)):
            if (marked := _PLATFORM.match(text)) and marked[1] != platform:
                continue
            label, result = page.run(f"<{name}, cell {number}>", text)
            if result.status != Status.NO_KERNEL:
                counts[result.status] += 1
                why = (result.detail if verbose else "") or result.reason
                print(f"{name}, {label}: {result.status}" + (f": {why}" if why else ""), flush=True)
    print(", ".join(f"{count} {status}" for status, count in counts.items()) or "No example ran.")
    return bool(counts) and not counts[Status.WRONG]


def _cells(page: Path) -> list[str]:
    """A page that has a notebook mixes cells with fragments, and only the notebook tells them apart."""
    notebook = page.with_suffix(".ipynb")
    cells = json.loads(notebook.read_text())["cells"] if notebook.is_file() else []
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    markdown = page.with_suffix(".md").read_text()
    return code or re.findall(r"^```python\n(.*?)^```", markdown, re.DOTALL | re.MULTILINE)


class _Page:
    """Its cells share their variables."""

    def __init__(
        self, known: dict[str, Any], launches: shims.Launches, smaller: dict[str, Any]
    ) -> None:
        self._known, self._launches, self._smaller = known, launches, smaller
        self._variables: dict[str, Any] = {"__name__": "tutorial"}

    def run(self, file: str, text: str) -> tuple[str, Result]:
        """The example is named after the first function that its cell defines."""
        text = re.sub(r"^%timeit ", "", text, flags=re.MULTILINE)  # Such a line runs once.
        linecache.cache[file] = len(text), None, text.splitlines(True), file
        cell = ast.parse(text)
        functions = (it.name for it in cell.body if isinstance(it, ast.FunctionDef))
        name = next(functions, file.strip("<>").rpartition(", ")[2])
        changes = self._shrink(cell)
        label = f"{name}, with {' and '.join(changes)}" if changes else name
        code = compile(cell, file, "exec")
        result = self._attempt(code, name, checks=True)
        cause = self._known.get("faults", {}).get(name)
        if cause and result.reason.startswith(cause["kind"]):
            found = f"{result.reason}; {cause['why']}"
            if cause.get("is_meant"):
                return label, Result(Status.SKIPPED, found)
            if cause.get("spoils_result"):
                # Later cells need its variables.
                with smalti.jax.use(checks=False):
                    exec(code, self._variables)  # noqa: S102
                return label, Result(Status.SKIPPED, found)
            again = self._attempt(code, name, checks=False)
            return label, Result(
                Status.UNCHECKED, found
            ) if again.status == Status.PASSED else again
        return label, result

    def _shrink(self, cell: ast.Module) -> list[str]:
        changes = []
        for statement in cell.body:
            if isinstance(statement, ast.Assign):
                names = " = ".join(map(ast.unparse, statement.targets))
                if size := self._smaller.get(names):
                    size = tuple(size) if isinstance(size, list) else size
                    statement.value = ast.copy_location(ast.Constant(size), statement.value)
                    changes.append(f"{names} = {size}")
        return changes

    def _attempt(self, code: Any, name: str, checks: bool) -> Result:
        jax.clear_caches()
        self._launches.seen = False
        try:
            with smalti.jax.use(checks=checks), contextlib.redirect_stdout(io.StringIO()):
                exec(code, self._variables)  # noqa: S102 - Running it is the point.
                if check := self._known.get("checks", {}).get(name):
                    exec(check, {"np": np, **self._variables})  # noqa: S102
        except Exception as error:  # noqa: BLE001 - An example may raise anything.
            return result_of(error)
        return Result(Status.PASSED if self._launches.seen else Status.NO_KERNEL)
