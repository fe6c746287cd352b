"""Unions in tensor memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import mosaic_gpu as plgpu
from numpy.testing import assert_array_equal

import smalti
import smalti.jax


def through_union(x, parts, whole):
    """Stores `x` as one member, and loads the second part of the other."""

    def body(x_ref, y_ref, union):
        (_, second), all_of_it = union
        plgpu.async_store_tmem(all_of_it, x_ref[...])
        plgpu.commit_tmem()
        y_ref[...] = plgpu.async_load_tmem(second)

    result = jax.ShapeDtypeStruct(parts[1].shape, parts[1].dtype)
    kernel = plgpu.kernel(body, out_type=result, scratch_types=[plgpu.RefUnion(parts, whole)])
    with smalti.jax.use(target="sm_100a"):
        return np.asarray(kernel(x))


@pytest.mark.parametrize(
    ("dtype", "packed"), [(jnp.float32, False), (jnp.float16, False), (jnp.float16, True)]
)
def test_members_share_their_columns(dtype, packed):
    x = (np.arange(128 * 48) % 1001).reshape(128, 48).astype(dtype)
    first, second, whole = (plgpu.TMEM((128, n), dtype, packed=packed) for n in (16, 32, 48))
    assert_array_equal(through_union(x, [first, second], whole), x[:, 16:])


def test_members_of_different_types_are_refused():
    part, whole = plgpu.TMEM((128, 16), jnp.int32), plgpu.TMEM((128, 32), jnp.float32)
    with pytest.raises(smalti.Refusal, match="differ in type"):
        through_union(np.zeros((128, 32), np.float32), [part, part], whole)
