"""Checks and times one of `shapes` by smalti's operator or by a peer, on PyTorch's tensors."""

import functools
import json
import math
import re
import zlib
from typing import Any

from ..pool import Answer
from ..shapes import Problem
from . import torch_peers
from .serve import Skipped, figures, serve
from .torch_common import check, device_for, poisoning
from .torch_peers import BALLAST_BYTES, BATCH, Run
from .watchdog import executing

BACKENDS = {"cuDNN": "CUDNN_ATTENTION", "PyTorch's FlashAttention": "FLASH_ATTENTION"}
EPS = 1e-6


def operands(problem: Problem, a: Any, b: Any) -> list[Any]:
    turns = (problem.settings.get(f"transpose_{name}") for name in "ab")
    return [it.mT if turn else it for it, turn in zip((a, b), turns, strict=True)]


def reference(problem: Problem, inputs: list[Any]) -> Any:
    """In f32, from the definitions."""
    import torch

    torch.set_float32_matmul_precision("highest")
    wide = [it.float() for it in inputs]
    if problem.kernel == "matmul":
        return torch.matmul(*operands(problem, *wide))
    if problem.kernel == "softmax":
        weights = (wide[0] - wide[0].amax(-1, keepdim=True)).exp_()
        return weights.div_(weights.sum(-1, keepdim=True))
    if problem.kernel == "rmsnorm":
        return wide[0] * (wide[0].square().mean(-1, keepdim=True) + EPS).rsqrt() * wide[1]
    # One head of keys at a time, since all the scores wouldn't fit.
    q, k, v = wide
    groups, results = q.reshape(*k.shape[:2], -1, *q.shape[2:]).flatten(0, 1), []
    for queries, keys, values in zip(groups, k.flatten(0, 1), v.flatten(0, 1), strict=True):
        scores = queries @ keys.T / math.sqrt(q.shape[-1])
        if problem.settings["causal"]:
            scores += torch.full_like(scores[0], -math.inf).triu_(1)
        results.append(scores.softmax(-1) @ values)
    return torch.stack(results).reshape(q.shape)


@functools.lru_cache(maxsize=1)
def prepare(text: str, device: str) -> tuple[Problem, list[list[Any]], Any]:
    """Also gives copies of the inputs, enough that no timed run finds its own in L2, and the result."""
    import torch

    problem = Problem(**json.loads(text))
    random = torch.Generator(device).manual_seed(zlib.crc32(text.encode()))
    options = {"generator": random, "dtype": getattr(torch, problem.dtype), "device": device}
    inputs = [torch.randn(shape, **options) for shape in problem.inputs]
    count = min(BATCH, math.ceil(BALLAST_BYTES / sum(it.nbytes for it in inputs)))
    sets = [inputs, *([it.clone() for it in inputs] for _ in range(count))]
    return problem, sets, reference(problem, inputs)


def bind(problem: Problem, by: str, inputs: list[Any]) -> Run:
    import torch

    import smalti.torch

    if by == "smalti":
        settings: dict[str, Any] = problem.settings
        return functools.partial(smalti.torch.call, problem.kernel, *inputs, **settings)
    if problem.kernel == "matmul":
        # PyTorch hands cuBLAS a transposed view as it lies, and a batch as one strided call.
        return functools.partial(torch.matmul, *operands(problem, *inputs))
    if problem.kernel == "softmax":
        return functools.partial(torch.softmax, inputs[0], -1)
    if problem.kernel == "rmsnorm":
        return functools.partial(torch.rms_norm, inputs[0], inputs[1].shape, inputs[1], EPS)
    peer = {"peer": "PyTorch", "backend": BACKENDS[by]} if by in BACKENDS else {"peer": by}
    return torch_peers.bind(peer | {"kernel": "attention"} | problem.settings, inputs)


def measure(request: Answer, device: str) -> Answer:
    problem, sets, expected = prepare(json.dumps(request["problem"]), device)
    runs, is_ours = [bind(problem, request["by"], it) for it in sets], request["by"] == "smalti"
    if is_ours:
        with poisoning():
            first = runs[0]()
    else:
        first = runs[0]()
    found = {"worst_element": check(first, expected)}
    if not request["measured"]:
        return found
    with executing(may_hang=is_ours):
        times = torch_peers.time_by_events(runs)
    # A stale counter in the workspace would show only after the first run.
    if is_ours:
        with poisoning():
            last = runs[-1]()
        check(last, expected)
    return found | {"time": figures(times, problem.operations)}


def answer(request: Answer) -> Answer:
    import torch

    device = device_for(request)
    try:
        return measure(request, device)
    except torch.OutOfMemoryError as error:
        raise Skipped("the GPU has too little memory for it") from error
    except RuntimeError as error:
        if request["by"] in BACKENDS and re.search(
            "No (available kernel|viable backend)", str(error)
        ):
            raise Skipped("this back end doesn't take the shape") from error
        raise


if __name__ == "__main__":
    serve(answer)
