"""The explorer in headless Chromium, on 237,150 clips of which the first 96 have pictures.

With --requests there is no browser, and each kind of request is timed by itself.

python -m benchmarks.explorer [--requests] [--quick] [--build] [--cache FOLDER]
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright

import cliplake
from benchmarks.catalog import CACHE, big_source
from benchmarks.printing import header, row
from benchmarks.timing import duration, verdict
from cliplake.demo import render_clip, write_toy
from cliplake.messages import size_text
from tests.chromium import CHROMIUM, FLAGS

Row = tuple[str, str, str, bool]
FPS = 24
# Counts each canvas's pictures, and notes when the first came.
_COUNT_DRAWS = """
const draw = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...given) {
    this.canvas.draws = (this.canvas.draws ?? 0) + 1;
    this.canvas.firstDrawn ??= Date.now();
    draw.apply(this, given);
};"""
_DRAWS = "[...document.querySelectorAll('.card canvas')].map(canvas => canvas.draws ?? 0)"
# Milliseconds from a click until an element's text has changed, and the next frame has begun.
_TIME_CLICK = """(target, watched) => new Promise(done => {
    const text = () => document.querySelector(watched).textContent;
    const [before, began] = [text(), performance.now()];
    const look = () =>
        text() === before ? requestAnimationFrame(look) : done(performance.now() - began);
    target.click();
    requestAnimationFrame(look);
})"""


def pictured_lake(cache: Path) -> Path:
    """Toy v2.1's manifests, with twelve rendered videos of 96×256×256 dealt out among them."""
    lake, source = cache / "pictured", cache / "pictured-source"
    if not lake.exists():
        shutil.copytree(big_source(1, cache) / "manifests", source, dirs_exist_ok=True)
        videos = [render_clip(seed, look="textured", camera="moving").rgb for seed in range(12)]
        np.save(source / "rgb.npy", videos)
        recipe = {
            "fps": FPS,
            "factors": ["split", "geometry", "regime", "camera"],
            "clips": {"files": ["*.jsonl"], "n_frames": "96"},
            "streams": {"rgb": {"path": "'rgb.npy'", "index": "hash(sample_id) % 12"}},
        }
        cliplake.ingest(source, lake, recipe=recipe, catalog_only=True).select()[:96].fetch()
        shutil.rmtree(source)
    return lake


def first_screen(page: Page, began: float) -> Iterator[Row]:
    """The page keeps the time itself, since asking it again and again would slow it down."""
    time.sleep(2)
    page.wait_for_function(f"() => {_DRAWS}.length && {_DRAWS}.every(Boolean)")
    drawn = page.locator(".card canvas").evaluate_all("all => all.map(one => one.firstDrawn)")
    yield _timed("command to counts, cards and the first picture", min(drawn) / 1000 - began, 1.5)
    yield _timed("command to a picture on every card", max(drawn) / 1000 - began, 1.5)


def playing(page: Page) -> Iterator[Row]:
    """One whole loop of the clips, in which most of their pictures are still to be read."""
    sample = f"() => [performance.now(), {_DRAWS}]"
    began, before = page.evaluate(sample)
    page.wait_for_timeout(4000)
    ended, after = page.evaluate(sample)
    rates = (np.array(after) - before) * 1000 / (ended - began)
    text = f"{np.median(rates):.1f}, slowest {rates.min():.1f}"
    yield f"frames a second of {len(rates)} clips", text, str(FPS), rates.min() > 0.95 * FPS


def stepping(page: Page) -> Iterator[Row]:
    page.locator(".card a").first.click()
    page.wait_for_selector(".player[aria-busy=false]")
    forward = page.get_by_label("Step forward")
    times = [forward.evaluate(_TIME_CLICK, ".panel .at") / 1000 for _ in range(40)]
    yield _timed("a step, median of 40", statistics.median(times), 0.05)
    yield _timed("a step, slowest", max(times), 0.05)
    page.go_back()


def clicking(page: Page) -> Iterator[Row]:
    """Each click makes a query that has not been run before, while the cards play."""
    times = []
    for facet in ("split", "geometry", "regime", "camera"):
        for value in (1, 0):
            box = page.get_by_role("region", name=facet, exact=True).get_by_role("checkbox")
            times.append(box.nth(value).evaluate(_TIME_CLICK, "#count") / 1000)
            page.wait_for_timeout(200)
    yield _timed(
        f"new counts after a click, median of {len(times)}", statistics.median(times), 0.15
    )
    yield _timed("new counts after a click, slowest", max(times), 0.15)
    page.locator("#home").click()


def scrolling(page: Page, idle_bytes: int) -> Iterator[Row]:
    """Through the clips that have pictures several times, and then to the end."""
    page.wait_for_timeout(300)
    peak = {"server": 0, "browser": 0}
    shares = [*([0, 0.0001, 0.0002, 0.0003] * 3), *np.linspace(0, 1, 20)]
    for share in shares:
        page.locator("#grid").evaluate("(g, share) => g.scrollTop = share * g.scrollHeight", share)
        page.wait_for_timeout(250)
        for name, size in _memory().items():
            peak[name] = max(peak[name], size)
    server, own = peak["server"], peak["browser"] - idle_bytes
    text = f"{size_text(server)} + {size_text(own)} (the idle browser: {size_text(idle_bytes)})"
    yield "peak memory of server and page while scrolling", text, "1 GB", server + own < 1e9


def _memory() -> dict[str, int]:
    """Proportional sizes, since the browser's processes share much of theirs."""
    sizes = {"server": 0, "browser": 0}
    for process in psutil.Process().children(recursive=True):
        if "explore" in process.cmdline():
            sizes["server"] += process.memory_full_info().pss
        elif "chrom" in process.name():
            sizes["browser"] += process.memory_full_info().pss
    return sizes


def _timed(what: str, time_s: float, target_s: float) -> Row:
    return what, duration(time_s), duration(target_s), time_s <= target_s


def measure(lake: Path) -> Iterator[Row]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 1080})  # 24 cards
        page.add_init_script(_COUNT_DRAWS)
        page.wait_for_timeout(1500)  # the browser is still starting
        idle_bytes = _memory()["browser"]
        command = [sys.executable, "-m", "cliplake", "explore", lake, "--no-browser"]
        began = time.time()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                page.goto(server.stdout.readline().decode().strip(), wait_until="commit")
                yield from first_screen(page, began)
                for part in (playing, stepping, clicking):
                    yield from part(page)
                yield from scrolling(page, idle_bytes)
            finally:
                server.terminate()


def requests(lake: Path) -> None:
    """Once each, in the order in which a visit makes them. The edits go to a copy."""
    opener = build_opener(ProxyHandler({}))

    def ask(what: str, path: str, **body: object) -> bytes:
        began = time.perf_counter()
        data = json.dumps(body).encode() if body else None
        with opener.open(explorer.address + path, data) as response:
            answer = response.read()
        row(what, duration(time.perf_counter() - began))
        return answer

    with tempfile.TemporaryDirectory() as folder:
        opened = cliplake.open(shutil.copytree(lake, Path(folder, "lake")))
        with opened.explore(edit=True) as explorer:
            header(f"request, {len(opened.select()):,} clips", "measured")
            every = json.loads(ask("the lake", "api/lake"))["start"]
            labels = json.loads(ask("the first counts", "api/search", sql=every))["labels"]
            cards = {"sql": every, "first": 0, "count": 24, "stream": "rgb", "labels": labels}
            card = json.loads(ask("24 cards", "api/cards", **cards))[0]
            ask("a page of pictures", card["reel"]["address"] + "0")
            pixel = card["reel"]["address"].replace("pictures", "pixel") + "0&tile=0&x=0&y=0"
            ask("a pixel", pixel)
            ask("the tables' columns", "api/schema")
            ask("a filter", "api/search", sql=every, filters=[{"facet": "camera", "codes": [0]}])
            ask("an order", "api/search", sql=every, order={"column": "family_id"})
            ask("a map", "api/map", sql=every, x="split", y="camera")
            ask("a clip", "api/clip", item=card["item"], stream="rgb")
            ask("export of every clip", f"api/selection.jsonl?{urlencode({'sql': every})}")
            one = {"sql": every, "items": [card["item"]]}
            ask("the size of a fetch", "api/fetch-size", snapshot=opened.snapshot, **one)
            for action in ("save", "set", "drop"):
                edit = {"action": action, "name": "seen", "value": "true", **one}
                ask(f"{action} one clip", "api/edit", snapshot=opened.snapshot, **edit)
                ask("the counts after it", "api/search", sql=every)
            ask("undo", "api/undo", last=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use the demo's 76 small clips")
    parser.add_argument("--requests", action="store_true", help="time the server alone")
    parser.add_argument("--build", action="store_true", help="only build the lake")
    parser.add_argument("--cache", type=Path, default=CACHE)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.quick:
            cliplake.ingest(write_toy(Path(folder, "source")), lake := Path(folder, "lake"))
        else:
            lake = pictured_lake(options.cache)
        if options.requests:
            requests(lake)
        elif not options.build:
            print("| what | measured | target | |\n| --- | --- | --- | --- |")
            for what, measured, target, is_met in measure(lake):
                print(f"| {what} | {measured} | {target} | {verdict(is_met)} |", flush=True)


if __name__ == "__main__":
    main()
