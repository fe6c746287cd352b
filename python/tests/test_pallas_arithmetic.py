"""Elementwise primitives in a Pallas kernel mean what they do outside one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.pallas import mosaic_gpu as plgpu
from numpy.testing import assert_allclose, assert_array_equal
from pallas_checks import assert_same_inside, hopper, inside, random  # noqa: F401

import smalti.jax

SPECIALS = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan]
HALVES = [0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 8388607.5]


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_exact_operations_on_floats(dtype):
    def function(x, y):
        return {
            "binary": [x + y, x - y, x * y, x / y, lax.rem(x, y), lax.min(x, y), lax.max(x, y)],
            "unary": [-x, abs(x), lax.sign(x), lax.square(x), lax.is_finite(x)],
            "whole": [lax.floor(x), lax.ceil(x), jnp.round(x), lax.round(x)],
            "compared": [x < y, x <= y, x == y, x != y, x >= y, x > y],
            "clamped": lax.clamp(dtype(-1), x, dtype(2)),
            "signed": jnp.copysign(y, x),
            "cast": [x.astype(to) for to in (np.int32, np.uint8, bool, np.float16)],
        }

    x = np.concatenate([SPECIALS, HALVES, random((114,))]).astype(dtype)
    assert_same_inside(function, x, random((128,), dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_integers(dtype):
    def function(x, y, by):
        return {
            "binary": [x + y, x - y, x * y, x & y, x | y, x ^ y, lax.min(x, y), x < y],
            "divided": [x // (by + 1), x % (by + 1)],
            "unary": [-x, ~x, lax.sign(x), lax.clz(x), lax.population_count(x), x**5, x**0],
            "shifted": [
                lax.shift_left(x, by),
                lax.shift_right_logical(x, by),
                lax.shift_right_arithmetic(x, by),
            ],
            "cast": [x.astype(np.int16), x.astype(np.float32)],
        }

    by = (np.arange(128) % 70).astype(dtype)
    with jax.enable_x64(dtype == np.uint64):
        assert_same_inside(function, random((128,), dtype), random((128,), dtype, 1), by)


def test_bools_and_selection():
    def function(x, which):
        p, q = x > 0, which == 1
        return {
            "bools": [p & q, p ^ q, ~p, p + q, p * q, jnp.maximum(p, q), p < q, p == q],
            "two": [lax.select_n(p, x, -x), jnp.where(p, q, ~q), jnp.where(q[0], x, 1)],
            "three": [lax.select_n(which, x, -x, x * x), lax.select_n(which[2], x, -x, x * x)],
        }

    assert_same_inside(function, random((128,)), np.arange(128, dtype=np.int32) % 3)


def test_bitcasts_between_widths():
    def function(words, octets):
        cast = lax.bitcast_convert_type
        return {
            "same": cast(words, np.uint32),
            "narrower": [cast(words, np.uint8), cast(words, np.int16), cast(words[1, 2], np.int8)],
            "wider": [cast(octets, np.int32), cast(octets[3], np.int32)],
            "nibbles": cast(octets, jnp.uint4).astype(np.int32),
            "uniform": [
                cast(jnp.full((8,), 0x01020304), np.uint8),
                cast(jnp.full((8, 2), 7, np.uint8), np.uint16),
            ],
        }

    assert_same_inside(function, random((4, 32), np.int32), random((32, 4), np.uint8))


def test_other_maths_and_its_gradients():
    # The primitive is new in JAX 0.12.
    polynomial = getattr(lax, "polynomial", lambda x, terms: x * terms[1] + terms[0])

    def function(x, y):
        return {
            "roots": [lax.sqrt(x), lax.rsqrt(x), jnp.reciprocal(x)],
            "powers": [x**3, x**-2, x**y, lax.exp2(x), lax.expm1(x), lax.log1p(x)],
            "curves": [lax.sin(x), lax.cos(x), lax.erf(x), lax.atan2(x, y), lax.logistic(x)],
            "expanded": [lax.tan(x), lax.erf_inv(y / 32), lax.nextafter(y, x) - y],
            "polynomial": [
                polynomial(abs(y), terms) for terms in ([1.0, 2.0, 0.5], [0.5, 2.0] * 5)
            ],
            "activations": [jax.nn.relu(x), jax.nn.silu(x), jax.nn.softplus(x)],
            "gradient": jax.grad(lambda x: (jnp.tanh(x / 16) * x).sum())(y),
        }

    x = np.concatenate([SPECIALS, random((121,))]).astype(np.float32)
    assert_same_inside(function, x, random((128,)), rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_an_integer_exponent_keeps_its_parity(dtype):
    x = np.array([-1, -1, -1, -2, -2, -0.0, 0, 3], dtype)
    n = np.array([257, 2**24 + 1, 2**24 + 2, 3, -2, -1, 0, 2], np.int32)
    assert_array_equal(inside(lax.pow, x, n), [-1, -1, 1, -8, 0.25, -np.inf, 1, 9])


def ulps(found, exact):
    return np.max(abs(found - exact) / np.spacing(abs(exact).astype(np.float32)))


NEAR_ONE = 1 + np.outer([1, -1], np.geomspace(1e-7, 0.9, 512)).ravel()
POSITIVE = np.concatenate([NEAR_ONE, np.geomspace(2e-38, 3e38, 1024)])
EITHER_SIGN = np.outer([1, -1], np.geomspace(1e-30, 20, 1024)).ravel()


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("exp", np.linspace(-87, 88.72283, 2048)),
        ("log", POSITIVE),
        ("log2", POSITIVE),
        ("tanh", EITHER_SIGN),
    ],
)
def test_accurate_maths_is_within_three_ulps(name, x):
    specials = np.array([*SPECIALS[:2], *SPECIALS[4:], -1e30], np.float32)
    x = x.astype(np.float32)
    found = np.asarray(inside(getattr(jnp, name), np.concatenate([x, specials])))
    error = ulps(found[: len(x)], getattr(np, name)(x.astype(np.float64)))
    assert error <= 3
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(specials)
    assert_array_equal(found[len(x) :], expected)
    is_zero = expected == 0
    assert_array_equal(np.signbit(found[len(x) :][is_zero]), np.signbit(expected[is_zero]))


def test_subnormals_are_kept():
    x = np.array([1e-44, 1e-40, 2e-38], np.float32)
    half, logarithm, again = inside(lambda x: [x / 2, jnp.log(x), jnp.exp(jnp.log(x))], x)
    assert_array_equal(np.asarray(half), x / 2)
    assert_allclose(logarithm, np.log(x), rtol=1e-6)
    assert_allclose(np.asarray(again), x, rtol=1e-4)


def test_approx_math_takes_the_gpus_instructions():
    x = np.linspace(0.1, 5, 128, dtype=np.float32)
    params = plgpu.CompilerParams(approx_math=True)

    def approximate(x):
        return inside(lambda x: [jnp.tanh(x), jnp.exp(x), jnp.log(x)], x, compiler_params=params)

    assert_allclose(approximate(x), [np.tanh(x), np.exp(x), np.log(x)], rtol=2**-11, atol=2**-21)
    (kernel,) = smalti.jax.compile(approximate, x)
    assert "tanh.approx" in kernel.ptx


def test_approx_math_fuses_products_and_shares_reciprocals():
    x = np.full((64, 8), 1 + 2**-12, np.float32)
    sizes = np.resize(np.float32([3, -7e-42, 3e38, 1e-5]), 64)
    y = random((64, 8), scale=1).clip(-1, 1) * sizes[:, None]

    def function(x, y, sizes):
        by = lax.broadcast_in_dim(sizes, y.shape, [0])
        return [x * x - 1, 1 - x * x, -1 + x * x, y / by]

    params = plgpu.CompilerParams(approx_math=True)
    *sums, quotient = inside(function, x, y, sizes, compiler_params=params)
    exact = x.astype(np.float64) ** 2 - 1
    assert_array_equal(sums, [exact, -exact, exact])
    assert_allclose(quotient, y.astype(np.float64) / sizes[:, None], rtol=2**-22)
