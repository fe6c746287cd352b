"""The page of `smalti run --report`, as Chromium shows it."""

import json
import os
import re
import subprocess

import pytest
from page_examples import BLOCK, BUILT, ROOT
from playwright.sync_api import expect

PTXAS = ROOT / ".tools/cuda/nvidia/cu13/bin/ptxas"
MARKUP = "</script><img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
MATMUL = ("matmul", "--in=a=f16:128x512", "--in=b=f16:512x128")

# Each lane reads a row of 128 bytes, so all 32 lanes of a warp are in one bank.
COLUMN = f"""smalti 1
kernel column(in x: f32[128, 32], out y: f32[128], out z: f32[128]) {{
  %buffer = smem f32[128, 32] layout ()
  %full = barrier
  copy_async %x, %buffer, %full
  wait %full
  %near = load %buffer[:, 0] // {MARKUP}
  %far = load %x[:, 1]
  store %y, %near
  store %z, %far
}}
"""


@pytest.fixture
def report(tmp_path, open_page):
    """Runs the command, checks its exit status, and opens its page."""

    def run(kernel, *flags, status=0, ptxas="", name="k.smalti", **options):
        if "\n" in kernel:
            (tmp_path / name).write_text(kernel)
            kernel = name
        line = [BUILT / "smalti", "run", kernel, *flags, "--json", "--report", "page.html"]
        environment = os.environ | {"SMALTI_PTXAS": str(ptxas), "PATH": ""}
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, check=False)
        assert done.returncode == status, done.stdout
        assert json.loads(done.stdout)["report"] == "page.html"
        return open_page((tmp_path / "page.html").as_uri(), **options)

    return run


def cell(page, line, column):
    return page.locator(f'tr[data-line="{line}"] td.{column}').inner_text()


def extents(locator):
    return locator.evaluate_all(
        "all => all.map(it => [it.getBBox().x, it.getBBox().x + it.getBBox().width])"
    )


def test_each_line_has_its_conflicts_and_sectors(report):
    page = report(COLUMN)
    assert page.inner_text("#verdict") == "no faults"
    assert cell(page, 7, "conflicts") == f"{4 * 31} 32.0×"
    assert (cell(page, 8, "sectors"), cell(page, 8, "widths")) == ("16 / 128 12%", "4 B")
    assert (cell(page, 5, "sectors"), cell(page, 5, "widths")) == ("512 / 512 100%", "bulk")
    assert page.inner_text("#figure-conflicts .value") == "124"
    assert page.locator("#buffers tbody tr").first.inner_text().split() == [
        "x",
        "16",
        "KiB",
        "16.5",
        "KiB",
        "1.03×",
    ]
    page.hover('tr[data-line="7"] td.conflicts')
    assert "128 passes where 4 would do" in page.inner_text("#tip")


def test_the_users_text_stays_text(report):
    name = "<!--<script> & \"'ü.smalti"
    page = report(COLUMN.replace("  wait %full\n", "\n"), name=name, status=1)
    assert MARKUP in cell(page, 7, "code") and MARKUP in page.inner_text(".diagnostic")
    assert page.inner_text("tr.file") == name
    assert f"race at {name}:7" in page.locator(".mark text").all_text_contents()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_conversion_links_its_two_layouts(report):
    page = report("""smalti 1
kernel symmetric(in x: f32[64, 64], out y: f32[64, 64]) {
  %tile = load %x
  %turned = transpose %tile [1, 0]
  %sum = add %tile, %turned
  store %y, %sum
}
""")
    assert re.fullmatch(r"transpose L\d → L\d", cell(page, 4, "conversions").strip())
    assert (cell(page, 3, "conversions"), cell(page, 5, "conversions")) == ("", "")
    assert "16384 bytes for each warpgroup" in page.inner_text("#regions")


@pytest.mark.parametrize("target", ["sm_90a", "sm_80", "sm_100a"])
def test_a_matmuls_timeline_has_its_pipeline(report, target):
    page = report("matmul", "--target", target, "--in=a=f16:128x512", "--in=b=f16:512x128")
    assert "logical order, not time" in page.inner_text("#timeline")
    copies, products = (sorted(extents(page.locator(f"rect.{it}"))) for it in ("copy-in", "mma"))
    assert len(copies) >= 8 and len(products) >= 8 and page.locator("rect.barrier").count() >= 8
    # The first product needs the first copy, and later copies are in flight meanwhile.
    assert copies[0][1] <= products[0][0] < copies[-1][1]
    assert any(copy[0] < products[0][1] and products[0][0] < copy[1] for copy in copies)
    assert page.locator(".mark").count() == 0
    missing = "links => links.map(it => it.hash).filter(hash => !document.querySelector(hash))"
    assert page.locator("a").evaluate_all(missing) == []

    width = page.locator("svg").bounding_box()["width"]
    page.click("#zoom-in")
    assert page.locator("svg").bounding_box()["width"] > 1.9 * width
    page.locator("rect.mma").first.click()
    assert ".mma" in page.inner_text("tr:target") and "main" in page.get_attribute(
        "tr:target", "class"
    )


def test_the_pictures_are_those_of_the_ptx_manual(report):
    page = report("matmul", "--in=a=f16:128x64", "--in=b=f16:64x128")
    holders = page.locator("#layout-1 td").evaluate_all(
        "all => all.map(it => [it.dataset.tip, +it.textContent])"
    )
    assert len(holders) == 64 * 8
    for tip, lane in holders:
        row, column = json.loads(tip[: tip.index("]") + 1])
        assert lane == row // 16 * 32 + row % 8 * 4 + column % 8 // 2
    page.locator("#layout-1 td").nth(5).hover()
    assert page.locator("td.lit").all_inner_texts() == ["1"] * 4

    chunks = [f"{row}, {8 * (bank ^ row)}" for row in range(8) for bank in range(8)]
    assert page.locator("#swizzle-1 td").all_inner_texts() == chunks
    assert page.locator(".map .row div").count() == page.locator("#regions tbody tr").count() >= 4


def test_a_race_is_marked_in_both_warpgroups(report):
    page = report(
        """smalti 1
kernel swap(in x: f32[128], out y: f32[128]) threads 2 {
  %buffer = smem f32[128]
  %full = barrier
  %thread = thread_index
  %is_first = eq %thread, 0
  if %is_first {
    copy_async %x, %buffer, %full
  } else {
    %tile = load %buffer
    store %y, %tile
  }
}
""",
        status=1,
    )
    assert page.inner_text("#verdict") == "E0701 race"
    assert page.locator(".names b").all_inner_texts() == ["Warpgroup 0", "Warpgroup 1"]
    assert page.locator(".mark text").all_text_contents() == [
        "race at k.smalti:8",
        "race at k.smalti:10",
    ]


def test_a_deadlock_after_a_long_run_is_marked_and_in_view(report):
    page = report(
        """smalti 1
kernel stuck(out y: f32[128]) {
  %turn = barrier
  for %step = 0 to 5000 {
    arrive %turn
    wait %turn
  }
  wait %turn
}
""",
        status=1,
    )
    assert page.inner_text("#verdict") == "E0710 deadlock"
    assert page.locator(".mark text").all_text_contents() == ["deadlock at k.smalti:8"]
    assert "phase 5000 of barrier 0 of %turn" in page.get_attribute("rect.unfinished", "data-tip")
    assert page.locator("rect.gap").count() == 1 and page.locator(".warp rect").count() < 1500
    assert 0 < page.locator(".mark").bounding_box()["x"] < page.viewport_size["width"]


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_each_flag_and_each_stuck_wait_of_one_warp_can_be_seen(report, device):
    blocks = BLOCK.findall((ROOT / "crates/diag/pages/E0710.md").read_text())
    kernel = next(text for language, _, text in blocks if language == "smalti")
    page = report(kernel, status=1, name="kernel.smalti", **device)
    page.locator("#charts").scroll_into_view_if_needed()
    flags, waits = page.locator(".mark rect").all(), page.locator("rect.barrier.unfinished").all()
    assert len(flags) == len(waits) == 2
    is_on_top = """it => {
        const { x, y, width, height } = it.getBoundingClientRect();
        return document.elementFromPoint(x + width * 0.7, y + height / 2).closest("[data-tip]")
            === it.closest("[data-tip]");
    }"""
    for shape in flags + waits:
        expect(shape).to_be_in_viewport(ratio=0.99)
        assert shape.evaluate(is_on_top)

    faulty = page.locator("tr.faulty").evaluate_all("all => all.map(it => it.dataset.line)")
    assert faulty == ["5", "6"] and page.locator(".blame").all_inner_texts() == ["E0710"] * 2
    assert "1 arrival of 1 missing" in page.get_attribute('[data-line="6"] .blame', "data-tip")


def test_the_step_limit_is_no_deadlock(report):
    page = report("matmul", "--step-limit", "300", status=1)
    assert page.inner_text("#verdict") == "E0711 stopped by the step limit"
    assert "deadlock" not in page.inner_text("main") and "its fault" not in page.inner_text("main")
    assert page.locator(".mark, tr.faulty").count() == 0 < page.locator(".blame").count()


def test_a_refused_kernel_replaces_the_older_page(report):
    assert report(COLUMN).inner_text("#verdict") == "no faults"
    page = report(COLUMN.replace("%buffer[:, 0]", "%typo"), status=1)
    assert page.inner_text("#verdict").endswith("refused")
    assert MARKUP in page.inner_text(".diagnostic") and page.locator("img").count() == 0


def test_every_click_on_a_bar_goes_to_its_line(report):
    page = report(*MATMUL)
    for bar in page.locator("rect.mma").all()[:2]:
        page.evaluate("scrollTo(0, 0)")
        expect(page.locator("tr:target")).not_to_be_in_viewport()
        bar.click()
        expect(page.locator("tr:target")).to_be_in_viewport()


def test_a_tap_shows_a_bars_tip_and_a_second_goes_to_its_line(report):
    page = report(*MATMUL, **PHONE)
    assert page.locator("figure.swizzle").count() > 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    bar = page.locator("rect.mma").first
    bar.tap()
    expect(page.locator("#tip")).to_be_in_viewport(ratio=1)
    assert page.inner_text("#tip") == bar.get_attribute("data-tip") and "#" not in page.url
    bar.tap()
    expect(page.locator("tr:target")).to_be_in_viewport()
    assert page.is_hidden("#tip")


@pytest.mark.parametrize(
    "line", [MATMUL, (*MATMUL, "--target=sm_100a"), ("attention", "--in=q=f16:1x1x512x64")]
)
def test_no_two_rows_of_barriers_have_one_name(report, line):
    page = report(*line)
    tips = page.locator(".map .barriers").evaluate_all("all => all.map(it => it.dataset.tip)")
    names = [tip.splitlines()[0] for tip in tips]
    assert len(set(names)) == len(names)
    waits = page.locator("rect.barrier").evaluate_all("all => all.map(it => it.dataset.tip).join()")
    assert "of %full" in waits and "of %empty" in waits


def test_registers_come_from_ptxas_if_there_is_one(report):
    absent = report(COLUMN)
    assert "ptxas wasn't found" in absent.inner_text("#registers")
    # 228 KiB hold 13 blocks of 17 KiB, which have 52 of the 64 warps.
    assert absent.inner_text("#figure-occupancy .value") == "≤ 81%"
    present = report(COLUMN, ptxas=PTXAS)
    assert re.search(r"\d+ registers at entry.*Nothing spills", present.inner_text("#registers"))
    assert present.inner_text("#figure-occupancy .value") == "81%"
    assert "ptxas failed" in report(COLUMN, ptxas="missing").inner_text("#registers")


def test_it_follows_the_colour_scheme_and_fits_a_phone(report):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page = report(COLUMN, color_scheme=scheme, viewport={"width": 390, "height": 800})
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert len(backgrounds) == 2
