"""`keep_going` and `allow`, from each way into the simulator."""

import inspect
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.experimental.pallas import mosaic_gpu as plgpu

import smalti
import smalti.jax

X = np.arange(256, dtype=np.float32)

TEXT = """kernel stage(in x: f32[256], out y: f32[256]) {
  %staged = smem f32[256]
  %landed = barrier
  copy_async %x, %staged, %landed
  %early = load %staged
  wait %landed
  store %y, %early
  %result = smem f32[256]
  %tile = load %staged
  store %result, %tile
  copy_out %result, %y
  wait_copy_out 0
}
"""
STAGE = smalti.Kernel.parse(TEXT, "stage.smalti")
BOTH = ["E0701@stage.smalti:5", "E0702@stage.smalti:10"]
CALLS = [smalti.call, lambda *args, **options: np.asarray(smalti.jax.call(*args, **options))]


def codes(function, *args, **options):
    with pytest.raises((smalti.Fault, jax.errors.JaxRuntimeError, ValueError)) as raised:
        jax.block_until_ready(function(*args, **options))
    return [error.code for error in smalti.Error.find(raised.value).errors]


@pytest.mark.parametrize("call", CALLS, ids=["numpy", "jax"])
def test_the_exception_has_every_fault_that_is_not_allowed(call):
    assert codes(call, STAGE, X) == ["E0701"]
    assert codes(call, STAGE, X, keep_going=True) == ["E0701", "E0702"]
    assert codes(call, STAGE, X, allow=BOTH[:1]) == ["E0702"]


@pytest.mark.parametrize("call", CALLS, ids=["numpy", "jax"])
def test_allowed_faults_and_idle_allowances_are_warnings(call):
    with pytest.warns(smalti.KernelWarning) as caught:
        y = call(STAGE, X, allow=[*BOTH, "E0701@stage.smalti:99"])
    assert (y == X).all()
    assert [it.message.code for it in caught] == ["E0790", "E0791"]
    assert "2 allowed faults" in caught[0].message.report


def test_the_evaluators_verdict_follows_the_other_faults():
    kernel = smalti.Kernel.parse(
        """kernel both(in x: f32[256], out y: f32[256]) {
          %never = smem f32[256]
          %junk = load %never
          %sum = add %junk, %junk
          %result = smem f32[256]
          store %result, %sum
          copy_out %result, %y
          wait_copy_out 0
        }"""
    )
    assert codes(smalti.call, kernel, X, keep_going=True) == ["E0702", "E0503"]
    assert codes(smalti.call, kernel, X, allow=["E0702@<kernel>:6"]) == ["E0503"]


def unfenced(x_ref, y_ref, staged):
    staged[...] = x_ref[...]
    plgpu.copy_smem_to_gmem(staged, y_ref)
    plgpu.wait_smem_to_gmem(0)


def correct(x_ref, y_ref, staged):
    y_ref[...] = x_ref[...]


def run(body):
    scratch = [plgpu.SMEM(X.shape, X.dtype)]
    out_type = jax.ShapeDtypeStruct(X.shape, X.dtype)
    return np.asarray(plgpu.kernel(body, out_type=out_type, scratch_types=scratch)(X))


def test_an_allowance_in_force_concerns_only_the_kernel_with_its_line():
    allow = [f"E0702@test_keep_going.py:{inspect.getsourcelines(unfenced)[1] + 1}", "E0702@no.py:1"]
    with pytest.warns(smalti.KernelWarning) as caught, smalti.jax.use("sm_90a", allow=allow):
        results = [run(correct), run(unfenced)]
    assert (np.array(results) == X).all()
    assert [it.message.code for it in caught] == ["E0790", "E0791"]
    assert "no.py" in caught[1].message.report
    with smalti.jax.use("sm_90a"):
        assert codes(run, unfenced) == ["E0702"]


@pytest.mark.parametrize(
    "runner",
    [
        ["smalti.jax", "--keep-going", "--allow", "E0720@a.py:1"],
        [
            *["pytest", "-p", "smalti._pytest_plugin", "--smalti-target", "sm_90a"],
            *["--smalti-keep-going", "--smalti-allow", "E0720@a.py:1"],
        ],
    ],
    ids=["module", "pytest"],
)
def test_the_runners_take_both_options(runner, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "stage.smalti").write_text(TEXT)
    (tmp_path / "test_it.py").write_text(
        "import numpy, smalti.jax\n"
        "smalti.jax.call('stage.smalti', numpy.ones(256, 'f4')).block_until_ready()\n"
    )
    command = [sys.executable, "-m", *runner, "test_it.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    for part in ["error[E0701]", "error[E0702]", "`E0720@a.py:1` matched no line"]:
        assert part in ran.stdout + ran.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu_v5e", "keep_going": True}, "can't go past"),
        ({"target": "tpu_v5e", "allow": BOTH}, "can't go past"),
        ({"allow": BOTH[0]}, "not a list"),
        ({"allow": ["E0503@k.py:1"]}, "the evaluator"),
        ({"allow": ["E0701"]}, "CODE@FILE:LINE"),
    ],
)
def test_what_can_not_be_honoured_is_refused(options, message):
    for call in CALLS:
        with pytest.raises(smalti.UsageError, match=message):
            call("softmax", np.zeros((8, 128), np.float32), **options)
    with pytest.raises(smalti.UsageError, match=message), smalti.jax.use(**options):
        pass


def test_a_gpu_refuses_them():
    with pytest.raises(smalti.UsageError, match="mean nothing on a GPU"):
        smalti.call(STAGE, X, device="gpu", keep_going=True)
