"""The player in headless Chromium, inside a notebook that nbconvert has exported."""

import nbformat
import numpy as np
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.chromium import CORNERS, browser, needs_chromium  # noqa: F401
from tests.query.display.lakes import colour

pytestmark = needs_chromium
expect.set_options(timeout=100_000)
# How light the text is, and the nearest background behind it, from 0 to 255.
GREYS = """element => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const background = at => channels(getComputedStyle(at).backgroundColor);
    let behind = element;
    while (background(behind)[3] === 0) behind = behind.parentElement;
    return [channels(getComputedStyle(element).color)[1], background(behind)[1]];
}"""


@pytest.fixture
def visit(browser):  # noqa: F811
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
    assert not [fault for fault in faults if not str(fault).startswith(("data:", "file:"))]


def exported(theme, *shown):
    cells = [nbformat.v4.new_code_cell("shown") for _ in shown]
    for cell, value in zip(cells, shown, strict=True):
        cell.outputs = [nbformat.v4.new_output("display_data", {"text/html": value._repr_html_()})]
    # The template would load these from the web.
    nothing = dict.fromkeys(("require_js_url", "mathjax_url"), "data:text/javascript,")
    exporter = HTMLExporter(theme=theme, **nothing)
    return exporter.from_notebook_node(nbformat.v4.new_notebook(cells=cells))[0]


def corners(player):
    expect(player).to_have_attribute("aria-busy", "false")
    return player.locator("canvas").evaluate_all(CORNERS)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_players_on_one_page_play_and_scrub(visit, lake, theme):
    selection = lake.select()
    matched = selection.matched("trajectory_id", "camera")
    clips = selection.show(curves="height")
    page = visit(exported(theme, lake, selection, matched, clips, matched.show(), clips))
    expect(page.locator(".player")).to_have_count(3)
    first, second, twin = page.locator(".player").all()
    assert corners(first) == [colour(clip, 0) for clip in range(6)]

    first.get_by_role("slider").fill("13")
    assert corners(first) == [colour(clip, 13 if clip < 4 else 10) for clip in range(6)]
    assert first.locator(".at").all_text_contents() == ["frame 13"] * 4 + ["frame 10"] * 2
    assert first.locator(".status").all_text_contents() == [""] * 4 + ["ended"] * 2
    assert first.locator(".key b").all_text_contents()[2:5] == ["39", "52", "\N{EN DASH}"]
    chart, cursor = (first.locator(part).first.bounding_box() for part in (".plot", ".cursor"))
    assert (cursor["x"] - chart["x"]) / chart["width"] == pytest.approx(13 / 19, abs=0.02)
    first.locator("canvas").first.click()
    page.keyboard.press("ArrowLeft")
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
    monkeypatch.setattr("cliplake.query.display.sprites._MOST_LOSSLESS_PIXELS", 0)
    html = lake.select()[:4].show().html
    assert "image/png" not in html
    page = visit("<main></main>")
    attach = """html => document.querySelector("main").append(
        document.createRange().createContextualFragment(html))"""
    for _ in range(2):
        page.evaluate(attach, html)
    expect(page.locator(".player")).to_have_count(2)
    for player in page.locator(".player").all():
        player.get_by_role("slider").fill("19")
        np.testing.assert_allclose(corners(player), [colour(c, 19) for c in range(4)], atol=3)


def test_a_saved_page_takes_keys_anywhere_and_agrees_with_itself_after_back(visit, lake, tmp_path):
    path = lake.select().show(size=512).save(tmp_path / "clips.html")
    page = visit("", viewport={"width": 400, "height": 500})
    page.goto(path.as_uri())
    assert page.title() == "clip0: 6 clips"
    page.keyboard.press("End")
    assert corners(page.locator(".player"))[0] == colour(0, 19)
    page.locator("canvas").last.scroll_into_view_if_needed()
    expect(page.get_by_role("slider")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    page.goto("data:text/html,")
    page.go_back()
    step = int(page.get_by_role("slider").input_value())
    assert corners(page.locator(".player"))[0] == colour(0, step)


def test_without_scripts_the_sheet_shows(visit, lake):
    page = visit(lake.select().show().html, java_script_enabled=False)
    assert page.get_by_alt_text("Contact sheet").is_visible()
    assert not page.locator(".player").is_visible()
