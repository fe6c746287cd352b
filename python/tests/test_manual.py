"""The Python examples of the README and the docs run, each page as one script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(page, directory):
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    assert blocks
    script = directory / "example.py"
    script.write_text("\n".join(blocks))
    return subprocess.check_output([sys.executable, script], text=True)


def test_the_readme_prints_what_it_says(tmp_path):
    assert run("README.md", tmp_path) == "[0. 2. 4. 6.]\n"


@pytest.mark.parametrize("page", ["docs/pallas.md", "docs/python.md"])
def test_a_pages_assertions_hold(page, tmp_path):
    run(page, tmp_path)
