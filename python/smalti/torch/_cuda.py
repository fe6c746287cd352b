"""Runs a kernel on CUDA tensors: one launch on the current stream, with no wait.

PyTorch allocates the outputs and the workspace, so while a graph is captured they come from its pool.
Once a kernel is loaded, a launch does only what stream capture allows.
"""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from smalti import _native

from ._plans import MOST_PLANS, Plan

ALIGNMENT = 16

_lock = threading.Lock()
_loaded: dict[tuple[Plan, int], _native.LoadedKernel] = {}
"""By plan and GPU, the most recently launched last."""
_captured: set[_native.LoadedKernel] = set()
"""A graph may be replayed at any time, with no call of ours, so these are never unloaded."""


def run(plan: Plan, inputs: Sequence[Tensor], anchor: Tensor) -> list[Tensor]:
    """`anchor` is any tensor on the GPU."""
    remaining, arrays, outputs = iter(inputs), [], []
    for access, (dtype, shape) in plan.params:
        if access == "out":
            array = anchor.new_empty(shape, dtype=dtype)
        elif access == "zeroed":
            array = anchor.new_zeros(shape, dtype=dtype)
        else:
            array = next(remaining)
            if access == "inout" or not array.is_contiguous() or array.data_ptr() % ALIGNMENT:
                array = array.clone(memory_format=torch.contiguous_format)
        arrays.append(array)
        if access != "in":
            outputs.append(array)
    if size := plan.compiled._native.workspace_bytes():
        arrays.append(anchor.new_empty([size], dtype=torch.uint8))
    # PyTorch reuses a freed tensor's memory only for later work on the same stream.
    _launch(plan, anchor.get_device(), [array.data_ptr() for array in arrays])
    return outputs


def _launch(plan: Plan, gpu: int, pointers: list[int]) -> None:
    # Unlocked: a load may wait for its GPU, and that for a launch on another.
    kernel = _loaded.get((plan, gpu)) or _native.LoadedKernel(plan.compiled._native, gpu)
    with torch.cuda.device(gpu):
        is_capturing = torch.cuda.is_current_stream_capturing()
        stream = torch._C._cuda_getCurrentRawStream(gpu)
    with _lock:
        kernel = _loaded[plan, gpu] = _loaded.pop((plan, gpu), kernel)
        kernel.launch(stream, pointers)
        if is_capturing:
            _captured.add(kernel)
        if is_capturing or len(_loaded) <= MOST_PLANS:
            return
        oldest = {key: _loaded.pop(key) for key in list(_loaded)[: MOST_PLANS // 2]}
    # They are unloaded on return, so their launches must have ended.
    for each in {gpu for _, gpu in oldest}:
        torch.cuda.synchronize(each)
