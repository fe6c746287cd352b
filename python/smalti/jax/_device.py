"""Makes Pallas, and kernels that size themselves to the hardware, see a device of the target."""

import threading
from collections.abc import Callable

from smalti._targets import Hardware, hardware

from . import _hooks, _options

# Below this, `emit_pipeline` traces other copies and refuses outputs. The compiler rewrites
# Hopper's copies for earlier targets itself.
_HOPPER = (9, 0)
_TPU_KINDS = {
    "tpu_v5e": "TPU v5 lite",
    "tpu_v5p": "TPU v5",
    "tpu_v6e": "TPU v6 lite",
    "tpu_7x": "TPU7x",
}


def _capability(target: Hardware) -> tuple[int, int]:
    options = _options.current()
    is_stock = options and options.lowering == "mosaic"
    return target.compute_capability if is_stock else max(target.compute_capability, _HOPPER)


def _of_target[T](fact: Callable[[Hardware], T]) -> Callable[[], T | None]:
    def ask() -> T | None:
        options = _options.current()
        return fact(hardware(options.target)) if options and options.platform == "cuda" else None

    return ask


def _tpu_kind() -> str | None:
    options = _options.current()
    return _TPU_KINDS.get(options.target) if options else None


def _tpu_cores() -> int | None:
    return 1 if _tpu_kind() else None


def register() -> None:
    """A real GPU keeps its own attributes, since the rest of JAX relies on them."""
    cores = _of_target(lambda target: target.multiprocessors)
    shared_bytes = _of_target(lambda target: target.shared_bytes)
    capability = _of_target(lambda target: "{}.{}".format(*_capability(target)))
    _hooks.add_cpu_attribute("core_count", cores)
    _hooks.add_cpu_attribute("shared_memory_per_block_optin", shared_bytes)
    _hooks.add_cpu_attribute("compute_capability", capability)
    _hooks.add_cpu_attribute("num_cores", _tpu_cores)
    _hooks.count_abstract_cores_with(lambda: cores() or _tpu_cores())
    _hooks.trace_for_capability(_of_target(_capability))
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
