"""Products at each precision, sums in float16, and the edges of narrow floats."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu
from numpy.testing import assert_allclose, assert_array_equal
from pallas_checks import random

import smalti.jax

E4M3, E5M2, BF16 = jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.bfloat16
TARGETS = ["sm_80", "sm_90a", "tpu_v6e"]


def on(target, function, *arrays):
    """`function` gives a dictionary of arrays, which come back as float64."""
    types, names = jax.tree.flatten(jax.eval_shape(function, *arrays))

    def body(*refs):
        results = function(*(ref[...] for ref in refs[: len(arrays)]))
        for ref, result in zip(refs[len(arrays) :], jax.tree.leaves(results), strict=True):
            ref[...] = result

    with smalti.jax.use(target):
        return names.unflatten(map(wide, pl.pallas_call(body, types)(*arrays)))


def wide(x):
    return np.asarray(x).astype(np.float64)


def rounded(x, to):
    if to != "tf32":
        return wide(x.astype(to))
    fraction, exponent = np.frexp(wide(x))
    return np.ldexp(np.rint(fraction * 2**11), exponent - 11)


@pytest.mark.parametrize("target", TARGETS)
def test_factors_are_rounded_as_each_precision_says(target):
    is_tpu, full = target.startswith("tpu"), np.float32
    kept = {
        None: (BF16 if is_tpu else "tf32",) * 2,
        "DEFAULT": (BF16 if is_tpu else "tf32",) * 2,
        "high": (full if is_tpu else "tf32",) * 2,
        "highest": (full, full),
        ("default", "highest"): (full, full),
        "F32_F32_F32": (full, full),
        "TF32_TF32_F32": ("tf32", "tf32"),
        "TF32_TF32_F32_X3": (full, full),
        "BF16_BF16_F32": (BF16, BF16),
        "BF16_BF16_F32_X3": (full, full),
        "BF16_BF16_F32_X6": (full, full),
        "BF16_BF16_F32_X9": (full, full),
        "F16_F16_F32": (np.float16, np.float16),
        lax.DotAlgorithm(np.float16, BF16, full): (np.float16, BF16),
        lax.DotAlgorithm(E5M2, full, full): (E5M2, full),
        lax.DotAlgorithm(E4M3, E5M2, full): (E4M3, E5M2),
    }
    a, b = np.abs(random((8, 24))), np.abs(random((24, 16)))
    found = on(target, lambda a, b: {str(it): jnp.dot(a, b, precision=it) for it in kept}, a, b)
    for precision, (left, right) in kept.items():
        expected = rounded(a, left) @ rounded(b, right)
        assert_allclose(found[str(precision)], expected, 4e-7, err_msg=str(precision))


@pytest.mark.parametrize("target", ["sm_100a", "tpu_v5e"])
def test_the_default_precision_and_the_result_type_are_followed(target):
    def products(a, b):
        with jax.default_matmul_precision("float32"):
            return {
                "full": a @ b,
                "narrowed": jnp.dot(a, b, preferred_element_type=BF16),
                "summed": jnp.dot(a, b, precision="BF16_BF16_BF16"),
            }

    a, b = random((8, 8)), np.eye(8, dtype=np.float32)
    found = on(target, products, a, b)
    assert_array_equal(found["full"], a)
    assert_array_equal(found["narrowed"], rounded(a, BF16))
    assert_array_equal(found["summed"], rounded(a, BF16))


@pytest.mark.parametrize("target", TARGETS)
def test_precisions_apply_to_every_type_and_shape_of_product(target):
    def products(a, b):
        def of(left, right, precision):
            factors = a[0].astype(left), b[0].astype(right)
            return lax.dot(*factors, precision=precision, preferred_element_type=np.float32)

        presets = [it for it in lax.DotAlgorithmPreset if it.name.startswith("ANY_F8")]
        return {
            **{it.name: of(E4M3, E5M2, it) for it in presets},
            "8 bits": of(E4M3, E4M3, "highest"),
            "mixed": of(BF16, np.float16, None),
            "words": of(np.int32, np.int16, "F32_F32_F32"),
            "bytes": of(np.int8, np.int8, lax.DotAlgorithm(np.int8, np.int8, np.int32)),
            "batched": jnp.einsum("bik,bkj->bij", a, b, precision="highest")[0],
            "vector": jnp.dot(a[0], b[0, :, 0], precision="highest")[:, None],
            "scalar": jnp.dot(a[0, 0], b[0, :, 0], precision="highest")[None, None],
        }

    a, b = (random(shape, scale=2).round().clip(-8, 8) for shape in ((2, 8, 40), (2, 40, 16)))
    for name, found in on(target, products, a, b).items():
        assert_array_equal(found, (a[0] @ b[0])[: found.shape[0], : found.shape[1]], name)


@pytest.mark.parametrize("target", TARGETS)
def test_products_of_float32_keep_ties_extremes_and_nans(target):
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    finite = [1 + 2**-11, 1 + 3 * 2**-11, -2 + 2**-23, 2**-120 + 2**-143]
    a = np.concatenate([np.float32([*finite, np.inf, -np.inf]), nans])[:, None]
    names = "F32_F32_F32", "TF32_TF32_F32"
    b = np.ones((1, 8), np.float32)
    found = on(target, lambda a, b: {it: lax.dot(a, b, precision=it) for it in names}, a, b)
    rest = [np.inf, -np.inf, np.nan, np.nan, np.nan]
    assert_array_equal(found["F32_F32_F32"][:, 0], [*finite, *rest])
    assert_array_equal(found["TF32_TF32_F32"][:, 0], [1, 1 + 2**-9, -2, 2**-120, *rest])


def test_a_long_product_of_full_float32_in_each_of_two_threads():
    def body(a_ref, b_ref, y_ref):
        own = lax.axis_index("thread")
        y_ref[own] = jnp.dot(a_ref[own], b_ref[...], precision="highest")

    a, b = np.abs(random((2, 65, 100))), np.abs(random((100, 70)))
    result = jax.ShapeDtypeStruct((2, 65, 70), np.float32)
    with smalti.jax.use("sm_90a"):
        found = plgpu.kernel(body, out_type=result, num_threads=2, thread_name="thread")(a, b)
    assert_allclose(found, wide(a) @ wide(b), 1e-6)


def cancelling(dtype, rows=64):
    """Row 0 of the product passes 65,504 and comes back to 0. The rest are small whole numbers."""
    a, b = (np.random.default_rng(0).integers(-2, 3, shape) for shape in ((rows, 128), (128, 64)))
    b[:, 0], a[0] = 0, 0
    b[[0, 32, 64, 96], 0], b[[0, 32, 64, 96], 1:] = 192, 0
    a[:, [0, 32, 64, 96]] = 0
    a[0, [0, 32, 64, 96]] = 192, 192, -192, -192
    expected = wide(a @ b)
    expected[0, 0] = np.inf
    return a.astype(dtype), b.astype(dtype), expected


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_that_sums_in_float16_overflows_midway(target):
    a, b, expected = cancelling(np.float16)
    names = "F16_F16_F16", "F16_F16_F32"
    found = on(target, lambda a, b: {it: jnp.dot(a, b, precision=it) for it in names}, a, b)
    assert_array_equal(found["F16_F16_F16"], expected)
    assert_array_equal(found["F16_F16_F32"], wide(a) @ wide(b))


@pytest.mark.parametrize("dtype", [np.float16, E4M3])
@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_120a"])
def test_a_float16_accumulator_overflows_midway(target, dtype):
    def body(a_ref, b_ref, y_ref, a, b):
        def multiply(sums):
            plgpu.wgmma(sums, a, b.transpose((1, 0)))

        a[...], b[...] = a_ref[...], b_ref[...]
        plgpu.commit_smem()
        y_ref[...] = pl.run_state(multiply)(plgpu.ACC.init(jnp.asarray(start(), np.float16)))

    def start():
        rows, columns = (lax.broadcasted_iota(np.int32, (128, 64), axis) for axis in (0, 1))
        return rows - 2 * columns

    a, b, expected = cancelling(dtype, 128)
    scratch = [plgpu.SMEM(x.shape, dtype) for x in (a, b.T)]
    result = jax.ShapeDtypeStruct(expected.shape, np.float16)
    with smalti.jax.use(target):
        found = plgpu.kernel(body, out_type=result, scratch_types=scratch)(a, b.T)
    assert_array_equal(wide(found), expected + wide(start()))


def test_a_float16_sum_in_tensor_memory_overflows_midway():
    def body(a_ref, b_ref, y_ref, a, b, sums, done):
        a[...], b[...] = a_ref[...], b_ref[...]
        plgpu.async_store_tmem(sums, jnp.full(sums.shape, 3, sums.dtype))
        plgpu.commit_tmem()
        plgpu.commit_smem()
        plgpu.tcgen05_mma(sums, a, b, done, accumulate=True)
        plgpu.barrier_wait(done)
        y_ref[...] = plgpu.async_load_tmem(sums)

    a, b, expected = cancelling(np.float16, 128)
    scratch = [
        *(plgpu.SMEM(x.shape, x.dtype) for x in (a, b)),
        plgpu.TMEM(expected.shape, np.float16, packed=False),
        plgpu.Barrier(orders_tensor_core=True),
    ]
    result = jax.ShapeDtypeStruct(expected.shape, np.float16)
    with smalti.jax.use("sm_100a"):
        found = plgpu.kernel(body, out_type=result, scratch_types=scratch)(a, b)
    assert_array_equal(wide(found), expected + 3)


EDGES = np.float32([1.3, 448, 464, 464.01, 57344, 61439, 61440, 7e4, np.inf, np.nan])
EDGES = np.stack([EDGES, -EDGES])


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_casts_to_8_bit_floats_saturate_on_gpus_alone(dtype):
    def casts(x, whole):
        return {
            "f32": x.astype(dtype),
            "bf16": x.astype(BF16).astype(dtype),
            "i32": whole.astype(dtype),
        }

    whole, most = np.int32([[448, 465, -465, 61440, -(2**31)]]), float(jnp.finfo(dtype).max)
    for name, found in on("tpu_v6e", casts, EDGES, whole).items():
        assert_array_equal(found, wide(casts(EDGES, whole)[name]), name)
    assert_array_equal(
        on("sm_90a", casts, EDGES, whole)["f32"], rounded(EDGES.clip(-most, most), dtype)
    )


def test_an_unwritten_value_that_is_only_cast_to_8_bits_is_no_fault():
    def body(y_ref, scratch):
        scratch[:8] = jnp.full((8, 128), 7e4)
        y_ref[...] = scratch[...].astype(E5M2)

    result = jax.ShapeDtypeStruct((16, 128), E5M2)
    kernel = pl.pallas_call(body, result, scratch_shapes=[pltpu.VMEM(result.shape, np.float32)])
    with smalti.jax.use("tpu_v6e"), warnings.catch_warnings(action="ignore"):
        assert_array_equal(wide(kernel())[:8], np.inf)


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
@pytest.mark.parametrize("target", TARGETS)
def test_arithmetic_on_8_bit_floats_overflows(target, dtype):
    def arithmetic(x):
        return {
            "add": x + x,
            "neg": -x,
            "max": jnp.maximum(x, 0),
            "moved": jnp.where(x > 2, x, x[::-1]).T,
            "reduced": x.max(axis=0, keepdims=True),
            "position": x.argmax(axis=0, keepdims=True),
            "masked": jnp.where(x > 2, x, -jnp.inf),
            "infinite": jnp.isinf(x).astype(np.float32),
        }

    x = jnp.asarray(EDGES.astype(dtype))
    for name, found in on(target, arithmetic, x).items():
        assert_array_equal(found, wide(arithmetic(x)[name]), name)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16, E4M3, E5M2])
@pytest.mark.parametrize("target", ["sm_90a", "tpu_v5e"])
def test_nextafter_of_every_float(target, dtype):
    info = jnp.finfo(dtype)
    sizes = wide([0, info.smallest_subnormal, info.tiny, 1, info.max, np.inf, np.nan])
    x, y = (it.astype(dtype) for it in np.meshgrid([*sizes, *-sizes], [*sizes, *-sizes]))
    found = on(target, lambda x, y: {"": lax.nextafter(x, y)}, x, y)[""]
    with np.errstate(all="ignore"):
        expected = np.where(x == y, wide(y), wide(np.nextafter(x, y)))
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))
