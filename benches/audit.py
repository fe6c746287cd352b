"""Looks for spills, serialised MMAs, bank conflicts and pedantic warnings in the library's kernels.

    python benches/audit.py [--target T]...

The shapes of models are assembled at full size. They are too large to simulate, so a small problem is
simulated for each tile that `matmul` chooses among, and for each form of the other kernels.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import sass
from floors import compile_problem
from tables import table

sys.path.append(str(Path(__file__).parents[1] / "kit"))
from gpu_kit.shapes import Problem, other_layouts, problems

TARGETS = "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120a"
FAULTS = SPILLS, SERIALISED, CONFLICTS, REPORTED = (
    "Spill",
    "Have serialised MMAs",
    "Have bank conflicts in a main loop",
    "Have a fault or a warning",
)
REFUSED = "Refused"
"""A target may have no room for a tile."""


def assemble(target: str, problem: Problem) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.ptx")
        path.write_text(compile_problem(problem, target).ptx)
        log, _ = sass.ptxas(path, target)
    found = {SPILLS: " 0 bytes spill stores" not in log, SERIALISED: "serialized" in log}
    return [fault for fault, holds in found.items() if holds]


def small_problems(target: str) -> Iterator[str]:
    """As arguments of `smalti run`."""
    skinny = [(m, n) for m in (8, 16, 32) for n in (64, 128)]
    # With `mma.sync`, each of two threads takes a multiple of 16 columns.
    widths = range(64, 257, 16 if target in ("sm_90a", "sm_100a") else 32)
    for m, n in skinny + [(m, n) for m in (64, 128, 256) for n in widths]:
        tile = f"matmul --set tile_m={m} --set tile_n={n} --in a=bf16:{m}x384"
        yield f"{tile} --in b=bf16:384x{2 * n} --set splits=1 --set blocks=2"
        yield f"{tile} --in b=bf16:{n}x384 --set splits=2 --set transpose_b=true"
    for rows in 16, 512:
        yield f"matmul --in a=bf16:{rows}x256 --in b=bf16:256x513 --set blocks=2"
    for size in 64, 80, 96, 128, 192, 256:
        for queries, setting in (384, "causal=true"), (384, "causal=false"), (1, "splits=2"):
            keys = " ".join(f"--in {name}=bf16:1x1x384x{size}" for name in "kv")
            yield f"attention --in q=bf16:1x2x{queries}x{size} {keys} --set {setting}"
    for dtype, width in ("bf16", 4096), ("bf16", 50257), ("f32", 128256):
        yield f"softmax --in x={dtype}:4x{width}"
        yield f"rmsnorm --in x={dtype}:4x{width} --in w={dtype}:{width}"


def simulate(target: str, arguments: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        command = [sys.executable, "-m", "smalti", "run", *arguments.split(), "--target", target]
        command += ["--pedantic", "--json", "--report", str(page)]
        result = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
        if any(it["kind"] == "refused" for it in result["diagnostics"]):
            return [REFUSED]
        in_loops = re.findall(r"([\d,]+) in main loops", page.read_text())
    found = {
        CONFLICTS: in_loops != ["0"],
        REPORTED: not result["ok"] or bool(result["diagnostics"]),
    }
    return [fault for fault, holds in found.items() if holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--target", action="append", choices=TARGETS)
    large, rows, notes = [*problems(), *other_layouts()], [], []
    for target in parser.parse_args().target or TARGETS:
        small = [*small_problems(target)]
        names = [it.title for it in large] + small
        with ThreadPoolExecutor(2) as pool:
            found = [*pool.map(partial(assemble, target), large)]
            found += pool.map(partial(simulate, target), small)
        counts = Counter(fault for faults in found for fault in faults)
        spills, serialised, conflicts, reported = (counts[fault] for fault in FAULTS)
        simulated = len(small) - counts[REFUSED]
        row = target, len(large), spills, serialised, simulated, conflicts, reported
        rows.append(list(map(str, row)))
        for name, faults in zip(names, found, strict=True):
            notes += [f"{target}, {name}: {it.lower()}" for it in faults if it != REFUSED]
    header = ["Target", "Assembled", SPILLS, SERIALISED, "Simulated", CONFLICTS, REPORTED]
    table("An audit of the library's kernels", header, rows)
    print(*notes, sep="\n")


if __name__ == "__main__":
    main()
