"""`pl.pallas_call`, with its grid and its blocks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu
from numpy.testing import assert_array_equal
from pallas_checks import hopper, random  # noqa: F401
from pallas_kernels import like

import smalti.jax

X = random((20, 100), np.int32)


def semantics(*kinds):
    return plgpu.CompilerParams(dimension_semantics=kinds)


@pytest.fixture(params=[None, plgpu.CompilerParams()], ids=["views", "buffers"])
def pallas_call(request):
    return functools.partial(pl.pallas_call, compiler_params=request.param)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_ragged_blocks_and_program_ids(pallas_call, target):
    def body(x_ref, y_ref):
        y_ref[...] = x_ref[...].T + pl.program_id(0) * pl.num_programs(1) + pl.program_id(1)

    x_spec, y_spec = (
        pl.BlockSpec((8, 64), lambda i, j: (i, j)),
        pl.BlockSpec((64, 8), lambda i, j: (j, i)),
    )
    with smalti.jax.use(target=target):
        y = pallas_call(body, like(X.T), grid=(3, 2), in_specs=[x_spec], out_specs=y_spec)(X)
    rows, columns = np.indices(X.shape, np.int32)
    assert_array_equal(y.T, X + rows // 8 * 2 + columns // 64)


def test_whole_arrays_and_scalars_need_no_specs(pallas_call):
    def body(x_ref, scale_ref, y_ref, total_ref):
        y_ref[...] = x_ref[...] * scale_ref[...]
        total_ref[...] = x_ref[...].sum()

    y, total = pallas_call(body, [like(X), like(X[0, 0])])(X, np.int32(3))
    assert_array_equal(y, X * 3)
    assert total == X.sum(dtype=np.int32)


def test_squeezed_and_element_dimensions(pallas_call):
    def body(x_ref, y_ref):
        rows = pl.program_id(0) - 1 + jax.lax.broadcasted_iota(np.int32, x_ref.shape, 0)
        y_ref[...] = jnp.where((rows >= 0) & (rows < 20), x_ref[...], 0).sum(0)

    window = pl.BlockSpec((pl.Element(3, (1, 1)), pl.Element(100)), lambda i: (i, 0))
    row = pl.BlockSpec((None, 100), lambda i: (i, 0))
    y = pallas_call(body, like(X), grid=(20,), in_specs=[window], out_specs=row)(X)
    padded = np.pad(X, [(1, 1), (0, 0)])
    assert_array_equal(y, padded[:-2] + X + padded[2:])


def sum_bands(x, kinds=("parallel", "sequential")):
    """Adds up the five bands of four rows, in an output block that each step revisits."""

    def body(x_ref, y_ref):
        @pl.when(pl.program_id(1) == 0)
        def _():
            y_ref[...] = jnp.zeros_like(y_ref)

        y_ref[...] += x_ref[...]

    return pl.pallas_call(
        body,
        like(x[:4]),
        grid=(2, 5),
        in_specs=[pl.BlockSpec((4, 64), lambda j, k: (k, j))],
        out_specs=pl.BlockSpec((4, 64), lambda j, k: (0, j)),
        compiler_params=semantics(*kinds),
    )(x)


@pytest.mark.parametrize("first", ["parallel", "sequential"])
def test_a_sequential_axis_revisits_its_output(first):
    expected = X.reshape(5, 4, 100).sum(0, np.int32)
    assert_array_equal(sum_bands(X, (first, "sequential")), expected)


def test_revisiting_along_a_parallel_axis_is_a_fault():
    with pytest.raises(jax.errors.JaxRuntimeError, match="smalti: "):
        sum_bands(X, ("parallel", "parallel")).block_until_ready()


def test_vmap_adds_a_parallel_axis():
    x = np.stack([X, X * 3, X + 1], 1)
    expected = x.reshape(5, 4, 3, 100).sum(0, np.int32)
    assert_array_equal(jax.vmap(sum_bands, 1, 1)(x), expected)


def test_scratch_lasts_through_the_steps():
    def body(x_ref, y_ref, total):
        @pl.when(pl.program_id(0) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        total[...] += x_ref[...]
        y_ref[...] = total[...]

    row = pl.BlockSpec((None, 100), lambda i: (i, 0))
    options = {
        "scratch_shapes": [plgpu.SMEM((100,), X.dtype)],
        "compiler_params": semantics("sequential"),
    }
    y = pl.pallas_call(body, like(X), grid=(20,), in_specs=[row], out_specs=row, **options)(X)
    assert_array_equal(y, X.cumsum(0, np.int32))


def test_an_alias_keeps_the_blocks_that_no_step_writes(pallas_call):
    def body(x_ref, y_ref):
        y_ref[...] = -x_ref[...]

    spec = pl.BlockSpec((4, 100), lambda i: (2 * i, 0))
    options = {"in_specs": [spec], "out_specs": spec, "input_output_aliases": {0: 0}}
    y = pallas_call(body, like(X), grid=(3,), **options)(X)
    assert_array_equal(y, np.where(np.arange(20)[:, None] // 4 % 2, X, -X))


@pytest.mark.parametrize("params", [None, semantics("sequential", "sequential")])
def test_an_aliased_output_starts_as_its_input(params):
    def body(_, y_ref):
        y_ref[1] += 1

    steps = 3 if params else 1
    spec = pl.BlockSpec((4, 100), lambda i, _: (i, 0))
    options = {"in_specs": [spec], "out_specs": spec, "input_output_aliases": {0: 0}}
    y = pl.pallas_call(body, like(X), grid=(5, steps), compiler_params=params, **options)(X)
    assert_array_equal(y - X, steps * (np.indices(X.shape)[0] % 4 == 1))


def test_programs_may_share_arrays_that_no_shared_memory_could_hold():
    def body(x_ref, y_ref):
        row = pl.program_id(0)
        y_ref[row] = x_ref[row, ::1024]

    x = random((4, 2**15), np.int32)
    assert_array_equal(pl.pallas_call(body, like(x[:, ::1024]), grid=(4,))(x), x[:, ::1024])


def test_an_output_in_global_memory(pallas_call):
    x = random((128, 64), np.float16)
    half = pl.BlockSpec((64, 64), lambda i: (1 - i, 0))

    def body(x_ref, y_ref):
        y_ref[pl.ds(pl.program_id(0) * 64, 64)] = x_ref[...]

    whole = pl.BlockSpec(memory_space=plgpu.GMEM)
    y = pallas_call(body, like(x), grid=(2,), in_specs=[half], out_specs=whole)(x)
    assert_array_equal(y, np.roll(x, 64, 0))


def test_writing_to_an_input_leaves_the_callers_array_alone():
    def body(x_ref, y_ref):
        x_ref[...] += 1
        y_ref[...] = x_ref[...]

    x, whole = jnp.asarray(X), pl.BlockSpec(memory_space=plgpu.GMEM)
    run = jax.jit(lambda x: pl.pallas_call(body, like(x), in_specs=[whole])(x) + x)
    assert_array_equal(run(x), 2 * X + 1)
    assert_array_equal(x, X)


def test_prefetched_scalars_choose_blocks(pallas_call):
    def body(_, x_ref, y_ref):
        y_ref[...] = x_ref[...]

    grid_spec = pltpu.PrefetchScalarGridSpec(
        num_scalar_prefetch=1,
        grid=(3,),
        in_specs=[pl.BlockSpec((None, 100), lambda i, rows: (rows[i], 0))],
        out_specs=pl.BlockSpec((None, 100), lambda i, rows: (i, 0)),
    )
    rows = np.array([7, 0, 19], np.int32)
    y = pallas_call(body, like(X[:3]), grid_spec=grid_spec)(rows, X)
    assert_array_equal(y, X[rows])
