"""Which of a suite's tests are run. The rule looks only at names and parameters."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable

import pytest


def _factor(value: object) -> int:
    """A rising list is taken for the ends of sequences, and any other for a shape."""
    if isinstance(value, int):
        return max(value, 1)
    if not isinstance(value, (list, tuple)):
        return 1
    factors = [_factor(item) for item in value]
    return max(factors, default=1) if value and value[0] == 0 else math.prod(factors)


def size(case: pytest.Item) -> int:
    """The product of its whole-number parameters."""
    parameters = case.callspec.params if hasattr(case, "callspec") else {}
    return math.prod(map(_factor, parameters.values()))


def _digest(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()


def candidates(cases: Iterable[pytest.Item], largest: int) -> dict[str, list[pytest.Item]]:
    """For each file, the smallest case of each test function, in the order of the functions' hashes."""
    functions = defaultdict(list)
    for case in cases:
        functions[case.nodeid.partition("[")[0]].append(case)
    files = defaultdict(list)
    for name in sorted(functions, key=_digest):
        smallest = min(functions[name], key=lambda case: (size(case), _digest(case.nodeid)))
        if size(smallest) <= largest:
            files[name.partition("::")[0]].append(smallest)
    return dict(sorted(files.items()))
