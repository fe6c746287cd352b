"""Runs a function of arrays inside a Pallas kernel, to compare with the same outside one."""

import jax
import numpy as np
import pytest
from jax.experimental.pallas import mosaic_gpu as plgpu
from numpy.testing import assert_allclose, assert_array_equal

import smalti.jax


@pytest.fixture(autouse=True)
def hopper():
    with smalti.jax.use(target="sm_90a"):
        yield


def random(shape, dtype=np.float32, scale=4):
    generator = np.random.default_rng([*shape, scale])
    if np.issubdtype(dtype, np.integer):
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    return (generator.standard_normal(shape) * scale).astype(dtype)


def inside(function, *arrays, **options):
    """`function` gives a dictionary of arrays, so that one kernel tests many primitives."""
    types, names = jax.tree.flatten(jax.eval_shape(function, *arrays))

    def body(*refs):
        results = function(*(ref[...] for ref in refs[: len(arrays)]))
        for ref, result in zip(refs[len(arrays) :], jax.tree.leaves(results), strict=True):
            ref[...] = result

    return names.unflatten(plgpu.kernel(body, out_type=types, **options)(*arrays))


def assert_same_inside(function, *arrays, rtol=0, atol=0):
    expected = jax.tree.leaves(jax.device_get(jax.jit(function)(*arrays)))
    found = jax.tree.leaves_with_path(jax.device_get(inside(function, *arrays)))
    for (path, actual), wanted in zip(found, expected, strict=True):
        name = jax.tree_util.keystr(path)
        if jax.dtypes.issubdtype(wanted.dtype, np.floating):
            actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
            assert_allclose(actual, wanted, rtol, atol, err_msg=name, strict=True)
        else:
            assert_array_equal(actual, wanted, name, strict=True)
