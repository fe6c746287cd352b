"""Valid kernels that make undefined values or write to their inputs, and the warning for outputs."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu
from numpy.testing import assert_array_equal

import smalti
import smalti.jax

X = jnp.arange(16 * 128.0).reshape(16, 128)
ROWS = pl.BlockSpec((8, 128), lambda i: (i, 0))
on_both = pytest.mark.parametrize("target", ["sm_90a", "tpu_v6e"])


def run(target, call, *inputs, **options):
    """With any warning as an error."""
    with smalti.jax.use(target, **options), warnings.catch_warnings(action="error"):
        return np.asarray(call(*inputs))


def fault(target, call, *inputs):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError)) as raised:
        run(target, call, *inputs)
    return smalti.Error.find(raised.value)


@on_both
def test_a_grouped_store_keeps_what_is_not_its_own(target):
    def body(x, o):
        is_mine = lax.broadcasted_iota("int32", o.shape, 0) // 8 == pl.program_id(0)
        o[...] = jnp.where(is_mine, x[...], o[...])

    call = pl.pallas_call(body, X, grid=(2,), compiler_params=pltpu.CompilerParams())
    assert_array_equal(run(target, call, X), X)


@on_both
def test_division_in_padding_or_in_an_unused_arm(target):
    def guarded(z, y):
        y[...] = jnp.where(z[...] != 0, 7 // z[...], 0)

    def plain(z, y):
        y[...] = 7 // z[...]

    z, sevens = jnp.arange(4), jnp.full((12, 128), 7)
    assert_array_equal(run(target, pl.pallas_call(guarded, z), z), [0, 7, 3, 2])
    ragged = pl.pallas_call(plain, sevens, grid=(2,), in_specs=[ROWS], out_specs=ROWS)
    assert_array_equal(run(target, ragged, sevens), sevens // 7)
    assert fault(target, pl.pallas_call(plain, z), z).code == "E0504"
    assert_array_equal(run(target, pl.pallas_call(plain, z), z, checks=False)[1:], [7, 3, 2])


def test_a_load_past_the_end_may_be_masked():
    def body(x, y):
        is_inside = lax.broadcasted_iota("int32", (32, 128), 0) < 16
        y[...] = jnp.where(is_inside, x[pl.ds(pl.program_id(0), 32)], 0).sum(0)

    assert_array_equal(run("sm_80", pl.pallas_call(body, X[0], grid=(1,)), X), X.sum(0))


def writes_half(x, o):
    o[:8] = x[:8]


@on_both
def test_a_partial_output_is_a_real_warning(target):
    call = pl.pallas_call(writes_half, X)
    with smalti.jax.use(target), pytest.warns(smalti.KernelWarning) as seen:
        assert_array_equal(call(X)[:8], X[:8])
    assert [(it.message.code, it.filename) for it in seen] == [("E0509", __file__)]
    assert "1024 of the 2048 elements" in str(seen[0].message)
    assert fault(target, call, X).code == "E0509"
    assert_array_equal(run(target, call, X, checks=False)[:8], X[:8])


def test_a_filter_can_raise_it_from_numpy():
    kernel = smalti.Kernel.parse("kernel k(out y: i32[2]) {\n  store %y[0], 1\n}")
    with warnings.catch_warnings(action="error"), pytest.raises(smalti.KernelWarning):
        smalti.call(kernel)


def test_one_axis_of_an_array_of_barriers():
    def body(at, y, barriers):
        plgpu.barrier_arrive(barriers.at[0, at[0]])
        plgpu.barrier_wait(barriers.at[0, at[0]])
        y[...] = jnp.ones(128)

    call = plgpu.kernel(body, out_type=X[0], scratch_types=[plgpu.Barrier(num_barriers=(2, 2))])
    assert (run("sm_90a", call, jnp.array([1])) == 1).all()
    assert "index 2 leaves axis 1" in fault("sm_90a", call, jnp.array([2])).report


def test_a_plain_store_may_not_leave_a_view_or_an_array():
    def body(at, old, y):
        y.at[pl.ds(at[0], 4)][at[1]] = jnp.ones(128)

    call = pl.pallas_call(body, X, input_output_aliases={1: 0})
    assert_array_equal(run("sm_90a", call, jnp.array([12, 3]), X), X.at[15].set(1))
    assert "index 4 leaves axis 0 of a view" in fault("sm_90a", call, jnp.array([0, 4]), X).report
    assert "index 16 leaves axis 0" in fault("sm_90a", call, jnp.array([14, 2]), X).report


@pytest.mark.parametrize("target", ["sm_90a", "tpu_v5p"])
def test_each_core_has_its_own_prefetched_scalars(target):
    def body(flag, o):
        o[...] = jnp.full(o.shape, flag[1])
        flag[1] = 0

    block = pl.BlockSpec((8, 128), lambda i, j, flag: (2 * i + j, 0))
    call = pl.pallas_call(
        body,
        jax.ShapeDtypeStruct((32, 128), jnp.int32),
        grid_spec=pltpu.PrefetchScalarGridSpec(1, grid=(2, 2), in_specs=[], out_specs=block),
        compiler_params=pltpu.CompilerParams(dimension_semantics=["parallel", "arbitrary"]),
    )
    assert_array_equal(run(target, call, jnp.array([5, 7]))[::8, 0], [7, 0, 7, 0])


def reads_first(x, o):
    o[...] = x[...] + 1


def reads_again(x, o):
    o[...] = x[...] + 1
    o[...] += x[...]


def scribbles(x, o):
    x[...] += 1
    o[...] = 2 * x[...]


def writes_its_input(x, o):
    x[...] += 1
    x[...] += o[...]


MAPS = {"own": lambda i: (i, 0), "same": lambda i: (0, 0), "shared": lambda i: (i % 2, 0)}
TALL = jnp.arange(32 * 128.0).reshape(32, 128)


def blocked(body, maps, is_aliased, **options):
    first, second = (pl.BlockSpec((8, 128), MAPS[name]) for name in maps.split())
    aliases = {0: 0} if is_aliased else {}
    return pl.pallas_call(
        body,
        TALL,
        grid=(4,),
        in_specs=[first],
        out_specs=second,
        input_output_aliases=aliases,
        **options,
    )


@pytest.mark.parametrize(
    ("body", "maps", "is_aliased"),
    [
        (reads_first, "own own", True),
        (reads_again, "own own", True),
        (reads_again, "same same", True),
        (reads_again, "shared own", True),
        (scribbles, "own own", False),
        (scribbles, "shared own", False),
        (scribbles, "own own", True),
        (writes_its_input, "own own", True),
        (writes_its_input, "same same", True),
    ],
)
def test_with_no_parameters_a_gpu_follows_the_interpreter(body, maps, is_aliased):
    wanted = blocked(body, maps, is_aliased, interpret=True)(TALL)
    assert_array_equal(run("sm_90a", blocked(body, maps, is_aliased), TALL), wanted)


@pytest.mark.parametrize(
    ("body", "maps", "is_aliased", "wanted"),
    [
        (reads_first, "same same", True, [1, 1024, 2048, 3072]),
        (reads_again, "own own", True, [1, 2049, 4097, 6145]),
        (reads_again, "shared own", True, [1, 2049, 1, 2049]),
        (scribbles, "shared own", False, [2, 2050, 2, 2050]),
        (scribbles, "same own", False, [2, 4, 6, 8]),
        (scribbles, "own own", True, [2, 2050, 4098, 6146]),
    ],
)
@on_both
def test_a_tpus_blocks_are_copies_on_any_target(target, body, maps, is_aliased, wanted):
    call = blocked(body, maps, is_aliased, compiler_params=pltpu.CompilerParams())
    assert_array_equal(run(target, call, TALL)[::8, 0], wanted)


def test_an_update_in_place_copies_nothing():
    (kernel,) = smalti.jax.compile(blocked(reads_first, "own own", True), TALL, target="sm_90a")
    assert [param.access for param in kernel.params] == ["inout"]
    assert kernel.shared_bytes == 0
