"""The page in headless Chromium."""

from urllib.parse import urlencode

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import cliplake
from tests.chromium import CORNERS, browser, needs_chromium  # noqa: F401
from tests.end_to_end.explorer.client import ALL, ENDLESS
from tests.query.display.lakes import colour, lake_of

pytestmark = needs_chromium
expect.set_options(timeout=100_000)


@pytest.fixture
def visit(browser):  # noqa: F811
    """Afterwards, the page has asked no other server, raised nothing and run no lake's markup."""
    context, faults = browser.new_context(viewport={"width": 1200, "height": 760}), []
    page = context.new_page()
    page.set_default_timeout(100_000)
    page.on("pageerror", lambda error: faults.append(error))

    def visit(address, **state):
        page.on("request", lambda asked: asked.url.startswith(address) or faults.append(asked.url))
        page.goto(f"{address}#{urlencode(state)}")
        return page

    yield visit
    assert not page.locator("img[src=x]").count()
    context.close()
    assert not faults


def test_choosing_a_cohort_and_looking_at_a_clip(visit, client):
    page = visit(client.address.geturl())
    count, sql = page.locator("#count"), page.get_by_label("SQL")
    expect(count).to_have_text("30 clips in 10 families")
    seen = set()
    while len(seen) < 3:  # the cards play
        seen |= set(map(tuple, page.locator(".card canvas").evaluate_all(CORNERS)[2:3])) - {
            (0, 0, 0)
        }
    assert seen <= {tuple(colour(2, frame)) for frame in range(20)}

    page.get_by_label("train", exact=True).click()
    page.get_by_label("it's", exact=True).click()
    expect(sql).to_have_value(f"{ALL}\nwhere split = 'train'\n  and camera = 'it''s'")
    expect(count).to_have_text("4 clips in 4 families")
    page.go_back()
    expect(count).to_have_text("12 clips in 4 families")

    sql.fill(f"{ALL} where mas > 1")
    sql.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text('"mas" not found')
    page.go_back()
    expect(page.get_by_role("alert")).to_be_hidden()

    page.get_by_role("link", name="clip04").click()
    expect(page.locator(".family .card")).to_have_count(2)
    page.locator("#clip h2").click()
    for key in ("End", "Shift+ArrowLeft", "ArrowRight"):
        page.keyboard.press(key)
    page.wait_for_url("**step=10**")
    page.reload()
    expect(page.locator(".panel .at")).to_have_text(["frame 10"] * 2)
    assert page.locator(".panel canvas").evaluate_all(CORNERS)[0] == colour(4, 10)
    expect(page.locator(".key b")).to_have_text("40")
    depth = page.locator(".panel", has_text="depth").locator("canvas")
    box = depth.bounding_box()
    depth.hover(position={"x": box["width"] * 5.5 / 24, "y": box["height"] * 2.5 / 18})
    expect(page.locator(".reading:visible")).to_have_text(f"y 2, x 5: {(10 * 432 + 53) / 8}")

    page.keyboard.press("Escape")
    page.locator("#home").click()
    page.get_by_role("button", name="Map").click()
    expect(page.locator("#map .empty")).to_have_count(2)
    page.get_by_title("split test, camera front").click()
    expect(count).to_have_text("4 clips in 4 families")
    expect(page.locator(".card")).to_have_count(4)


def test_dragging_a_histogram_exporting_and_cancelling(visit, client):
    page = visit(client.address.geturl())
    sql, bars = page.get_by_label("SQL"), page.get_by_role("region", name="mass").locator("button")
    bars.nth(2).drag_to(bars.nth(4))
    expect(sql).to_have_value(f"{ALL}\nwhere mass >= 0.6 and mass < 1.2")
    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    masses = pl.read_ndjson(download.value.path())["mass"]
    assert masses.to_list() == [0.6, 0.7, 0.8, 0.9, 1, 1.1]
    page.get_by_role("button", name="Close").click()

    sql.fill(ENDLESS)
    page.get_by_role("button", name="Run").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_have_text("Cancelled.")
    expect(page.get_by_role("button", name="Export")).to_be_hidden()


def test_more_results_than_a_page_can_be_high_scroll_row_by_row(visit, tmp_path):
    streams = {"rgb": {"axes": ["time", "y", "x", "channel"]}}
    lake = lake_of(
        tmp_path, {"a": {"rgb": np.zeros((300_000, 1, 1, 3), np.uint8)}}, streams=streams
    )
    with lake.explore() as explorer:
        page = visit(explorer.address, sql="select sample_id, frame from frames", at=150_000)
        cards, scroll = page.locator(".card"), "(grid, by) => grid.scrollTop += by"
        expect(cards.first).to_contain_text("frame 150000")
        page.locator("#grid").evaluate(scroll, 300)
        expect(cards.first).to_contain_text("frame 150005")
        page.locator("#grid").evaluate(scroll, 10**7)
        expect(cards.last).to_contain_text("frame 299999")
        assert cards.count() < 40


def test_marking_a_span_dropping_and_undoing(visit, own_lake):
    with own_lake.explore(edit=True) as explorer:
        page = visit(explorer.address, clip='{"sample_id":"clip04"}', step=3)
        expect(page.get_by_role("button", name="Start span")).to_be_visible()
        for key in ("i", "Shift+ArrowRight", "o"):
            page.keyboard.press(key)
        page.get_by_role("button", name="Save…").click()
        page.get_by_label("Name").fill("slips")
        page.get_by_role("button", name="Add").click()
        expect(page.locator("#toast")).to_have_text("Added 1 range to slips")
        saved = cliplake.open(own_lake).sql("select sample_id, start, stop from saved.slips")
        assert saved.rows() == [("clip04", 3, 14)]

        page.get_by_role("button", name="Results").click()
        page.get_by_label("Pick clip02").check()
        page.get_by_role("button", name="Drop…").click()
        page.get_by_role("button", name="Drop", exact=True).click()
        expect(page.locator("#count")).to_contain_text("29 clips")
        assert own_lake.sql(f"{ALL} where sample_id = 'clip02'").is_empty()
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#count")).to_contain_text("30 clips")
