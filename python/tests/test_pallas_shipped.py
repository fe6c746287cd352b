"""The kernels in JAX's wheel, unmodified, against NumPy. A report that isn't clean raises."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import smalti.jax

HOPPER_AND_BEFORE = pytest.mark.parametrize("target", ["sm_90a", "sm_80"])


def shipped(name):
    return importlib.import_module(f"jax.experimental.pallas.ops.gpu.{name}")


def normal(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape), jnp.float16)


def wide(*arrays):
    return [np.asarray(array, np.float64) for array in arrays]


def assert_close(actual, expected):
    """Within two steps of f16, at the element's size or else at the typical one."""
    step = 2.0**-9
    np.testing.assert_allclose(*wide(actual, expected), rtol=step, atol=step * np.std(expected))


@HOPPER_AND_BEFORE
@pytest.mark.parametrize("adds", [False, True])
def test_hopper_matmul(target, adds):
    a, b, c = normal(0, 256, 320), normal(1, 320, 256), normal(2, 256, 256)
    with smalti.jax.use(target):
        module = shipped("hopper_matmul_mgpu")
        config = module.TuningConfig(tile_m=128, tile_n=64, tile_k=64, max_concurrent_steps=3)
        product = module.matmul(a, b, c if adds else None, config)
    a, b, c = wide(a, b, c)
    assert_close(product, a @ b + c * adds)


def test_hopper_matmul_in_clusters():
    a, b = normal(0, 256, 256), normal(1, 256, 256)
    with smalti.jax.use("sm_90a"):
        module = shipped("hopper_matmul_mgpu")
        config = module.TuningConfig(128, 64, 64, 2, cluster_dimension=module.MatmulDimension.M)
        product = module.matmul(a, b, None, config)
    assert_close(product, np.matmul(*wide(a, b)))


def attention(q, k, v, causal):
    """The output and the weights. Arrays are [batch, position, head, feature]."""
    scores = np.einsum("bqhd,bkhd->bhqk", q, k)
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("bhqk,bkhd->bqhd", weights, v), weights


def attention_inputs():
    return normal(0, 1, 256, 2, 64) / 8, normal(1, 1, 256, 2, 64), normal(2, 1, 256, 2, 64)


@HOPPER_AND_BEFORE
@pytest.mark.parametrize("name", ["attention", "attention_with_pipeline_emitter"])
def test_attention(target, name):
    q, k, v = attention_inputs()
    with smalti.jax.use(target):
        module = shipped("attention_mgpu")
        out = getattr(module, name)(q, k, v, module.TuningConfig(64, 64, max_concurrent_steps=2))
    assert_close(out, attention(*wide(q, k, v), causal=False)[0])


@HOPPER_AND_BEFORE
@pytest.mark.parametrize(("block_q", "block_kv"), [(64, 64), (128, 64), (64, 128)])
def test_causal_attention(target, block_q, block_kv):
    """A thread that has run out of keys releases slots without waiting for them to be filled."""
    q, k, v = attention_inputs()
    with smalti.jax.use(target):
        module = shipped("attention_mgpu")
        config = module.TuningConfig(block_q, block_kv, max_concurrent_steps=2, causal=True)
        out = module.attention(q, k, v, config)
    assert_close(out, attention(*wide(q, k, v), causal=True)[0])


@HOPPER_AND_BEFORE
def test_attention_backward(target):
    (q, k, v), d_out = attention_inputs(), normal(3, 1, 256, 2, 64)
    with smalti.jax.use(target):
        module = shipped("attention_mgpu")
        blocks = {f"block_{side}_{of}": 64 for side in ("q", "kv") for of in ("dq", "dkv")}
        config = module.TuningConfig(block_q=64, block_kv=64, max_concurrent_steps=2, **blocks)
        _, pull_back = jax.vjp(lambda *xs: module.attention(*xs, config), q, k, v)
        dq, dk, dv = pull_back(d_out)

    q, k, v, d_out = wide(q, k, v, d_out)
    _, weights = attention(q, k, v, causal=False)
    d_weights = np.einsum("bqhd,bkhd->bhqk", d_out, v)
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True))
    assert_close(dv, np.einsum("bhqk,bqhd->bkhd", weights, d_out))
    assert_close(dq, np.einsum("bhqk,bkhd->bqhd", d_scores, k))
    assert_close(dk, np.einsum("bhqk,bqhd->bkhd", d_scores, q))


@HOPPER_AND_BEFORE
def test_ragged_dot(target):
    lhs, rhs, sizes = (
        normal(0, 256, 256),
        normal(1, 3, 256, 128),
        np.array([100, 19, 137], np.int32),
    )
    with smalti.jax.use(target):
        out = shipped("ragged_dot_mgpu").ragged_dot(
            lhs,
            rhs,
            group_sizes=jnp.asarray(sizes),
            block_m=64,
            block_n=64,
            block_k=64,
            max_concurrent_steps=2,
            grid_block_n=1,
        )
    lhs, rhs = wide(lhs, rhs)
    assert_close(out, np.einsum("mk,mkn->mn", lhs, np.repeat(rhs, sizes, axis=0)))


@pytest.mark.parametrize("collective", [False, True])
def test_blackwell_matmul(collective):
    a, b = normal(0, 512, 256), normal(1, 256, 512)
    with smalti.jax.use("sm_100a"):
        module = shipped("blackwell_matmul_mgpu")
        product = module.matmul_kernel(a, b, module.TuningConfig(128, 128, 64, 2, collective))
    assert_close(product, np.matmul(*wide(a, b)))
