"""Runs a sample of a Triton library's own tests, unedited, on the simulator with its checks on.

CHECKOUT is one of linkedin/Liger-Kernel or of fla-org/flash-linear-attention on GitHub. It is only read.
Each test function stands for its smallest case, by the product of its whole-number parameters. A file's
functions are tried in the order of their names' hashes, until enough have launched a kernel or failed.
The status is 1 if a value is wrong.
"""

import argparse
import json
import os
import sys
import warnings
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import pytest
import triton

import smalti.torch

from . import sample
from .verdicts import COUNTED, Kind, Verdict, judge

# By its package's folder: the folders of a library's tests, and the names of those for other compilers.
SUITES = {
    "src/liger_kernel": (["test/transformers", "test/chunked_loss"], ["cute", "cutile"]),
    "fla": (["tests/ops", "tests/modules"], ["tilelang"]),
}


class Sampler:
    """A plugin that takes the place of pytest's loop over the tests."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self.verdicts, self.broken = args, list[Verdict](), list[str]()
        lines = args.record.read_text().splitlines() if args.record and args.record.exists() else []
        recorded = [Verdict(**json.loads(line)) for line in lines]
        self._recorded = {verdict.test: verdict for verdict in recorded}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.broken += [report.nodeid] if report.failed else []

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # It hashes Triton's whole library, which each forked test would do again.
        triton.runtime.cache.triton_key()
        for cases in sample.candidates(session.items, self._args.largest).values():
            wanted = self._args.per_file
            for case in cases:
                self.verdicts.append(verdict := self._verdict(case))
                wanted -= verdict.kind in COUNTED
                if not wanted:
                    break
        return True

    def _verdict(self, case: pytest.Item) -> Verdict:
        known = self._recorded.get(case.nodeid)
        if known and known.kind not in self._args.again:
            return known
        verdict = judge(case, self._args.seconds)
        print(f"{verdict.kind}, {verdict.seconds} s: {case.nodeid}", file=sys.stderr, flush=True)
        if self._args.record:
            with self._args.record.open("a") as record:
                print(json.dumps(asdict(verdict)), file=record)
        return verdict


def parse() -> tuple[argparse.Namespace, str]:
    parser = argparse.ArgumentParser(prog="scripts/check-triton", description=__doc__)
    add = parser.add_argument
    add("checkout", metavar="CHECKOUT", type=Path)
    add("tests", metavar="TEST", nargs="*", help="files or tests of the checkout (default: all)")
    add("--target", default="sm_90a")
    add("--per-file", type=int, default=2, help="functions to count in each file (default: 2)")
    add("--largest", type=int, default=1 << 22, help="the most that a case's size may be")
    add("--seconds", type=int, default=120, help="of CPU time for each test (default: 120)")
    add("--record", type=lambda it: Path(it).resolve(), help="keeps each full report, and resumes")
    add("--again", action="append", default=[], choices=list(Kind), help="recorded, but run again")
    args = parser.parse_intermixed_args()
    for package in SUITES:
        if (args.checkout / package).is_dir():
            return args, package
    parser.error(f"{args.checkout} has neither {' nor '.join(SUITES)}")


def main() -> int:
    args, package = parse()
    folders, others = SUITES[package]
    os.chdir(args.checkout)
    sys.path[:0] = [os.getcwd(), str(Path(package).parent.resolve())]
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    smalti.torch.install(args.target)
    sampler = Sampler(args)
    flags = ["-p", "no:cacheprovider", "-qq", "--tb=short", "--no-summary", "-o", "addopts="]
    flags += ["-o", "log_cli=false"]
    flags += [f"--ignore-glob=*/test_*{name}*" for name in others]
    pytest.main([*flags, *(args.tests or folders)], plugins=[sampler])

    print("| Test | Verdict | Detail |\n|---|---|---|")
    for file in sampler.broken:
        print(f"| {file} | not collected | |")
    for verdict in sampler.verdicts:
        if verdict.kind in COUNTED and (verdict.kind != Kind.PASSED or verdict.detail):
            print(f"| {verdict.test} | {verdict.kind} | {verdict.detail[:160]} |")
    counts = Counter(verdict.kind for verdict in sampler.verdicts)
    counted = [verdict for verdict in sampler.verdicts if verdict.kind in COUNTED]
    files = {verdict.test.partition("::")[0] for verdict in counted}
    print(f"\n{len(counted)} tests of {len(files)} files:", end=" ")
    print(", ".join(f"{counts[kind]} {kind}" for kind in COUNTED))
    print("Not counted:", ", ".join(f"{counts[it]} {it}" for it in Kind if it not in COUNTED))
    launches, seconds = sum(it.launches for it in counted), sum(it.seconds for it in counted)
    print(f"{launches} launches, in {seconds:.0f} s of CPU time")
    return int(bool(counts[Kind.WRONG]) or not counted)


if __name__ == "__main__":
    sys.exit(main())
