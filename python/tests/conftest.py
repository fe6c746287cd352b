"""Fixtures for the tests of web pages, of the error index and of Triton."""

import json
import os
import shutil
import subprocess
import sys

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def chromium():
    """A headless browser: the one that SMALTI_CHROMIUM names, or else one on the path."""
    from playwright.sync_api import sync_playwright

    path = os.environ.get("SMALTI_CHROMIUM") or next(
        filter(None, map(shutil.which, BROWSERS)), None
    )
    if path is None:
        give_up = pytest.fail if os.environ.get("SMALTI_CI") else pytest.skip
        give_up("Chromium is missing: install it, or name it in SMALTI_CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium):
    """Opens a URL with Playwright's options for a context, such as `color_scheme` or `viewport`.

    The test fails if a page logs an error, throws, opens a dialog or asks another host for anything.
    """
    contexts, problems = [], []

    def open_url(url, **options):
        own = ("data:", "file:" if url.startswith("file:") else "/".join(url.split("/")[:3]) + "/")

        def keep_at_home(route):
            if route.request.url.startswith(own):
                route.continue_()
            else:
                problems.append(f"asked for {route.request.url}")
                route.abort()

        contexts.append(chromium.new_context(**options))
        page = contexts[-1].new_page()
        page.route("**/*", keep_at_home)
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture(scope="session")
def error_site(tmp_path_factory):
    """The folder that the installed package's `smalti errors export` writes."""
    folder = tmp_path_factory.mktemp("error site")
    export = ["errors", "export", ".", "--repo", "https://forge.example/owner/name"]
    subprocess.run([sys.executable, "-m", "smalti", *export], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def error_records(error_site):
    """Each exported record, by its code."""
    records = [json.loads(file.read_text())["record"] for file in error_site.glob("api/errors/*")]
    return {record["errorCode"]: record for record in records}


@pytest.fixture
def simulated_gpu(tmp_path_factory, monkeypatch):
    """An H100 for PyTorch and Triton, whose cache of PTX starts empty in each run of the tests."""
    import smalti.torch

    monkeypatch.setenv("SMALTI_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    with smalti.torch.use("sm_90a"):
        yield
