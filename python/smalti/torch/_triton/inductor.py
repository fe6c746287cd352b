"""Has `torch.compile` write Triton for the CPU's tensors, and compile that for the target."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from .. import _options
from . import autotuning, cuda, internals, mode, storages
from .patches import Patches

_is_graph_on_gpu = ContextVar("is_graph_on_gpu", default=True)
_compiled_for: tuple[str, str] | None = None


@contextmanager
def configured() -> Iterator[None]:
    """PyTorch keeps its settings for each thread."""
    with (
        internals.inductor.config.patch(internals.INDUCTOR_SETTINGS),
        internals.functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


def follow(chosen: _options.Options) -> None:
    """Dynamo tells code that was compiled under the mode from other code, but not one target from another."""
    global _compiled_for
    key = chosen.target, chosen.autotune
    if _compiled_for not in (None, key):
        torch.compiler.reset()
        internals.forget_inductors_kernels()
    internals.forget_what_torch_knows_of_triton()
    _compiled_for = key


def _properties(device: torch.device) -> Any:
    gpu = cuda.properties()
    return internals.DeviceProperties(
        type="cuda",
        index=0,
        multi_processor_count=gpu.multi_processor_count,
        cc=_options.current().architecture,
        major=gpu.major,
        regs_per_multiprocessor=gpu.regs_per_multiprocessor,
        max_threads_per_multi_processor=gpu.max_threads_per_multi_processor,
        max_threads_per_block=gpu.max_threads_per_block,
        warp_size=gpu.warp_size,
    )


def _compile_configurations(compile: Any, tuner: Any) -> None:
    if _options.current().autotune == "first" and len(tuner.configs or ()) > 1:
        for configuration in tuner.configs:
            try:
                internals.load(tuner._precompile_config(configuration).kernel)
            except internals.MISFITS:
                continue
            tuner.configs = [configuration]
            break
    compile(tuner)


def _bench(
    tuner: Any, launcher: Any, *args: Any, with_profiler: bool = False, **kwargs: Any
) -> float:
    values = (*args, *kwargs.values())
    autotuning.check(launcher.config, values, lambda: launcher(*args, **kwargs, stream=0))
    return 0.0


def _allocate(allocate: Any, *args: Any) -> torch.Tensor:
    tensor: torch.Tensor = allocate(*args)
    with internals.without_torch_functions():
        storages.put_on_gpu([tensor] if _is_graph_on_gpu.get() else [])
        storages.poison(tensor)
    return tensor


def _run_graph(run: Any, graph: Any, inputs: Any) -> Any:
    with internals.without_torch_functions():
        tensors = storages.tensors_in(inputs)
        token = _is_graph_on_gpu.set(not tensors or any(map(storages.is_on_gpu, tensors)))
    # The graph frees its inputs as it goes.
    del tensors
    try:
        with mode.entered():
            return run(graph, inputs)
    finally:
        _is_graph_on_gpu.reset(token)


def _trace_patterns(trace: Any, input_device: torch.device | None = None) -> Any:
    """For a graph whose first input has no device, it would make real CUDA tensors."""
    return trace(input_device or torch.device("cpu"))


def _has_other_mode(state: Any) -> bool:
    """Under a mode, Dynamo traces PyTorch's own Python, and can't trace all of it."""
    return any(not isinstance(it, mode.Mode) for it in internals.traced_modes(state))


def hook(patches: Patches) -> None:
    patches.set(internals.DeviceProperties, "create", staticmethod(_properties))
    patches.wrap(internals.CachingAutotuner, "_precompile_worker", _compile_configurations)
    patches.replace(internals.CachingAutotuner, "bench", _bench)
    patches.wrap(*internals.ALLOCATE_IN_GRAPH, _allocate)
    patches.wrap(internals.CompiledFxGraph, "__call__", _run_graph)
    patches.set(*internals.CHECK_FOR_TRITON_CPU, staticmethod(lambda device=None: None))
    patches.wrap(*internals.TRACE_PATTERNS, _trace_patterns)
    patches.replace(*internals.SET_DRIVER_TO_CPU, lambda: None)
    patches.replace(*internals.IS_TRACING_A_MODE, _has_other_mode)
    # It took these from `torch.cuda` when it was imported.
    for name, function in {
        "exchange_device": cuda.check_index,
        "maybe_exchange_device": cuda.check_index,
        "get_raw_stream": lambda index: 0,
        "current_stream": torch.cuda.current_stream,
    }.items():
        patches.set(internals.CudaInterface, name, staticmethod(function))
    patches.callback(internals.forget_what_torch_knows_of_triton)
    # Inductor sets it if nobody has.
    if "TRITON_CACHE_DIR" not in os.environ:
        patches.callback(os.environ.pop, "TRITON_CACHE_DIR", None)
