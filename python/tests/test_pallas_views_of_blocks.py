"""On a GPU a block is a view, and still gives the interpreter's numbers where a copy would show."""

import re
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

X = jnp.arange(32 * 128.0).reshape(32, 128) % 1021


def run(call, *inputs, target="sm_90a"):
    with smalti.jax.use(target), warnings.catch_warnings(action="error"):
        return np.asarray(call(*inputs))


def fault(call, *inputs, **options):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError)) as raised:
        run(call, *inputs, **options)
    return smalti.Error.find(raised.value)


def as_interpreted(body, result, *inputs, **options):
    """Compares the two, and gives how many blocks run at once and the fallbacks' messages."""
    call = pl.pallas_call(body, result, **options)
    wanted = pl.pallas_call(body, result, interpret=True, **options)(*inputs)
    assert_array_equal(run(call, *inputs), wanted)
    (kernel,) = smalti.jax.compile(call, *inputs, target="sm_90a")
    assert all(fallback.file == __file__ for fallback in kernel.fallbacks)
    return np.prod(kernel.launch["grid"]), [fallback.message for fallback in kernel.fallbacks]


def rows(position, size=8):
    return pl.BlockSpec((size, 128), lambda *step: (position(*step), 0))


def in_place(source, target, grid=(4,)):
    specs = {"in_specs": [rows(source)], "out_specs": rows(target)}
    return {"grid": grid, "input_output_aliases": {0: 0}, **specs}


def adds_one(x, o):
    o[...] = x[...] + 1


def adds_in_its_input(x, o):
    x[...] += 1


def adds_its_output(x, o):
    x[...] = o[...] + 2 * x[...]


def own(i):
    return i


@pytest.mark.parametrize(
    ("body", "source", "target"),
    [
        (adds_one, lambda i: 0, lambda i: 0),
        (adds_one, lambda i: i % 2, own),
        (adds_one, lambda i: 3 - i, own),
        (adds_in_its_input, lambda i: i // 2, lambda i: i // 2),
        (adds_its_output, lambda i: 3 - i, own),
    ],
)
def test_steps_that_share_an_aliased_input_run_in_order(body, source, target):
    blocks, (message,) = as_interpreted(body, X, X, **in_place(source, target))
    assert blocks == 1
    assert "a loop over axis 0" in message and "`x`" in message


@pytest.mark.parametrize(
    ("source", "target", "grid"),
    [
        (lambda i: 3 - i, lambda i: 3 - i, (4,)),
        (lambda i: (i + 1) % 4, lambda i: (i - 3) % 4, (4,)),
        (lambda i, j: 2 * i + j, lambda i, j: j + i * 2, (2, 2)),
        (lambda i: 2 * i, lambda i: 2 * i + 1, (2,)),
        (lambda i: 0, lambda i: i + 1, (3,)),
    ],
)
def test_steps_whose_index_maps_keep_them_apart_stay_parallel(source, target, grid):
    assert as_interpreted(adds_one, X, X, **in_place(source, target, grid)) == (np.prod(grid), [])


def test_only_the_axes_along_which_steps_meet_run_in_order():
    options = in_place(lambda k, i: 3 - i, lambda k, i: 3 - i, (3, 4))
    blocks, (message,) = as_interpreted(adds_one, X, X, **options)
    assert blocks == 4 and "axis 0 " in message


def test_blocks_that_data_chooses_may_be_shared():
    chosen = pl.BlockSpec((8, 128), lambda i, table: (table[i], 0))
    spec = pltpu.PrefetchScalarGridSpec(1, (4,), [chosen], chosen)
    options = {"grid_spec": spec, "input_output_aliases": {1: 0}}
    table = jnp.array([2, 0, 2, 2])
    blocks, messages = as_interpreted(lambda _, x, o: adds_one(x, o), X, table, X, **options)
    assert (blocks, len(messages)) == (1, 1)


@pytest.mark.parametrize(("pitch", "blocks"), [(8, 4), (7, 1)])
def test_steps_that_share_a_block_run_in_order_only_if_their_elements_meet(pitch, blocks):
    def body(x, o):
        first = pl.program_id(0) * pitch

        @pl.loop(0, 2)
        def _(i):
            half = pl.ds(first + 4 * i, 4)
            o[half] = x[half] + 1

    found, messages = as_interpreted(body, X, X, grid=(4,), input_output_aliases={0: 0})
    assert (found, len(messages)) == (blocks, blocks == 1)


def test_steps_that_meet_only_in_an_output_race_until_their_axis_is_sequential():
    def call(**options):
        revisits = in_place(own, lambda i: 0)
        return pl.pallas_call(lambda _, o: adds_one(o, o), X, **revisits, **options)

    race = fault(call(), X)
    assert race.code == "E0701"
    assert 'plgpu.CompilerParams(dimension_semantics=["parallel", "sequential"])' in race.report
    in_order = plgpu.CompilerParams(dimension_semantics=["sequential"])
    assert_array_equal(run(call(compiler_params=in_order), X), X.at[:8].add(4))


def is_inside(ref, count):
    return len(ref) * pl.program_id(0) + lax.broadcasted_iota("int32", ref.shape, 0) < count


def centres(count, read=lambda o: o[...], is_masked=True):
    def body(x, o):
        o[...] = jnp.where(is_inside(x, count), x[...], 5) if is_masked else x[...]
        o[...] -= read(o).sum(0)

    return body


def ragged(size):
    return {"grid": (2,), "in_specs": [rows(own, size)], "out_specs": rows(own, size)}


@pytest.mark.parametrize(
    ("size", "read"),
    [
        (8, lambda o: o[...]),
        (8, lambda o: o[pl.ds(1 + pl.program_id(0), 3, 2)]),
        (8, lambda o: o.at[2:][4][None]),
        (8, lambda o: o.reshape(2, 4, 128)[1]),
        (128, lambda o: o[...]),
    ],
    ids=["whole", "strided", "row", "reshaped", "in global memory"],
)
def test_an_outputs_padding_keeps_what_is_written_there(size, read):
    x = jnp.tile(X, (8, 1))[: size * 3 // 2]
    blocks, (message,) = as_interpreted(centres(len(x), read), x, x, **ragged(size))
    assert blocks == 2 and "padding" in message
    unmasked = pl.pallas_call(centres(len(x), read, is_masked=False), x, **ragged(size))
    assert fault(unmasked, x).code == "E0503"


@pytest.mark.parametrize("size", [8, 128])
def test_padding_that_this_block_has_not_written_is_undefined(size):
    def call(writes_all):
        def body(x, o):
            o[: size // 2] = x[: size // 2]
            pl.when(writes_all(pl.program_id(0)))(lambda: o.at[size // 2 :].set(x[: size // 2]))
            o[...] -= o[...].sum(0)

        return pl.pallas_call(body, x, **ragged(size), compiler_params=pltpu.CompilerParams())

    x = jnp.ones((size * 3 // 2, 128))
    assert (run(call(lambda i: i >= 0), x) == 1 - size).all()
    assert fault(call(lambda i: i == 0), x).code == "E0503"


@pytest.mark.parametrize("size", [8, 128])
def test_an_aliased_input_sees_the_padding_that_an_earlier_step_wrote(size):
    def filled_at(step):
        def body(x, o):
            o[...] = jnp.where(pl.program_id(0) == step, 2.0, x[...] + x[...].max(0))

        return body

    x, returns = jnp.tile(X, (8, 1))[: size * 3 // 2], rows(lambda i: 1 - i % 2, size)
    options = {"grid": (3,), "in_specs": [returns], "out_specs": returns}
    options["input_output_aliases"] = {0: 0}
    assert len(as_interpreted(filled_at(0), x, x, **options)[1]) == 2
    assert fault(pl.pallas_call(filled_at(1), x, **options), x).code == "E0503"


def test_what_is_left_in_a_written_input_is_no_result():
    def body(x, o):
        o[...] = x[...]
        x[...] -= x[...].sum(0)

    as_interpreted(body, X[:12], X[:12], **ragged(8))
    kept = pl.pallas_call(body, X[:12], input_output_aliases={0: 0}, **ragged(8))
    assert fault(kept, X[:12]).code == "E0503"


def test_padding_that_only_goes_back_to_its_own_place_needs_no_buffer():
    def body(x, o):
        o[...] = x[...]

        @pl.loop(0, 2)
        def _(i):
            o[...] = jnp.where(i > 0, jnp.maximum(o[...], 3) * 2, o[...] + x[...])

    assert as_interpreted(body, X[:12], X[:12], **ragged(8)) == (2, [])


@pytest.mark.parametrize("target", ["sm_90a", "tpu_v6e"])
def test_a_promised_index_may_come_from_padding(target):
    def body(x, at, o):
        o[...] = jnp.take_along_axis(x[...], at[...] - 1000, 1, mode="promise_in_bounds")

    x, spec = X[:12, :100], pl.BlockSpec((8, 100), lambda i: (i, 0))
    at = jnp.arange(1200).reshape(x.shape) * 7 % 100
    call = pl.pallas_call(body, x, grid=(2,), in_specs=[spec, spec], out_specs=spec)
    assert_array_equal(run(call, x, at + 1000, target=target), jnp.take_along_axis(x, at, 1))
    stray = fault(call, x, (at + 1000).at[11, 3].set(1100), target=target)
    assert stray.code == "E0510" and "index 100 " in stray.report


def test_a_promise_about_padding_is_not_broken():
    def body(x, o):
        last = pl.multiple_of(x[7, 0] + 1, 2)
        o[...] = x[...] + jnp.where(pl.program_id(0) == 0, last, 0)

    odd = jnp.ones((12, 128), jnp.int32)
    call = pl.pallas_call(body, odd, **ragged(8))
    assert_array_equal(run(call, odd), odd.at[:8].add(2))
    assert "a multiple of 2" in fault(call, 2 * odd).report


def test_each_of_several_promised_indices_is_checked():
    call = pl.pallas_call(lambda x, at, o: o.set(x[...][at[0], at[1]]), X[0, :4])
    at = jnp.array([[0, 31, 5, -1], [127, 0, 6, 7]])
    assert_array_equal(run(call, X, at), X[at[0], at[1]])
    assert "out of range" in fault(call, X, at.at[1, 0].set(128)).report


def in_state(read):
    return pl.run_state(lambda state: state.set(read()))(jnp.zeros((8, 128)))


def in_custom_jvp(read):
    function = jax.custom_jvp(lambda zero: zero + read())
    function.defjvp(lambda primals, tangents: (function(*primals), *tangents))
    return function(0.0)


def in_custom_vjp(read):
    function = jax.custom_vjp(lambda zero: zero + read())
    function.defvjp(lambda zero: (function(zero), None), lambda _, tangent: (tangent.sum(),))
    return function(0.0)


NESTINGS = [in_state, lambda read: jax.checkpoint(read)(), in_custom_jvp, in_custom_vjp]


@pytest.mark.parametrize("nested", NESTINGS)
def test_padding_that_is_read_back_in_a_nested_jaxpr_keeps_its_value(nested):
    def body(x, o):
        o[...] = lax.broadcasted_iota("float32", o.shape, 0)
        o[...] = nested(lambda: o[...][::-1])

    found = run(pl.pallas_call(body, X[:12], **ragged(8)), X[:12])
    assert_array_equal(found, np.tile(np.r_[7:-1:-1, 7:3:-1][:, None], 128))


@pytest.mark.parametrize("nested", NESTINGS)
def test_an_aliased_input_misses_what_a_nested_jaxpr_wrote_to_its_output(nested):
    def body(x, o):
        def read():
            o[...] = jnp.zeros_like(o)
            return x[...] + 1

        o[...] = nested(read)

    assert_array_equal(run(pl.pallas_call(body, X, **in_place(own, own)), X), X + 1)


@pytest.mark.parametrize(
    ("change", "needs_buffer"),
    [
        (lambda v: v - v.max(1, keepdims=True), False),
        (lambda v: jnp.cumsum(v, 1)[:, ::-1] + v.T.sum(0)[:, None], False),
        (lambda v: v.reshape(8, 2, 64).max(1).sum(1)[:, None] + v, False),
        (lambda v: jnp.dot(v, jnp.ones((128, 128))), False),
        (lambda v: jnp.dot(jnp.ones((8, 8)), v), True),
        (lambda v: v.sum(1)[None, :].max(1, keepdims=True) + v, True),
        (lambda v: jnp.tile(v[:, :8].T, (1, 16)), True),
        (lambda v: v.reshape(128, 8).T, True),
        (lambda v: v[7:] + v, True),
    ],
)
def test_only_what_crosses_a_ragged_axis_needs_a_buffer(change, needs_buffer):
    def body(x, o):
        o[...] = jnp.where(is_inside(x, 12), x[...], 5)
        o[...] = change(o[...])

    _, messages = as_interpreted(body, X[:12], X[:12], **ragged(8))
    assert any("padding" in message for message in messages) == needs_buffer


def test_buffers_that_do_not_fit_in_shared_memory_are_in_global_memory():
    def body(x, o, scratch):
        scratch[6] = jnp.where(is_inside(x, 96), x[...], 5)
        o[...] = scratch[6]
        o[...] -= o[...].sum(0)

    x, scratch = jnp.tile(X, (3, 1)), [plgpu.SMEM((7, 64, 128), jnp.float32)]
    padded = jnp.pad(x, ((0, 32), (0, 0)), constant_values=5).reshape(2, 64, 128)
    wanted = (padded - padded.sum(1, keepdims=True)).reshape(128, 128)[:96]
    call = pl.pallas_call(body, x, scratch_shapes=scratch, **ragged(64))
    assert_array_equal(run(call, x), wanted)


def revisiting(size, filled_at=0):
    """The body and options of a call whose second axis comes back to each ragged block."""

    def body(x, o):
        o[...] = jnp.where(pl.program_id(1) // 2 == filled_at, 2.0, x[...] + x[...].max(0))

    spec = pl.BlockSpec((8, 128), lambda i, k: (k % 2, i))
    options = {"grid": (size, 4), "in_specs": [spec], "out_specs": spec}
    return body, {**options, "input_output_aliases": {0: 0}}


def test_parallel_blocks_share_one_buffer_for_the_padding_that_they_come_back_to():
    x, (body, options) = jnp.tile(X[:12], 3), revisiting(3)
    assert as_interpreted(body, x, x, **options)[0] == 3
    body, options = revisiting(3, filled_at=2)
    assert fault(pl.pallas_call(body, x, **options), x).code == "E0503"

    x, (body, options) = jax.ShapeDtypeStruct((12, 128_000), jnp.float32), revisiting(1000)
    (kernel,) = smalti.jax.compile(pl.pallas_call(body, x, **options), x, target="sm_90a")
    assert re.findall(r"zeroed \w+: f32(\[.*?\])", str(kernel.ir)) == ["[16, 128000]"]


def test_padding_that_no_step_comes_back_to_needs_only_one_blocks_buffer():
    def body(x, count, o, total):
        centres(796)(x, o)
        total[...] = count[...] + 1

    array, counts = (jax.ShapeDtypeStruct(it, jnp.float32) for it in ((796, 512), (800, 128)))
    specs = [pl.BlockSpec((8, 128), lambda i, j: (i, j)), rows(lambda i, j: i)]
    options = {"grid": (100, 4), "in_specs": specs, "out_specs": specs}
    call = pl.pallas_call(body, [array, counts], input_output_aliases={1: 1}, **options)
    (kernel,) = smalti.jax.compile(call, array, counts, target="sm_90a")
    assert "%o_padding = smem f32[8, 128]" in str(kernel.ir)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_load_may_pass_the_edge_of_an_array_that_has_a_buffer(is_ragged):
    def body(x, o):
        first = pl.program_id(0) * 64
        o[...] = jnp.ones_like(o) if is_ragged else o[...] * 0
        loaded = (o if is_ragged else x)[:, pl.ds(first, 128)]
        o[...] += x[...] + jnp.where(jnp.arange(128) + first < 128, loaded, 0).sum()

    x = X[:12] % 2
    if is_ragged:
        options, wanted = ragged(8), x + 1 + jnp.repeat(jnp.array([1024, 512]), 8)[:12, None]
    else:
        options, wanted = {"grid": (2,), "input_output_aliases": {0: 0}}, x + x.sum()
        wanted += wanted[:, 64:].sum()
    assert_array_equal(run(pl.pallas_call(body, x, **options), x), wanted)


def test_a_store_outside_a_copied_block_names_the_users_reference():
    def body(x, o):
        x[pl.ds(127 + pl.program_id(0), 2)] = jnp.ones((2, 128))
        o[...] = x[...]

    x, spec = jnp.ones((128, 128)), rows(lambda i: 0, 128)
    options = {"grid": (2,), "in_specs": [spec], "out_specs": spec}
    call = pl.pallas_call(body, x, compiler_params=pltpu.CompilerParams(), **options)
    assert "axis 0 of `%x`," in fault(call, x).report


def fixed_stride(update, i, stride):
    pl.loop(0, 8)(lambda t: update(t * stride + i))


def guarded_stride(update, i, stride):
    pl.loop(0, 11)(lambda t: pl.when(t * stride + i < 30)(lambda: update(t * stride + i)))


def stepped(update, i, stride):
    pl.loop(i, 30, step=stride)(update)


def carried_stride(update, i, stride):
    lax.while_loop(lambda row: row < 30, lambda row: (update(row), row + stride)[1], i)


def chunks(update, i, stride):
    pl.loop(i * stride, i * stride + 4)(update)


def nested_loops(update, i, stride):
    pl.loop(0, 2)(lambda a: pl.loop(0, 4)(lambda b: update((a * 4 + b) * stride + i)))


@pytest.mark.parametrize(("stride", "blocks"), [(4, 4), (3, 1)])
@pytest.mark.parametrize(
    "loop", [fixed_stride, guarded_stride, stepped, carried_stride, chunks, nested_loops]
)
def test_a_loop_in_place_runs_in_order_only_if_its_steps_meet(loop, stride, blocks):
    def body(x, o):
        loop(lambda row: o.at[row].set(x[row] + 1), pl.program_id(0), stride)

    found, messages = as_interpreted(body, X, X, grid=(4,), input_output_aliases={0: 0})
    assert (found, len(messages)) == (blocks, blocks == 1)


@pytest.mark.parametrize(
    ("source", "is_read_again", "is_copied"),
    [(lambda t: t, False, False), (lambda t: 7 - t, False, True), (lambda t: t, True, True)],
)
def test_a_loop_in_place_needs_a_copy_only_to_read_what_it_overwrote(
    source, is_read_again, is_copied
):
    def body(x, o):
        i = pl.program_id(0)

        @pl.loop(0, 8)
        def _(t):
            row = t * 4 + i
            o[row] = x[source(t) * 4 + i] + 1
            if is_read_again:
                o[row] += x[row]

    options = {"grid": (4,), "input_output_aliases": {0: 0}}
    assert as_interpreted(body, X, X, **options) == (4, [])
    (kernel,) = smalti.jax.compile(pl.pallas_call(body, X, **options), X, target="sm_90a")
    assert ("x_before" in str(kernel.ir)) == is_copied


@pytest.mark.parametrize("target", ["sm_90a", "tpu_v5e"])
def test_a_slice_is_not_refused_for_a_start_that_it_never_takes(target):
    def body(x, o, scratch):
        scratch[...] = x[...]
        o[...] = scratch[pl.ds(pl.program_id(0) // 2 % 2 * 8, 8)]

    scratch = [pltpu.VMEM((20, 128), jnp.float32)]
    call = pl.pallas_call(body, X[:16], grid=(2,), out_specs=rows(own), scratch_shapes=scratch)
    assert_array_equal(run(call, X[:20], target=target), X[np.r_[:8, :8]])
