"""The exported site, in Chromium. `SMALTI_SCREENSHOTS=DIR` saves pictures of it."""

import functools
import html
import http.server
import os
import re
import threading
from urllib.parse import urlsplit

import pytest
from page_examples import ROOT
from pasted_texts import MOSAIC, MOSAIC_CASES, OWN_CASES, UNRELATED, traceback_of
from playwright.sync_api import expect

PHONE = {"width": 375, "height": 740}
DESKTOP = {"width": 1200, "height": 900}


@pytest.fixture
def listing(open_page, error_site):
    return open_page((error_site / "index.html").as_uri())


def shown(page):
    return page.locator("#entries li").evaluate_all("rows => rows.map(row => row.id)")


def test_words_and_tags_narrow_the_list(listing, error_records):
    assert shown(listing) == sorted(error_records)
    listing.fill("#query", "shared mem")
    by_words = shown(listing)
    assert "E0401" in by_words[:3] and "E0201" not in by_words

    tag = error_records["E0401"]["tags"][0]
    listing.click(f"button[value={tag}]")
    tagged = [code for code in sorted(error_records) if tag in error_records[code]["tags"]]
    assert shown(listing) == [code for code in by_words if code in tagged]
    listing.fill("#query", "")
    assert shown(listing) == tagged
    listing.reload()
    assert shown(listing) == tagged and listing.inner_text("#count") == f"{len(tagged)} errors"


def test_pasted_texts_find_what_the_command_finds(listing):
    cases = [*MOSAIC_CASES, *OWN_CASES, *((text, None) for text in UNRELATED)]
    first_found = """texts => texts.map(text => {
        query.value = text;
        query.dispatchEvent(new Event("input"));
        return document.querySelector("#entries li")?.id ?? null;
    })"""
    found = listing.evaluate(first_found, [text for text, _ in cases])
    assert [
        (text, got) for (text, code), got in zip(cases, found, strict=True) if got != code
    ] == []
    assert listing.inner_text("#count") == "Nothing matches."


def test_a_mosaic_traceback_leads_to_what_smalti_does(listing):
    listing.fill("#query", traceback_of(*MOSAIC[0][:2]))
    assert "falls back" in listing.inner_text("#entries li") and "train" not in listing.url
    listing.press("#query", "Enter")
    assert "complete_tx is only supported" in listing.inner_text(".note:target")


@pytest.mark.parametrize("words", ["minormost", "two minormost dim"])
def test_a_few_of_mosaics_words_lead_to_the_answer_under_its_own_title(listing, words):
    listing.fill("#query", words)
    assert shown(listing) == ["E1001"]
    title = listing.inner_text("#entries .title")
    assert "gather" in title and "minormost" in listing.inner_text("#entries .wording")
    listing.fill("#query", "only GPUs have")
    assert "only GPUs have" in listing.inner_text("#E1001 .title")
    assert "#" not in listing.get_attribute("#E1001 a", "href")

    listing.fill("#query", words)
    listing.click("#entries a")
    assert listing.inner_text(".note:target h3") == title
    expect(listing.locator(".note:target h3")).to_be_in_viewport()


def test_the_active_tag_is_in_sight_on_a_phone(open_page, error_site):
    page = open_page((error_site / "index.html").as_uri() + "?tag=tpu", viewport=PHONE)
    expect(page.locator("[aria-pressed=true]")).to_be_in_viewport(ratio=1)
    page.click("button[value=views]")
    for tag in ("tpu", "views"):
        expect(page.locator(f"button[value={tag}]")).to_be_in_viewport(ratio=1)


def test_it_says_how_to_install_and_has_the_docs_that_it_names(listing, error_site):
    listing.get_by_role("link", name="install it").click()
    commands, readme = listing.inner_text("article"), (ROOT / "README.md").read_text()
    assert "git clone https://forge.example/owner/name && cd name" in commands
    for command in ("cargo install --locked --path crates/cli", "pip install '.[jax]'"):
        assert command in commands and command in readme

    listing.goto((error_site / "errors/E0006.html").as_uri())
    listing.get_by_role("link", name="docs/command.md").click()
    assert listing.inner_text("h1") == "The command" and listing.locator("table").count() > 3
    for page in error_site.glob("errors/*.html"):
        prose = re.sub(r"<a .*?</a>|<pre.*?</pre>", "", page.read_text(), flags=re.DOTALL)
        assert not re.findall(r"docs/\w+\.md", prose), page


def test_pasted_text_stays_text(listing):
    markup = '</textarea><img src="x" onerror="alert(1)"><script>alert(2)</script>'
    for text in (markup, f"error[E0301]: `{markup}` needs one shape, but has 1 and 2"):
        listing.fill("#query", text)
        listing.reload()
        assert listing.input_value("#query") == text and listing.locator("img").count() == 0
    assert shown(listing) == ["E0301"]


def test_a_page_shows_where_its_error_is_thrown(listing, error_records):
    listing.click("#E0301 a")
    record = error_records["E0301"]
    assert listing.inner_text("h1").startswith("E0301")
    thrown = listing.locator("#thrown-at > figure")
    assert thrown.locator("pre").text_content() == record["sourceCode"] + "\n"
    assert thrown.locator(".raises").get_attribute("data-line") == str(record["lineNumber"])
    assert thrown.locator("a").evaluate_all("all => all.map(a => a.href)") == (
        [record["githubUrl"]] if record["githubUrl"] else []
    )
    listing.click(".tags a")
    listing.wait_for_selector("[aria-pressed=true]")
    assert "E0301" in shown(listing) and len(shown(listing)) < len(error_records)


def test_every_link_leads_to_a_file_or_the_source(error_site):
    for page in error_site.rglob("*.html"):
        for address in re.findall(r'<\w+ [^>]*(?:href|src)="([^"]*)"', page.read_text()):
            # The manual cites its sources.
            source = (
                "https://"
                if page.parent.name == "docs"
                else "https://forge.example/owner/name/blob/"
            )
            if not address.startswith((source, "data:")):
                parts = urlsplit(html.unescape(address))
                target = page.parent / parts.path if parts.path else page
                assert target.is_file(), (page, address)
                assert not parts.fragment or f'id="{parts.fragment}"' in target.read_text(), (
                    page,
                    address,
                )


def test_it_works_below_the_top_of_a_static_host(open_page, error_site, error_records):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=error_site.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page = open_page(f"http://127.0.0.1:{server.server_port}/{error_site.name}/?q=E0720")
            page.click("#entries a")
            address = page.get_by_role("link", name="the record").evaluate("link => link.href")
            record = page.evaluate("async url => (await (await fetch(url)).json()).record", address)
        finally:
            server.shutdown()
    assert record == error_records["E0720"]


def test_the_list_needs_no_script(open_page, error_site, error_records):
    page = open_page((error_site / "index.html").as_uri(), java_script_enabled=False)
    assert page.locator("#entries li").count() == len(error_records)
    assert page.locator("#query").is_hidden()


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_pages_fit_the_screen_in_its_colors(open_page, error_site, viewport, scheme):
    page = open_page((error_site / "index.html").as_uri(), viewport=viewport, color_scheme=scheme)
    for name in ("index.html", "errors/E0406.html", "errors/E0602.html", "docs/command.html"):
        page.goto((error_site / name).as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        paper, ink = (
            int(re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{part}"))[1])
            for part in ("backgroundColor", "color")
        )
        assert (paper - ink if scheme == "light" else ink - paper) > 180
        if folder := os.environ.get("SMALTI_SCREENSHOTS"):
            path = f"{folder}/{name.replace('/', '-')}-{viewport['width']}-{scheme}.png"
            page.screenshot(path=path, full_page=name != "index.html")
