"""Headless Chromium, for the tests of the player and the explorer."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
# The colour of each canvas's last pixel.
CORNERS = """canvases => canvases.map(canvas => Array.from(
    canvas.getContext("2d").getImageData(canvas.width - 1, canvas.height - 1, 1, 1).data.slice(0, 3)
))"""
needs_chromium = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS, timeout=0)
        yield browser
        browser.close()
