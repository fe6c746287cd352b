"""Runs Pallas kernels, and smalti's own, from JAX.

On the CPU platform a kernel runs on the simulator, which checks it. On the CUDA platform it runs on
the GPU. With a TPU target, it runs on the evaluator on the CPU platform, and is a Mosaic kernel on
the TPU platform.
"""

from . import _internals  # First: it explains a missing or unsupported JAX.

# isort: split

import atexit
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax

import smalti
from smalti import _timing, _tuning
from smalti._call import KernelChoice
from smalti._errors import error
from smalti._kernel import Setting
from smalti._simulation import Numerics, Simulation

with _internals.importing():
    from . import _device, _lowering, _mosaic, _operands, _options, _report, _torch

__all__ = ["call", "compile", "estimate", "floor", "install", "report", "tune", "use"]


@functools.cache
def _hook_into_jax() -> None:
    with _internals.importing():
        _lowering.register()
        _mosaic.register()
        _device.register()
        _torch.register()


def install(
    target: str | None = None,
    *,
    checks: bool = True,
    numerics: Numerics = "fma",
    keep_going: bool = False,
    allow: Iterable[str] = (),
    lowering: _options.Lowering | None = None,
) -> None:
    """Sends Pallas and Mosaic GPU kernels through smalti from now on, in every thread.

    `target` defaults to the one in force, else the GPU present, else `sm_90a`. `checks=False` turns
    off the simulator's search for races, and `numerics="hardware"` has it add up MMAs as the target's
    tensor cores do. With `keep_going` it reports each distinct fault, and it lets those in `allow`
    pass, such as `E0701@kernels.py:42`. With `lowering="mosaic"`, Mosaic GPU's own Python lowers
    Pallas kernels, and smalti only replaces LLVM. Calls with `interpret=` stay JAX's.
    """
    options = _options.Options.choose(target, checks, numerics, keep_going, allow, lowering)
    _hook_into_jax()
    _device.cuda_versions.__enter__()
    _options.context.set_global(options)
    if options.simulation.allow:
        atexit.register(options.warn_of_stray_allowances)


@contextmanager
def use(
    target: str | None = None,
    *,
    checks: bool = True,
    numerics: Numerics = "fma",
    keep_going: bool = False,
    allow: Iterable[str] = (),
    lowering: _options.Lowering | None = None,
) -> Iterator[None]:
    """As `install`, for a block of the current thread."""
    options = _options.Options.choose(target, checks, numerics, keep_going, allow, lowering)
    _hook_into_jax()
    with _device.cuda_versions, _options.context(options):
        yield
    options.warn_of_stray_allowances()


def compile(
    fn: Callable[..., Any],
    *args: Any,
    target: str | None = None,
    lowering: _options.Lowering | None = None,
) -> list[smalti.Compiled]:
    """Traces `fn(*args)` and compiles its kernels afresh, without running anything.

    `args` are arrays or `ShapeDtypeStruct`s. The kernels come in the order of their first calls.
    """
    with use(target, lowering=lowering), _lowering.collecting() as kernels:
        # JAX caches by function, so a new one makes it lower again.
        jax.jit(lambda *args: fn(*args)).lower(*args)
    return kernels


def floor(
    fn: Callable[..., Any],
    *args: Any,
    target: str | None = None,
    lowering: _options.Lowering | None = None,
    warm: bool = False,
) -> list[smalti.Floor]:
    """A lower bound on the time of each kernel that `compile` lists, for one call of it.

    `args` may be `ShapeDtypeStruct`s, except those that decide a kernel's addresses or branches, as
    lengths and indices do. With `warm`, L2 starts full of each kernel's data.
    """
    kernels = _supplied(fn, args, target, lowering)
    return [_timing.floor(kernel._native, supply, warm, None) for kernel, supply in kernels]


def estimate(
    fn: Callable[..., Any],
    *args: Any,
    target: str | None = None,
    lowering: _options.Lowering | None = None,
    warm: bool = False,
) -> list[smalti.Estimate]:
    """As `floor`, but it gives a predicted time for each kernel, with its floor."""
    kernels = _supplied(fn, args, target, lowering)
    return [_timing.estimate(kernel._native, supply, warm, None) for kernel, supply in kernels]


def tune(
    fn: Callable[..., Any],
    settings: _tuning.Settings,
    /,
    *args: Any,
    reference: Any = None,
    rtol: float = 0,
    atol: float = 0,
    target: str | None = None,
    lowering: _options.Lowering | None = None,
    cache: bool = True,
) -> smalti.Tuned:
    """Finds the setting for which the kernels of `fn(*args, **setting)` take the least time in all.

    A GPU times them, and with `cache` keeps the times on disk. With none, they are ranked by their
    estimates. The best is run, and compared with `reference`, which has the structure of its result.
    """
    outer = _options.current()
    chosen = target or (outer.target if outer else smalti.default_target())

    def kernels(setting: dict[str, Any]) -> _tuning.Kernels:
        return _supplied(functools.partial(fn, **setting), args, chosen, lowering)

    def run(setting: dict[str, Any]) -> list[Any]:
        simulation = asdict(outer.simulation if outer else Simulation())
        with use(chosen, lowering=lowering, **simulation):
            result = jax.jit(functools.partial(fn, **setting))(*args)
        return list(jax.tree.leaves(jax.block_until_ready(result)))

    wanted = None if reference is None else jax.tree.leaves(reference)
    return _tuning.Subject(settings, kernels, run, wanted, rtol, atol).tune(chosen, cache)


def _supplied(
    fn: Callable[..., Any], args: Any, target: str | None, lowering: _options.Lowering | None
) -> _tuning.Kernels:
    """Each kernel, and how to find its operands."""

    def value(kernel: smalti.Compiled, position: int) -> Any:
        cpu = jax.devices("cpu")[0]
        with use(kernel.target, lowering=lowering), jax.default_device(cpu):
            moved = jax.tree.map(lambda x: _report.moved_to(cpu, x), args)
            return _operands.first_value(fn, moved, kernel, position)

    kernels = compile(fn, *args, target=target, lowering=lowering)
    return [(kernel, functools.partial(value, kernel)) for kernel in kernels]


def report(
    fn: Callable[..., Any],
    *args: Any,
    path: str | os.PathLike[str],
    target: str | None = None,
    lowering: _options.Lowering | None = None,
) -> list[Path]:
    """Runs `fn(*args)` on the simulator, writes a page on each of its kernels, and gives the paths.

    The first is `path`, and a second would be `NAME-2.html`. A kernel that faults gets its page
    too, and the fault is then raised. The simulator's options are those of `install` or `use`.
    """
    outer, recorder = _options.current(), _report.Recorder()
    simulation = asdict(outer.simulation if outer else Simulation())
    options = _options.Options.choose(target, lowering=lowering, **simulation)
    _report.check_target(options.target)
    _report.check_path(Path(path))
    _hook_into_jax()
    cpu = jax.devices("cpu")[0]
    args = jax.tree.map(lambda x: _report.moved_to(cpu, x), args)
    recording = _options.context(replace(options, recorder=recorder))
    try:
        with _device.cuda_versions, recording, jax.default_device(cpu):
            jax.block_until_ready(fn(*args))
            jax.effects_barrier()
    except Exception as failure:
        for page in recorder.write(recorder.take(), Path(path)):
            failure.add_note(f"smalti wrote a report to {page}")
        raise
    if not (launches := recorder.take()):
        help = "pass a function that calls a Pallas kernel, and returns its result"
        raise error("bad-arguments", "no kernel ran, so there is nothing to report", help)
    return recorder.write(launches, Path(path))


def call(
    kernel: KernelChoice,
    /,
    *inputs: jax.typing.ArrayLike,
    target: str | None = None,
    allow_fallback: bool = True,
    checks: bool | None = None,
    numerics: Numerics | None = None,
    keep_going: bool | None = None,
    allow: Iterable[str] | None = None,
    **settings: Setting,
) -> Any:
    """Runs a library kernel, a `.smalti` file or a `Kernel`, eagerly or under `jit` and `vmap`.

    Gives the kernel's one output, or else a tuple of them all. `target` and the simulator's options
    default to those of `install` or `use`, though it needs neither. Only library kernels have
    settings.
    """
    options = _options.current()
    if target is None and options:
        target = options.target
    arrays = [jax.numpy.asarray(array) for array in inputs]
    compiled = smalti.compile(
        kernel, *arrays, target=target, allow_fallback=allow_fallback, **settings
    )
    outer = options.simulation if options else Simulation()
    simulation = Simulation.choose(
        compiled.target,
        outer.checks if checks is None else checks,
        outer.numerics if numerics is None else numerics,
        outer.keep_going if keep_going is None else keep_going,
        outer.allow if allow is None else allow,
    )
    if allow is None:
        simulation = _options.Options(compiled.target, simulation).simulation_of(compiled)
    with _internals.lowering():
        outputs = _lowering.launch(compiled, arrays, simulation)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
