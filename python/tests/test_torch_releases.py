"""Which releases of PyTorch and Triton are taken, and that neither is imported unasked."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from smalti.torch import _releases

ROOT = Path(__file__).parents[2]
TESTED = "tested on PyTorch 2.11.0 and 2.16.0"


@pytest.mark.parametrize(
    ("package", "releases", "others"),
    [
        ("torch", _releases.TORCH, ["2.10.0", "2.16.1"]),
        ("triton", _releases.TRITON, ["3.5.1", "3.9.1"]),
    ],
)
def test_the_extras_run_from_the_oldest_tested_release_to_the_newest(package, releases, others):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    [wanted] = (it.specifier for it in map(Requirement, extra[package]) if it.name == package)
    assert tuple(wanted.filter([*releases, *others])) == releases
    assert f"{package}=={releases[-1]}\n" in (ROOT / "scripts/requirements-torch.txt").read_text()


@pytest.mark.filterwarnings("error")
def test_an_untested_release_is_named():
    _releases.check("torch", "2.11.0+cu130")
    for version in ("2.12.1", "2.16.1+cpu"):
        with pytest.warns(UserWarning, match=f"{TESTED}, but this is PyTorch {version[:6]}"):
            _releases.check("torch", version)
    for version in ("2.10.0", "2.17.0.dev1", "3.0"):
        with pytest.raises(ImportError, match=f"{TESTED}, but this is PyTorch {version}.*pip ins"):
            _releases.check("torch", version)


def test_neither_is_needed_until_it_is_asked_for():
    program = """
import sys, smalti, smalti._pytest_plugin
assert not {"torch", "triton"} & set(sys.modules)
sys.modules["torch"] = None
import smalti.torch
"""
    done = subprocess.run(
        [sys.executable, "-c", program], check=False, capture_output=True, text=True
    )
    assert "smalti.torch needs PyTorch. Run `pip install torch==2.16.0`." in done.stderr
