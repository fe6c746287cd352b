"""Where smalti works otherwise than Mosaic, a valid kernel still gives what JAX's interpreters do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu
from numpy.testing import assert_array_equal
from pallas_kernels import like

import smalti.jax

X = (np.arange(128 * 64) % 7).reshape(128, 64).astype(np.float16)
SWIZZLED = plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128)


@pytest.mark.parametrize("semantics", plgpu.LoweringSemantics)
@pytest.mark.parametrize("transforms", [(), SWIZZLED], ids=["plain", "swizzled"])
def test_semantics_and_declared_layouts_change_no_result(semantics, transforms):
    def body(x_ref, y_ref, staged, arrived):
        plgpu.copy_gmem_to_smem(x_ref, staged, arrived)
        plgpu.barrier_wait(arrived)
        half = staged.reshape(2, 64, 64)[1]
        y_ref[...] = plgpu.layout_cast(half, plgpu.Layout.WGMMA) + staged[:64]

    kernel = plgpu.kernel(
        body,
        out_type=like(X[:64]),
        scratch_types=[plgpu.SMEM(X.shape, X.dtype, transforms=transforms), plgpu.Barrier()],
        compiler_params=plgpu.CompilerParams(lowering_semantics=semantics),
    )
    with smalti.jax.use("sm_90a"):
        assert_array_equal(kernel(X), X[64:] + X[:64])


def test_the_tensor_cores_read_a_copy_of_rows_with_no_fence():
    def body(x_ref, y_ref, a, b, arrived, sums):
        plgpu.copy_gmem_to_smem(x_ref.at[127 - 2 * jnp.arange(64)], a, arrived)
        plgpu.copy_gmem_to_smem(x_ref.at[:64], b, arrived)
        plgpu.barrier_wait(arrived)
        plgpu.wgmma(sums, a, b)
        y_ref[...] = sums[...]

    tile, product = plgpu.SMEM((64, 64), X.dtype), X[::-2].astype(np.float32) @ X[:64]
    scratch = [tile, tile, plgpu.Barrier(num_arrivals=2), plgpu.ACC((64, 64))]
    with smalti.jax.use("sm_90a"):
        found = plgpu.kernel(body, out_type=like(product), scratch_types=scratch)(X)
    assert_array_equal(found, product)


def test_an_mma_may_still_be_running_at_the_end_of_a_sequential_step():
    def body(a, b, y_ref, sums):
        plgpu.wgmma(sums, a, b)

        @pl.when(pl.program_id(0) == 1)
        def _():
            y_ref[...] = sums[...]

    spec = plgpu.BlockSpec((64, 64), lambda k: (k, 0), delay_release=1)
    product = sum(half.astype(np.float32) @ half for half in (X[:64], X[64:]))
    kernel = pl.pallas_call(
        body,
        like(product),
        grid=(2,),
        in_specs=[spec, spec],
        scratch_shapes=[plgpu.ACC((64, 64))],
        compiler_params=plgpu.CompilerParams(
            dimension_semantics=["sequential"], max_concurrent_steps=2
        ),
    )
    with smalti.jax.use("sm_90a"):
        assert_array_equal(kernel(X, X), product)


def test_threads_may_be_in_different_scopes_at_once():
    def body(x_ref, y_ref):
        own = lax.axis_index("thread")
        rows = pl.ds(64 * own, 64)

        def double(staged, x):
            staged[own] = x
            return staged[own] * 2

        x = x_ref[rows]
        for shape in (2, 64, 64), (3, 64, 64):
            x = pl.run_scoped(
                lambda staged, x=x: double(staged, x),
                plgpu.SMEM(shape, X.dtype),
                collective_axes="thread",
            )
        y_ref[rows] = x

    with smalti.jax.use("sm_90a"):
        found = plgpu.kernel(body, out_type=like(X), num_threads=2, thread_name="thread")(X)
    assert_array_equal(found, 4 * X)


def test_scratch_lasts_through_a_parallel_axis_after_a_sequential_one():
    def body(x_ref, y_ref, totals):
        k, j = pl.program_id(1), pl.program_id(2)

        @pl.when(k == 0)
        def _():
            totals[j] = jnp.zeros_like(x_ref)

        totals[j] += x_ref[...]
        y_ref[...] = totals[j]

    x = np.arange(8 * 8 * 128, dtype=np.float32).reshape(2, 2, 2, 8, 128)
    where = (None, None, None, 8, 128), lambda *step: (*step, 0, 0)
    kernel = pl.pallas_call(
        body,
        like(x),
        grid=(2, 2, 2),
        in_specs=[pl.BlockSpec(*where, pipeline_mode=pl.Buffered(1))],
        out_specs=pl.BlockSpec(*where),
        scratch_shapes=[pltpu.VMEM((2, 8, 128), x.dtype)],
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=["parallel", "arbitrary", "parallel"],
            disable_bounds_checks=True,
            fuse_transposed_lhs_in_matmul=True,
            vmem_limit_bytes=1 << 20,
        ),
    )
    with smalti.jax.use("tpu_v5e"):
        assert_array_equal(kernel(x), x.cumsum(1))


def words(x):
    return pltpu.bitcast(x, np.int32)


READS = {
    "bitcast": (lambda ref, i: ref.bitcast(np.int32)[i], lambda x: words(x)),
    "rows of a reshape": (lambda ref, i: ref.reshape(64, 128)[pl.ds(32 * i, 32)], lambda x: x),
    "unaligned rows": (
        lambda ref, i: ref.reshape(64, 128)[pl.ds(32 * i + 3, 8)],
        lambda x: x[3:11],
    ),
    "constant rows": (lambda ref, _: ref.reshape(64, 128)[33:64:2], lambda x: x[1::2]),
    "both": (
        lambda ref, i: ref.reshape(64, 128).bitcast(np.int32)[pl.ds(16 * i, 16)],
        lambda x: words(x),
    ),
}


@pytest.mark.parametrize(("read", "expected"), READS.values(), ids=READS)
def test_a_reinterpreted_load_leaves_alone_the_slot_that_a_dma_is_filling(read, expected):
    def body(slot_ref, x_ref, y_ref, slots, done):
        pltpu.sync_copy(x_ref, slots.at[1])
        filling = pltpu.async_copy(x_ref, slots.at[0], done, priority=1)
        y_ref[...] = read(slots, slot_ref[0])
        filling.wait()

    def reference(x_ref, y_ref):
        y_ref[...] = expected(x_ref[...])

    x = (np.arange(32 * 128) % 251).reshape(32, 128).astype(jnp.bfloat16)
    result = jax.eval_shape(expected, x)
    kernel = pl.pallas_call(
        body,
        result,
        in_specs=[pl.BlockSpec(memory_space=space) for space in (pltpu.SMEM, pl.ANY)],
        scratch_shapes=[pltpu.VMEM((2, 32, 128), x.dtype), pltpu.SemaphoreType.DMA],
    )
    wanted = pl.pallas_call(reference, result, interpret=True)(x)
    with smalti.jax.use("tpu_v5e"):
        assert_array_equal(kernel(np.int32([1]), x), wanted)


@pytest.mark.parametrize("shape", [(4, 8, 128), (32, 128), (4, 2, 512), (8, 512)])
def test_one_row_of_a_reshape_is_loaded_from_its_own_slot(shape):
    def body(row_ref, x_ref, y_ref, slots, done):
        pltpu.sync_copy(x_ref, slots.at[1, 0])
        filling = pltpu.async_copy(x_ref, slots.at[1, 1], done)
        y_ref[...] = slots.reshape(shape)[pl.ds(row_ref[0], 1)]
        filling.wait()

    x = np.arange(8 * 128, dtype=np.float32).reshape(8, 128)
    expected = x.reshape(-1, *shape[1:])[-1:]
    kernel = pl.pallas_call(
        body,
        like(expected),
        in_specs=[pl.BlockSpec(memory_space=space) for space in (pltpu.SMEM, pl.ANY)],
        scratch_shapes=[pltpu.VMEM((2, 2, 8, 128), x.dtype), pltpu.SemaphoreType.DMA],
    )
    with smalti.jax.use("tpu_v5e"):
        assert_array_equal(kernel(np.int32([shape[0] * 3 // 4 - 1]), x), expected)
        with pytest.raises(Exception, match=f"from -1 leaves axis 0 .* has size {shape[0]}"):
            np.asarray(kernel(np.int32([-1]), x))


def test_a_reinterpreted_load_may_straddle_two_slots():
    def body(start_ref, x_ref, y_ref):
        y_ref[...] = x_ref.reshape(32, 128)[pl.ds(start_ref[0], 8)]

    x = np.arange(32 * 128, dtype=np.float32).reshape(4, 8, 128)
    specs = [pl.BlockSpec(memory_space=pltpu.SMEM), pl.BlockSpec()]
    kernel = jax.jit(pl.pallas_call(body, like(x[0]), in_specs=specs))
    with smalti.jax.use("tpu_v5e"):
        for start in 0, 5, 23, 24:
            assert_array_equal(kernel(np.int32([start]), x), x.reshape(32, 128)[start : start + 8])


def while_filling(use, filled, x, result):
    """A kernel that has `x` in VMEM, and calls `use` while a DMA fills one part of that again."""

    def body(at_ref, x_ref, y_ref, slots, done):
        pltpu.sync_copy(x_ref, slots)
        filling = pltpu.async_copy(x_ref.at[filled], slots.at[filled], done)
        found = use(slots, at_ref[0])
        filling.wait()
        y_ref[...] = slots[...] if found is None else found

    return pl.pallas_call(
        body,
        like(result),
        in_specs=[pl.BlockSpec(memory_space=space) for space in (pltpu.SMEM, pl.ANY)],
        scratch_shapes=[pltpu.VMEM(x.shape, x.dtype), pltpu.SemaphoreType.DMA],
    )


def assert_only_named_elements_count(use, filled, x, expected, clear_at, racing_at):
    kernel = jax.jit(while_filling(use, filled, x, expected))
    with smalti.jax.use("tpu_v5e"):
        assert_array_equal(kernel(np.int32([clear_at]), x), expected)
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="E0506"):
            kernel(np.int32([racing_at]), x).block_until_ready()


SLOTS = (np.arange(2 * 2 * 16 * 256) % 251).reshape(2, 2, 16, 256).astype(np.float32)
# What is read, what is being filled, a position that keeps clear of that, and the nearest that doesn't.
BESIDE_A_DMA = {
    "rows": (lambda x, i: x.reshape(64, 256)[pl.ds(i, 8)], np.s_[1, 1], 40, 41),
    "rows of two slots": (lambda x, i: x.reshape(64, 256)[pl.ds(i, 20)], np.s_[0, 0], 16, 15),
    "rows of one tile": (lambda x, i: x.reshape(64, 256)[pl.ds(i, 3)], np.s_[0, 1, 5:6], 18, 19),
    "strided rows": (lambda x, i: x.reshape(64, 256)[pl.ds(i, 2, 32)], np.s_[0, 1], 15, 16),
    "an inner axis": (lambda x, i: x.reshape(2, 32, 256)[:, i], np.s_[1, 1], 15, 16),
    "lanes": (lambda x, i: x.reshape(128, 128)[pl.ds(i, 8, 2)], np.s_[0, 0, :, 128:], 2, 3),
    "a second reshape": (
        lambda x, i: x.reshape(64, 256).at[32:].reshape(4, 8, 256)[i],
        np.s_[1, 1],
        1,
        2,
    ),
    "an unaligned slice": (lambda x, i: x[0, 0, pl.ds(i, 2)], np.s_[0, 0, 8:], 6, 7),
}


@pytest.mark.parametrize("case", BESIDE_A_DMA.values(), ids=BESIDE_A_DMA)
def test_a_load_reads_only_the_elements_that_it_names(case):
    read, filled, clear_at, racing_at = case
    result = jax.eval_shape(lambda x: read(jax.new_ref(x), 0), SLOTS)
    interpreted = pl.pallas_call(lambda x, y: y.set(read(x, clear_at)), result, interpret=True)
    assert_only_named_elements_count(read, filled, SLOTS, interpreted(SLOTS), clear_at, racing_at)


@pytest.mark.parametrize(
    ("old", "new", "clear_at"), [(jnp.bfloat16, np.int32, 7), (np.float32, np.int16, 31)]
)
def test_a_bitcast_load_reads_only_the_rows_that_hold_its_bits(old, new, clear_at):
    def read(x, i):
        return x.reshape(64, 256).bitcast(new)[pl.ds(i, 1)]

    def reference(x_ref, y_ref):
        y_ref[...] = pltpu.bitcast(x_ref[...].reshape(64, 256), new)[clear_at : clear_at + 1]

    x = SLOTS.astype(old)
    expected = pl.pallas_call(reference, jax.ShapeDtypeStruct((1, 256), new), interpret=True)(x)
    assert_only_named_elements_count(read, np.s_[0, 1], x, expected, clear_at, clear_at + 1)


def test_a_masked_load_or_store_touches_only_what_its_mask_keeps():
    x = SLOTS[0, 0]

    def before(row):
        return lax.broadcasted_iota(np.int32, x.shape, 0) < row

    def loads(ref, row):
        return jnp.where(before(row), pltpu.load(ref, mask=before(row)), -1)

    def stores(ref, row):
        pltpu.store(ref, jnp.full(x.shape, -1.0), mask=before(row))

    assert_only_named_elements_count(loads, np.s_[8:], x, np.where(before(8), x, -1), 8, 9)
    assert_only_named_elements_count(stores, np.s_[8:], x, np.where(before(8), -1, x), 8, 9)


def test_registers_that_are_set_too_late_are_ignored_with_a_warning():
    def call(gained, is_late):
        def body(x_ref, y_ref, ready):
            own = lax.axis_index("thread")
            if is_late:
                plgpu.barrier_arrive(ready)
                plgpu.barrier_wait(ready)
            pl.when(own == 0)(lambda: plgpu.set_max_registers(40, action="decrease"))
            pl.when(own > 0)(lambda: plgpu.set_max_registers(gained, action="increase"))
            y_ref[own] = x_ref[own] * 2

        options = {"scratch_types": [plgpu.Barrier(num_arrivals=3)], "thread_name": "thread"}
        return plgpu.kernel(body, out_type=like(X[:3]), num_threads=3, **options)

    with smalti.jax.use("sm_90a"):
        assert "setmaxnreg" in smalti.jax.compile(call(232, is_late=False), X[:3])[0].ptx
        with pytest.warns(match="`set_max_registers` is ignored"):
            assert_array_equal(call(232, is_late=True)(X[:3]), 2 * X[:3])
        with pytest.raises(smalti.Refusal, match="520 registers a lane, but share 504"):
            call(240, is_late=False)(X[:3])


PADDED = np.pad(X, [(0, 128), (0, 64)])
PAST_AN_EDGE = {
    "sliced": (lambda x, i: x.at[pl.ds(i, 16), pl.ds(i // 2, 16)], PADDED[120:136, 60:76]),
    "transposed": (lambda x, i: x.transpose((1, 0)).at[:, pl.ds(i, 16)], PADDED[120:136, :64].T),
    "reshaped": (
        lambda x, i: x.reshape(64, 128).at[:8, pl.ds(i, 16)],
        np.pad(X.reshape(64, 128), [(0, 0), (0, 8)])[:8, 120:],
    ),
}


@pytest.mark.parametrize(("view", "expected"), PAST_AN_EDGE.values(), ids=PAST_AN_EDGE)
def test_a_copy_with_no_barrier_finds_zeros_past_the_edges_of_any_view(view, expected):
    def body(at_ref, x_ref, y_ref, staged):
        plgpu.copy_gmem_to_smem(view(x_ref, at_ref[0]), staged, None)
        plgpu.wait_gmem_to_smem(0)
        y_ref[...] = staged[...] + 1

    scratch = [plgpu.SMEM(expected.shape, X.dtype)]
    with smalti.jax.use("sm_80"):
        kernel = plgpu.kernel(body, out_type=like(expected), scratch_types=scratch)
        assert_array_equal(kernel(np.int32([120]), X), expected + 1)


def test_a_copy_with_no_barrier_that_is_plainly_inside_masks_nothing():
    def body(x_ref, y_ref, staged):
        plgpu.copy_gmem_to_smem(x_ref.reshape(2, 64, 64).at[1], staged, None)
        plgpu.wait_gmem_to_smem(0)
        y_ref[...] = staged[...]

    scratch = [plgpu.SMEM((64, 64), X.dtype)]
    kernel = plgpu.kernel(body, out_type=like(X[64:]), scratch_types=scratch)
    assert "selp" not in smalti.jax.compile(kernel, X, target="sm_80")[0].ptx


@pytest.mark.parametrize("has_side_effects", [False, True])
def test_a_call_whose_result_is_unused_runs_only_if_it_has_side_effects(has_side_effects):
    def body(x_ref, y_ref):
        y_ref[...] = x_ref[...]

    params = pltpu.CompilerParams(has_side_effects=has_side_effects)
    kernel = pl.pallas_call(body, like(SLOTS), compiler_params=params)
    with smalti.jax.use("tpu_v5e"):
        assert_array_equal(kernel(SLOTS), SLOTS)
        program = jax.jit(lambda x: (kernel(x), x + 1)[1]).lower(SLOTS).compile()
    assert ("smalti_tpu_kernel" in program.as_text()) == has_side_effects


@pytest.mark.parametrize("space", [pltpu.HBM, pltpu.VMEM])
def test_a_constraint_on_an_aliased_operand_changes_no_result(space):
    def body(x_ref, y_ref):
        y_ref[...] = x_ref[...] * 2

    def doubled(x):
        constrained = pltpu.with_memory_space_constraint(x, space)
        return pl.pallas_call(body, like(x), input_output_aliases={0: 0})(constrained) + x

    with smalti.jax.use("tpu_v5e"):
        assert_array_equal(jax.jit(doubled)(SLOTS), 3 * SLOTS)
