"""PyTorch's and Triton's private names, and every difference between their releases."""

from smalti.torch import _releases

_releases.load("triton")

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.async_compile
import torch._inductor.config
import torch._inductor.fx_passes.joint_graph
import torch._inductor.output_code
import torch._inductor.runtime.triton_heuristics
import torch.utils._device
import triton
import triton.backends.nvidia.compiler
import triton.backends.nvidia.driver
import triton.compiler.compiler
import triton.runtime.autotuner
import triton.runtime.cache

# PyTorch

native: Any = torch._C
cuda: Any = torch.cuda
accelerator: Any = torch.accelerator
dynamo: Any = torch._dynamo
inductor: Any = torch._inductor
functorch: Any = torch._functorch
OpOverload: Any = torch._ops.OpOverload
OpOverloadPacket: Any = torch._ops.OpOverloadPacket
BackwardCFunction: Any = torch.autograd.function.BackwardCFunction
TensorVariable: Any = dynamo.variables.tensor.TensorVariable
ConstantVariable: Any = dynamo.variables.ConstantVariable
CachingAutotuner: Any = inductor.runtime.triton_heuristics.CachingAutotuner
DeviceProperties: Any = inductor.runtime.hints.DeviceProperties
CompiledFxGraph: Any = inductor.output_code.CompiledFxGraph

without_torch_functions: Any = native.DisableTorchFunction
is_functional: Any = torch._is_functional_tensor
parse_to: Any = native._nn._parse_to
DEVICE_CONSTRUCTORS = frozenset(torch.utils._device._device_constructors())

RUN_BACKWARD = [(torch.autograd, "_engine_run_backward")]
"""Where `backward` and `grad` start the engine."""
APPLY_BACKWARD = [name for name in ("apply", "apply_boxed") if name in vars(BackwardCFunction)]
"""The methods by which the engine calls a custom `Function`."""
IS_TRACING_A_MODE = (
    dynamo.variables.torch_function.SymbolicTorchFunctionState,
    "in_torch_function_mode",
)
ADD_TO_GRAPH = dynamo.output_graph.SubgraphTracer, "create_proxy"
COMPILE_GRAPH = dynamo.output_graph.OutputGraph, "call_user_compiler"
ALLOCATE_IN_GRAPH = native._dynamo.guards, "_empty_strided_cpu"
CHECK_FOR_TRITON_CPU = dynamo.device_interface.CpuInterface, "raise_if_triton_unavailable"
TRACE_PATTERNS = inductor.fx_passes.joint_graph, "lazy_init"
SET_DRIVER_TO_CPU = inductor.runtime.triton_helpers, "set_driver_to_cpu"
MOVE_STORAGE = torch.storage, "_to"
CudaInterface: Any = dynamo.device_interface.CudaInterface
START_THREAD = threading.Thread, "_bootstrap_inner"

INDUCTOR_SETTINGS = {
    name: value
    for name, value in {
        "cpu_backend": "triton",
        "cpp_wrapper": False,
        # Other processes wouldn't have the hooks.
        "compile_threads": 1,
        "use_static_cuda_launcher": False,
        "use_static_triton_launcher": False,
        # What is chosen or compiled here must never be found by a run on a GPU.
        "fx_graph_cache": False,
        "fx_graph_remote_cache": False,
        "autotune_local_cache": False,
        "autotune_remote_cache": False,
        "bundle_triton_into_fx_graph_cache": False,
        # It asks how many registers a kernel takes.
        "dynamic_scale_rblock": False,
    }.items()
    if hasattr(inductor.config, name)
}


def default_device() -> torch.device | None:
    """What `torch.set_default_device` or `with torch.device(...)` has chosen."""
    for mode in modes():
        if isinstance(mode, torch.utils._device.DeviceContext):
            return mode.device
    return None


def under_transform(tensor: torch.Tensor) -> Any:
    """What `vmap` or `grad` has wrapped in it, if anything."""
    is_wrapped = native._functorch.is_functorch_wrapped_tensor(tensor)
    return native._functorch.get_unwrapped(tensor) if is_wrapped else None


def modes() -> list[Any]:
    """This thread's `TorchFunctionMode`s, from the outermost."""
    return [native._get_function_stack_at(at) for at in range(native._len_torch_function_stack())]


def traced_modes(state: Any) -> list[Any]:
    return [variable.value for variable in state.mode_stack]


def remove_mode(mode: object) -> None:
    """Others may have been entered since, and not left."""
    above = []
    while (top := native._pop_torch_function_stack()) is not mode:
        above.append(top)
    for other in reversed(above):
        native._push_on_torch_function_stack(other)


def overload_of(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(operator, OpOverload):
        return operator
    name = native._jit_resolve_packet(operator._qualified_op_name, *args, **kwargs)
    return getattr(operator, name)


def dispatch(overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls an operator without asking any `TorchFunctionMode` first."""
    return native._dispatch_call_boxed(overload._handle, *args, **kwargs)


def namespace_of(operator: Any) -> str:
    name = operator._name if isinstance(operator, OpOverload) else operator._qualified_op_name
    return str(name).partition("::")[0]


def has_python_kernel_for_cuda(overload: Any) -> bool:
    return f"{overload.name().replace('::', '/')}/CUDA" in torch.library._impls


def has_kernel_for_cpu(overload: Any) -> bool:
    return bool(native._dispatch_has_computed_kernel_for_dispatch_key(overload.name(), "CPU"))


def override_for_cpu(overload: Any, kernel: Callable[..., Any]) -> Callable[[], None]:
    """Gives the function that undoes it. `torch.library` would warn, and then forget the first kernel."""
    library = native._dispatch_library("IMPL", overload.namespace, "CPU", __file__, 0)
    with warnings.catch_warnings(action="ignore"):
        library.impl(overload.name(), "CPU", kernel, True)
    undo: Callable[[], None] = library.reset
    return undo


def hide_from_dynamo[F: Callable[..., Any]](function: F) -> F:
    """After a graph break, Dynamo would compile each function that is called, and those that it calls."""
    skip = dynamo.types.FrameAction.SKIP
    strategy = dynamo.types.FrameExecStrategy(skip, skip)
    native._dynamo.eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function


def guard(source: Any, holds: Callable[[Any], bool]) -> None:
    """The code that Dynamo is compiling is used again only if this holds of the value at `source`."""

    def same_device(builder: Any, guard: Any) -> None:
        text = [f"{guard.name} is on the same device"]
        builder.get_guard_manager(guard).add_lambda_guard(holds, text, guard.user_stack)

    dynamo.guards.install_guard(source.make_guard(same_device))


def forget_inductors_kernels() -> None:
    inductor.codecache.PyCodeCache.cache_clear()
    inductor.async_compile.CompiledTritonKernels.cache_clear()


def forget_what_torch_knows_of_triton() -> None:
    """It caches whether there is a GPU for Triton, and of which kind."""
    for function in vars(torch.utils._triton).values():
        getattr(function, "cache_clear", lambda: None)()
    dynamo.device_interface.caching_worker_device_properties.pop("cuda", None)


# Triton

triton_compiler: Any = triton.compiler.compiler
drivers: Any = triton.runtime.driver
Autotuner: Any = triton.runtime.autotuner.Autotuner
CudaDriver: Any = triton.backends.nvidia.driver.CudaDriver
CUDABackend: Any = triton.backends.nvidia.compiler.CUDABackend
CompiledKernel: Any = triton_compiler.CompiledKernel
FileCacheManager: Any = triton.runtime.cache.FileCacheManager
GPUTarget: Any = triton.backends.compiler.GPUTarget

DRIVER_SLOTS = "_default", "_active"
"""Where `drivers` keeps what it has found."""
MISFITS: tuple[type[Exception], ...] = (
    triton.runtime.errors.OutOfResources,
    triton.compiler.errors.CompileTimeAssertionFailure,
)
"""An autotuner passes over a configuration that raises one of these."""

_IS_AFTER_3_6 = _releases.numbers(triton.__version__) >= [3, 7]


def is_interpreting() -> bool:
    return bool(triton.knobs.runtime.interpret)


def load(kernel: Any) -> None:
    """Raises `OutOfResources` for one that doesn't fit the GPU."""
    kernel._init_handles()


def scratch_allocator() -> Callable[[int, int, int], Any]:
    allocator: Callable[[int, int, int], Any] = triton.runtime._allocation._allocator.get()
    return allocator


def rounds_to_tf32(descriptor: Any) -> bool:
    return bool(getattr(descriptor, "round_f32_to_tf32", False))


def descriptor_flags(descriptor: Any) -> list[bool]:
    """What a kernel with no TMA gets of a descriptor, between the two copies of its shape and strides."""
    return [descriptor.padding == "nan", *([rounds_to_tf32(descriptor)] if _IS_AFTER_3_6 else [])]


def descriptor_shape(descriptor: Any, form: dict[str, Any] | None) -> list[int]:
    """What a kernel is told of it. Triton 3.6 counts padded 4-bit values, and not their bytes."""
    *outer, row = descriptor.shape
    return [*outer, 2 * row if form and form["fp4_padded"] and not _IS_AFTER_3_6 else row]


def place_of(function: Any) -> str:
    """With the line that Triton's own key has, this fixes the lines in a kernel's PTX."""
    code = getattr(getattr(function, "fn", None), "__code__", None)
    return f"{code.co_filename}:{len(function.raw_src)}" if code else ""
