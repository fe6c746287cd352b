"""Registers `torch.ops.smalti.call`, which takes a request and the inputs, and gives the outputs.

A kernel with no inputs is given one empty tensor, which says where it runs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smalti._errors import error
from smalti._simulation import Simulation
from smalti._targets import platform_of

from . import _cpu, _cuda, _gradients, _options, _plans, _shapes
from ._request import Request


def _run(text: str, tensors: list[Tensor]) -> list[Tensor]:
    request = Request.parse(text)
    # `smalti.torch.install` has CPU tensors pass for CUDA ones.
    with torch._C.DisableTorchFunction():
        device, inputs = _device_of(tensors), _inputs(request, tensors)
        options, target = request.options, request.options.get("target")
        if device.type == "cuda":
            _check_for_gpu(request)
            return _cuda.run(*_plans.plan_for(request, inputs, target, device.index), tensors[0])
        if device.type != "cpu":
            message = f"a kernel can't run on a tensor on `{device}`"
            raise error("input-mismatch", message, "move it to a CUDA device or the CPU")
        in_force = _options.stack[-1] if _options.stack else None
        target = target or (in_force.target if in_force else None)
        plan, inputs = _plans.plan_for(request, inputs, target, None)
        outer = vars(
            in_force.simulation_of(plan.compiled._has_line_of) if in_force else Simulation()
        )
        chosen = {name: options.get(name, default) for name, default in outer.items()}
        return _cpu.run(plan, inputs, Simulation.choose(plan.compiled.target, **chosen))


def _inputs(request: Request, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    return [] if request.options.get("has_no_inputs") else tensors


def _device_of(tensors: Sequence[Tensor]) -> Any:
    device = tensors[0].device
    for tensor in tensors:
        if tensor.device != device:
            message = f"a kernel's inputs are on both `{device}` and `{tensor.device}`"
            raise error("input-mismatch", message, "move them all to one device with `.to`")
        if tensor.layout != torch.strided:
            message = f"a kernel can't take a tensor whose layout is {tensor.layout}"
            raise error("input-mismatch", message, "convert it with `.to_dense()`")
    return device


def _check_for_gpu(request: Request) -> None:
    if request.options.get("keep_going") or request.options.get("allow"):
        raise error(
            "bad-arguments",
            "`keep_going` and `allow` are for the simulator, and mean nothing on a GPU",
            "leave them out, or pass CPU tensors to check the kernel there",
        )
    if platform_of(target := request.options.get("target", "")) == "tpu":
        message = f"a kernel for {target} can't run on CUDA tensors"
        raise error("bad-arguments", message, "leave `target` out, or pass CPU tensors")


def _trace(text: str, tensors: list[Tensor]) -> list[Tensor]:
    request = Request.parse(text)
    request.keep_kernel()
    _device_of(tensors)
    types = _shapes.outputs_of(request, _inputs(request, tensors))
    return [tensors[0].new_empty(shape, dtype=dtype) for dtype, shape in types]


def _map(info: Any, axes: Any, text: str, tensors: list[Tensor]) -> tuple[list[Tensor], list[int]]:
    """Under `vmap`, it runs once for each element."""
    pairs = list(zip(tensors, axes[1], strict=True))

    def element(tensor: Tensor, axis: int, index: int) -> Tensor:
        # An empty batch still needs its results' shapes, which a run on zeros gives.
        return (
            tensor.select(axis, index) if info.batch_size else tensor.sum(axis, dtype=tensor.dtype)
        )

    runs = [
        CALL(text, [it if axis is None else element(it, axis, index) for it, axis in pairs])
        for index in range(max(info.batch_size, 1))
    ]
    outputs = [torch.stack(parts)[: info.batch_size] for parts in zip(*runs, strict=True)]
    return outputs, [0] * len(outputs)


_LIBRARY = torch.library.Library("smalti", "DEF")
_LIBRARY.define(
    "call(str request, Tensor[] inputs) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag]
)
_LIBRARY.impl("call", _run, "CompositeExplicitAutograd")
CALL = torch.ops.smalti.call.default
torch.library.register_fake(CALL, _trace, lib=_LIBRARY)
torch.library.register_vmap(CALL, _map, lib=_LIBRARY)
torch.library.register_autograd(
    CALL, _gradients.backward, setup_context=_gradients.setup_context, lib=_LIBRARY
)

_LIBRARY.define("no_gradient(str name, Tensor[] given, SymInt[] shape, ScalarType dtype) -> Tensor")
_LIBRARY.impl("no_gradient", _gradients.refuse, "CompositeExplicitAutograd")
torch.library.register_fake(
    "smalti::no_gradient",
    lambda _, given, shape, dtype: given[0].new_empty(shape, dtype=dtype),
    lib=_LIBRARY,
)
