"""Counts the dot products recorded on GPUs that the simulator reproduces bit for bit.

CHECKOUT is one of north-numerical-computing/MATLAB-tensor-core on GitHub, by Faizan A. Khattak and
Mantas Mikaitis. The status is 1 if `--numerics hardware` gets any of them wrong.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .dots import Form, simulate

# The V100 is left out: the simulator has none of its MMA instructions.
TARGETS = {
    "A100": "sm_80",
    "A2": "sm_86",
    "Ada": "sm_89",
    "L40S": "sm_89",
    "H100": "sm_90a",
    "H200": "sm_90a",
    "B200": "sm_100a",
}
TYPES = {
    "fp32": "f32",
    "fp16": "f16",
    "bf16": "bf16",
    "tf32": "tf32",
    "E4M3": "e4m3",
    "E5M2": "e5m2",
}
ASYNCHRONOUS = {"sm_90a": "wgmma", "sm_100a": "tcgen05.mma"}


def read(path: Path, base: int) -> NDArray[np.float32]:
    lines = path.read_text().splitlines()
    words = [[int(word, base) for word in line.split()] for line in lines]
    return np.array(words, np.uint32).view(np.float32)


def instructions(target: str, factor: str, result: str) -> list[tuple[str, str]]:
    """Those that should reproduce a set, each with what the set says of it."""
    is_fp8 = factor in ("e4m3", "e5m2")
    if is_fp8 and (target, result) == ("sm_90a", "f32"):
        return [("wgmma", "recorded")]
    if is_fp8 or target not in ASYNCHRONOUS:
        return [("mma.sync", "recorded")]
    return [("mma.sync", "recorded"), (ASYNCHRONOUS[target], "inferred")]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-recordings", description=__doc__)
    parser.add_argument("checkout", metavar="CHECKOUT", type=Path)
    parser.add_argument("--smalti", default="smalti", help="the command to test")
    args = parser.parse_args()

    totals: dict[str, Counter[str]] = {"recorded": Counter(), "inferred": Counter()}
    print("| GPU | Factors | Result | Instruction | Products | `hardware` | `fma` |")
    print("|---|---|---|---|---|---|---|")
    for gpu, target in TARGETS.items():
        paths = sorted(args.checkout.glob(f"model_validation/{gpu}/*/d_{gpu}_*.txt"))
        if not paths:
            parser.error(f"{args.checkout} has no recordings in model_validation/{gpu}")
        for path in paths:
            folder = path.parent
            factor, result = TYPES[folder.name], TYPES[path.stem.rpartition("_")[2]]
            a, b = (read(folder / f"{it}_{gpu}_{folder.name}.txt", 16) for it in "ab")
            c, d = read(folder / f"c_{gpu}_fp32.txt", 2).ravel(), read(path, 2).ravel()
            for instruction, evidence in instructions(target, factor, result):
                # The recordings of wgmma started from zero, whatever their `c` holds.
                start = np.zeros_like(c) if (instruction, evidence) == ("wgmma", "recorded") else c
                form, counts = Form(target, instruction, factor, result), {"all": len(d)}
                for numerics in ("hardware", "fma"):
                    got = simulate(args.smalti, form, numerics, a, b, start)
                    counts[numerics] = int((got.view(np.uint32) == d.view(np.uint32)).sum())
                totals[evidence].update(counts, sets=1)
                cells = [gpu, factor, result, f"{instruction}, {evidence}", *counts.values()]
                print("|", " | ".join(map(str, cells)), "|", flush=True)
    print()
    for evidence, total in totals.items():
        print(
            f"Through the {evidence} instruction: {total['hardware']:,} of {total['all']:,} match, "
            f"in {total['sets']} sets. With `fma`, {total['fma']:,} do."
        )
    return int(any(total["hardware"] != total["all"] for total in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
