"""The PTX manual's bounds on the error of approximate instructions."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Bound:
    """The largest of these that applies."""

    ulps: float = 0
    relative: float = 0
    absolute: float = 0


# Those of `sin` and `cos` are for arguments within two turns of zero.
F32_BOUNDS = {
    "div": Bound(ulps=2),
    "rcp": Bound(ulps=1),
    "ex2": Bound(ulps=2),
    "sqrt": Bound(relative=2**-23),
    "rsqrt": Bound(relative=2**-22.9),
    "tanh": Bound(relative=2**-11),
    "lg2": Bound(relative=2**-22, absolute=2**-22),
    "sin": Bound(absolute=2**-20.5),
    "cos": Bound(absolute=2**-20.5),
}


def approximations(ptx: str) -> list[str]:
    code = re.sub("//.*", "", ptx)
    return sorted(set(re.findall(r"\b\w+\.(?:approx|full)\.[\w.]+", code)))


def share_of_bound(opcode: str, got: NDArray[Any], want: NDArray[Any]) -> float | None:
    """The largest difference between two arrays of results, where 1 is the manual's bound.

    None if the manual gives no bound. The simulator's result stands for the exact one.
    """
    bound = F32_BOUNDS.get(opcode.partition(".")[0])
    if bound is None or not opcode.endswith(".f32") or want.nbytes % 4:
        return None
    differs = got.view(np.uint32) != want.view(np.uint32)
    ours, theirs = got.view(np.float32)[differs], want.view(np.float32)[differs]
    if not (np.isfinite(ours) & np.isfinite(theirs)).all():
        return float("inf")
    size = np.abs(ours).astype(np.float64)
    allowed = np.maximum(bound.ulps * np.spacing(np.abs(ours)), bound.relative * size)
    allowed = np.maximum(allowed, max(bound.absolute, np.finfo(np.float64).tiny))
    with np.errstate(over="ignore"):
        return float((np.abs(ours.astype(np.float64) - theirs) / allowed).max(initial=0))
