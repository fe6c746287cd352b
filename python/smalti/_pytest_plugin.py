"""`pytest --smalti-target T`: runs a test suite, unchanged, with its kernels through smalti.

pytest loads this wherever smalti is installed, so it imports JAX only when the option is given.
"""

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


# Last, so that a conftest.py can set JAX's environment variables before JAX is imported.
@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    target = config.getoption("smalti_target")
    if target is None:
        return
    try:
        from smalti.jax import install

        install(
            target,
            checks=not config.getoption("smalti_no_checks"),
            numerics=config.getoption("smalti_numerics"),
        )
    except (ImportError, smalti.Error) as error:
        raise pytest.UsageError(f"--smalti-target: {error}") from None


def pytest_report_header(config: pytest.Config) -> list[str]:
    target = config.getoption("smalti_target")
    return [f"smalti: Pallas kernels are compiled for {target}"] if target else []
