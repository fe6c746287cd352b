"""Stock Pallas and Mosaic really fail here, with no smalti, and their tracebacks find our notes.

This keeps the pages' wordings true to the JAX that we pin. Kernels are lowered for their platform,
which needs no device. What no kernel can reach on a CPU is called directly.
"""

import traceback
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic.gpu import MemRefTransform, dialect_lowering, tcgen05, utils
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu
from jax.pallas import RefUnion
from jaxlib.mlir import ir
from pallas_kernels import like
from test_explain import code_of, found

VECTOR, SQUARE = np.ones(128, np.float32), np.ones((64, 64), np.float32)
STACK = np.ones((4, 8, 128), np.float32)
BY_LANES = plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane)


def lower(kernel, platform, *arrays):
    jax.jit(kernel).trace(*arrays).lower(lowering_platforms=(platform,))


def on_gpu(body, x, *scratch, **options):
    options = {"compiler_params": BY_LANES, "scratch_types": scratch, **options}
    lower(plgpu.kernel(body, out_type=like(x), **options), "cuda", x)


def on_tpu(body, x, **options):
    lower(pl.pallas_call(body, like(x), **options), "tpu", x)


def applying(function):
    return lambda x_ref, y_ref, *_: y_ref.set(function(x_ref[...]))


def copy(shape, staged_shape=None, **options):
    staged = plgpu.SMEM(staged_shape or shape, np.float32, **options)

    def body(x_ref, y_ref, buffer, landed):
        plgpu.copy_gmem_to_smem(x_ref.at[tuple(map(slice, buffer.shape))], buffer, landed)
        plgpu.barrier_wait(landed)
        buffer[...] += 1

    on_gpu(body, np.ones(shape, np.float32), staged, plgpu.Barrier())


def multiply(rows, transforms):
    factors = [plgpu.SMEM((n, 64), np.float16, transforms=transforms) for n in (rows, 64)]
    on_gpu(lambda x, y, *refs: plgpu.wgmma(*refs), SQUARE, plgpu.ACC((rows, 64)), *factors)


def relayout(x):
    strided = plgpu.layout_cast(x, plgpu.Layout.WG_STRIDED(x.shape, 2))
    return plgpu.layout_cast(strided, plgpu.Layout.WGMMA)


def store_to_half(x_ref, y_ref, sums):
    sums[:, :32] = x_ref[:, :32]


def store_a_scalar(x_ref, y_ref):
    y_ref[0, 0] = 1.0


def allocate(x_ref, y_ref):
    pl.run_scoped(lambda _: None, plgpu.SMEM((128,), np.float32))


def on_ampere(method):
    with mock.patch.object(utils, "get_arch", return_value=utils.Arch(8, 0)):
        getattr(utils.BarrierRef, method)(None, 16)


def copy_on_ampere(shape, *transforms):
    def body(x_ref, y_ref, buffer):
        plgpu.copy_gmem_to_smem(x_ref, buffer, oob_mode=plgpu.OOBFillMode.PROMISE_IN_BOUNDS)
        plgpu.wait_gmem_to_smem(0)

    device = SimpleNamespace(compute_capability="8.0")
    with mock.patch.object(utils.jex_backend, "get_default_device", return_value=device):
        staged = plgpu.SMEM(shape, np.float16, transforms=transforms)
        on_gpu(body, np.ones(shape, np.float16), staged)


def reduce_halves():
    halves = ir.Module.create().body.add_argument(
        ir.Type.parse("vector<2xf16>"), ir.Location.unknown()
    )
    utils.redux(halves, None, None)


def interpret_a_block_too_many():
    rows = pl.BlockSpec((64, 64), lambda i: (i, 0))
    options = {"in_specs": [rows], "out_specs": rows, "interpret": pltpu.InterpretParams()}
    try:
        pl.pallas_call(applying(lax.neg), SQUARE, grid=(2,), **options)(SQUARE).block_until_ready()
    finally:
        pltpu.reset_tpu_interpret_mode_state()


def on_amd():
    device = SimpleNamespace(compute_capability="gfx942")
    with mock.patch.object(utils.jex_backend, "get_default_device", return_value=device):
        utils._infer_arch()


def in_mlir(use):
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        use()


def as_tensor_memory(spelling):
    module = ir.Module.create()
    value = module.body.add_argument(ir.Type.parse(spelling), ir.Location.unknown())
    dialect_lowering._tmem_ref_from_ir(value, None)


def copy_scales_of_f32():
    scales = SimpleNamespace(type=ir.Type.parse("memref<1x1x32x16xf32, 3>"))
    tcgen05.async_copy_scales_smem_to_tmem(scales, SimpleNamespace(dtype=ir.F32Type.get()))


def inline_an_empty_primitive():
    module = ir.Module.create()
    primitive = SimpleNamespace(body=SimpleNamespace(blocks=[module.body]), operands=[])
    with ir.InsertionPoint(module.body):
        dialect_lowering._mgpu_custom_primitive_op_lowering_rule(None, primitive)


SWIZZLED = (plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128))
ROWS = pl.BlockSpec((12, 64), lambda i: (i, 0))

FAILURES = [
    ("E0301", "Invalid shape", lambda: on_gpu(applying(lambda x: x[:64]), VECTOR)),
    ("E0303", "is not a memref", lambda: in_mlir(lambda: as_tensor_memory("i32"))),
    ("E0303", "has a memory space", lambda: in_mlir(lambda: as_tensor_memory("memref<8xf32, 3>"))),
    ("E0303", "Non-trivial", lambda: on_gpu(store_to_half, SQUARE, plgpu.ACC((64, 64)))),
    ("E0305", "Unsupported dtype", lambda: in_mlir(copy_scales_of_f32)),
    ("E0306", "multiple of 128", lambda: on_gpu(applying(lax.neg), VECTOR[:100])),
    ("E0306", "warpgroup size", lambda: copy((8,))),
    ("E0314", "custom return", lambda: in_mlir(inline_an_empty_primitive)),
    ("E0320", "Subclasses", lambda: MemRefTransform().transform_shape((8, 8))),
    ("E0320", "Unsupported transform", lambda: copy((64, 64), transforms=SWIZZLED[:1])),
    ("E0321", "Failed to infer", lambda: on_gpu(applying(relayout), SQUARE, compiler_params=None)),
    ("E0321", "Cannot convert", lambda: on_gpu(applying(relayout), SQUARE)),
    ("E0321", "trailing dimension", lambda: copy((64, 64), transforms=SWIZZLED[1:])),
    ("E0399", "gpu.launch", lambda: in_mlir(lambda: dialect_lowering._gpu_launch_op(ir.Module.create()))),
    ("E0401", "shared memory", lambda: on_gpu(applying(lax.neg), VECTOR, plgpu.SMEM((256, 256), np.float32))),
    ("E0404", "multiples of 64", lambda: multiply(32, SWIZZLED)),
    ("E0405", "swizzling and tiling", lambda: multiply(64, ())),
    ("E0406", "complete_tx", lambda: on_ampere("complete_tx")),
    ("E0406", "arrive_expect_tx", lambda: on_ampere("arrive_expect_tx")),
    ("E0406", "GMEM strides", lambda: copy((128, 33), (128, 32))),
    ("E0406", "<=256", lambda: copy((512, 2, 32))),
    ("E0406", "Number of tiles", lambda: copy_on_ampere((24, 64), *SWIZZLED)),
    ("E0406", "Only 2D", lambda: copy_on_ampere((2, 32, 64), *SWIZZLED)),
    ("E0406", "TileTransform", lambda: copy_on_ampere((64, 64), plgpu.TilingTransform((16, 64)), SWIZZLED[1])),
    ("E0406", "number of elements", lambda: copy_on_ampere((200,))),
    ("E0406", "4 bytes per transfer", lambda: copy_on_ampere((128,))),
    ("E1002", "Only 32-bit", lambda: in_mlir(reduce_halves)),
    ("E1005", "Out-of-bounds block", interpret_a_block_too_many),
    ("E0509", "return None", lambda: on_tpu(lambda x_ref, y_ref: x_ref[...], SQUARE)),
    ("E0801", "ROCm", on_amd),
    ("E0801", "interpret mode", lambda: pl.pallas_call(applying(lax.neg), like(VECTOR))(VECTOR)),
    ("E0801", "on GPU backend", lambda: lower(pl.pallas_call(applying(lax.neg), like(VECTOR)), "cuda", VECTOR)),
    ("E0901", "Unimplemented primitive", lambda: on_gpu(applying(lax.sort), VECTOR)),
    ("E0901", "Sparse metadata", lambda: plgpu.format_tcgen05_sparse_metadata(jnp.zeros((128, 64, 2), jnp.uint2), np.float32)),
    ("E0901", "same memory space", lambda: RefUnion(plgpu.GMEM((8,), np.int8), plgpu.SMEM((8,), np.int8))),
    ("E0901", "space for RefUnion", lambda: on_gpu(applying(lax.neg), VECTOR, RefUnion(plgpu.GMEM((8,), np.int8)))),
    ("E0901", "thread-collective", lambda: on_gpu(allocate, VECTOR, num_threads=2, thread_name="t")),
    ("E0901", "captures", lambda: on_gpu(applying(lambda x: x + np.cumsum(VECTOR)), VECTOR)),
    ("E1001", "minormost", lambda: on_tpu(applying(lambda x: jnp.take_along_axis(x, x.astype(int), 0)), STACK)),
    ("E1001", "Unsupported gather", lambda: on_tpu(applying(lambda x: jnp.take_along_axis(x, x.astype(int), 2, mode="clip")), STACK)),
    ("E0901", "TPU lowering", lambda: on_tpu(applying(lax.sort), SQUARE)),
    ("E1003", "divisible by 8", lambda: on_tpu(applying(lax.neg), SQUARE, grid=(6,), in_specs=[ROWS], out_specs=ROWS)),
    ("E1006", "Loads are only", lambda: on_tpu(applying(lax.neg), SQUARE, in_specs=[pl.BlockSpec(memory_space=pl.ANY)])),
    ("E1006", "scalars to VMEM", lambda: on_tpu(store_a_scalar, SQUARE)),
]  # fmt: skip


@pytest.mark.parametrize(("code", "words", "fail"), FAILURES, ids=[case[1] for case in FAILURES])
def test_the_traceback_finds_its_note(code, words, fail):
    with pytest.raises(Exception, match=words) as raised:
        fail()
    answer = found("".join(traceback.format_exception(raised.value)))
    assert code_of(answer) == code
    assert answer["mosaic"]
