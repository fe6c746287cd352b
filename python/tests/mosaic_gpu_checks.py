"""What the tests of Mosaic GPU programs assert of an error, and of PTX."""

import inspect
import subprocess
from pathlib import Path

import jax
import pytest

import smalti
import smalti.jax

PTXAS = Path(__file__).parents[2] / ".tools/cuda/nvidia/cu13/bin/ptxas"


def error_of(action):
    with pytest.raises(Exception) as caught:
        jax.block_until_ready(action())
    error = smalti.Error.find(caught.value)
    assert error, caught.value
    return error


def assert_at_mark(error, code, function):
    """The report shows the line of `function` that ends in `# here`."""
    lines, first = inspect.getsourcelines(function)
    [line] = [first + at for at, text in enumerate(lines) if text.rstrip().endswith("# here")]
    assert error.code == code, error
    assert f"{Path(inspect.getfile(function)).name}:{line}" in error.report, error


def assemble(compiled, folder):
    (folder / "kernel.ptx").write_text(compiled.ptx)
    command = [PTXAS, "-v", "-arch", compiled.target, "kernel.ptx"]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert log.returncode == 0 and "serialized" not in log.stderr, log.stderr
