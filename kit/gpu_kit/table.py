"""The text that ends a run. It stays under 12,000 characters, with the verdict last."""

from collections import Counter

from .pool import Answer
from .results import FAILURES, OUT_OF_TIME, Results, is_disagreement

STATUSES = ("ok", *FAILURES, "skipped", *OUT_OF_TIME)
MOST_DISAGREEMENTS = 10
WIDTH, LIST_CHARACTERS = 150, 8000


def describe(case: Answer) -> str:
    words = [] if case["status"] == "ok" else [f"{case['status']}:"]
    if time := case.get("time"):
        words.append(f"{time['median_ms'] * 1e3:.1f} µs,")
        if rate := time.get("teraflops"):
            words.append(f"{rate:.0f} TFLOP/s,")
        elif rate := time.get("gigabytes_per_second"):
            words.append(f"{rate:.0f} GB/s,")
    words.append(case["summary"].partition("\n")[0])
    return " ".join(words).rstrip(", ") or "ok"


def lists(results: Results) -> list[str]:
    lines = []
    for name, step in results.steps.items():
        if cases := [case for case in step["cases"] if case["listed"]]:
            lines += ["", name, *(f"  {case['name']}: {describe(case)}" for case in cases)]
    # Long messages are what would push it over, so lines are cut until all fit.
    widths = range(WIDTH, 0, -5)
    fitting = (it for it in widths if sum(len(line[:it]) + 1 for line in lines) <= LIST_CHARACTERS)
    width = next(fitting)
    return [line[:width] for line in lines]


def counts(results: Results) -> list[str]:
    lines = [f"{'smalti':<11}" + "".join(f"{status:>11}" for status in STATUSES)]
    for name, step in results.steps.items():
        found = Counter(case["status"] for case in step["cases"] if case["role"] == "smalti")
        lines.append(f"{name:<11}" + "".join(f"{found[status] or '-':>11}" for status in STATUSES))
    return lines


def table(results: Results) -> str:
    wrong = [(step, case) for step, case in results.cases() if is_disagreement(case)]
    first = [f"  {step}, {case['name']}: {describe(case)}"[:WIDTH] for step, case in wrong]
    device = results.data["device"]
    lines = [
        *lists(results),
        *(["", "disagreements", *first[:MOST_DISAGREEMENTS]] if wrong else []),
        "",
        *counts(results),
        "",
        f"Disagreements: {len(wrong)}, on {device['name']} as {device['target']}.",
        *(" ".join(gap.split())[:WIDTH] for gap in results.gaps()),
    ]
    if not results.data["measured"]:
        lines.append("Not measured: the stand-in driver is not a GPU, so there are no times.")
    return "\n".join(lines)
