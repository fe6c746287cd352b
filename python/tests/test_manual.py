"""The Python examples of the README and the docs run, each page as one script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert found
    return found


def run(page, directory):
    script = directory / "example.py"
    script.write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    return subprocess.check_output([sys.executable, script], text=True, cwd=directory)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SMALTI_CACHE", str(tmp_path / "cache"))


def test_the_readme_prints_what_it_says(tmp_path):
    assert run("README.md", tmp_path) == "[0. 2. 4. 6.]\n[2.0, 2.0]\n[0, 1, 4, 9]\n"


@pytest.mark.parametrize(
    "page",
    [
        f"docs/{it}.md"
        for it in (
            "devices",
            "mosaic",
            "pallas",
            "python",
            "report",
            "sparsecore",
            "timing",
            "torch",
            "triton",
        )
    ],
)
def test_a_pages_assertions_hold(page, tmp_path):
    run(page, tmp_path)


def test_the_tutorial_prints_what_it_says(tmp_path):
    def stable(output):
        """The results, and of the race its code and source lines. Its notes move with the PTX."""
        lines = r"^\w+ is right .*|^  fallback: .*|^error\[\w+]|^\d+ \| .*"
        return re.findall(lines, output, re.MULTILINE)

    printed = stable(run("docs/tutorial.md", tmp_path))
    assert printed == stable("".join(blocks("docs/tutorial.md", "text")))
    assert "error[E0701]" in printed
