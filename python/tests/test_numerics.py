"""`numerics="hardware"`, from each way into the simulator."""

import jax
import numpy as np
import pytest
from jax.experimental import pallas as pl

import smalti
import smalti.jax

# Each result is 1 + 3 × 2⁻²⁴. Hopper adds all four terms and truncates to 1 + 2⁻²³, while each
# fused multiply-add rounds back to 1.
A = np.tile(np.array([1, 2**-12, 2**-12, 2**-12] + [0] * 60, np.float16), (64, 1))
B = np.ascontiguousarray(A.T)
BY_FMA, BY_HARDWARE = 1, 1 + 2**-23

DOT = smalti.Kernel.parse("""
kernel product(in a: f16[64, 64], in b: f16[64, 64], out c: f32[64, 64]) {
  %x = load %a
  %y = load %b
  %product = dot %x, %y
  store %c, %product
}
""")


def test_call_takes_numerics():
    assert (smalti.call(DOT, A, B, target="sm_90a") == BY_FMA).all()
    assert (smalti.call(DOT, A, B, target="sm_90a", numerics="hardware") == BY_HARDWARE).all()


def test_jit_does_not_reuse_code_with_other_numerics():
    function = jax.jit(lambda a, b: smalti.jax.call(DOT, a, b))
    for numerics, want in [("fma", BY_FMA), ("hardware", BY_HARDWARE), ("fma", BY_FMA)]:
        with smalti.jax.use("sm_90a", numerics=numerics):
            assert (np.asarray(function(A, B)) == want).all()


def test_pallas_kernels_take_the_numerics_in_force():
    def kernel(a, b, c):
        c[...] = jax.numpy.dot(a[...], b[...], preferred_element_type=np.float32)

    product = pl.pallas_call(kernel, jax.ShapeDtypeStruct((64, 64), np.float32))
    with smalti.jax.use("sm_90a", numerics="hardware"):
        assert (np.asarray(product(A, B)) == BY_HARDWARE).all()


@pytest.mark.parametrize(
    ("target", "numerics", "message"),
    [("sm_90a", "exact", "no numerics `exact`"), ("tpu_v5e", "hardware", "no model of how")],
)
def test_numerics_that_are_not_modelled_are_refused(target, numerics, message):
    x = np.zeros((8, 128), np.float32)
    for call in [smalti.call, smalti.jax.call]:
        with pytest.raises(smalti.Error, match=message):
            call("softmax", x, target=target, numerics=numerics)
    with pytest.raises(smalti.Error, match=message), smalti.jax.use(target, numerics=numerics):
        pass
