"""With no compiler parameters, scratch that steps carry gives the interpreter's result on a GPU."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from pallas_kernels import like

import smalti.jax

X = np.random.default_rng(0).integers(1, 9, (2, 3, 4, 32)).astype(np.int32)
BLOCK = pl.BlockSpec((None, None, 4, 32), lambda i, k: (i, k, 0, 0))


def sums_each_row(i, k, x, s):
    pl.when(k == 0)(lambda: s.set(jnp.zeros_like(s)))
    s[...] += x[...]
    return s[...]


def sums_everything(i, k, x, s):
    pl.when(i + k == 0)(lambda: s.set(jnp.zeros_like(s)))
    s[...] += x[...]
    return s[...]


def discards_the_first_read(i, k, x, s):
    s[...] = jnp.where(k == 0, 0, s[...]) + x[...]
    return s[...]


def skips_the_steps_between(i, k, x, s):
    pl.when(i + k == 0)(lambda: s.set(x[...]))
    return lax.cond(k == 1, lambda: s[...], lambda: x[...])


def keeps_half_for_ever(i, k, x, s):
    pl.when(i + k == 0)(lambda: s.set(x[...]))
    s[:2] = x[:2]
    return s[...]


def keeps_the_odd_rows(i, k, x, s):
    pl.when(k == 0)(lambda: s.set(x[...]))
    s[pl.ds(0, 2, 2)] = x[:2]
    return s[...]


def writes_where_the_data_says(i, k, x, s):
    pl.when(k == 0)(lambda: s.set(x[...]))
    s[x[0, 0] % 4] = x[0]
    pl.when(x[0, 1] > 4)(lambda: s.set(x[...]))
    return s[...]


def loops_as_often_as_its_step(i, k, x, s):
    pl.when(k == 0)(lambda: s.set(x[...]))
    pl.loop(0, k + 1)(lambda row: s.set(x[row], row))
    return s[...]


def swaps(i, k, x, s):
    pl.when(k == 0)(lambda: s.set(x[...]))
    return s.swap(x[...])


def overwrites(i, k, x, s):
    s[...] = x[...]
    return s[...]


def overwrites_in_pieces(i, k, x, s):
    s[0] = x[3]
    pl.loop(1, 4)(lambda row: s.set(x[row - 1], row))
    return s[...]


def overwrites_on_both_sides(i, k, x, s):
    lax.cond(x[0, 0] > 4, lambda: s.set(x[...]), lambda: s.set(-x[...]))
    return s[...]


def overwrites_in_a_loop_of_any_length(i, k, x, s):
    def step(n, total):
        pl.when(n == 0)(lambda: s.set(x[...]))
        return total + s[...]

    return lax.fori_loop(0, x[0, 0], step, x[...])


def masks_what_it_never_writes(i, k, x, s):
    s[:2] = x[2:]
    return jnp.where(lax.broadcasted_iota(np.int32, s.shape, 0) < 2, s[...], 0)


BLOCKS = {
    sums_each_row: 2,
    sums_everything: 1,
    discards_the_first_read: 1,
    skips_the_steps_between: 1,
    keeps_half_for_ever: 1,
    keeps_the_odd_rows: 2,
    writes_where_the_data_says: 2,
    loops_as_often_as_its_step: 2,
    swaps: 2,
    overwrites: 6,
    overwrites_in_pieces: 6,
    overwrites_on_both_sides: 6,
    overwrites_in_a_loop_of_any_length: 6,
    masks_what_it_never_writes: 6,
}
"""How many of the GPU's blocks the six steps may be spread over."""


def call(step, **options):
    def body(x_ref, y_ref, kept):
        y_ref[...] = step(pl.program_id(0), pl.program_id(1), x_ref, kept)

    return pl.pallas_call(
        body,
        like(X),
        grid=X.shape[:2],
        in_specs=[BLOCK],
        out_specs=BLOCK,
        scratch_shapes=[pltpu.VMEM(X.shape[2:], X.dtype)],
        **options,
    )


@pytest.mark.parametrize("step", BLOCKS, ids=lambda step: step.__name__)
def test_only_the_axes_that_carry_scratch_run_in_order(step):
    (compiled,) = smalti.jax.compile(call(step), X, target="sm_90a")
    np.testing.assert_array_equal(compiled.run(X)[0], call(step, interpret=True)(X))
    assert math.prod(compiled.launch["grid"]) == BLOCKS[step]
    assert any("left in `kept`" in it.message for it in compiled.fallbacks) == (BLOCKS[step] < 6)


def test_the_calls_of_a_vmap_stay_parallel():
    xs = np.stack([X, X + 1])
    (compiled,) = smalti.jax.compile(jax.vmap(call(discards_the_first_read)), xs, target="sm_90a")
    np.testing.assert_array_equal(compiled.run(xs)[0], xs.cumsum(2))
    assert math.prod(compiled.launch["grid"]) == 2


def test_scratch_that_no_step_has_written_is_still_undefined():
    def sums_from_nothing(i, k, x, s):
        s[...] += x[...]
        return s[...]

    with smalti.jax.use("sm_90a"), pytest.raises(jax.errors.JaxRuntimeError, match="E0503"):
        call(sums_from_nothing)(X).block_until_ready()
