"""The GPU kit's Pallas kernels at their full size, for each compiler. Nothing runs."""

import jax
import numpy as np
import pytest

import smalti.jax
from gpu_kit.steps.pallas import BLACKWELL, HOPPER
from gpu_kit.workers import pallas_problems


@pytest.mark.parametrize("name", HOPPER + BLACKWELL)
def test_both_compilers_take_it(name, monkeypatch):
    monkeypatch.setattr(
        pallas_problems, "normal", lambda _, *shapes: [np.zeros(it, np.float16) for it in shapes]
    )
    with smalti.jax.use("sm_90a" if name in HOPPER else "sm_100a"):
        problem = pallas_problems.problem_of(name, is_small=False)
        traced = jax.jit(problem.function).trace(*problem.inputs)
        assert "smalti" in traced.lower(lowering_platforms=("cuda",)).as_text()
        # The kernels ask the device for its cores, which only smalti answers here.
        traced = jax.jit(lambda *inputs: problem.function(*inputs)).trace(*problem.inputs)
    # With no GPU, Mosaic lowers for Hopper.
    if name in HOPPER:
        assert "@mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()
