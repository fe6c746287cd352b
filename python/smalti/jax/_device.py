"""Makes Pallas, and libraries that choose or size kernels by the hardware, see the target's device."""

import threading
from collections.abc import Callable

from smalti._targets import hardware

from . import _hooks, _options

# Below this, `emit_pipeline` traces other copies and refuses outputs. The compiler rewrites
# Hopper's copies for earlier targets itself.
_HOPPER = "sm_90a"
# As drivers name each target's usual card. Libraries key their tuning tables by these.
_KINDS = {
    "sm_80": "NVIDIA A100-SXM4-40GB",
    "sm_86": "NVIDIA GeForce RTX 3090",
    "sm_89": "NVIDIA GeForce RTX 4090",
    "sm_90a": "NVIDIA H100 80GB HBM3",
    "sm_100a": "NVIDIA B200",
    "sm_120a": "NVIDIA GeForce RTX 5090",
    "tpu_v5e": "TPU v5 lite",
    "tpu_v5p": "TPU v5",
    "tpu_v6e": "TPU v6 lite",
    "tpu_7x": "TPU7x",
}


def _shown(options: _options.Options) -> str:
    """The target whose name and capability code sees: the one whose kernels the lowering takes."""
    if options.platform == "tpu" or options.lowering == "mosaic":
        return options.target
    return max(options.target, _HOPPER, key=lambda target: hardware(target).compute_capability)


def _capability(options: _options.Options) -> tuple[int, int]:
    return hardware(_shown(options)).compute_capability


def _of_gpu[T](fact: Callable[[_options.Options], T]) -> Callable[[], T | None]:
    def ask() -> T | None:
        options = _options.current()
        return fact(options) if options and options.platform == "cuda" else None

    return ask


def _platform() -> str | None:
    options = _options.current()
    return {"cuda": "gpu", "tpu": "tpu"}[options.platform] if options else None


def _kind() -> str | None:
    options = _options.current()
    return _KINDS[_shown(options)] if options else None


def _tpu_kind() -> str | None:
    return _kind() if _platform() == "tpu" else None


def _tpu_cores() -> int | None:
    return 1 if _tpu_kind() else None


def register() -> None:
    """A real GPU keeps its own attributes, since the rest of JAX relies on them."""
    cores = _of_gpu(lambda options: hardware(options.target).multiprocessors)
    shared_bytes = _of_gpu(lambda options: hardware(options.target).shared_bytes)
    capability = _of_gpu(lambda options: "{}.{}".format(*_capability(options)))
    _hooks.replace_cpu_attribute("platform", _platform)
    _hooks.replace_cpu_attribute("device_kind", _kind)
    _hooks.add_cpu_attribute("core_count", cores)
    _hooks.add_cpu_attribute("shared_memory_per_block_optin", shared_bytes)
    _hooks.add_cpu_attribute("compute_capability", capability)
    _hooks.add_cpu_attribute("num_cores", _tpu_cores)
    _hooks.count_abstract_cores_with(lambda: cores() or _tpu_cores())
    _hooks.trace_for_capability(_of_gpu(_capability))
    _hooks.trace_for_tpu(_tpu_kind)


class _CudaVersions:
    """What kernels find as `cuda_versions` on a machine without CUDA, while anyone needs it."""

    def __init__(self) -> None:
        self._users = 0
        self._lock = threading.Lock()

    def cuda_runtime_get_version(self) -> int:
        """Kernels ask in order to avoid old toolkits' bugs, which the simulator doesn't have."""
        return 13000

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            _hooks.lend_cuda_versions(self)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                _hooks.reclaim_cuda_versions(self)


cuda_versions = _CudaVersions()
