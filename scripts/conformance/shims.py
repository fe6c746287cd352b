"""What JAX's test files need in order to run without a GPU, on any JAX that smalti supports."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import jax
from jax._src import test_util
from jax._src.interpreters import pxla
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu

from .model import Suite


def load_tests(suite: Suite) -> ModuleType:
    """Imports the test file, unedited."""
    _point_capability_helpers_at_the_target()
    vars(plgpu).setdefault("transpose_ref", lambda ref, permutation: ref.transpose(permutation))
    # The wheel leaves this module out.
    helpers = suite.checkout / "jax/experimental/mosaic/gpu/test_util.py"
    if helpers.is_file():
        mgpu.test_util = import_file("jax.experimental.mosaic.gpu.test_util", helpers)
    # And this one, which only sets how many examples Hypothesis draws.
    vars(jax._src).setdefault(
        "hypothesis_test_util", SimpleNamespace(setup_hypothesis=lambda: None)
    )
    # Tests that print first wait for the GPU. Here a kernel has finished when its call returns.
    plugin: Any = ModuleType("jax._src.lib.mosaic_gpu")
    plugin._mosaic_gpu_ext = SimpleNamespace(_sync_all_devices=jax.effects_barrier)
    sys.modules[plugin.__name__] = plugin
    try:
        module = import_file(suite.file.stem, suite.file)
    finally:
        del sys.modules[plugin.__name__]
    # The file alone is told of a GPU. JAX's own test helpers must still take the CPU's tolerances.
    if "jtu" in vars(module):
        on_gpu = {"test_device_matches": lambda kinds: bool({"gpu", "cuda"} & set(kinds))}
        vars(module)["jtu"] = SimpleNamespace(**vars(test_util) | on_gpu)
    return module


def import_file(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python module")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _point_capability_helpers_at_the_target() -> None:
    def parse(capability: str) -> tuple[int, ...]:
        return tuple(map(int, capability.split(".")))

    def ours() -> tuple[int, ...]:
        return parse(jax.devices()[0].compute_capability)

    def skip_unless_tcgen05(test: Any) -> None:
        if ours()[0] != 10:
            test.skipTest("needs a target with tcgen05")

    helpers: Any = test_util
    helpers.is_cuda_compute_capability_at_least = lambda capability: ours() >= parse(capability)
    helpers.is_cuda_compute_capability_equal = lambda capability: ours() == parse(capability)
    helpers.is_cuda_version_at_least = lambda major, minor: (major, minor) <= (13, 0)
    helpers.CudaArchSpecificTest.skip_unless_tcgen05 = skip_unless_tcgen05


class Launches:
    """Notices when a program with one of smalti's kernels has run to its end.

    It also waits for each, so that a fault is raised even if the test never reads the result. It
    sees a program's first run, after which JAX dispatches from C++.
    """

    def __init__(self) -> None:
        self.seen = False
        executor: Any = pxla.ExecuteReplicated
        original = executor.__call__

        def execute(program: Any, *args: Any) -> Any:
            results = jax.block_until_ready(original(program, *args))
            if not self.seen:
                modules = program.xla_executable.hlo_modules()
                self.seen = any('custom_call_target="smalti' in m.to_string() for m in modules)
            return results

        executor.__call__ = execute
