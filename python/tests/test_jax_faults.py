"""A faulty Pallas kernel raises an exception that shows the Python lines involved."""

import inspect

import jax
import jax.numpy as jnp
import pytest
from jax.experimental.pallas import mosaic_gpu as plgpu
from numpy.testing import assert_array_equal
from pallas_kernels import X, like, staged_increment

import smalti
import smalti.jax


def missing_wait(x_ref, y_ref, staged, arrived):
    plgpu.copy_gmem_to_smem(x_ref, staged, arrived)  # involved
    y_ref[...] = staged[...]  # involved


def missing_commit(x_ref, y_ref, staged, arrived):
    staged[...] = x_ref[...]  # involved
    plgpu.copy_smem_to_gmem(staged, y_ref)  # involved
    plgpu.wait_smem_to_gmem(0)


def missing_arrival(x_ref, y_ref, staged, arrived):
    plgpu.barrier_wait(arrived)  # involved
    y_ref[...] = x_ref[...]


def unsupported(x_ref, y_ref, staged, arrived):
    y_ref[...] = jnp.i0(x_ref[...])  # involved


def run(body):
    scratch = [plgpu.SMEM(X.shape, X.dtype), plgpu.Barrier()]
    return jax.block_until_ready(plgpu.kernel(body, out_type=like(X), scratch_types=scratch)(X))


def assert_shows_lines(error, body):
    lines, first = inspect.getsourcelines(body)
    involved = {first + i: line.strip() for i, line in enumerate(lines) if "# involved" in line}
    assert any(f"test_jax_faults.py:{number}" in str(error) for number in involved), error
    for number, line in involved.items():
        assert f"{number} |     {line}" in str(error), error


@pytest.mark.parametrize(
    ("body", "kind", "target"),
    [
        (missing_wait, "race", "sm_90a"),
        (missing_wait, "race", "sm_80"),
        (missing_commit, "race", "sm_90a"),
        (missing_commit, "race", "sm_100a"),
        (missing_arrival, "deadlock", "sm_90a"),
        (missing_arrival, "deadlock", "sm_80"),
    ],
)
def test_a_fault_shows_its_kind_and_lines_and_leaves_the_process_usable(body, kind, target):
    with smalti.jax.use(target=target):
        with pytest.raises(jax.errors.JaxRuntimeError, match=kind) as raised:
            run(body)
        assert smalti.Error.find(raised.value).kind == kind
        assert_shows_lines(raised.value, body)
        assert_array_equal(staged_increment(X), X + 1)


def test_an_unsupported_primitive_is_refused_by_name_at_its_line():
    with smalti.jax.use(target="sm_90a"):
        with pytest.raises(smalti.Refusal, match="`bessel_i0e`") as raised:
            run(unsupported)
        assert_shows_lines(raised.value, unsupported)
        assert_array_equal(staged_increment(X), X + 1)
