"""The library's settings mean the same from NumPy and from JAX, for GPUs and for TPUs."""

import numpy as np
import pytest

import smalti
import smalti.jax

X = np.float32([[1, 2, 3]])

pytestmark = [
    pytest.mark.parametrize("call", [smalti.call, smalti.jax.call], ids=["numpy", "jax"]),
    pytest.mark.parametrize("target", ["sm_90a", "tpu_v5e"]),
]


def test_gather_reports_an_index_out_of_range_unless_it_fills_or_clips(call, target):
    def gather(indices, **settings):
        return call("gather", X, np.int32([indices]), axis=1, target=target, **settings).tolist()

    assert gather([2, -3]) == [[3, 1]]
    assert gather([3, -4, -1], mode="fill") == [[0, 0, 3]]
    assert gather([3, -4, -1], mode="clip") == [[3, 1, 3]]
    for stray in 3, -4:
        with pytest.raises(Exception, match="out of range for axis 1") as raised:
            gather([0, stray])
        assert isinstance(smalti.Error.find(raised.value), smalti.Fault)
        assert f"the assertion fails for {stray}" in str(raised.value)


def test_eps_is_finite_and_not_negative(call, target):
    for eps in np.nan, np.inf, -1:
        with pytest.raises(smalti.UsageError, match="E0006"):
            call("rmsnorm", X, X[0], eps=eps, target=target)
    y = call("rmsnorm", X, X[0], eps=0, target=target)
    np.testing.assert_allclose(y, X * X / np.sqrt(14 / 3), 1e-6)
