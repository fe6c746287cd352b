"""The parts of scripts/libtpu-check that need no libtpu. Nothing here installs or loads it."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import mosaic
import numpy as np
import pytest
import tpu_cases
from mosaic.calls import lower

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "scripts/libtpu-calls"


@pytest.fixture
def scripts(monkeypatch):
    for folder in SCRIPTS, ROOT / "benches":
        monkeypatch.syspath_prepend(folder)
    return map(importlib.import_module, ["write_calls", "compile_calls"])


def test_the_wrapper_isolates():
    program = "import compile_calls, json, os\n"
    program += "print(json.dumps([compile_calls.is_isolated(), dict(os.environ)]))\n"
    program += "print(os.readlink('/proc/self/ns/net'))"
    line = [SCRIPTS / "isolated", sys.executable, "-c", program]
    bare = {"PATH": os.environ["PATH"]}
    child = subprocess.run(line, cwd=SCRIPTS, env=bare, capture_output=True, text=True, check=False)
    if child.returncode == 77 and not os.environ.get("SMALTI_CI"):
        pytest.skip("no network namespace can be made here")
    assert child.returncode == 0, child.stderr
    state, namespace = child.stdout.splitlines()
    is_isolated, environment = json.loads(state)
    assert is_isolated
    assert namespace != os.readlink("/proc/self/ns/net")
    assert environment["ENABLE_RUNTIME_UPTIME_TELEMETRY"] == "0"
    assert environment["JAX_PLATFORMS"] == "cpu"


def test_the_wrapper_runs_nothing_without_a_namespace(tmp_path):
    (tmp_path / "unshare").symlink_to("/bin/false")
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    line = [SCRIPTS / "isolated", "touch", tmp_path / "ran"]
    assert subprocess.run(line, env=environment, check=False).returncode == 77
    assert not (tmp_path / "ran").exists()


def test_nothing_is_compiled_outside_the_wrapper():
    line = [sys.executable, SCRIPTS / "compile_calls.py"]
    child = subprocess.run(line, input="[]", env={}, capture_output=True, text=True, check=False)
    assert child.returncode == 1
    assert "only through" in child.stderr


def test_the_calls_carry_their_kernels(scripts):
    write_calls, compile_calls = scripts

    def run(call, inputs):
        function = compile_calls.function_of(json.loads(json.dumps(call)))
        return lower(function, *inputs).run(*inputs)[0]

    case = tpu_cases.gather((3, 8, 256), 0, 5, np.float32, "clip")
    found = run(write_calls.ours(case, "tpu_v5e"), case.inputs)
    np.testing.assert_array_equal(found.filled(np.nan), case.reference(*case.inputs))

    call = write_calls.invalid("tpu_v5e")
    with pytest.raises(mosaic.Rejected, match="longer than a register"):
        run(call, [np.zeros(shape, dtype) for dtype, shape in call["operands"]])
