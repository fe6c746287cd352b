"""`pytest --smalti-target T`: runs a test suite, unchanged, with its kernels through smalti.

pytest loads this wherever smalti is installed, so it imports JAX or PyTorch only when the option is given.
"""

from argparse import Namespace
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec

import pytest

import smalti


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("smalti")
    group.addoption(
        "--smalti-target",
        metavar="TARGET",
        help="compile Pallas kernels with smalti for this target, such as sm_90a or tpu_v5e",
    )
    group.addoption(
        "--smalti-torch",
        action="store_true",
        help="with --smalti-target, simulate Triton's kernels instead; the default without JAX",
    )
    group.addoption(
        "--smalti-autotune",
        choices=["first", "all"],
        help="with --smalti-torch, which of an autotuner's configurations are checked",
    )
    group.addoption(
        "--smalti-no-checks",
        action="store_true",
        help="with --smalti-target, don't look for races",
    )
    group.addoption(
        "--smalti-numerics",
        choices=["fma", "hardware"],
        default="fma",
        help="with --smalti-target, how the simulator adds up MMAs",
    )
    group.addoption(
        "--smalti-lowering",
        choices=["smalti", "mosaic"],
        help="with --smalti-target, whose lowering of Pallas GPU kernels is compiled",
    )
    group.addoption(
        "--smalti-keep-going",
        action="store_true",
        help="with --smalti-target, report each of a kernel's distinct faults",
    )
    group.addoption(
        "--smalti-allow",
        action="append",
        default=[],
        metavar="CODE@FILE:LINE",
        help="with --smalti-target, let this fault pass at this line; it may be repeated",
    )
    group.addoption(
        "--smalti-report",
        metavar="FOLDER",
        help="with --smalti-target, write a page there on the kernels of each test that fails",
    )


def _is_for_torch(options: Namespace) -> bool:
    has_only_torch = options.smalti_target and not find_spec("jax") and find_spec("torch")
    return bool(options.smalti_torch or has_only_torch)


# Before any conftest.py, which may ask at once whether there is a GPU.
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if not _is_for_torch(options):
        return
    if options.smalti_target is None:
        raise pytest.UsageError("--smalti-torch needs --smalti-target")
    if options.smalti_lowering or options.smalti_report:
        raise pytest.UsageError("--smalti-lowering and --smalti-report are only for Pallas")
    try:
        from smalti.torch import use

        simulating = use(
            options.smalti_target,
            checks=not options.smalti_no_checks,
            numerics=options.smalti_numerics,
            keep_going=options.smalti_keep_going,
            allow=options.smalti_allow,
            autotune=options.smalti_autotune or "first",
        )
        simulating.__enter__()
    except (ImportError, smalti.Error) as error:
        raise pytest.UsageError(f"--smalti-target: {error}") from None
    early_config.add_cleanup(partial(_leave, simulating))


def _leave(simulating: AbstractContextManager[None]) -> None:
    simulating.__exit__(None, None, None)


# Last, so that a conftest.py can set JAX's environment variables before JAX is imported.
@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if _is_for_torch(config.option):
        return
    if config.getoption("smalti_autotune"):
        raise pytest.UsageError("--smalti-autotune needs --smalti-torch")
    target = config.getoption("smalti_target")
    keep_going, allow = config.getoption("smalti_keep_going"), config.getoption("smalti_allow")
    if target is None:
        if keep_going or allow:
            raise pytest.UsageError("--smalti-keep-going and --smalti-allow need --smalti-target")
        if config.getoption("smalti_lowering"):
            raise pytest.UsageError("--smalti-lowering needs --smalti-target")
        if config.getoption("smalti_report"):
            raise pytest.UsageError("--smalti-report needs --smalti-target")
        return
    try:
        from smalti.jax import install

        install(
            target,
            checks=not config.getoption("smalti_no_checks"),
            numerics=config.getoption("smalti_numerics"),
            keep_going=keep_going,
            allow=allow,
            lowering=config.getoption("smalti_lowering"),
        )
        if folder := config.getoption("smalti_report"):
            from smalti.jax._pytest_reports import Reports

            config.pluginmanager.register(Reports(config.invocation_params.dir / folder))
    except (ImportError, smalti.Error) as error:
        raise pytest.UsageError(f"--smalti-target: {error}") from None


def pytest_report_header(config: pytest.Config) -> list[str]:
    target = config.getoption("smalti_target")
    kernels = "Triton" if _is_for_torch(config.option) else "Pallas"
    return [f"smalti: {kernels} kernels are compiled for {target}"] if target else []
