"""Runs a test file of a JAX checkout, or of a library such as tokamax, unedited, through smalti.

A case has passed if it ran a kernel through smalti and its assertions held, and is refused if a
coded diagnostic stopped it from compiling. Anything else is wrong: a fault, a wrong value, a crash
or a hang. Cases that aren't portable, skip themselves or run no kernel are counted apart. The exit
status is 1 if a case is wrong.
"""

import argparse
import os
import random
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import report
from .model import Case, Status, Suite
from .pool import Pool, StartError

_TESTS = "tests/pallas/mosaic_gpu_test.py"


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/jax-conformance", description=__doc__)
    add = parser.add_argument
    add("path", type=Path, metavar="PATH", help="a checkout of JAX, or a library's folder")
    add("--file", type=Path, default=_TESTS, help=f"a test file in PATH (default: {_TESTS})")
    add("--examples", action="store_true", help="run Mosaic GPU's examples in place of tests")
    add(
        "--tutorials", action="store_true", help="run the examples of Pallas's docs; -k picks pages"
    )
    add("--full-size", action="store_true", help="don't shrink the largest of those")
    add("--lowering", choices=["smalti", "mosaic"], default="smalti", help="of Pallas kernels")
    add("-k", type=_pattern, default="", metavar="REGEX", help="only matches of Class.test_name")
    add("--sample", type=_positive, metavar="N", help="at most N cases of each test function")
    add("--jobs", type=_positive, default=os.cpu_count() or 1, metavar="N", help="processes")
    add("--time-limit", type=_positive, default=120, metavar="SECONDS", help="for each case")
    add("--target", default="sm_90a", help="a GPU or a TPU, but TCGen05 classes get sm_100a")
    add("--written-for", metavar="TARGET", help="the device that the tests are told of, if another")
    add(
        "--devices",
        type=_positive,
        metavar="N",
        help="CPU devices (default: 1, or 4 for tutorials)",
    )
    add("--draws", type=_positive, metavar="N", help="at most N of Hypothesis's examples in a case")
    add("--results", type=Path, metavar="FILE.json", help="save each result, with its traceback")
    add("--only-failed", action="store_true", help="rerun and update the file's refused and wrong")
    add("-v", "--verbose", action="store_true", help="print one whole error for each reason")
    options = parser.parse_args()
    if not options.tutorials and not (options.path / options.file).is_file():
        parser.error(f"there is no file {options.path / options.file}")
    if options.only_failed and not (options.results and options.results.is_file()):
        parser.error("--only-failed needs the --results file of an earlier run")
    return options


def _run(pool: Pool, cases: Sequence[Case], time_limit: int, results: report.Results) -> None:
    for case, result in pool.run(cases, time_limit):
        results[case] = result
        if len(results) % 200 == 0:
            counts = Counter(result.status for result in results.values())
            print("So far:", ", ".join(f"{counts[s]} {s}" for s in Status), file=sys.stderr)


def _samples(cases: Sequence[Case], size: int, results: report.Results) -> Iterator[list[Case]]:
    """Batches to run, until each function has `size` results in `results` that aren't skips."""
    functions = defaultdict(list)
    for case in cases:
        functions[case.suite.replace("WG", ""), case.function].append(case)
    for (_, function), group in functions.items():
        # The same order every time. A fixed stride would keep meeting one value of a parameter.
        random.Random(function).shuffle(group)

    def still_to_run(group: list[Case]) -> list[Case]:
        usable = [c for c in group if c not in results or results[c].status != Status.SKIPPED]
        return [case for case in usable[:size] if case not in results]

    while batch := [case for group in functions.values() for case in still_to_run(group)]:
        yield batch


def main() -> int:
    options = _parse_options()
    os.environ["JAX_NUM_CPU_DEVICES"] = str(options.devices or (4 if options.tutorials else 1))
    if options.examples:
        from . import examples  # Only here does this process need JAX.

        examples.run(options.path, options.verbose)
        return 0
    if options.tutorials:
        os.environ["JAX_PLATFORMS"] = "cpu"
        from . import tutorials

        choices = options.target, options.k, options.full_size, options.verbose
        return int(not tutorials.run(options.path, *choices))
    fresh: report.Results = {}
    interrupted = False
    checkout = options.path.resolve()
    suite = Suite(
        checkout,
        checkout / options.file,
        options.target,
        options.lowering,
        options.written_for,
        options.draws,
    )
    with Pool(suite, options.jobs) as pool:
        cases = pool.cases()
        chosen = [case for case in cases if not case.not_portable and options.k.search(case.name)]
        earlier = report.load(options.results, cases) if options.only_failed else {}
        if options.only_failed:
            failed = {c for c, r in earlier.items() if r.status in (Status.REFUSED, Status.WRONG)}
            chosen = [case for case in chosen if case in failed]
        try:
            for batch in _samples(chosen, options.sample, fresh) if options.sample else [chosen]:
                _run(pool, batch, options.time_limit, fresh)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            if options.results:
                report.save(options.results, earlier | fresh)
    if options.verbose:
        report.print_details(fresh)
    if kept := len(earlier.keys() - fresh.keys()):
        print(f"{kept} of these results are from earlier runs.\n")
    results = earlier | fresh
    report.print_summary(cases, results)
    return 130 if interrupted else any(r.status == Status.WRONG for r in results.values())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except StartError as error:
        print(f"error: the tests could not be loaded:\n{error}", file=sys.stderr)
        sys.exit(2)
