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


def reads_again_in_scopes(x, o):
    pl.run_scoped(lambda: jax.jit(reads_again)(x, o))


def writes_its_input(x, o):
    x[...] += 1
    x[...] += o[...]


MAPS = {"own": lambda i: (i, 0), "same": lambda i: (0, 0), "shared": lambda i: (i % 2, 0)}
TALL = jnp.arange(32 * 128.0).reshape(32, 128)


def blocked(body, maps, is_aliased, space=None, **options):
    first, second = (
        pl.BlockSpec((8, 128), MAPS[name], memory_space=space) for name in maps.split()
    )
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
        (reads_again_in_scopes, "own own", True),
        (reads_again_in_scopes, "same same", True),
        (scribbles, "own own", False),
        (scribbles, "shared own", False),
        (scribbles, "own own", True),
        (writes_its_input, "own own", True),
        (writes_its_input, "same same", True),
    ],
)
@pytest.mark.parametrize("space", [None, plgpu.SMEM])
def test_with_no_parameters_a_gpu_follows_the_interpreter(body, maps, is_aliased, space):
    wanted = blocked(body, maps, is_aliased, interpret=True)(TALL)
    assert_array_equal(run("sm_90a", blocked(body, maps, is_aliased, space), TALL), wanted)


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


def test_a_large_array_is_updated_in_place_row_by_row():
    def under_a_condition(x, o):
        rows = pl.ds(pl.program_id(0) * 256, 256)
        pl.when(pl.program_id(0) >= 0)(lambda: o.at[rows].set(x[rows] + 1))

    def in_a_loop(x, o):
        @pl.loop(0, 2)
        def _(i):
            rows = pl.ds(pl.program_id(0) * 256 + i * 128, 128)
            o[rows] = x[rows] + 1

    x = jnp.arange(1024 * 128.0).reshape(1024, 128)
    calls = [
        pl.pallas_call(body, x, grid=(4,), input_output_aliases={0: 0})
        for body in (under_a_condition, in_a_loop)
    ]
    for call in calls:
        assert_array_equal(run("sm_90a", call, x), x + 1)
    (kernel,) = smalti.jax.compile(calls[0], x, target="sm_90a")
    assert (kernel.launch["grid"][0], len(kernel.params)) == (4, 1)


def test_a_ragged_input_may_be_masked_in_place():
    def body(x, o):
        is_inside = 8 * pl.program_id(0) + lax.broadcasted_iota("int32", x.shape, 0) < 12
        x[...] = jnp.where(is_inside, x[...], -jnp.inf)
        o[...] = jnp.broadcast_to(x[...].max(0), o.shape)

    call = pl.pallas_call(body, X, grid=(2,), in_specs=[ROWS], out_specs=ROWS)
    assert_array_equal(run("sm_90a", call, -X[:12])[::8], -X[::8])


def test_an_output_buffer_does_not_keep_the_last_blocks_values():
    def sums(first):
        def body(x, o):
            pl.when(first(pl.program_id(0), pl.program_id(1)))(lambda: o.set(jnp.zeros(o.shape)))
            o[...] += x[...]

        block = pl.BlockSpec((8, 128), lambda i, j: (i, 0))
        params = plgpu.CompilerParams(dimension_semantics=["sequential"] * 2)
        return pl.pallas_call(
            body, X, grid=(2, 2), in_specs=[block], out_specs=block, compiler_params=params
        )

    assert_array_equal(run("sm_90a", sums(lambda i, j: j == 0), X), 2 * X)
    assert fault("sm_90a", sums(lambda i, j: i + j == 0), X).code == "E0503"


def test_a_load_or_a_dma_may_not_leave_a_view():
    def loads(at, x, y):
        y[...] = x.at[pl.ds(0, 8)][pl.ds(at[0], 8)]

    def copies(at, x, y):
        pltpu.sync_copy(x.at[pl.ds(0, 8)].at[pl.ds(at[0], 8)], y)

    specs = [pl.BlockSpec(memory_space=space) for space in (pltpu.SMEM, pl.ANY)]
    for target, call in [
        ("sm_90a", pl.pallas_call(loads, X[:8])),
        ("tpu_v6e", pl.pallas_call(copies, X[:8], in_specs=specs)),
    ]:
        assert_array_equal(run(target, call, jnp.array([0]), X), X[:8])
        assert "leaves axis 0 of a view" in fault(target, call, jnp.array([8]), X).report


def test_a_copy_with_no_barrier_reads_zeros_past_an_edge():
    def body(at, x, y, staged):
        plgpu.copy_gmem_to_smem(x.at[pl.ds(at[0], 16)], staged, None)
        plgpu.wait_gmem_to_smem(0)
        y[...] = staged[...].sum(0)

    call = plgpu.kernel(body, out_type=X[0], scratch_types=[plgpu.SMEM(X.shape, X.dtype)])
    assert_array_equal(run("sm_80", call, jnp.array([8]), X), X[8:].sum(0))


@on_both
def test_a_block_index_that_wraps_round_is_outside(target):
    block = pl.BlockSpec((8, 128), lambda i, at: (at[0], 0))
    spec = pltpu.PrefetchScalarGridSpec(1, grid=(1,), in_specs=[block])
    call = pl.pallas_call(lambda at, x, y: y.set(x[...]), X[:8], grid_spec=spec)
    assert "wholly outside" in fault(target, call, jnp.array([2**29]), X).report


def test_an_index_of_64_bits_is_not_cut_short():
    with jax.enable_x64(True):
        call = pl.pallas_call(lambda at, x, y: y.set(x[at[0]]), X[0])
        assert_array_equal(run("sm_90a", call, jnp.array([1]), X), X[1])
        assert "32 bits" in fault("sm_90a", call, jnp.array([2**32 + 1]), X).report
