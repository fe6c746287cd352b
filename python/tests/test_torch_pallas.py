"""Pallas's `as_torch_kernel`, on CPU tensors."""

import jax
import jax.numpy as jnp
import pytest
import torch
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from torch_kernels import whole

import smalti
import smalti.jax

ROW = jax.ShapeDtypeStruct((256,), jnp.float32)
X = torch.arange(256.0)


@pytest.fixture(autouse=True)
def hopper():
    with smalti.jax.use("sm_90a"):
        yield


def sum_and_difference(x_ref, y_ref, sum_ref, difference_ref):
    sum_ref[...] = x_ref[...] + y_ref[...]
    difference_ref[...] = x_ref[...] - y_ref[...]


BOTH = plgpu.kernel(sum_and_difference, out_type=(ROW, ROW))


@pytest.mark.parametrize("lowering", ["smalti", "mosaic"])
def test_arguments_and_results_are_trees(lowering):
    @plgpu.as_torch_kernel
    def run(pair, unused):
        total, difference = jax.jit(BOTH)(pair[1], pair[0].reshape(-1))
        return {"difference": difference, "sum": total.reshape(2, 128)}

    with smalti.jax.use(lowering=lowering):
        found = run((X.reshape(4, 64), (3 * X).repeat_interleave(2)[::2]), X)
    assert torch.equal(found["difference"], 2 * X)
    assert torch.equal(found["sum"], 4 * X.reshape(2, 128))


def test_a_pallas_call_with_blocks():
    def multiply(a_ref, b_ref, c_ref):
        c_ref[...] = jnp.dot(a_ref[...], b_ref[...], preferred_element_type=jnp.float32)

    rows = pl.BlockSpec((64, 64), lambda i: (i, 0))
    specs = {"in_specs": [rows, pl.BlockSpec((64, 64), lambda i: (0, 0))], "out_specs": rows}
    call = pl.pallas_call(multiply, jax.ShapeDtypeStruct((128, 64), jnp.float32), grid=2, **specs)
    a, b = whole(128, 64), whole(64, 64)
    assert torch.equal(plgpu.as_torch_kernel(call)(a, b), a.float() @ b.float())


def test_a_kernel_that_writes_its_operand_changes_the_tensor():
    @pl.kernel(mesh=plgpu.Mesh(), out_type=(), compiler_params=plgpu.CompilerParams())
    def double(x_ref):
        x_ref[...] = 2 * x_ref[...]

    x = X.clone()
    plgpu.as_torch_kernel(lambda x: double(jax.new_ref(x)))(x)
    assert torch.equal(x, 2 * X)


def test_a_fault_shows_the_python_line():
    @plgpu.kernel(out_type=ROW, grid=(2,), grid_names=("block",))
    def racy(x_ref, y_ref):
        y_ref[...] = x_ref[...] + jax.lax.axis_index("block")

    with pytest.raises(smalti.Fault, match=r"(?s)E0701.*y_ref\[...\] = x_ref"):
        plgpu.as_torch_kernel(racy)(X)
    with smalti.jax.use(checks=False):
        assert plgpu.as_torch_kernel(racy)(X).shape == (256,)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: BOTH(x, x + x), X, "can't run `add` outside a kernel"),
        (lambda x: BOTH(*BOTH(x, x)), X, "one kernel, and this has 2"),
        (lambda x: BOTH(x, x), X.double(), "jax_enable_x64"),
    ],
)
def test_what_else_a_function_does_is_refused(function, x, message):
    with pytest.raises(smalti.Error, match=message):
        plgpu.as_torch_kernel(function)(x)
