"""Runs ZLUDA's PTX cases on the simulator, and counts those that are right, refused and wrong.

CHECKOUT is one of vosen/ZLUDA on GitHub. It is only read. The status is 1 if a case is wrong, has
a fault that isn't known to be true, or can't be understood.
"""

import argparse
import shutil
import sys
from collections import Counter
from pathlib import Path

from .cases import FOLDER, read_cases
from .verdicts import FAILING, Kind, judge


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-zluda", description=__doc__)
    parser.add_argument("checkout", metavar="CHECKOUT", type=Path)
    parser.add_argument("--smalti", default="smalti", help="the command to test")
    args = parser.parse_args()
    if not (args.checkout / FOLDER / "mod.rs").is_file():
        parser.error(f"{args.checkout} has no {FOLDER}/mod.rs")
    if not shutil.which(args.smalti):
        parser.error(f"can't run {args.smalti}: name the command with --smalti")
    cases = read_cases(args.checkout)
    if not any(case.call for case in cases):
        parser.error(f"{FOLDER}/mod.rs names no case")

    counts: Counter[Kind] = Counter()
    print("| Case | Verdict | Detail |")
    print("|---|---|---|")
    for case in cases:
        kind, detail = judge(args.smalti, case)
        counts[kind] += 1
        if kind != Kind.RIGHT:
            print(f"| {case.name} | {kind} | {detail} |", flush=True)
    print(f"\n{len(cases)} cases:", ", ".join(f"{counts[kind]} {kind}" for kind in Kind))
    return int(any(counts[kind] for kind in FAILING))


if __name__ == "__main__":
    sys.exit(main())
