"""Says what became of a case."""

from dataclasses import dataclass, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .bounds import approximations, share_of_bound
from .cases import Answer, Case
from .rust import NotUnderstood
from .simulate import Failure, simulate


class Kind(StrEnum):
    RIGHT = "right"
    APPROXIMATE = "approximate"
    REFUSED = "refused"
    TRUE_FAULT = "true fault"
    NO_ANSWER = "no answer"
    WRONG = "wrong"
    UNEXPLAINED_FAULT = "unexplained fault"
    UNEXPLAINED_REFUSAL = "unexplained refusal"
    NOT_UNDERSTOOD = "not understood"


FAILING = {Kind.WRONG, Kind.UNEXPLAINED_FAULT, Kind.UNEXPLAINED_REFUSAL, Kind.NOT_UNDERSTOOD}

# The simulator can't parse the PTX, finds it invalid, doesn't model it, or its target lacks it.
REFUSALS = {"E0601", "E0602", "E0603", "E0604"}
# One calls a function with no body, and ptxas refuses the others. The folder `32` has 32-bit addresses.
MAY_BE_REFUSED = ("extern_func", "vector8_extract", "vote_ballot_nosync", "32/*")


@dataclass(frozen=True)
class Defect:
    """A fault that a case really has, and a launch that avoids it and must give the answer."""

    code: str
    reason: str
    threads: int
    checks: bool = True


DEFECTS = {
    "ldmatrix": Defect("E0720", "the second warp reads past the end of a table", 32),
    "ldmatrix_trans": Defect(
        "E0701", "no `bar.warp.sync` orders a store before other lanes' `ldmatrix`", 64, False
    ),
    "mma_m16n8k16_f32_bf16_bf16_f32_2x": Defect(
        "E0720", "the second warp writes past the end of the output", 32
    ),
}
# For running a file that has no answer.
BLANK = Answer(1, np.zeros(16, np.uint64), np.zeros(16, np.uint64))


def judge(smalti: str, case: Case) -> tuple[Kind, str]:
    try:
        answer = case.answer()
    except NotUnderstood as problem:
        return Kind.NOT_UNDERSTOOD, str(problem)
    ptx = case.path.read_text()
    outcome = simulate(smalti, ptx, case.path.stem, answer or BLANK)
    if not isinstance(outcome, Failure):
        return _compare(ptx, outcome, answer.output) if answer else (Kind.NO_ANSWER, "it runs")
    report = f"{outcome.code}: {outcome.message}"
    if outcome.code in REFUSALS:
        is_known = any(fnmatchcase(case.name, pattern) for pattern in MAY_BE_REFUSED)
        return Kind.REFUSED if is_known else Kind.UNEXPLAINED_REFUSAL, report
    if outcome.kind in ("refused", "usage", "file"):
        return Kind.NOT_UNDERSTOOD, f"the launch doesn't fit. {report}"
    if answer is None:
        # `trap` or a failed assertion, which such a file may well exist to compile.
        return Kind.NO_ANSWER if outcome.code == "E0750" else Kind.UNEXPLAINED_FAULT, report
    defect = DEFECTS.get(case.name)
    if defect is None or defect.code != outcome.code:
        return Kind.UNEXPLAINED_FAULT, report
    launch = replace(answer, threads=defect.threads)
    again = simulate(smalti, ptx, case.path.stem, launch, defect.checks)
    how = f"with {defect.threads} threads" + ("" if defect.checks else " and checks off")
    if isinstance(again, Failure):
        return Kind.UNEXPLAINED_FAULT, f"{how}, {again.message}"
    kind, detail = _compare(ptx, again, answer.output)
    if kind != Kind.RIGHT:
        return kind, f"{how}, {detail}"
    return Kind.TRUE_FAULT, f"{report}. True: {defect.reason}. Right {how}"


def _compare(ptx: str, got: NDArray[Any], want: NDArray[Any]) -> tuple[Kind, str]:
    opcodes, bits = approximations(ptx), f"u{want.itemsize}"
    differing = np.flatnonzero(got.view(bits) != want.view(bits))
    if not differing.size:
        detail = f"`{'`, `'.join(opcodes)}`: equal at this input"
        return (Kind.APPROXIMATE, detail) if opcodes else (Kind.RIGHT, "")
    first = differing[0]
    detail = f"{differing.size} of {want.size} differ: {got[first]} at {first}, not {want[first]}"
    share = share_of_bound(opcodes[0], got, want) if len(opcodes) == 1 else None
    if share is None:
        return Kind.WRONG, detail
    detail = f"`{opcodes[0]}`: {detail}, by {share:.2g} times the manual's bound"
    return Kind.APPROXIMATE if share <= 1 else Kind.WRONG, detail
