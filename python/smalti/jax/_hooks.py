"""The places where smalti reaches into JAX to take Pallas over.

Each hook asks a function of ours what to do, and leaves JAX as it was when the answer is None.
"""

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import numpy as np

from . import _internals
from ._internals import lib, mlir, mosaic_utils, tpu_info
from ._stack import call_with_room

Traceable = Callable[..., Sequence[jax.Array]]
Replacement = Callable[[Any, Sequence[Any], dict[str, Any], str], Traceable | None]


left_to_mosaic: ContextVar[tuple[Any, int] | None] = ContextVar("left_to_mosaic", default=None)
"""While Mosaic lowers a Pallas kernel for us: its jaxpr, and how many of its arguments are operands."""


lowered_module: ContextVar[Any] = ContextVar("lowered_module")
"""While a replacement is made: JAX's context for the whole program."""


class LeftToMosaic(Exception):
    """Raised by a replacement: Mosaic GPU's own Python lowers this kernel."""


def lower_kernels_with(replacement: Replacement) -> None:
    """Lowers each kernel as the function that `replacement(primitive, avals, params, platform)` gives."""

    def rule_for(primitive: Any, platform: str) -> Callable[..., Any]:
        original = mlir._lowerings[primitive].rule

        def rule(ctx: Any, *operands: Any, **params: Any) -> Any:
            with _internals.lowering():
                module = lowered_module.set(ctx.module_context)
                try:
                    if function := replacement(primitive, ctx.avals_in, params, platform):
                        return lower_as(function, ctx, operands)
                    stock, kernel = original, None
                except LeftToMosaic:
                    stock = _internals.mpmd_map_mgpu_lowering_rule
                    kernel = params["jaxprs"][0], len(operands)
                finally:
                    lowered_module.reset(module)
            token = left_to_mosaic.set(kernel)
            try:
                return stock(ctx, *operands, **params)
            finally:
                left_to_mosaic.reset(token)

        return rule

    for primitive in _internals.KERNEL_PRIMITIVES:
        for platform in ("cpu", "cuda", "tpu"):
            mlir.register_lowering(primitive, rule_for(primitive, platform), platform=platform)


def lower_as(function: Traceable, ctx: Any, operands: Sequence[Any]) -> Any:
    ctx = ctx.replace(avals_in=_on_device(ctx.avals_in), avals_out=_on_device(ctx.avals_out))
    return call_with_room(partial(mlir.lower_fun(function, multiple_results=True), ctx, *operands))


def _on_device(avals: Sequence[Any]) -> list[Any]:
    """Without Pallas's own memory spaces and semaphores, which no other primitive takes."""
    avals = [
        it.update(dtype=np.dtype(np.int32)) if _internals.is_semaphore(it) else it for it in avals
    ]
    return [
        aval
        if isinstance(aval.memory_space, jax.memory.Space)
        else aval.update(memory_space=jax.memory.Space.Device)
        for aval in avals
    ]


def add_cpu_attribute(name: str, value: Callable[[], object | None]) -> None:
    """Gives CPU devices an attribute that GPUs or TPUs have."""

    def get(device: Any) -> object:
        answer = value() if device.platform == "cpu" else None
        if answer is None:
            # Python now asks the device's own `__getattr__`, which is where a GPU answers.
            raise AttributeError(name)
        return answer

    setattr(jax.Device, name, property(get))


def replace_cpu_attribute(name: str, value: Callable[[], str | None]) -> None:
    """Changes an attribute that every device has, on CPU devices and on their abstract ones.

    JAX's own code still reads the true one: it picks lowerings, orders meshes and moves arrays by it.
    """

    def replace_in(kind: Any) -> None:
        stored = vars(kind)[name]

        def get(device: Any) -> Any:
            answer = value()
            if answer is None or _needs_true_device(sys._getframe(1).f_globals.get("__name__")):
                return stored.__get__(device)
            return answer if device.platform == "cpu" else stored.__get__(device)

        setattr(kind, name, property(get, stored.__set__))

    replace_in(jax.Device)
    replace_in(jax.sharding.AbstractDevice)


def _needs_true_device(module: str | None) -> bool:
    # `dataclasses` copies and pickles abstract devices.
    is_machinery = f"{module}.".startswith(("jax.", "jaxlib.", "dataclasses.", f"{__name__}."))
    return is_machinery and not f"{module}.".startswith(_internals.ASK_FOR_KERNELS)


def count_abstract_cores_with(cores: Callable[[], int | None]) -> None:
    """Under a mesh, kernels ask its abstract device, which counts no cores on a CPU."""
    kind: Any = jax.sharding.AbstractDevice
    stored = kind.num_cores

    def get(device: Any) -> Any:
        count = stored.__get__(device)
        return cores() if count is None and device.platform == "cpu" else count

    kind.num_cores = property(get, stored.__set__)
    # Meshes are keys of caches, so a hash must not follow the target.
    kind.__hash__ = lambda self: hash((self.device_kind, stored.__get__(self), self.platform))


def trace_for_capability(capability: Callable[[], tuple[int, int] | None]) -> None:
    """Sets the compute capability by which Pallas's pipelines choose how to copy."""
    original = mosaic_utils._infer_arch

    def infer() -> tuple[int, int]:
        return capability() or original()

    mosaic_utils._infer_arch = infer


def trace_for_tpu(device_kind: Callable[[], str | None]) -> None:
    """Sets the TPU, of one core, that `pltpu.get_tpu_info` describes where there is no real one."""
    real_kind, real_cores = tpu_info.get_device_kind, tpu_info.get_num_device_cores

    def pretended() -> str | None:
        kind = device_kind()
        return kind if kind and not real_kind().startswith("TPU") else None

    tpu_info.get_device_kind = lambda: pretended() or real_kind()
    tpu_info.get_num_device_cores = lambda: 1 if pretended() else real_cores()


def lend_cuda_versions(versions: object) -> None:
    """Stands in for the CUDA plugin's version module, where there is no plugin."""
    for module in [lib, *_loaded_modules("jax.experimental.pallas.ops.gpu.")]:
        if vars(module).get("cuda_versions", versions) is None:
            vars(module)["cuda_versions"] = versions


def reclaim_cuda_versions(versions: object) -> None:
    """Undoes `lend_cuda_versions`, also in the modules that have imported the name since."""
    for module in _loaded_modules("jax."):
        if vars(module).get("cuda_versions") is versions:
            vars(module)["cuda_versions"] = None


def _loaded_modules(prefix: str) -> list[Any]:
    loaded = list(sys.modules.items())
    return [module for name, module in loaded if name.startswith(prefix) and module is not None]
