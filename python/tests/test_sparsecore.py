"""Pallas kernels for a SparseCore: on the evaluator, and as Mosaic text on the interpreter."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sparsecore_kernels as kernels
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc
from mosaic import calls
from numpy.testing import assert_array_equal
from sparsecore_kernels import DMA, counting, in_registers, on_scalar_subcores, on_subcores, vmem

import smalti
import smalti.jax

pytestmark = pytest.mark.filterwarnings("ignore:Destination semaphore", "ignore:.*emit_pipeline")


@pytest.fixture(autouse=True)
def _target():
    with smalti.jax.use("tpu_v6e"):
        yield


def fault_of(function, *operands):
    with pytest.raises(jax.errors.JaxRuntimeError) as raised:
        jax.block_until_ready(jax.jit(function)(*operands))
    return smalti.Error.find(raised.value)


def interpreted(function, operands, target):
    (found,) = calls.lower(function, *operands, target=target).run(*operands, target=target)
    assert not found.mask.any()
    return found.data


@pytest.mark.parametrize(
    ("case", "target"),
    [*((it, "tpu_v6e") for it in kernels.CASES), (kernels.ragged_tiles, "tpu_7x")],
)
def test_a_kernel_and_its_text_give_the_reference(case, target):
    with smalti.jax.use(target):
        function, operands, wanted = case()
        assert_array_equal(jax.jit(function)(*operands), wanted)
        assert_array_equal(interpreted(function, operands, target), wanted)


def test_narrow_arrays_are_held_as_words():
    def function(x):
        return (x.astype(np.float32) / 3).astype(x.dtype) + x[::-1]

    x = jnp.asarray(counting(2, 12) * 0.37, jnp.bfloat16)
    assert_array_equal(in_registers(function, x)(x), function(x))
    (compiled,) = smalti.jax.compile(in_registers(function, x), x, target="tpu_v6e")
    assert any("32 bits" in it.message for it in compiled.fallbacks)


def test_a_scalar_operand_is_fetched():
    def function(x, amount):
        return in_registers(lambda x: x + amount, x)(x)

    assert_array_equal(jax.jit(function)(counting(8), 5), counting(8) + 5)


def test_a_dma_may_outlast_its_kernel():
    function, operands, wanted = kernels.a_copy_across_kernels()
    assert_array_equal(jax.jit(function)(*operands), wanted)
    assert fault_of(kernels.a_copy_across_kernels(start=False)[0], *operands).code == "E0501"


def test_each_barrier_of_the_histogram_is_needed():
    function, operands, _ = kernels.a_histogram(without="first")
    fault, lines = fault_of(function, *operands), Path(kernels.__file__).read_text().splitlines()
    assert fault.code == "E0521" and "subcore 0 of core 0" in fault.report
    marked = [line.strip() for line in lines if line.endswith(("# clear", "# add"))]
    assert len(marked) == 2 and all(line in fault.report for line in marked)
    fault = fault_of(kernels.a_histogram(without="one arrival")[0], *operands)
    assert fault.code == "E0501" and "the subcores [2]" in fault.report


def write_different_rows(x_hbm, y_hbm, picks, rows, done):
    pltpu.sync_copy(x_hbm.at[lax.axis_index("subcore")], y_hbm.at[0])


def overlap_in_one_different_element(x_hbm, y_hbm, picks, rows, done):
    me = lax.axis_index("subcore")
    rows[...] = jnp.where(jnp.arange(8) == 7, me, jnp.zeros_like(rows))
    pltpu.sync_copy(rows.at[pl.ds(0, 2)], y_hbm.at[pl.ds(me, 2)])


def load_before_the_wait(x_hbm, y_hbm, picks, rows, done):
    copy = pltpu.async_copy(x_hbm.at[picks], rows, done)
    rows[0] += 1
    copy.wait()


def change_the_indices_too_soon(x_hbm, y_hbm, picks, rows, done):
    copy = pltpu.async_copy(x_hbm.at[picks], rows, done)
    picks[...] += 0
    copy.wait()


def gather_a_negative_row(x_hbm, y_hbm, picks, rows, done):
    pltpu.sync_copy(x_hbm.at[picks[...] - 1], rows)


def gather_by_unwritten_indices(x_hbm, y_hbm, picks, rows, done):
    pltpu.sync_copy(x_hbm.at[rows.at[0]], rows)


def scatter_two_rows_to_one(x_hbm, y_hbm, picks, rows, done):
    pltpu.sync_copy(x_hbm, rows)
    pltpu.sync_copy(rows, y_hbm.at[picks[...] >> 1])


def load_past_a_view(x_hbm, y_hbm, picks, rows, done):
    picks[...] = plsc.load_gather(picks.at[pl.ds(0, 7)], [picks[...]])


def never_wait(x_hbm, y_hbm, picks, rows, done):
    pltpu.async_copy(x_hbm.at[picks], rows, done)


def with_indices(body):
    def kernel(x_hbm, y_hbm, picks, *rest):
        picks[...] = jnp.arange(8)
        body(x_hbm, y_hbm, picks, *rest)

    x = counting(8, 8)
    return on_subcores(kernel, x, vmem(x[0]), vmem(x), DMA, subcores=2), x


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (write_different_rows, "E0521"),
        (overlap_in_one_different_element, "E0521"),
        (load_before_the_wait, "E0521"),
        (change_the_indices_too_soon, "E0521"),
        (gather_a_negative_row, "E0502"),
        (gather_by_unwritten_indices, "E0503"),
        (scatter_two_rows_to_one, "E0512"),
        (load_past_a_view, "E0502"),
        (never_wait, "E0523"),
    ],
)
def test_a_fault_is_found(body, code):
    assert fault_of(*with_indices(body)).code == code


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (lambda x, y, _, a, __: a.set(jnp.dot(a[...] * 1.0, a[...] * 2.0).astype(int)), "E1001"),
        (lambda x, y, picks, *_: picks.set(jnp.sin(picks[...] * 1.0).astype(int)), "E1001"),
        (lambda x, y, picks, *_: picks.set(x[0]), "E1001"),
        (lambda x, y, picks, *_: pltpu.sync_copy(x.at[0, 1:5], picks.at[:4]), "E1006"),
        (lambda x, y, picks, rows, _: pltpu.sync_copy(x.at[picks], y.at[picks]), "E0901"),
        (lambda x, y, _, rows, done: pltpu.async_remote_copy(x, y, done, done, 0).wait(), "E0901"),
    ],
)
def test_a_refusal_is_at_its_line(body, code):
    function, x = with_indices(body)
    with pytest.raises(smalti.Refusal) as raised:
        function(x)
    assert raised.value.code == code and "(lambda x, y" in raised.value.report


def test_what_a_kind_of_subcore_lacks_is_refused():
    x = counting(8)
    with pytest.raises(smalti.Refusal, match="scalar subcore has no vectors"):
        on_scalar_subcores(lambda y, own: own.set(jnp.arange(8)), x, pltpu.SMEM((8,), x.dtype))()
    with pytest.raises(smalti.Refusal, match="512 KiB of a subcore's vector memory"):
        on_subcores(
            lambda y, own: pltpu.sync_copy(own.at[0], y), x, pltpu.VMEM((1 << 14, 8), x.dtype)
        )()
