"""Times smalti and Mosaic GPU from a traced jaxpr to PTX, on the Hopper kernels that JAX ships.

The arguments are a folder, which gets each side's PTX, and a number of rounds. It prints each
kernel's median seconds as JSON. It needs smalti and `jax[cuda13]`, and no GPU. Neither side's time
includes tracing the kernel, or ptxas. Each round changes a size, since Mosaic caches its kernels.

smalti: `Traced.lower()`, which has the PTX when it returns. That is translating the jaxpr,
compiling, and JAX's building of the StableHLO module around the call. Its first figure stops
the clock as the compiler returns, and so leaves out the rest of that module.

Mosaic GPU: `Traced.lower()`, which makes Mosaic's MLIR, and then `Lowered.compile()` up to the time
at which Mosaic prints the PTX, just before it starts ptxas. XLA runs its own passes first, so the
time that it takes to compile a program with no kernel is subtracted.

From MLIR: Mosaic's time is that second part alone. smalti's runs from the same module in memory,
through writing its bytecode, to the PTX.
"""

import importlib.util
import json
import mmap
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
from jax.experimental import topologies
from jax.experimental.pallas.ops.gpu import attention_mgpu, hopper_matmul_mgpu

import smalti
import smalti.jax
from smalti.jax import _pallas
from smalti.jax._mosaic import call as mosaic_call

Problem = tuple[Callable[..., Any], list[tuple[int, ...]]]


def matmul(round_: int) -> Problem:
    config = hopper_matmul_mgpu.TuningConfig(
        tile_m=128, tile_n=128, tile_k=64, max_concurrent_steps=4, grid_tile_width=8
    )
    depth = 4096 + 256 * round_
    return lambda a, b: hopper_matmul_mgpu.matmul(a, b, None, config), [
        (4096, depth),
        (depth, 8192),
    ]


def attention(round_: int) -> Problem:
    config = attention_mgpu.TuningConfig(block_q=64, block_kv=128, max_concurrent_steps=2)
    shape = (1, 4096 + 256 * round_, 16, 128)
    return lambda q, k, v: attention_mgpu.attention(q, k, v, config), [shape] * 3


def absent_h100() -> Any:
    """A device to compile for, from the description of an H100 that XLA's plugin holds as text."""
    plugin = importlib.util.find_spec("jax_plugins.xla_cuda13")
    if plugin is None or plugin.origin is None:
        raise SystemExit('this benchmark needs `pip install "jax[cuda13]==0.12.1"`')
    with Path(plugin.origin).with_name("xla_cuda_plugin.so").open("rb") as file:
        library = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    name = library.find(b'device_description_str: "NVIDIA H100 80GB HBM3"')
    text = library[library.rfind(b"\0", 0, name) + 1 : library.find(b"\0", name)].decode()
    jax.devices()  # Loads the plugin.
    topology = topologies.get_topology_desc("h100", "cuda", target_config=text, topology="1x1x1")
    return topology.devices[0]


def trace(problem: Problem, device: Any) -> Any:
    function, shapes = problem
    sharding = jax.sharding.make_single_device_sharding(device)
    arrays = [jax.ShapeDtypeStruct(shape, jnp.float16, sharding=sharding) for shape in shapes]
    # The kernels ask the default device for its cores, so Mosaic's side needs smalti's answer too.
    with smalti.jax.use("sm_90a"):
        return jax.jit(function).trace(*arrays)


def time_smalti(problem: Problem, device: Any) -> tuple[str, dict[str, float]]:
    traced = trace(problem, device)
    compile_, finished = smalti.Kernel.compile, []
    translate, handed_over = _pallas.translate, []

    def timed_compile(*args: Any, **options: Any) -> smalti.Compiled:
        compiled = compile_(*args, **options)
        assert "wgmma.mma_async" in compiled.ptx
        finished.append((time.perf_counter(), compiled.ptx))
        return compiled

    def timed_translate(*args: Any) -> Any:
        handed_over.append(time.perf_counter())
        return translate(*args)

    with (
        smalti.jax.use("sm_90a"),
        mock.patch.object(smalti.Kernel, "compile", timed_compile),
        mock.patch.object(_pallas, "translate", timed_translate),
    ):
        start = time.perf_counter()
        traced.lower()
        end = time.perf_counter()
    [(had_ptx, ptx)] = finished
    ends = {"jax": handed_over[0], "smalti": had_ptx, "smalti's lower()": end}
    return ptx, {part: moment - start for part, moment in ends.items()}


def time_importer(problem: Problem, device: Any) -> tuple[str, dict[str, float]]:
    traced = trace(problem, device)
    compile_, finished = mosaic_call.compile_module, []

    def timed_compile(*args: Any) -> smalti.Compiled:
        start = time.perf_counter()
        compiled = compile_(*args)
        finished.append((compiled.ptx, time.perf_counter() - start))
        return compiled

    with (
        smalti.jax.use("sm_90a", lowering="mosaic"),
        mock.patch.object(mosaic_call, "compile_module", timed_compile),
    ):
        traced.lower()
    [(ptx, seconds)] = finished
    return ptx, {"importer": seconds}


@contextmanager
def output_to(descriptor: int) -> Iterator[None]:
    """`MOSAIC_GPU_DUMP_TO` would also turn on every other dump, and so slow Mosaic down."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(descriptor, 1)
    try:
        yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def time_mosaic(problem: Problem, device: Any) -> tuple[str, dict[str, float]]:
    traced = trace(problem, device)
    no_kernel = trace((lambda first, *_: first, problem[1]), device).lower()
    start = time.time()
    no_kernel.compile()
    xla = time.time() - start

    start = time.time()
    lowered = traced.lower()
    lowering = time.time() - start
    with tempfile.TemporaryFile() as dump:
        with output_to(dump.fileno()), mock.patch.dict(os.environ, MOSAIC_GPU_DUMP_PTX="1"):
            start = time.time()
            lowered.compile()
        dump.seek(0)
        ptx = dump.read().decode()
        assert "wgmma.mma_async" in ptx, "Mosaic answered from its cache"
        compiling = os.fstat(dump.fileno()).st_mtime - start - xla
    return ptx, {"mosaic": lowering + compiling, "llvm": compiling}


def main(folder: Path, rounds: int) -> None:
    device = absent_h100()
    sides = {"smalti": time_smalti, "mosaic": time_mosaic, "importer": time_importer}
    seconds: dict[str, dict[str, float]] = {}
    for name, problem in ("hopper_matmul_mgpu", matmul), ("attention_mgpu", attention):
        times = []
        for round_ in range(rounds + 1):
            parts: dict[str, float] = {}
            for side, timer in sides.items():
                ptx, measured = timer(problem(round_), device)
                parts |= measured
                if round_ == 0:
                    (folder / f"{name}.{side}.ptx").write_text(ptx)
            times.append(parts)
        # The first round also loads libraries.
        seconds[name] = {
            part: statistics.median(each[part] for each in times[1:]) for part in times[0]
        }
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
