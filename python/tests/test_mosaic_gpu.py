"""Programs written for Mosaic GPU itself: `as_gpu_kernel`, `inline_mgpu` and `lowering="mosaic"`."""

import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import arith, cf, gpu, llvm, memref, nvvm, vector
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
from mosaic_gpu_programs import index, kernel, lane, like, matmul, numbers, tracing

import smalti
import smalti.jax

PTXAS = Path(__file__).parents[2] / ".tools/cuda/nvidia/cu13/bin/ptxas"
ARRAY = mgpu.FragmentedArray


def error_of(action):
    with pytest.raises(Exception) as caught:
        jax.block_until_ready(action())
    error = smalti.Error.find(caught.value)
    assert error, caught.value
    return error


def assert_at_mark(error, code, function):
    """The report shows the line of `function` that ends in `# here`."""
    lines, first = inspect.getsourcelines(function)
    [line] = [first + at for at, text in enumerate(lines) if text.rstrip().endswith("# here")]
    assert error.code == code, error
    assert f"{Path(__file__).name}:{line}" in error.report, error


def assemble(compiled, folder):
    (folder / "kernel.ptx").write_text(compiled.ptx)
    command = [PTXAS, "-v", "-arch", compiled.target, "kernel.ptx"]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert log.returncode == 0 and "serialized" not in log.stderr, log.stderr


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("sm_90a", {}),
        ("sm_90a", {"a_in_registers": True}),
        ("sm_80", {}),
        ("sm_80", {"syncs": False}),
        ("sm_80", {"swizzle": 64, "dtype": jnp.bfloat16, "a_in_registers": True}),
        ("sm_86", {"swizzle": 32, "b_is_k_major": True, "dtype": jnp.float32}),
        ("sm_80", {"swizzle": 64, "b_is_k_major": True, "dtype": jnp.float8_e4m3fn}),
        ("sm_89", {"swizzle": 64, "b_is_k_major": True, "dtype": jnp.float8_e5m2}),
        ("sm_120a", {}),
    ],
)
def test_a_matmul_for_hopper_runs_on_every_target(target, options, tmp_path):
    dtype, is_k_major = options.get("dtype", jnp.float16), options.get("b_is_k_major")
    a, b = numbers((64, 192), dtype), numbers((192, 72 if is_k_major else 128), dtype)
    with tracing(target):
        function = matmul(64, b.shape[1], 192, **options)
        operands = a, b.T if is_k_major else b
        got, [compiled] = function(*operands), smalti.jax.compile(function, *operands)
    np.testing.assert_array_equal(got, a.astype(np.float32) @ b.astype(np.float32))
    assert [param.name for param in compiled.params] == ["a", "b", "c"]
    listed = " ".join(fallback.message for fallback in compiled.fallbacks)
    assert ("mma.sync" in listed, "cp.async" in listed) == (target != "sm_90a", target[3] == "8")
    assert all(fallback.file.endswith("mosaic_gpu_programs.py") for fallback in compiled.fallbacks)
    assemble(compiled, tmp_path)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_bytes_complete_in_pieces_and_a_copy_passes_the_edge(target):
    x = numbers((5, 36))

    def body(ctx, x, y, scratch):
        staged, landed = scratch
        with mgpu.single_thread():
            landed.arrive_expect_tx(8 * 32 * 4 + 96)
            landed.complete_tx(64)
        part = mgpu.ds(0, 8), mgpu.ds(16, 32)
        ctx.async_copy(src_ref=x, dst_ref=staged, gmem_slice=part, barrier=landed, arrive=False)
        with mgpu.single_thread():
            landed.complete_tx(32)
        landed.wait()
        ARRAY.load_strided(staged).store_untiled(y)

    with tracing(target):
        got = kernel(body, x, like((8, 32)), [like((8, 32)), mgpu.Barrier(1)])(x)
    np.testing.assert_array_equal(got, np.pad(x[:, 16:], [(0, 3), (0, 12)]))


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_copy_out_reduces_into_an_updated_array(target, dtype):
    x, start = numbers((8, 32), dtype), numbers((8, 32), dtype)[::-1]

    def body(ctx, x, total, staged):
        ARRAY.load_strided(x).store_untiled(staged)
        mgpu.commit_shared()
        ctx.async_copy(src_ref=staged, dst_ref=total, reduction_op="add")
        ctx.await_async_copy(0)

    with tracing(target):
        [got] = kernel(body, x, (), x, grid=(2, 1, 1), inout_shape=start)(x, start)
    np.testing.assert_array_equal(got, start + x + x)


def test_warpgroup_semantics():
    x = numbers((64, 64))

    def body(ctx, x, y, _):
        tile = mgpu.dialect.vector_load(x)
        mgpu.dialect.vector_store(arith.addf(tile, tile), y)

    with tracing():
        got = kernel(body, x, x, thread_semantics=mgpu.LoweringSemantics.Warpgroup)(x)
    np.testing.assert_array_equal(got, 2 * x)


def test_a_written_input_leaves_the_callers_array_alone():
    x = jnp.ones(128)

    def body(ctx, x, y, _):
        (ARRAY.load_strided(x) + 1).store_untiled(x)
        ARRAY.load_strided(x).store_untiled(y)

    with tracing():
        assert (kernel(body, x, x)(x) == 2).all()
    assert (x == 1).all()


@pytest.mark.parametrize("dtype", [jnp.int2, jnp.float4_e2m1fn, jnp.float8_e8m0fnu])
def test_types_that_tiles_lack_pass_through(dtype):
    x = (np.arange(2048) % 3 == 0).astype(np.float32) + (dtype != jnp.int2)
    x = jnp.asarray(x.astype(dtype))

    def body(ctx, x, y, _):
        ARRAY.load_strided(x, is_signed=mgpu.utils.is_signed(dtype)).store_untiled(y)

    with tracing():
        np.testing.assert_array_equal(kernel(body, x, x)(x), x)


def test_printing(capfd):
    def body(ctx, y, _):
        mgpu.debug_print("{} % 2 and {}%", index(7), mgpu.c(1.5, ir.F32Type.get()))
        memref.store(mgpu.c(0, ir.F32Type.get()), y, [lane()])

    with tracing():
        kernel(body, (), like((128,)))().block_until_ready()
    assert capfd.readouterr().out == "7 % 2 and 1.500000%\n"


def lane_past_an_axis(ctx, x, y, scratch):
    place = [index(0), arith.addi(lane(), index(1))]
    memref.store(memref.load(x, [lane()]), scratch[0], place)  # here


def slot_past_the_ring(ctx, x, y, scratch):
    slot = mgpu.memref_slice(scratch[0], arith.addi(gpu.block_id(gpu.Dimension.x), index(2)))
    ARRAY.load_strided(x).store_untiled(slot)  # here


def barrier_past_its_array(ctx, x, y, scratch):
    scratch[2][arith.addi(arith.divui(lane(), index(128)), index(1))].arrive()  # here


def vector_past_a_row(ctx, x, y, scratch):
    four = vector.load(ir.VectorType.get((4,), ir.F32Type.get()), x, [index(0)])
    vector.store(four, scratch[0], [index(0), index(126)])  # here


def vector_of_two_axes(ctx, x, y, scratch):
    kind = ir.VectorType.get((2, 4), ir.F32Type.get())
    corner = [index(0), index(0)]
    vector.store(vector.load(kind, scratch[0], corner), scratch[0], corner)  # here


def overhanging_slice_in_a_loop(ctx, x, y, scratch):
    start = arith.addi(gpu.block_id(gpu.Dimension.x), index(126))
    part = mgpu.memref_slice(scratch[0], (0, mgpu.ds(start, 4)))

    @mgpu.fori(index(4), None)
    def _(i, _):
        memref.store(memref.load(x, [i]), part, [i])  # here


def overhanging_copy_in_a_loop(ctx, x, y, scratch):
    start = arith.addi(gpu.block_id(gpu.Dimension.x), index(64))
    part = mgpu.memref_slice(scratch[1], mgpu.ds(start, 128))

    @mgpu.fori(index(2), None)
    def _(i, _):
        ctx.async_copy(src_ref=x, dst_ref=part, barrier=scratch[2])  # here
        scratch[2].wait()


def offset_past_an_array(ctx, x, y, scratch):
    operands = [mgpu.utils.memref_ptr(scratch[1]), memref.load(x, [lane()])]
    void, text = ir.Type.parse("!llvm.void"), "/* next */ st.shared.f32 [$0+512], $1;"
    llvm.inline_asm(void, operands, text, "r,f", has_side_effects=True)  # here


def lane_past_a_variable(ctx, x, y, scratch):
    variable = memref.alloca(ir.MemRefType.get((1,), ir.F32Type.get()), [], [])
    memref.store(memref.load(x, [lane()]), variable, [lane()])  # here


def neighbour_without_a_barrier(ctx, x, y, scratch):
    memref.store(memref.load(x, [lane()]), scratch[1], [lane()])
    memref.store(memref.load(scratch[1], [arith.xori(lane(), index(64))]), y, [lane()])  # here


def sum_with_unwritten_memory(ctx, x, y, scratch):
    (ARRAY.load_strided(scratch[1]) + ARRAY.load_strided(x)).store_untiled(y)  # here


def failed_assertion(ctx, x, y, scratch):
    cf.assert_(arith.cmpi(arith.CmpIPredicate.ult, lane(), index(100)), "too many lanes")  # here


def unknown_operation(ctx, x, y, scratch):
    llvm.fence(llvm.AtomicOrdering.seq_cst)  # here


def tensor_memory_on_hopper(ctx, x, y, scratch):
    nvvm.tcgen05_fence(nvvm.Tcgen05FenceKind.BEFORE_THREAD_SYNC)  # here


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (lane_past_an_axis, "E0723"),
        (slot_past_the_ring, "E0723"),
        (barrier_past_its_array, "E0723"),
        (vector_past_a_row, "E0723"),
        (vector_of_two_axes, "E1103"),
        (overhanging_slice_in_a_loop, "E0723"),
        (overhanging_copy_in_a_loop, "E0723"),
        (offset_past_an_array, "E0723"),
        (lane_past_a_variable, "E0723"),
        (neighbour_without_a_barrier, "E0701"),
        (sum_with_unwritten_memory, "E0503"),
        (failed_assertion, "E0750"),
        (unknown_operation, "E1103"),
        (tensor_memory_on_hopper, "E0409"),
    ],
)
def test_faults_and_refusals_show_the_python_line(body, code):
    x, scratch = numbers((128,)), [like((2, 128)), like((128,)), mgpu.Barrier(128), like((128,))]
    with tracing():
        assert_at_mark(error_of(lambda: kernel(body, x, x, scratch)(x)), code, body)


def test_a_slice_may_overhang_where_no_lane_goes():
    def body(ctx, y, _):
        start = arith.muli(gpu.block_id(gpu.Dimension.x), index(128))
        with mgpu.when(arith.cmpi(arith.CmpIPredicate.ult, arith.addi(start, lane()), index(200))):
            part = mgpu.memref_slice(y, mgpu.ds(start, 128))
            memref.store(mgpu.c(1, ir.F32Type.get()), part, [lane()])

    with tracing():
        assert (kernel(body, (), like((200,)), grid=(2, 1, 1))() == 1).all()


def test_a_loop_loads_its_next_factor_while_a_wgmma_reads_the_last():
    a, b = numbers((4, 64, 64), jnp.float16), numbers((64, 64), jnp.float16)

    def body(ctx, a, b, c, scratch):
        staged, landed = scratch
        tiles = mgpu.TileTransform((8, 64))
        ctx.async_copy(src_ref=b, dst_ref=staged, gmem_transform=tiles, swizzle=128, barrier=landed)
        landed.wait()

        def load(i):
            part = mgpu.memref_slice(a, i)
            return ARRAY.load_untiled(part, layout=mgpu.WGMMA_LAYOUT, optimized=False)

        @mgpu.fori(index(3), [mgpu.WGMMAAccumulator.zero(64, 64), load(index(0))])
        def loop(i, carried):
            total = mgpu.wgmma(*carried, staged, swizzle=128)
            nvvm.wgmma_commit_group_sync_aligned()
            following = load(arith.addi(i, index(1)))
            nvvm.wgmma_wait_group_sync_aligned(0)
            return [total, following]

        loop.results[0].value.store_untiled(c, optimized=False)

    with tracing():
        scratch = [like((8, 1, 8, 64), jnp.float16), mgpu.Barrier(1)]
        got = kernel(body, (a, b), like((64, 64)), scratch)(a, b)
    np.testing.assert_array_equal(got, (a[:3].astype(np.float32) @ b.astype(np.float32)).sum(0))


def test_a_store_of_pallas_reads_nothing():
    def body(y_ref, staged):
        staged[...] = plgpu.layout_cast(jnp.ones(staged.shape, staged.dtype), plgpu.Layout.WGMMA)

    tiles = (plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128))
    function = plgpu.kernel(
        body,
        out_type=like((1,)),
        scratch_types=[plgpu.SMEM((64, 64), jnp.float16, transforms=tiles)],
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )
    [compiled] = smalti.jax.compile(function, target="sm_90a", lowering="mosaic")
    assert "stmatrix" in compiled.ptx and "ldmatrix" not in compiled.ptx


def test_vectors_interleave():
    def body(ctx, x, y, _):
        pair = ir.VectorType.get((2,), ir.F32Type.get())
        halves = [vector.load(pair, x, [index(start)]) for start in (0, 2)]
        vector.store(vector.interleave(*halves), y, [index(0)])

    x = np.arange(4, dtype=np.float32)
    with tracing():
        np.testing.assert_array_equal(kernel(body, x, x, block=(1, 1, 1))(x), [0, 2, 1, 3])


def test_a_named_barrier_orders_its_lanes():
    def body(ctx, x, y, staged):
        memref.store(memref.load(x, [lane()]), staged, [lane()])
        number, lanes = (mgpu.c(it, ir.IntegerType.get_signless(32)) for it in (3, 128))
        nvvm.barrier(barrier_id=number, number_of_threads=lanes)
        memref.store(memref.load(staged, [arith.xori(lane(), index(64))]), y, [lane()])

    x = numbers((128,))
    with tracing():
        np.testing.assert_array_equal(kernel(body, x, x, x)(x), np.roll(x, 64))


def test_the_least_word_over_minus_one_fits_in_64_bits():
    def body(ctx, x, y, _):
        wide = ir.IntegerType.get_signless(64)
        divisor = arith.extsi(wide, memref.load(x, [lane()]))
        quotient = arith.divsi(mgpu.c(-(2**31), wide), divisor)
        memref.store(arith.sitofp(ir.F32Type.get(), quotient), y, [lane()])

    x = np.full(128, -1, np.int32)
    with tracing():
        assert (kernel(body, x, like((128,)))(x) == 2.0**31).all()


@pytest.mark.filterwarnings("error")
def test_mosaics_profiler_leaves_no_unwritten_output(tmp_path):
    def body(ctx, x, y, _):
        with ctx.named_region("copy"):
            ARRAY.load_strided(x).store_untiled(y)

    x, spec = numbers((128,)), mgpu.profiler.ProfilerSpec(64, dump_path=str(tmp_path))
    with tracing():
        np.testing.assert_array_equal(kernel(body, x, x, prof_spec=spec)(x), x)
        jax.effects_barrier()
    assert "copy" in next(tmp_path.glob("*.json")).read_text()


def test_unwritten_memory_that_is_discarded_is_no_fault():
    def body(ctx, x, y, staged):
        is_low = arith.cmpi(arith.CmpIPredicate.ult, lane(), index(64))
        with mgpu.when(is_low):
            memref.store(mgpu.c(5, ir.F32Type.get()), staged, [lane()])
        memref.store(
            arith.select(is_low, *(memref.load(it, [lane()]) for it in (staged, x))), y, [lane()]
        )

    x = numbers((128,))
    with tracing():
        np.testing.assert_array_equal(kernel(body, x, x, x)(x), np.where(np.arange(128) < 64, 5, x))


def custom_without_return(ctx, y, _):
    op = mgpu.dialect.CustomPrimitiveOp([], [y], [], [], [])  # here
    with ir.InsertionPoint(op.body.blocks.append(y.type)):
        index(0)


def custom_that_returns_too_little(ctx, y, _):
    op = mgpu.dialect.CustomPrimitiveOp([ir.F32Type.get()], [y], [], [], [])
    with ir.InsertionPoint(op.body.blocks.append(y.type)):
        mgpu.dialect.return_([])  # here


def warp_map_that_captures(ctx, y, _):
    with ir.InsertionPoint(mgpu.dialect.WarpMapOp([]).body):
        memref.store(mgpu.c(0, ir.F32Type.get()), y, [lane()])  # here


def warp_map_in_another(ctx, y, _):
    with ir.InsertionPoint(mgpu.dialect.WarpMapOp([]).body):
        mgpu.dialect.WarpMapOp([])  # here


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (custom_without_return, "E0314"),
        (custom_that_returns_too_little, "E0314"),
        (warp_map_that_captures, "E0318"),
        (warp_map_in_another, "E0319"),
    ],
)
def test_misused_primitives(body, code):
    semantics = mgpu.LoweringSemantics.Warpgroup
    with tracing():
        assert_at_mark(
            error_of(lambda: kernel(body, (), like((128,)), thread_semantics=semantics)), code, body
        )


@dataclasses.dataclass(frozen=True)
class Halves(mgpu.MemRefTransform):
    def apply(self, ref):
        return mgpu.memref_transpose(mgpu.memref_unfold(ref, 1, (2, None)), (1, 0, 2))


@dataclasses.dataclass(frozen=True)
class LastRows(mgpu.MemRefTransform):
    def apply(self, ref):
        return mgpu.memref_slice(ref, mgpu.ds(4, 4))


@dataclasses.dataclass(frozen=True)
class Flat(mgpu.MemRefTransform):
    def apply(self, ref):
        return mgpu.memref_fold(ref, 0, 2)


class Empty(mgpu.MemRefTransform):  # here
    pass


class FirstRow(mgpu.MemRefTransform):  # here
    def apply(self, ref):
        return mgpu.memref_slice(ref, 0)


class NoResult(mgpu.MemRefTransform):  # here
    def apply(self, ref):
        mgpu.memref_fold(ref, 0, 2)


class Past64Bytes(mgpu.MemRefTransform):
    def apply(self, ref):
        start = 64 // mgpu.bytewidth(ref.type.element_type)
        return mgpu.memref_slice(ref, (slice(None), mgpu.ds(start, 32)))


class EvenRows(mgpu.MemRefTransform):
    """It can't be derived, and has all but `batch`."""

    def apply(self, ref):
        return mgpu.memref_slice(mgpu.memref_unfold(ref, 1, (None, 2)), np.s_[:, :, 0])

    def transform_index(self, at):
        return at[0], arith.divui(at[1], index(2)), at[2]

    def transform_shape(self, shape):
        return shape[0], shape[1] // 2, shape[2]

    transform_gmem_shape = transform_shape

    def transform_strides(self, strides):
        return strides[0], strides[1] * 2, strides[2]


def copy_through(transforms, part, shape, dtype=np.float32):
    x = np.arange(3 * 16 * 64).astype(dtype).reshape(3, 16, 64)

    def body(ctx, x, y, scratch):
        staged, landed = scratch
        ctx.async_copy(
            src_ref=x, dst_ref=staged, gmem_slice=part, gmem_transform=transforms, barrier=landed
        )
        landed.wait()
        ARRAY.load_strided(staged).store_untiled(y)

    with tracing():
        result = like(shape, dtype)
        return x, np.asarray(kernel(body, x, result, [result, mgpu.Barrier(1)])(x))


def test_a_transform_needs_only_apply():
    x, got = copy_through(Halves(), (1, slice(8, 16), slice(32, 64)), (2, 8, 16))
    np.testing.assert_array_equal(got, x[1, 8:, 32:].reshape(8, 2, 16).transpose(1, 0, 2))
    x, got = copy_through((LastRows(), Flat()), (2, slice(8, 16)), (256,))
    np.testing.assert_array_equal(got, x[2, 12:].ravel())
    x, got = copy_through(Past64Bytes(), 0, (16, 32), np.float16)
    np.testing.assert_array_equal(got, x[0, :, 32:])
    x, got = copy_through(EvenRows(), (), (3, 8, 64))
    np.testing.assert_array_equal(got, x[:, ::2])
    with tracing():
        assert Halves().transform_shape((8, 32)) == (2, 8, 16)


def test_a_transform_that_cant_be_derived_is_refused_by_name():
    for kind, method in (
        (Empty, "`apply`"),
        (FirstRow, "`transform_index`"),
        (NoResult, "`transform_index`"),
    ):
        error = error_of(lambda kind=kind: copy_through(kind(), 0, (16, 64)))
        assert_at_mark(error, "E0320", kind)
        assert f"{method} of the transform `{kind.__name__}`" in error.report
    assert error_of(lambda: copy_through(Flat(), (0, slice(4), slice(32)), (128,))).code == "E0320"
    # Its halves would not be those of the array.
    assert (
        error_of(lambda: copy_through(Halves(), (0, slice(8), slice(8, 40)), (2, 8, 16))).code
        == "E0750"
    )


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("semantics", list(plgpu.LoweringSemantics))
def test_inline_mgpu(target, semantics):
    x, layout = numbers((64, 64)), plgpu.Layout.WGMMA

    @plgpu.inline_mgpu(
        arg_types=[layout], return_type=plgpu.ShapeDtypeStruct(x.shape, x.dtype, layout)
    )
    def negate(ctx, tile):
        def by_ptx(value, _):
            return llvm.inline_asm(value.type, [value], "neg.f32 $0, $1;", "=f,f")

        return tile.foreach(by_ptx, create_array=True)

    @plgpu.kernel(
        out_type=like(x.shape),
        scratch_types=[plgpu.SMEM(x.shape, x.dtype), plgpu.Barrier()],
        compiler_params=plgpu.CompilerParams(lowering_semantics=semantics),
    )
    def function(x_ref, y_ref, staged, landed):
        plgpu.copy_gmem_to_smem(x_ref, staged, landed)
        plgpu.barrier_wait(landed)
        y_ref[...] = negate(plgpu.load(staged, layout=layout, optimized=False)) + 1

    with smalti.jax.use(target):
        np.testing.assert_array_equal(function(x), 1 - x)


@pytest.mark.parametrize("semantics", list(plgpu.LoweringSemantics))
def test_inline_mgpu_takes_no_barrier(semantics):
    @plgpu.inline_mgpu(arg_types=[plgpu.RefType()])
    def arrive(ctx, barrier):
        barrier.arrive()

    function = plgpu.kernel(
        lambda y_ref, barrier: arrive(barrier),  # here
        out_type=like((64,)),
        scratch_types=[plgpu.Barrier()],
        compiler_params=plgpu.CompilerParams(lowering_semantics=semantics),
    )
    with smalti.jax.use("sm_90a"):
        assert_at_mark(error_of(function), "E0901", test_inline_mgpu_takes_no_barrier)


def test_a_fault_in_inline_mgpu_shows_the_line_of_its_body():
    @plgpu.inline_mgpu(arg_types=[plgpu.RefType()])
    def fill(ctx, ref):
        memref.store(mgpu.c(0, ir.F32Type.get()), ref, [lane()])  # here

    function = plgpu.kernel(lambda y_ref: fill(y_ref), out_type=like((64,)))
    with smalti.jax.use("sm_90a"):
        assert_at_mark(
            error_of(function), "E0723", test_a_fault_in_inline_mgpu_shows_the_line_of_its_body
        )


@pytest.mark.parametrize("semantics", list(plgpu.LoweringSemantics))
@pytest.mark.parametrize("in_registers", [False, True])
def test_wgmma_gets_its_waits_unless_the_lowering_is_mosaics(semantics, in_registers, tmp_path):
    a, b = (
        jnp.asarray(np.random.default_rng(0).integers(-3, 4, shape), jnp.float16)
        for shape in [(64, 256), (256, 64)]
    )
    tiled = plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128)
    blocks = [
        plgpu.BlockSpec((64, 64), index_map, transforms=tiled, delay_release=1)
        for index_map in (lambda k: (0, k), lambda k: (k, 0))
    ]

    @plgpu.kernel(
        out_type=jax.ShapeDtypeStruct((64, 64), jnp.float32),
        scratch_types=[plgpu.ACC((64, 64), jnp.float32)],
        compiler_params=plgpu.CompilerParams(lowering_semantics=semantics),
    )
    def function(a_ref, b_ref, y_ref, sums):
        def step(_, a_block, b_block):
            factor = plgpu.load(a_block, layout=plgpu.Layout.WGMMA) if in_registers else a_block
            plgpu.wgmma(sums, factor, b_block)

        plgpu.inline_mgpu()(lambda ctx: None)()
        plgpu.emit_pipeline(step, grid=(4,), in_specs=blocks, max_concurrent_steps=2)(a_ref, b_ref)
        y_ref[...] = sums[...]

    for target in "sm_90a", "sm_80":
        with smalti.jax.use(target):
            np.testing.assert_array_equal(function(a, b), a @ b)
    assemble(*smalti.jax.compile(function, a, b, target="sm_90a"), tmp_path)
    with smalti.jax.use("sm_90a", lowering="mosaic"):
        assert error_of(lambda: function(a, b)).code == ("E0703" if in_registers else "E0701")


@plgpu.kernel(out_type=like((512,)))
def double(x_ref, y_ref):
    def step(_, x_block, y_block):
        y_block[...] = x_block[...] * 2

    blocks = [plgpu.BlockSpec((128,), lambda i: (i,))]
    plgpu.emit_pipeline(step, grid=(4,), in_specs=blocks, out_specs=blocks)(x_ref, y_ref)


def test_mosaics_lowering_gives_the_same_values_and_refuses_what_it_would():
    x = numbers((512,))
    with smalti.jax.use("sm_90a", lowering="mosaic"):
        np.testing.assert_array_equal(double(x), 2 * x)
        plain = pl.pallas_call(lambda x_ref, y_ref: y_ref.set(x_ref[...]), out_shape=like((512,)))
        assert error_of(lambda: plain(x)).code == "E0901"
    names = [
        smalti.jax.compile(double, x, lowering=it)[0].kernel.name for it in ("smalti", "mosaic")
    ]
    assert [name.startswith("mosaic_") for name in names] == [False, True]
    with (
        smalti.jax.use("sm_80", lowering="mosaic"),
        pytest.raises(NotImplementedError, match="Hopper"),
    ):
        double(x)
    assert error_of(lambda: smalti.jax.install("tpu_v5e", lowering="mosaic")).code == "E0002"


def test_the_module_runner_and_pytest_take_a_lowering(tmp_path):
    check = "import jax\ndef test(): assert jax.devices()[0].compute_capability == '8.0'\ntest()\n"
    (tmp_path / "test_it.py").write_text(check)
    for arguments in (
        "smalti.jax --target sm_80 --lowering mosaic test_it.py",
        "pytest --smalti-target sm_80 --smalti-lowering mosaic test_it.py",
    ):
        subprocess.run([sys.executable, "-m", *arguments.split()], cwd=tmp_path, check=True)


def test_the_command_compiles_a_saved_module(tmp_path):
    a, b = numbers((64, 128), jnp.float16), numbers((128, 64), jnp.float16)
    with tracing():
        [call] = matmul(64, 64, 128).trace(a, b).jaxpr.eqns
        module = call.params["module"].operation
        (tmp_path / "a.mlir").write_text(
            module.get_asm(print_generic_op_form=True, enable_debug_info=True)
        )
        (tmp_path / "custom.mlir").write_text(module.get_asm())
        with open(tmp_path / "a.mlirbc", "wb") as file:
            module.write_bytecode(file, desired_version=0)

    def command(name):
        line = [sys.executable, "-m", "smalti", "compile", name, "--target", "sm_80", "-o", "out"]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)

    done = command("a.mlir")
    assert done.returncode == 0 and "mosaic_gpu_programs.py" in done.stdout, done
    from_bytecode = smalti.Kernel.load(tmp_path / "a.mlirbc").compile("sm_80")
    assert (tmp_path / "out/kernel.ptx").read_text().startswith(from_bytecode.ptx)
    [got] = from_bytecode.run(a, b, np.zeros((64, 64), np.float32))
    np.testing.assert_array_equal(got, a.astype(np.float32) @ b.astype(np.float32))
    assert "print_generic_op_form" in command("custom.mlir").stderr
