"""What JAX's test files need in order to run without their device, on any JAX that smalti supports."""

import importlib.util
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import jax
from absl import flags
from jax._src import config
from jax._src.interpreters import pxla
from jax.experimental import pallas
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu

from .model import Suite


def load_tests(suite: Suite) -> ModuleType:
    """Imports the test file, unedited."""
    _restore_what_jax_has_removed()
    _import_helpers(suite)
    flags.FLAGS.mark_as_parsed()
    # Tests that print first wait for the GPU. Here a kernel has finished when its call returns.
    plugin: Any = ModuleType("jax._src.lib.mosaic_gpu")
    plugin._mosaic_gpu_ext = SimpleNamespace(_sync_all_devices=jax.effects_barrier)
    sys.modules[plugin.__name__] = plugin
    try:
        return import_file(suite.file.stem, suite.file)
    finally:
        del sys.modules[plugin.__name__]


def import_file(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python module")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _restore_what_jax_has_removed() -> None:
    vars(plgpu).setdefault("transpose_ref", lambda ref, permutation: ref.transpose(permutation))
    vars(pltpu).setdefault("HOST", pallas.HOST)
    if not hasattr(config, "jax_pallas_use_mosaic_gpu"):
        # With it off, tests make plain `pallas_call`s, and skip far fewer cases.
        switch = config.bool_state("jax_pallas_use_mosaic_gpu", default=False, help="")
        vars(config)["jax_pallas_use_mosaic_gpu"] = switch
    if not importlib.util.find_spec("jax.experimental.pallas.triton"):
        vars(pallas)["triton"] = None


def restore_old_keywords() -> None:
    """The tutorial on GPU pipelines has three that no supported JAX takes.

    The distributed one has a name that is gone, and was written when a mesh's axes were automatic.
    """
    vars(pltpu).setdefault("TPUMemorySpace", pltpu.MemorySpace)
    make_mesh = jax.make_mesh

    def old_mesh(shape: Any, names: Any) -> Any:
        return make_mesh(shape, names, (jax.sharding.AxisType.Auto,) * len(shape))

    vars(jax).update(make_mesh=old_mesh)
    kernel, emit_pipeline = plgpu.kernel, plgpu.emit_pipeline
    renamed = {"out_shape": "out_type", "scratch_shapes": "scratch_types"}

    def old_kernel(*body: Any, **options: Any) -> Any:
        return kernel(*body, **{renamed.get(name, name): it for name, it in options.items()})

    def old_pipeline(*body: Any, delay_release: int | None = None, **options: Any) -> Any:
        if delay_release is not None:
            specs = options["in_specs"]
            options["in_specs"] = [replace(it, delay_release=delay_release) for it in specs]
        return emit_pipeline(*body, **options)

    vars(plgpu).update(kernel=old_kernel, emit_pipeline=old_pipeline)


def _import_helpers(suite: Suite) -> None:
    """Takes from the checkout the modules that JAX's wheel leaves out."""

    def take(name: str) -> Any:
        path = suite.checkout / f"{name.replace('.', '/')}.py"
        if not path.is_file():
            return None
        package, _, module = name.rpartition(".")
        setattr(importlib.import_module(package), module, import_file(name, path))
        return sys.modules[name]

    take("jax.experimental.mosaic.gpu.test_util")
    take("jax._src.pallas.pallas_test_util")
    if not importlib.util.find_spec("hypothesis"):
        # Mosaic GPU's files do without it.
        vars(jax._src)["hypothesis_test_util"] = SimpleNamespace(setup_hypothesis=lambda: None)
        return
    set_up = partial(_set_up_hypothesis, suite.draws)
    set_up()
    if helpers := take("jax._src.hypothesis_test_util"):
        helpers.setup_hypothesis = set_up


def _set_up_hypothesis(draws: int | None, max_examples: int = 30) -> None:
    """The same examples every time, and no search for a smaller one after a failure."""
    import hypothesis

    hypothesis.settings.register_profile(
        "conformance",
        max_examples=min(max_examples, draws or max_examples),
        phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    hypothesis.settings.load_profile("conformance")


class Launches:
    """Notices when a program with one of smalti's kernels has run to its end.

    It also waits for each, so that a fault is raised even if the test never reads the result. It
    sees a program's first run, after which JAX dispatches from C++.
    """

    def __init__(self) -> None:
        self.seen = False
        self.may_be_cached = False
        executor: Any = pxla.ExecuteReplicated
        original = executor.__call__

        def execute(program: Any, *args: Any) -> Any:
            results = jax.block_until_ready(original(program, *args))
            if not self.seen:
                modules = program.xla_executable.hlo_modules()
                self.seen = any('custom_call_target="smalti' in m.to_string() for m in modules)
                self.may_be_cached |= self.seen
            return results

        executor.__call__ = execute
