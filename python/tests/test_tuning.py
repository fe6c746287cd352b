"""Tuning from Python, with no GPU and on the stand-in for one."""

import io
import sys

import jax
import numpy as np
import pytest
from jax.experimental import pallas as pl
from test_driver import python  # noqa: F401 - A fixture.

import smalti
import smalti.jax

X = np.arange(1 << 15, dtype=np.float32)


def scale(x, *, block, factor=2):
    def body(x_ref, y_ref):
        y_ref[...] = factor * x_ref[...]

    part = pl.BlockSpec((block,), lambda i: (i,))
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(body, shape, grid=(x.size // block,), in_specs=[part], out_specs=part)(x)


def test_a_library_kernels_settings_are_ranked_or_refused():
    a = jax.ShapeDtypeStruct((2048, 2048), np.float16)
    settings = {"tile_m": 128, "tile_n": [128], "stages": [2, 4, 40]}
    tuned = smalti.tune("matmul", settings, a, a, target="sm_90a")
    assert [setting["stages"] for setting, _ in tuned.trials] == [4, 2]
    assert (tuned.basis, tuned.is_checked) == ("predicted", False)
    assert "not timed; the best was not checked" in str(tuned)
    assert "refused  tile_m=128, tile_n=128, stages=40: " in str(tuned)


def test_a_pallas_kernels_best_is_checked_and_progress_is_shown(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    tuned = smalti.jax.tune(scale, {"block": [16384, 256]}, X, reference=2 * X, target="sm_90a")
    assert (tuned.best, tuned.is_checked) == ({"block": 256}, True)
    assert "estimating 2 of 2: block=256" in sys.stderr.getvalue()


def test_a_wrong_result_and_the_users_own_exception_name_the_setting():
    with pytest.raises(smalti.Error, match=r"\[1\] is 3.0, not 2.0(?s:.*)block=256, factor=3"):
        smalti.jax.tune(scale, [{"block": 256, "factor": 3}], X, reference=2 * X, target="sm_80")
    with pytest.raises(ZeroDivisionError, match="the setting block=0"):
        smalti.jax.tune(scale, {"block": [0]}, X, target="sm_80")


def test_the_stand_in_runs_the_timing_and_none_of_its_times_is_used(python, tmp_path):  # noqa: F811
    script = """
        import numpy as np, smalti

        x, indices = np.arange(128, dtype=np.float32), np.arange(128, dtype=np.int32)[::-1]
        tuned = smalti.tune("gather", {"mode": ["clip", "fill"]}, x, indices, reference=x[::-1])
        print(tuned.basis, tuned.is_checked)
    """
    cache = tmp_path / "cache"
    printed, calls = python("-c", script, SMALTI_CACHE=str(cache), SMALTI_STANDIN_L2="4096")
    assert printed == "predicted True\n" and not cache.exists()
    assert calls["cuLaunchKernel"] > 20 and calls["cuEventRecord"] > 40
