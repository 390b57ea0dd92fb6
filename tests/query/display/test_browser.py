"""The player in headless Chromium, inside a notebook that nbconvert has exported."""

import shutil

import nbformat
import numpy as np
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import sync_playwright

from tests.query.display.lakes import colour

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")]
CORNERS = """canvases => canvases.map(canvas => Array.from(
    canvas.getContext("2d").getImageData(canvas.width - 1, canvas.height - 1, 1, 1).data.slice(0, 3)
))"""
# How light the text is, and the nearest background behind it, from 0 to 255.
GREYS = """element => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const background = at => channels(getComputedStyle(at).backgroundColor);
    let behind = element;
    while (background(behind)[3] === 0) behind = behind.parentElement;
    return [channels(getComputedStyle(element).color)[1], background(behind)[1]];
}"""


@pytest.fixture(scope="module")
def browser():
    flags = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=flags.split(), timeout=0
        )
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens HTML offline. Afterwards, it has asked for nothing and raised nothing."""
    faults, contexts = [], []

    def visit(html, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(200_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: faults.append(request.url))
        page.set_content(html)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not [fault for fault in faults if not str(fault).startswith("data:")]


def exported(theme, *shown):
    cells = [nbformat.v4.new_code_cell("shown") for _ in shown]
    for cell, value in zip(cells, shown, strict=True):
        cell.outputs = [nbformat.v4.new_output("display_data", {"text/html": value._repr_html_()})]
    # The template would load these from the web.
    nothing = dict.fromkeys(("require_js_url", "mathjax_url"), "data:text/javascript,")
    exporter = HTMLExporter(theme=theme, **nothing)
    return exporter.from_notebook_node(nbformat.v4.new_notebook(cells=cells))[0]


def corners(player):
    return player.locator("canvas").evaluate_all(CORNERS)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_players_on_one_page_play_and_scrub(visit, lake, theme):
    selection = lake.select()
    matched = selection.matched("trajectory_id", "camera")
    clips = selection.show(curves="height")
    page = visit(exported(theme, lake, selection, matched, clips, matched.show(), clips))
    first, second, twin = page.locator(".player").all()
    assert corners(first) == [colour(clip, 0) for clip in range(6)]

    first.get_by_role("slider").fill("13")
    assert corners(first) == [colour(clip, 13 if clip < 4 else 10) for clip in range(6)]
    assert first.locator(".at").all_text_contents() == ["frame 13"] * 4 + ["frame 10 (last)"] * 2
    chart, cursor = (first.locator(part).first.bounding_box() for part in ("svg", ".cursor"))
    at = (cursor["x"] + cursor["width"] / 2 - chart["x"]) / chart["width"]
    assert at == pytest.approx(13 / 19, abs=0.02)
    first.get_by_role("slider").press("ArrowLeft")
    assert corners(first)[0] == colour(0, 12)

    # The page's time passes only when it is told to. A frame lasts 50 ms, and a clip a second.
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    second.get_by_role("button", name="Play").click()
    for time_ms, step in ((385, 7), (700, 1)):
        page.clock.run_for(time_ms)
        assert sorted(corners(second)[:4]) == [colour(clip, step) for clip in range(4)]
    second.get_by_role("button", name="Pause").click()
    page.clock.run_for(300)
    assert second.get_by_role("slider").input_value() == "1"
    assert (corners(first)[0], corners(twin)[0]) == (colour(0, 12), colour(0, 0))

    assert page.evaluate("window.injected") is None
    assert not page.locator("img[src=x]").count()
    for output in page.locator(".cliplake").all():
        assert "</script>" in output.inner_text()
    for text in (page.locator("dd").first, first.locator(".name").first):
        ink, paper = text.evaluate(GREYS)
        assert (paper < 128) == (theme == "dark")
        assert abs(ink - paper) > 130


def test_an_output_attached_later_starts_with_lossy_frames(visit, lake, monkeypatch):
    monkeypatch.setattr("cliplake.query.display.player._MOST_LOSSLESS_PIXELS", 0)
    html = lake.select()[:4].show().html
    assert "image/png" not in html
    page = visit("<main></main>")
    attach = """html => document.querySelector("main").append(
        document.createRange().createContextualFragment(html))"""
    for _ in range(2):
        page.evaluate(attach, html)
    page.wait_for_function("Array.from(document.images).every(image => image.complete)")
    for player in page.locator(".player").all():
        player.get_by_role("slider").fill("19")
        np.testing.assert_allclose(corners(player), [colour(c, 19) for c in range(4)], atol=3)


def test_without_scripts_the_sheet_shows(visit, lake):
    page = visit(lake.select().show().html, java_script_enabled=False)
    assert page.get_by_alt_text("Contact sheet").is_visible()
    assert not page.locator(".player").is_visible()
