"""`as_gpu_kernel` programs give the right values, on each target and as saved modules."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import arith, memref, nvvm, vector
from jax.experimental.mosaic import gpu as mgpu
from mosaic_gpu_checks import assemble
from mosaic_gpu_programs import ARRAY, index, kernel, lane, like, matmul, numbers, tracing

import smalti
import smalti.jax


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
