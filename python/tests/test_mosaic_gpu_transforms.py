"""A user's own `MemRefTransform` in a copy."""

import dataclasses

import numpy as np
from jax._src.lib.mlir.dialects import arith
from jax.experimental.mosaic import gpu as mgpu
from mosaic_gpu_checks import assert_at_mark, error_of
from mosaic_gpu_programs import ARRAY, index, kernel, like, tracing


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
