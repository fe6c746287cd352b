"""Mistakes of a first kernel. Each report must hold what is needed to mend its mistake."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from pallas_checks import hopper  # noqa: F401
from pallas_kernels import like

import smalti

HEADER = "kernel k(in x: f32[16, 100], out y: f32[16, 100]) threads 2 {\n%a = load %x\n"
STAGED = "%s = smem f32[16, 100]\n%landed = barrier\n"

IN_TEXT = [
    ("%b = %a + %a", "E0201", "`add %x, %y`"),
    ("%b = 2 * %a", "E0201", "no operators"),
    ("%b = add (load %x), 1", "E0201", "a line of its own"),
    ("store %y, neg %a", "E0201", "a line of its own"),
    ("%b = sum %a", "E0202", "`reduce add %x axes [AXES]`"),
    ("for %i = 0 to 4 {\n%a = add %a, %a\n}", "E0205", "carry(%s = %first)"),
    ("%m = reduce max %a axes [1]\n%b = sub %a, %m", "E0301", "to [16, 100], with axes [0]\n"),
    ("%b = load %x[0:16, 0:16]\n%c = load %x[:, 0]\n%d = sub %c, %b", "E0301", "axes [0] or [1]"),
    ("%b = load %x[:, 0:1]\nstore %y, %b", "E0301", "with axes [0, 1]\n"),
    ("%b = cast %a to f16\n%c = add %b, %a", "E0302", "the f16 value to f32"),
    ("store %a, %y", "E0303", "the reference comes first"),
    ("%n = custom () gives (i32) {\nif true { return 1 } else { return 2 }\n}", "E0315", "`select`"),
    ('custom () {\nptx "membar.cta"\nreturn\n}', "E0601", "the kernel's inline PTX"),
    ("%t = thread_index\n%f = cast %t to f32\nstore %y, %f", "E0701", "one thread `arrive` after"),
    (STAGED + "%b = load %s\n%c = add %a, %b\nstore %y, %c", "E0503", "doesn't start as zeros"),
]  # fmt: skip


@pytest.mark.parametrize(("body", "code", "advice"), IN_TEXT)
def test_in_text(body, code, advice):
    with pytest.raises(smalti.Error) as raised:
        smalti.call(smalti.Kernel.parse(f"{HEADER}{body}\n}}"), np.ones((16, 100), np.float32))
    assert raised.value.report.count("error[") == 1
    assert raised.value.code == code
    assert advice in raised.value.report


def test_a_gpu_named_as_it_is_sold():
    with pytest.raises(smalti.UsageError, match="use sm_90a,"):
        smalti.call("softmax", np.ones(4, np.float32), target="H100")


X = np.arange(256, dtype=np.float32)


def run(body, **options):
    scratch = [plgpu.SMEM((2, 256), X.dtype), plgpu.Barrier()]
    return plgpu.kernel(body, out_type=like(X), scratch_types=scratch, **options)(X)


def never_waits(x_ref, y_ref, staged, landed):
    plgpu.copy_gmem_to_smem(x_ref, staged.at[0], landed)
    y_ref[...] = staged[0]


def waits_twice(x_ref, y_ref, staged, landed):
    plgpu.copy_gmem_to_smem(x_ref, staged.at[0], landed)
    plgpu.barrier_wait(landed)
    plgpu.barrier_wait(landed)
    y_ref[...] = staged[0]


def copies_twice(x_ref, y_ref, staged, landed):
    plgpu.copy_gmem_to_smem(x_ref, staged.at[0], landed)
    plgpu.copy_gmem_to_smem(x_ref, staged.at[1], landed)
    plgpu.barrier_wait(landed)
    y_ref[...] = staged[0] + staged[1]


def adds_to_its_output(x_ref, y_ref, *_):
    y_ref[...] += x_ref[...]


def ignores_its_block(x_ref, y_ref, *_):
    y_ref[...] = x_ref[...] + jax.lax.axis_index("i")


@pytest.mark.parametrize(
    ("body", "blocks", "code", "advice"),
    [
        (never_waits, 1, "E0701", "wait for the copy"),
        (waits_twice, 1, "E0710", "each `wait` is for a new phase"),
        (copies_twice, 1, "E0742", "`num_arrivals`"),
        (adds_to_its_output, 1, "E0503", "an output doesn't start as zeros"),
        (ignores_its_block, 2, "E0701", "give each its own elements, by its index"),
    ],
)
def test_in_pallas(body, blocks, code, advice):
    with pytest.raises((smalti.Error, jax.errors.JaxRuntimeError)) as raised:
        run(body, grid=(blocks,), grid_names=("i",)).block_until_ready()
    error = smalti.Error.find(raised.value)
    assert error.code == code
    assert advice in error.report


def returns_its_result(x_ref, y_ref, *_):
    return x_ref[...] * 2


def test_an_output_that_is_never_written_is_warned_of():
    with pytest.warns(smalti.KernelWarning, match=r"warning\[E0509\]: 256 of the 256"):
        assert np.isnan(run(returns_its_result)).all()


def test_an_output_that_is_sound_is_not():
    def sets_first(x_ref, y_ref):
        pl.when(pl.program_id(0) == 0)(lambda: y_ref.set(jnp.zeros(256)))
        y_ref[...] += x_ref[...]

    def discards(x_ref, y_ref):
        y_ref[...] = jnp.where(pl.program_id(0) == 0, 0, y_ref[...]) + x_ref[...]

    with warnings.catch_warnings(action="error"):
        for body in (sets_first, discards):
            assert (pl.pallas_call(body, like(X), grid=(1,))(X) == X).all()
        aliased = pl.pallas_call(adds_to_its_output, like(X), input_output_aliases={0: 0})
        assert (aliased(X) == 2 * X).all()
