"""The cases of the step `operator`. Their inputs are small whole numbers, so most results are exact."""

import time
from collections.abc import Callable
from typing import Any

from ..pool import Answer
from .serve import Mismatch, Skipped, serve
from .torch_common import check, device_for, poisoning, wait

ACCUMULATE = """
kernel accumulate(in x: f32[256], inout total: f32[256], zeroed count: f32[256]) {
  %v = load %x
  atomic add %total, %v
  atomic add %count, %v
}
"""
HOST_CALLS = 1000
# About 50 ms of a GPU's clock, which is ample for the host to queue what follows.
SLEEP_CYCLES = 100_000_000


class Cases:
    def __init__(self, device: str, target: str) -> None:
        import torch

        import smalti.torch

        self.torch: Any = torch
        self.call: Callable[..., Any] = smalti.torch.call
        self.device, self.target = device, target
        self.accumulate = smalti.Kernel.parse(ACCUMULATE)

    def whole(self, *shape: int, dtype: str = "bfloat16") -> Any:
        return self.torch.randint(-2, 3, shape).to(getattr(self.torch, dtype)).to(self.device)

    def product(self, a: Any, b: Any) -> Any:
        """On the CPU, where sums are in f32."""
        wait(a)
        return (a.detach().cpu().float() @ b.detach().cpu().float()).bfloat16()

    def same(self, what: str, found: Any, expected: Any) -> None:
        wait(found)
        if found.device.type != self.device:
            raise Mismatch(f"{what} is on {found.device}")
        if not self.torch.equal(found.cpu().float(), expected.cpu().float()):
            raise Mismatch(f"{what} is wrong")

    def needs_gpu(self) -> None:
        if self.device != "cuda":
            raise Skipped("PyTorch can't use the stand-in driver")

    def values(self) -> None:
        x, w = self.whole(73, 137), self.whole(56, 136)
        a, b = (self.whole(rows, 128, dtype="float8_e4m3fn") for rows in (64, 48))
        ones = [self.torch.ones(rows, device=self.device) for rows in (64, 48)]
        v = self.whole(256, dtype="float32")
        with poisoning():
            of_views = self.call("matmul", x[1:, 1:], w.T)
            unaligned = self.call("transpose", x[1:])
            of_bytes = self.call("scaled_matmul", a, b, *ones)
            total, count = self.call(self.accumulate, v, v)
        self.same("a product of views", of_views, self.product(x[1:, 1:], w.T))
        self.same("the transpose of an unaligned view", unaligned, x[1:].T)
        self.same("a product of 8-bit floats", of_bytes, self.product(a, b.T))
        self.same("an `inout` output", total, 2 * v)
        self.same("a `zeroed` output", count, v)

    def stream(self) -> None:
        """A launch on any other stream would run before its input is written."""
        self.needs_gpu()
        cuda, x, new = self.torch.cuda, self.whole(64, 64), self.whole(64, 64)
        wait(self.call("transpose", x))
        with cuda.stream(cuda.Stream()):
            cuda._sleep(SLEEP_CYCLES)
            y = self.call("transpose", x.copy_(new))
        self.same("a result on a side stream", y, new.T)

    def graph(self) -> None:
        self.needs_gpu()
        cuda = self.torch.cuda
        x, w, v = self.whole(8, 1024), self.whole(1024, 64), self.whole(256, dtype="float32")

        def step() -> list[Any]:
            return [self.call("matmul", x, w, splits=4), *self.call(self.accumulate, v, v)]

        wait(step()[0])
        with cuda.graph(graph := cuda.CUDAGraph()):
            y, total, count = step()
        for _ in range(3):
            x.copy_(self.whole(*x.shape))
            v.copy_(self.whole(*v.shape))
            graph.replay()
            self.same("a replayed product with workspace", y, self.product(x, w))
            self.same("a replayed `inout` output", total, 2 * v)
            self.same("a replayed `zeroed` output", count, v)

    def linear(self, x: Any, w: Any) -> Any:
        return self.call("matmul", x, w.T)

    def train(self, linear: Callable[[Any, Any], Any]) -> None:
        x, w = (self.whole(rows, 64).requires_grad_() for rows in (40, 48))
        y, dy = linear(x, w), self.whole(40, 48)
        self.same("a layer's output", y, self.product(x, w.T))
        dx, dw = self.torch.autograd.grad(y, [x, w], dy)
        self.same("an input's gradient", dx, self.product(dy, w))
        self.same("a weight's gradient", dw, self.product(dy.T, x))

    def gradients(self) -> None:
        self.train(self.linear)
        torch = self.torch
        x, dy = torch.randn(2, 8, 96, device=self.device)
        inputs = [x.clone().requires_grad_(), torch.randn(96, device=self.device).requires_grad_()]
        ours = self.call("softmax", self.call("rmsnorm", *inputs))
        theirs = torch.rms_norm(inputs[0], [96], inputs[1], 1e-6).softmax(-1)
        for found, expected in zip(
            *(torch.autograd.grad(y, inputs, dy) for y in (ours, theirs)), strict=True
        ):
            check(found, expected)

    def host_time(self) -> Answer:
        self.needs_gpu()
        x = self.whole(8, 128)

        def microseconds(run: Callable[[], Any]) -> float:
            wait(run())
            start = time.perf_counter()
            for _ in range(HOST_CALLS):
                run()
            return (time.perf_counter() - start) / HOST_CALLS * 1e6

        ours = microseconds(lambda: self.call("softmax", x))
        theirs = microseconds(lambda: x.softmax(-1))
        return {"summary": f"{ours:.0f} µs a call, and {theirs:.0f} for torch.softmax"}

    def pallas(self) -> None:
        import jax
        from jax.experimental.pallas import mosaic_gpu as plgpu

        import smalti.jax

        def double(x_ref: Any, y_ref: Any) -> None:
            y_ref[...] = 2 * x_ref[...]

        x = self.whole(256, dtype="float32")
        with smalti.jax.use(self.target):
            kernel = plgpu.kernel(double, out_type=jax.ShapeDtypeStruct((256,), "float32"))
            self.same("the result of `as_torch_kernel`", plgpu.as_torch_kernel(kernel)(x), 2 * x)

    def opcheck(self) -> None:
        self.needs_gpu()
        inputs = [self.whole(*shape).requires_grad_() for shape in [(24, 40), (40, 56)]]
        operator = self.torch.ops.smalti.call.default
        self.torch.library.opcheck(operator, ('{"kernel": "matmul"}', inputs))

    def compile(self) -> None:
        """Inductor warms up on the first call, captures on the second, and then replays."""
        self.needs_gpu()
        from torch._dynamo.utils import counters

        compiled = self.torch.compile(self.linear, fullgraph=True, mode="reduce-overhead")
        for _ in range(4):
            self.torch.compiler.cudagraph_mark_step_begin()
            self.train(compiled)
        if counters["inductor"]["cudagraph_skips"]:
            raise Mismatch("Inductor didn't capture the operator in a CUDA graph")


def answer(request: Answer) -> Answer:
    cases = Cases(device_for(request), request["target"])
    return getattr(cases, request["case"])() or {}


if __name__ == "__main__":
    serve(answer)
