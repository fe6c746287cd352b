"""Enters the mode wherever user code runs without it: under a call that the mode is handling, or in a new thread."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch

from . import inductor, internals, mode, storages
from .patches import Patches

# Their operators run no user code. smalti's own picks the simulator for the CPU's tensors.
_BUILT_IN = {"aten", "prims", "prim", "profiler", "inductor", "smalti"}

_is_backward_on_gpu = ContextVar("is_backward_on_gpu", default=False)
_is_call_on_gpu = ContextVar("is_call_on_gpu", default=False)


def _run_backward(run: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    """For the CPU's tensors, the engine works in the caller's thread."""
    with internals.without_torch_functions():
        tensors = storages.tensors_in(outputs)
        is_on_gpu = any(map(storages.is_on_gpu, tensors))
        is_traced = any(storages.of(tensor) is None for tensor in tensors)
    if is_traced and torch.compiler.is_compiling():
        return run(outputs, *args, **kwargs)
    token = _is_backward_on_gpu.set(is_on_gpu or _is_backward_on_gpu.get())
    try:
        with mode.entered():
            return run(outputs, *args, **kwargs)
    finally:
        _is_backward_on_gpu.reset(token)


def _apply_backward(apply: Any, node: Any, *gradients: Any) -> Any:
    """The engine's own operators made these, and the mode saw none of them."""
    if _is_backward_on_gpu.get():
        with internals.without_torch_functions():
            storages.put_on_gpu(gradients)
    return apply(node, *gradients)


def _start_thread(start: Any, thread: Any) -> None:
    with mode.entered(), inductor.configured():
        start(thread)


class _Operators:
    """Runs custom operators under the mode, and gives tensors on the GPU to their kernels for CUDA."""

    def __init__(self, patches: Patches) -> None:
        self._patches, self._redirected = patches, set[Any]()

    def __call__(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tensors = storages.tensors_in((*args, *kwargs.values()))
        is_traced = any(storages.of(tensor) is None for tensor in tensors)
        if is_traced or internals.namespace_of(operator) in _BUILT_IN:
            return mode.call(operator, args, kwargs)
        overload = internals.overload_of(operator, args, kwargs)
        if overload not in self._redirected and internals.has_python_kernel_for_cuda(overload):
            self._redirect(overload)

        def run(*args: Any, **kwargs: Any) -> Any:
            token = _is_call_on_gpu.set(any(map(storages.is_on_gpu, tensors)))
            try:
                with mode.entered():
                    return internals.dispatch(overload, args, kwargs)
            finally:
                _is_call_on_gpu.reset(token)

        return mode.call(operator, args, kwargs, run)

    def _redirect(self, overload: Any) -> None:
        for_cuda = torch.library.get_kernel(overload, "CUDA")
        has_own = internals.has_kernel_for_cpu(overload)
        for_cpu = torch.library.get_kernel(overload, "CPU") if has_own else for_cuda

        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            chosen = for_cuda if _is_call_on_gpu.get() else for_cpu
            return chosen.call_boxed(keys, *args, **kwargs)

        self._patches.callback(internals.override_for_cpu(overload, kernel))
        self._redirected.add(overload)


def hook(patches: Patches) -> None:
    for owner, name in internals.RUN_BACKWARD:
        patches.wrap(owner, name, _run_backward)
    for name in internals.APPLY_BACKWARD:
        patches.wrap(internals.BackwardCFunction, name, _apply_backward)
    patches.wrap(*internals.START_THREAD, _start_thread)
    # It goes on adding to its patches after this has returned.
    mode.handlers[internals.OpOverload] = _Operators(patches.enter_context(Patches()))
