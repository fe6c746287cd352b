"""What differs between JAX's releases, and what an untested one is told. CI runs this on each."""

import re
import tomllib
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu
from numpy.testing import assert_array_equal
from packaging.requirements import Requirement
from pallas_checks import hopper, inside  # noqa: F401
from pallas_kernels import blocked_square, like

import smalti.jax
from smalti.jax import _internals

ROOT = Path(__file__).parents[2]
RELEASE = jax.__version_info__[:3]
WORKING = "works with JAX 0.11.2, 0.12.0, 0.12.1 and 0.12.2"

X = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
SWIZZLED = (plgpu.TilingTransform((8, 32)), plgpu.SwizzleTransform(128))


def test_the_extra_admits_the_tested_releases_alone():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    [wanted] = (it.specifier for it in map(Requirement, extra["jax"]) if it.name == "jax")
    others = ["0.11.1", "0.12.0.1", "0.12.2.1", "0.12.3", "0.13.0"]
    assert tuple(wanted.filter([*_internals.RELEASES, *others])) == _internals.RELEASES
    assert f"jax=={_internals.RELEASES[-1]}\n" in (ROOT / "scripts/requirements.txt").read_text()


def test_one_module_knows_the_releases():
    private = re.compile(r"jax\._src|jax\.__version|\b0\.1\d\.\d")
    files = Path(smalti.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["_internals.py"]


def test_an_untested_release_is_named():
    for version in ("0.12.0.1", "0.12.9"):
        with pytest.warns(UserWarning, match=f"{WORKING}, but this is JAX {version}"):
            _internals.check(version)
    for version in ("0.11.1", "0.13.0.dev1", "1.0"):
        with pytest.raises(ImportError, match=f"{WORKING}, but this is JAX {version}.*pip install"):
            _internals.check(version)


def test_a_name_that_an_untested_release_lacks_is_refused_at_the_line(monkeypatch):
    def checked(x):
        pl.debug_check(x[0, 0] == 0, "it starts at zero")
        return x

    lacking = types.ModuleType("core")
    vars(lacking).update(vars(_internals.pallas_core))
    del lacking.debug_checks_enabled
    monkeypatch.setattr(_internals, "pallas_core", lacking)
    with pytest.raises(AttributeError, match="debug_checks_enabled"):
        inside(checked, X)  # On a tested release it is a fault of ours, and isn't disguised.
    monkeypatch.setattr(_internals, "VERSION", "0.12.9")
    with pytest.raises(smalti.Refusal, match=r"(?s)JAX 0\.12\.9.*debug_checks_enabled") as raised:
        inside(checked, X)
    assert WORKING in str(raised.value)
    assert f"test_jax_releases.py:{checked.__code__.co_firstlineno + 1}" in str(raised.value)


def test_a_plain_pallas_call_lowers_for_a_gpu():
    """JAX itself needs its Triton back end for this, which 0.12.2 doesn't have."""
    text = (
        jax.jit(blocked_square).trace(X[:4].ravel()).lower(lowering_platforms=("cuda",)).as_text()
    )
    assert "@smalti_kernel" in text and ".target sm_90a" in text


def through_tiles(x_ref, y_ref, staged):
    staged[...] = x_ref[...]
    y_ref[:8] = staged[56:]
    y_ref[8:] = staged.at[:56].at[:, :][...]


def in_a_kernel():
    scratch = [plgpu.SMEM(X.shape, X.dtype, transforms=SWIZZLED)]
    return plgpu.kernel(through_tiles, out_type=like(X), scratch_types=scratch)(X)


def in_a_pallas_call():
    # From 0.12.1, JAX takes none on a `pallas_call`'s blocks.
    spec = plgpu.BlockSpec(X.shape, lambda: (0, 0), transforms=SWIZZLED * (RELEASE < (0, 12, 1)))
    return pl.pallas_call(
        through_tiles,
        like(X),
        in_specs=[spec],
        out_specs=spec,
        scratch_shapes=[plgpu.SMEM(X.shape, X.dtype, transforms=SWIZZLED)],
        compiler_params=plgpu.CompilerParams(),
    )(X)


@pytest.mark.parametrize("run", [in_a_kernel, in_a_pallas_call])
def test_declared_tilings_change_no_result(run):
    assert_array_equal(run(), np.roll(X, 8, 0))


def test_a_unions_members_keep_their_declared_tilings():
    def body(x_ref, y_ref, union):
        (_, tiled), raw = union
        tiled[...] = x_ref[...]
        y_ref[...] = raw[256:]

    first, tiled = plgpu.SMEM((8,), X.dtype), plgpu.SMEM(X.shape, X.dtype, transforms=SWIZZLED)
    scratch = [plgpu.RefUnion([first, tiled], plgpu.SMEM((256 + X.size,), X.dtype))]
    found = plgpu.kernel(body, out_type=like(X.ravel()), scratch_types=scratch)(X)
    # In a tile, a row's pieces of 16 bytes are exchanged by XOR with the row's number.
    pieces = X.reshape(8, 8, 2, 8, 4).transpose(0, 2, 1, 3, 4)
    row, piece = np.indices((8, 8))
    assert_array_equal(found, pieces[:, :, row, piece ^ row].ravel())


def test_a_union_on_a_tpu_is_refused():
    scratch = [plgpu.RefUnion(plgpu.SMEM(X.shape, X.dtype))]
    call = pl.pallas_call(lambda x, y, _: y.set(x[...]), like(X), scratch_shapes=scratch)
    with smalti.jax.use("tpu_v5e"), pytest.raises(smalti.Refusal, match="`RefUnion` on a TPU"):
        call(X)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_a_skipped_copy_arrives_as_it_does_in_mosaic(target):
    """In 0.11.2 it arrives with no bytes, and later it does nothing."""

    def body(x_ref, copies_ref, y_ref, staged, arrived):
        copies = copies_ref[...] > 0
        staged[...] = jnp.zeros_like(staged)
        plgpu.commit_smem()
        plgpu.copy_gmem_to_smem(x_ref, staged, arrived, predicate=copies)
        if RELEASE >= (0, 12):
            pl.when(~copies)(lambda: plgpu.barrier_arrive(arrived))
        plgpu.barrier_wait(arrived)
        y_ref[...] = staged[...]

    scratch = [plgpu.SMEM(X.shape, X.dtype), plgpu.Barrier()]
    run = jax.jit(plgpu.kernel(body, out_type=like(X), scratch_types=scratch))
    with smalti.jax.use(target):
        assert_array_equal([run(X, 1), run(X, 0)], [X, 0 * X])


if RELEASE >= (0, 12, 1):

    @pytest.mark.parametrize("function", [jnp.sum, lambda x, **order: lax.dot(x, x, **order)])
    def test_an_order_that_changes_the_rounding_is_refused(function):
        with pytest.raises(smalti.Refusal, match="`reduction_order`"):
            inside(lambda x: function(x, reduction_order="linear"), X)

    def test_an_order_that_changes_nothing_is_taken():
        def function(x):
            return [
                jnp.sum(x, reduction_order="unordered"),
                jnp.sum(x.astype(int), reduction_order="linear"),
                jnp.max(x, reduction_order="linear"),
            ]

        assert inside(function, X) == [X.sum(), X.sum(), X.max()]


@pytest.mark.parametrize("is_one_primitive", [False, True])
@pytest.mark.parametrize("takes_step", [False, True])
@pytest.mark.filterwarnings("ignore:.*_explicit_indices")
def test_a_tpu_pipeline_counts_its_own_steps(is_one_primitive, takes_step):
    x = np.zeros((2, 24, 128), np.int32)

    def body(x_ref, y_ref):
        outer = pl.program_id(0)

        def step(*arguments):
            *given, x_block, y_block = arguments
            inner = given[0].index[0] if takes_step else pl.program_id(0)
            y_block[...] = x_block[...] + 10 * outer + inner

        specs = [pl.BlockSpec((8, 128), lambda i: (i, 0))]
        options = {"in_specs": specs, "out_specs": specs, "_explicit_indices": takes_step}
        pltpu.emit_pipeline(step, grid=(3,), **options)(x_ref.at[outer], y_ref.at[outer])

    anywhere = pl.BlockSpec(memory_space=pl.ANY)
    call = pl.pallas_call(body, like(x), grid=(2,), in_specs=[anywhere], out_specs=anywhere)
    jax.config.update("jax_use_emit_pipeline_primitive", is_one_primitive)
    try:
        with smalti.jax.use("tpu_v5e"):
            found = call(x)
    finally:
        jax.config.update("jax_use_emit_pipeline_primitive", False)
    outer, row, _ = np.indices(x.shape)
    assert_array_equal(found, 10 * outer + row // 8)


def test_a_tpus_mesh_has_one_core_by_default():
    with smalti.jax.use("tpu_v5p"):
        assert pltpu.TensorCoreMesh(axis_name="core").num_cores == 1
        with jax.set_mesh(jax.make_mesh((1,), ("devices",))):
            assert pltpu.TensorCoreMesh(axis_name="core").num_cores == 1
