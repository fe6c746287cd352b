"""What the workers that call `smalti.torch` have in common."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..pool import Answer
from .serve import Mismatch, Skipped
from .torch_peers import start_cuda
from .watchdog import executing

# An element may be off by this much of its own size plus its row's. bf16 rounds by up to 2⁻⁸.
TOLERANCES = {"torch.bfloat16": 2**-6, "torch.float32": 2**-14}


def device_for(request: Answer) -> str:
    """PyTorch can't use the stand-in driver, so there the kernels run on the simulator."""
    if request["measured"]:
        start_cuda(request)
    try:
        importlib.import_module("smalti.torch")
    except ImportError as error:
        if error.name != "smalti.torch._releases":
            raise
        raise Skipped(str(error)) from error
    return "cuda" if request["measured"] else "cpu"


def wait(tensor: Any) -> None:
    import torch

    if tensor.is_cuda:
        with executing():
            torch.cuda.synchronize()


@contextmanager
def poisoning() -> Iterator[None]:
    """New tensors are full of NaN, so that no result which is left in memory passes for a kernel's."""
    import torch

    # `torch.use_deterministic_algorithms` would spend seconds importing the compiler.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def check(found: Any, expected: Any) -> float:
    """The worst element's error, as a fraction of what it is allowed. `expected` is in f32."""
    wait(found)
    if found.shape != expected.shape:
        raise Mismatch(f"its shape is {tuple(found.shape)}, instead of {tuple(expected.shape)}")
    size = expected.abs().add_(expected.square().mean(-1, keepdim=True).sqrt())
    errors = (found.detach() - expected).abs_().div_(size.clamp_(min=1e-30))
    errors /= TOLERANCES[str(found.dtype)]
    if count := int((wrong := ~(errors <= 1)).sum()):
        first = int(wrong.flatten().byte().argmax())
        ours, right = (float(it.flatten()[first]) for it in (found.detach(), expected))
        how = f"element {first} is {ours:.6g}, instead of {right:.6g}"
        raise Mismatch(f"{count} of {errors.numel()} elements are wrong; {how}")
    return float(errors.max())
