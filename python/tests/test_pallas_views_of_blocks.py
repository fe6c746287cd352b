"""On a GPU a block is a view, and still gives the interpreter's numbers where a copy would show."""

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
