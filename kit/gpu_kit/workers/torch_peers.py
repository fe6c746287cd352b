"""Checks and times a matmul or an attention by PyTorch, Triton or FlashAttention-3.

`scripts/check-peers` tries all of it that a machine with no GPU can.
"""

import functools
import importlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..pool import Answer
from .serve import RUNS, SETS, NoCuda, Skipped, figures, serve

BATCH = 10
# At least twice any GPU's L2.
BALLAST_BYTES = 256 << 20

Run = Callable[[], Any]


def triton_call(request: Answer, inputs: list[Any]) -> tuple[Any, tuple[int, int], list[Any], Any]:
    """The kernel, its grid, its arguments, and the tensor that it fills."""
    import torch
    import triton_kernels
    from triton.tools.tensor_descriptor import TensorDescriptor

    (bm, bn, bk), size = request["tile"], inputs[0].shape[-2]
    has_tma, output = request["by"] == "tma", torch.full_like(inputs[0], torch.nan)
    if request["kernel"] == "matmul":
        tiles = (size // bm) * (size // bn)
        # The one with TMA is persistent, for 132 multiprocessors.
        grid, blocks = (132 if has_tma else tiles, 1), [[bm, bk], [bk, bn], [bm, bn]]
    else:
        grid, blocks = (size // bm, output.shape[1]), [[bm, bk], [bn, bk], [bn, bk], [bm, bk]]
    arrays = [it.view(-1, it.shape[-1]) for it in (*inputs, output)]
    if has_tma:
        arrays = list(map(TensorDescriptor.from_tensor, arrays, blocks))
    kernel = getattr(triton_kernels, f"{request['kernel']}_by_{request['by']}")
    return kernel, grid, [*arrays, size, bm, bn, bk], output


def triton_options(request: Answer) -> dict[str, int]:
    return {"num_warps": request["warps"], "num_stages": request["stages"]}


def bind_triton(request: Answer, inputs: list[Any]) -> Run:
    if request["kernel"] == "matmul" and len(inputs[0]) % (8 * request["tile"][0]):
        raise Skipped("it takes rows of tiles eight at a time")
    kernel, grid, arguments, output = triton_call(request, inputs)

    def run() -> Any:
        kernel[grid](*arguments, **triton_options(request))
        return output

    return run


def bind(request: Answer, inputs: list[Any]) -> Run:
    """A run on these tensors, which gives its result with the reference's axes."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    if request["peer"] == "Triton":
        return bind_triton(request, inputs)
    if request["peer"] == "FlashAttention-3":
        try:
            flash = importlib.import_module("flash_attn_interface")
        except ModuleNotFoundError:
            flash = importlib.import_module("flash_attn_3.flash_attn_interface")
        turned = [it.transpose(1, 2).contiguous() for it in inputs]
        return lambda: flash.flash_attn_func(*turned, causal=request["causal"]).transpose(1, 2)
    if request["kernel"] == "matmul":
        return functools.partial(torch.matmul, *inputs, out=torch.full_like(inputs[0], torch.nan))

    is_grouped = inputs[0].shape[1] != inputs[1].shape[1]

    def attend() -> Any:
        with sdpa_kernel(getattr(SDPBackend, request["backend"])):
            sdpa = torch.nn.functional.scaled_dot_product_attention
            return sdpa(*inputs, is_causal=request["causal"], enable_gqa=is_grouped)

    return attend


def time_by_events(runs: Sequence[Run]) -> list[float]:
    """As `smalti bench` does: in batches behind ballast, which hides the host's work on a launch."""
    import torch

    def record() -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    ballast = torch.empty(BALLAST_BYTES, dtype=torch.uint8, device="cuda")
    turns, fills = itertools.cycle(runs), 4
    times: list[float] = []
    while len(times) < RUNS:
        for _ in range(fills):
            ballast.zero_()
        gate, events = record(), []
        next(turns)()  # This one pays for writing the ballast back from L2.
        for run in itertools.islice(turns, BATCH):
            before = record()
            run()
            events.append((before, record()))
        was_ahead = not gate.query()
        torch.cuda.synchronize()
        if was_ahead or fills == 512:
            times += [before.elapsed_time(after) for before, after in events]
        else:
            fills *= 2
    return times


@functools.lru_cache(maxsize=1)
def problem(
    kernel: str, shape: tuple[int, ...], causal: bool
) -> tuple[list[Any], Callable[[Any], float], float]:
    """The inputs, a check of a result, and the operations. A peer's first and last heads are checked."""
    from . import references

    inputs = references.normal(kernel, *[shape] * (2 if kernel == "matmul" else 3))
    if kernel == "matmul":
        parts: dict[Any, Any] = {...: references.product(*inputs)}
        operations = 2 * shape[0] ** 3
    else:
        q, k, v = references.wide(*inputs)
        q /= shape[-1] ** 0.5
        heads = [(0, 0), (0, shape[1] - 1)]
        parts = {at: references.attention(q[at], k[at], v[at], causal) for at in heads}
        operations = (2 if causal else 4) * math.prod(shape) * shape[2]

    def check(found: Any) -> float:
        return max(references.check(found[at], expected) for at, expected in parts.items())

    return inputs, check, operations


def start_cuda(request: Answer) -> None:
    import torch

    try:
        torch.cuda.init()  # Unlike `is_available`, it says why not.
    except (RuntimeError, AssertionError) as error:
        kind = NoCuda if request["measured"] else Skipped
        raise kind(f"PyTorch can't start CUDA: {error}") from error


def answer(request: Answer) -> Answer:
    start_cuda(request)
    return measure(request, "cuda")


def measure(request: Answer, device: str) -> Answer:
    import torch

    inputs, check, operations = problem(
        request["kernel"], tuple(request["shape"]), request["causal"]
    )
    runs = [bind(request, [torch.tensor(it, device=device) for it in inputs]) for _ in range(SETS)]
    found = {"worst_row": check(runs[0]().cpu().numpy())}
    if not request["measured"]:
        return found
    return found | {"time": figures(time_by_events(runs), operations)}


if __name__ == "__main__":
    serve(answer)
