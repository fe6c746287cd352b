"""Prints the custom calls that libtpu is to compile, as JSON. It needs smalti, and not libtpu."""

import base64
import json
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import tpu_cases
import tpu_operations

from smalti.jax import _tpu_call


def describe(name: str, target: str, operands: Any, results: Any, config: str) -> dict[str, Any]:
    return {
        "name": name,
        "target": target,
        "operands": [(array.dtype.name, array.shape) for array in operands],
        "results": [(array.dtype.name, array.shape) for array in results],
        "config": config,
        "is_valid": True,
    }


def ours(case: Any, target: str) -> dict[str, Any]:
    compiled = case.kernel(target).compile(target)
    operands, results = compiled._buffers()
    config = _tpu_call._config(compiled, _tpu_call.Requests())
    return describe(case.name, target, operands, results, config)


def with_body(body: bytes) -> str:
    encoded = base64.b64encode(body).decode()
    call = {"body": encoded, "serialization_format": 1, "needs_layout_passes": True}
    return json.dumps({"custom_call_config": call})


def invalid(target: str) -> dict[str, Any]:
    """jaxlib's verifiers pass this gather, but it is longer than a register."""
    case = tpu_cases.gather((8, 256), 1, 256, np.float32, "promised")
    call = tpu_operations.lower_gather(tpu_operations.take, case.inputs, 1, target)
    described = describe("too long", target, case.inputs, call.results, with_body(call.body))
    return described | {"is_valid": False}


def sweep() -> Iterator[dict[str, Any]]:
    cases = [*tpu_cases.library(), *tpu_cases.gathers()]
    for target in tpu_cases.TARGETS:
        yield invalid(target)
        yield from (ours(case, target) for case in cases)


def estimates(target: str = "tpu_v5e") -> Iterator[dict[str, Any]]:
    for case, rivals in tpu_operations.comparisons(target):
        yield ours(case, target)
        for form, call in rivals.items():
            name = f"{case.name}, {form}"
            yield describe(name, target, case.inputs, call.results, with_body(call.body))


if __name__ == "__main__":
    json.dump(list(estimates() if "--estimates" in sys.argv else sweep()), sys.stdout)
