"""Compiles CUDA kernels with nvcc."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from .case import Argument, Case, Compiled, Fault, param
from .ptx import compact, only_entry, run_tool, without_debug_names

SOURCES = Path(__file__).parent / "cuda"


@cache
def _nvcc(name: str, text: str, target: str, twin: str, line_info: bool) -> str:
    flags = [f"-arch={target}", "-std=c++20", "-ptx", f"-I{SOURCES}", f'-DCHOSEN_TWIN="{twin}"']
    if line_info:
        flags.append("-lineinfo")
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / name).write_text(text)
        run_tool("nvcc", *flags, name, "-o", "kernel.ptx", cwd=Path(folder))
        return (Path(folder) / "kernel.ptx").read_text()


@dataclass(frozen=True)
class Cuda:
    """One kernel of a file in `cuda/`, or of generated `text`."""

    file: str
    entry: str
    target: str
    block: Sequence[int] = (128,)
    cluster: int = 1
    dynamic_shared_bytes: int = 0
    # The name for which `TWIN(name)` is true in the source.
    twin: str = ""
    text: str | None = None

    def source(self) -> tuple[str, str]:
        return self.file, self.text or (SOURCES / self.file).read_text()

    def compile(self, arguments: Sequence[Argument], line_info: bool) -> Compiled:
        name, text = self.source()
        if self.twin and f"TWIN({self.twin})" not in text:
            raise RuntimeError(f"{name} has no TWIN({self.twin})")
        module = _nvcc(name, text, self.target, self.twin, line_info)
        ptx = compact(without_debug_names(only_entry(module, self.entry)))
        if ptx.count(".entry ") != 1:
            raise RuntimeError(f"could not take {self.entry} alone from {name}")
        params = [param(argument) for argument in arguments]
        return Compiled(
            ptx, self.entry, self.block, self.cluster, self.dynamic_shared_bytes, params
        )


def with_twins(case: Case, **faults: Fault) -> list[Case]:
    """A CUDA case, then its twin for each `TWIN(name)` in `faults`."""
    kernel: Any = case.kernel
    _, text = kernel.source()
    twins = [
        case.twin(name, fault, kernel=replace(kernel, twin=name), blame=f"blamed: {name}\n" in text)
        for name, fault in faults.items()
    ]
    return [case, *twins]
