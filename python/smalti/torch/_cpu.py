"""Runs a kernel on tensors in the host's memory: on the simulator, or a TPU's on the evaluator."""

from collections.abc import Sequence

import torch
from torch import Tensor

from smalti import _dtypes
from smalti._errors import reporting_memory_errors
from smalti._simulation import Simulation

from ._plans import Plan


@reporting_memory_errors()
def run(plan: Plan, inputs: Sequence[Tensor], simulation: Simulation) -> list[Tensor]:
    packed = [
        ((_dtypes.name_of(param.dtype), param.shape), _bytes_of(tensor))
        for param, tensor in zip(plan.compiled.kernel.inputs, inputs, strict=True)
    ]
    outputs, printed = plan.compiled._native.run(packed, False, simulation)
    print(printed, end="")
    types = [it for access, it in plan.params if access != "in"]
    tensors = [torch.empty(it.shape, dtype=it.dtype, device="cpu") for it in types]
    for tensor, data in zip(tensors, outputs, strict=True):
        _as_bytes(tensor).numpy().data[:] = data
    return tensors


def _as_bytes(dense: Tensor) -> Tensor:
    # An axis of one element may have any stride, which `view` would refuse.
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8)


def _bytes_of(tensor: Tensor) -> bytes:
    raw = _as_bytes(tensor.detach().contiguous()).numpy()
    # A view of other bytes can hold any value for true.
    return bytes((raw != 0 if tensor.dtype == torch.bool else raw).data)
