"""Pallas kernels under JAX's transformations, and `smalti.jax.call`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from numpy.testing import assert_allclose, assert_array_equal
from pallas_kernels import (
    X,
    blocked_square,
    double,
    elementwise,
    like,
    pipelined_negate,
    staged_increment,
)

import smalti
import smalti.jax

KERNELS = [
    (double, lambda x: 2 * x),
    (staged_increment, lambda x: x + 1),
    (pipelined_negate, lambda x: -x),
    (blocked_square, lambda x: x * x),
]
each_kernel = pytest.mark.parametrize(
    ("kernel", "reference"), KERNELS, ids=[kernel.__name__ for kernel, _ in KERNELS]
)


@pytest.fixture(autouse=True)
def hopper():
    with smalti.jax.use(target="sm_90a"):
        yield


@each_kernel
def test_eagerly_and_under_jit(kernel, reference):
    assert_array_equal(kernel(X), reference(X))
    assert_array_equal(jax.jit(lambda x: kernel(x + 1) - 3)(X), reference(X + 1) - 3)
    assert "callback" not in jax.jit(kernel).lower(X).as_text()


@each_kernel
@pytest.mark.parametrize("target", smalti.TARGETS)
def test_on_every_target(kernel, reference, target):
    with smalti.jax.use(target=target):
        assert_array_equal(kernel(X), reference(X))


@each_kernel
@pytest.mark.parametrize("axis", [0, 1])
def test_vmap(kernel, reference, axis):
    rows = np.stack([X, X + 1, -X], axis)
    assert_array_equal(jax.vmap(kernel, axis, axis)(rows), reference(rows))


def test_vmap_with_an_operand_that_is_not_batched():
    rows = np.stack([X, -X])
    assert_array_equal(jax.vmap(lambda x: elementwise(jnp.add, x, X))(rows), rows + X)


def test_in_a_loop_and_a_branch():
    def run(x, doubling):
        step = lambda _, x: jax.lax.cond(doubling, double, staged_increment, x)
        return jax.lax.fori_loop(0, 3, step, x)

    assert_array_equal(jax.jit(run)(X, True), 8 * X)
    assert_array_equal(jax.jit(run)(X, False), X + 3)


def test_grad_of_a_custom_vjp():
    @jax.custom_vjp
    def square(x):
        return elementwise(lambda x: x * x, x)

    def backward(x, cotangent):
        return (elementwise(lambda x, g: 2 * x * g, x, cotangent),)

    square.defvjp(lambda x: (square(x), x), backward)
    loss = jax.value_and_grad(lambda x: 3 * square(x).sum())
    for value, gradient in (loss(X), jax.jit(loss)(X)):
        assert_allclose(value, 3 * (X * X).sum(), rtol=1e-6)
        assert_array_equal(gradient, 6 * X)


@pytest.mark.parametrize("jit", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_an_aliased_output_keeps_what_the_kernel_leaves_alone(jit):
    def body(_, y_ref):
        y_ref[:128] = y_ref[:128] * 2

    anywhere = pl.BlockSpec(memory_space=plgpu.GMEM)
    kernel = pl.pallas_call(
        body, like(X), in_specs=[anywhere], out_specs=anywhere, input_output_aliases={0: 0}
    )
    x = jnp.asarray(X)
    assert_array_equal(jit(kernel)(x), np.where(X < 128, 2 * X, X))
    assert_array_equal(x, X)


@pytest.mark.parametrize("jit", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_a_reference_is_updated_in_place(jit):
    def double_the_first_half(ref):
        @pl.kernel(mesh=plgpu.Mesh())
        def kernel():
            ref[:128] = ref[:128] * 2

        kernel()

    ref = jax.new_ref(jnp.asarray(X))
    jit(double_the_first_half)(ref)
    assert_array_equal(ref[...], np.where(X < 128, 2 * X, X))


def test_call_runs_a_library_kernel():
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float16)
    assert_array_equal(smalti.jax.call("matmul", a, b), a @ b)
    assert_array_equal(jax.jit(lambda a: smalti.jax.call("matmul", a, b) + 1)(a), a @ b + 1)


def test_call_takes_settings_and_vmaps():
    x, w = X.reshape(2, 4, 32) / 256, X[:32]
    got = jax.vmap(lambda x: smalti.jax.call("rmsnorm", x, w, eps=0.5))(x)
    assert_allclose(got, x * w / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5), rtol=1e-5)


def test_call_runs_a_file_with_several_outputs(tmp_path):
    file = tmp_path / "both.smalti"
    file.write_text("""
        kernel both(in x: f32[256], out twice: f32[256], out next: f32[256]) {
          %v = load %x
          %a = add %v, %v
          %b = add %v, 1.0
          store %twice, %a
          store %next, %b
        }""")
    twice, next_ = jax.jit(lambda x: smalti.jax.call(file, x))(X)
    assert_array_equal(twice, 2 * X)
    assert_array_equal(next_, X + 1)
    with pytest.raises(smalti.UsageError, match=r"takes f32\[256\]"):
        smalti.jax.call(file, X[:8])
