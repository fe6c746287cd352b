"""What `scripts/check-peers` runs: the kit's own requests, through its own worker, on the CPU.

`compile` takes each Triton kernel from its real arguments to a cubin for sm_90. `run` checks each
peer's values at a smaller size, with Triton's interpreter, and times it with mocks of PyTorch's events.
"""

import sys
from collections.abc import Iterator
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from gpu_kit.pool import Answer
from gpu_kit.steps import peers
from gpu_kit.workers import torch_peers

HOPPER_SHARED_BYTES = 227 << 10


def requests() -> Iterator[tuple[str, Answer]]:
    for problem in peers.problems(is_small=False):
        for name, rival in peers.rivals(problem, "sm_90a").items():
            yield f"{problem} by {name}", vars(problem) | rival | {"measured": True}


def compile_triton(request: Answer) -> str | None:
    if request["peer"] != "Triton":
        return None
    driver = mock.Mock()
    driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
    driver.get_current_device.return_value = 0
    triton.runtime.driver.set_active(driver)
    count = 2 if request["kernel"] == "matmul" else 3
    inputs = [torch.empty(request["shape"], dtype=torch.float16) for _ in range(count)]
    kernel, grid, arguments, _ = torch_peers.triton_call(request, inputs)
    compiled = kernel.warmup(*arguments, grid=grid, **torch_peers.triton_options(request))
    assert compiled.asm["cubin"] and "wgmma" in compiled.asm["ptx"]
    assert ("cp.async.bulk.tensor" in compiled.asm["ptx"]) == (request["by"] == "tma")
    assert compiled.metadata.shared <= HOPPER_SHARED_BYTES
    return f"compiled, with {compiled.metadata.shared} bytes of shared memory"


def run_on_cpu(request: Answer) -> str | None:
    if request["peer"] == "FlashAttention-3":
        return "not tried: it is built from source, for a GPU"
    if request.get("backend") == "CUDNN_ATTENTION":
        assert hasattr(torch.nn.attention.SDPBackend, request["backend"])
        return "only its back end's name was checked"
    # Triton's matmul takes rows of tiles eight at a time.
    side = 8 * request["tile"][0] if "tile" in request else 256
    shape = (side, side) if request["kernel"] == "matmul" else (1, 2, 256, request["shape"][-1])
    with mock.patch.object(torch_peers, "SETS", 1):
        answer = torch_peers.measure(request | {"shape": shape, "measured": False}, "cpu")
    return f"right, to {answer['worst_row']:.1e}"


def check_the_clock() -> None:
    """A mock with `autospec` refuses any call that the real class would."""
    empty = torch.empty
    with (
        mock.patch("torch.cuda.Event", autospec=True) as event,
        mock.patch("torch.cuda.synchronize", autospec=True),
        mock.patch("torch.empty", lambda size, dtype, device: empty(1, dtype=dtype)),
    ):
        event.return_value.query.return_value = False
        event.return_value.elapsed_time.return_value = 0.25
        assert torch_peers.time_by_events([lambda: None]) == [0.25] * 50


def main(task: str) -> None:
    print(f"PyTorch {torch.__version__} and Triton {triton.__version__}: {task}")
    for name, request in requests():
        if outcome := (compile_triton if task == "compile" else run_on_cpu)(request):
            print(f"  {name}: {outcome}", flush=True)
    if task == "run":
        check_the_clock()


if __name__ == "__main__":
    main(sys.argv[1])
