"""Trims, edits and assembles PTX text."""

import os
import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from .case import Edit

TOOLS = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13" / "bin"


def run_tool(name: str, *arguments: str, cwd: Path | None = None) -> str:
    done = subprocess.run(
        [TOOLS / name, *arguments], cwd=cwd, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"{name} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def assemble(ptx: str) -> None:
    """Raises unless ptxas accepts the text."""
    target = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)[0]
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as file:
        file.write(ptx)
        file.flush()
        run_tool("ptxas", f"-arch={target}", "-O1", "-o", os.devnull, file.name)


def compact(ptx: str) -> str:
    """Drops comments, blank lines, indentation, and the folders and dates of `.file` names."""
    ptx = re.sub(r'(\.file\s+\d+\s+")[^"]*/([^"/]*").*', r"\1\2", ptx)
    lines = (" ".join(line.split("//")[0].split()) for line in ptx.splitlines())
    return "".join(f"{line}\n" for line in lines if line)


def without_dwarf(ptx: str) -> str:
    """Drops the debug sections, which spell out local paths, and what refers to them."""
    ptx = re.sub(r"\.section\s+\.debug_\w+\s*\{.*?\}", "", ptx, flags=re.DOTALL)
    ptx = re.sub(r"^\$L__(tmp|func_begin|func_end)\d+:", "", ptx, flags=re.MULTILINE)
    return re.sub(r", function_name .*", "", ptx)


def without_debug_names(ptx: str) -> str:
    """Empties nvcc's names of inlined functions, which hold a hash of the source's path."""
    return re.sub(r"(\$L__info_string\d+:\n)(\.b8 .*\n)+", r"\1.b8 0\n", ptx)


def _end_of_body(ptx: str, start: int) -> int:
    depth = 0
    for brace in re.finditer("[{}]", ptx[start:]):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return start + brace.end()
    raise RuntimeError("a kernel's body never ends")


def only_entry(ptx: str, entry: str) -> str:
    """Drops nvcc's other kernels, and the module's variables that only they use."""
    while other := re.search(rf"\.visible \.entry (?!{entry}\()", ptx):
        ptx = ptx[: other.start()] + ptx[_end_of_body(ptx, other.start()) :]

    def keep_if_used(found: re.Match[str]) -> str:
        return found[0] if ptx.count(found[1]) > 1 else ""

    variable = r"^\.(?:extern \.shared|global|const) .*? (\w+)\[\d*\].*;$"
    return re.sub(variable, keep_if_used, ptx, flags=re.MULTILINE)


def substitute(pattern: str, replacement: str, only: int | None = None) -> Edit:
    """Replaces every match, or the one at index `only`."""

    def edit(ptx: str) -> str:
        matches = list(re.finditer(pattern, ptx, re.MULTILINE))
        if not matches:
            raise RuntimeError(f"nothing in the PTX matches {pattern}")
        for found in reversed(matches if only is None else [matches[only]]):
            ptx = ptx[: found.start()] + found.expand(replacement) + ptx[found.end() :]
        return ptx

    return edit


def drop(pattern: str, only: int | None = None) -> Edit:
    """Removes every line that matches, or the one at index `only`."""
    return substitute(f"^.*{pattern}.*\n", "", only)


def drop_wait(index: int) -> Edit:
    """Removes one of Triton's loops that wait on an mbarrier.

    Invalidations go too: with the wait gone, they would be a second fault.
    """
    loop = drop(r"mbarrier\.try_wait.*\n.*bra.* waitLoop", index)
    return lambda ptx: drop(r"mbarrier\.inval")(loop(ptx))
