"""A scene as HTML that carries its own frames and script. Without scripts, the sheet shows."""

import json
import math
from base64 import b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from html import escape
from io import BytesIO

import numpy as np
from PIL import Image

from cliplake.query.display.colours import Pixels
from cliplake.query.display.document import asset, plain, styled
from cliplake.query.display.scene import Chart, Group, Panel, Scene, colour_of
from cliplake.query.display.sheet import contact_sheet

# Base64 adds a third, and the whole stays under 5 MB.
_FRAMES_BYTES, _SHEET_BYTES = 3_000_000, 450_000
_MOST_SIDE_PX = 16_000
_MOST_LOSSLESS_PIXELS = 3_000_000
# JPEG's quality (none: PNG), and by how much to shrink. The first that fits is used.
_ENCODINGS = ((None, 1), (90, 1), (80, 1), (60, 1), (40, 1), (60, 2), (50, 4), (40, 8), (30, 16))
_BLOCK_PX = 16  # JPEG's colours bleed within a block, so frames start on its boundaries


def player_html(scene: Scene) -> str:
    page = contact_sheet(scene)
    page.thumbnail((_MOST_SIDE_PX, _MOST_SIDE_PX))
    (sheet,), _ = _encoded([np.asarray(page)[None]], _SHEET_BYTES)
    picture = f'<img class="sheet" alt="Contact sheet" src="{sheet}">'
    panels = [panel for group in scene.groups for panel in group.panels]
    charts = [
        "".join(_chart(chart, len(group.curves), scene.size) for chart in scene.charts(group))
        for group in scene.groups
    ]
    room_bytes = max(_FRAMES_BYTES - sum(map(len, charts)), _FRAMES_BYTES // 4)
    sprites, shrink = _encoded([panel.pixels for panel in panels], room_bytes)
    figures = iter(sprites)
    groups = "".join(
        _group(group, [_panel(scene, group, p, next(figures), shrink) for p in group.panels], drawn)
        for group, drawn in zip(scene.groups, charts, strict=True)
    )
    return styled(
        f"<style>{asset('player.css')}</style>"
        f'<div class="player" hidden data-rate="{scene.fps / scene.stride}" '
        f'data-advance="{scene.stride / max(1, scene.length - 1)}">'
        f'<div class="controls" {"hidden" if scene.step_count == 1 else ""}>'
        '<button type="button">Play</button>'
        f'<input type="range" aria-label="Frame" value="0" max="{scene.step_count - 1}"></div>'
        f'<div class="groups">{groups}</div><p class="dim">{escape(plain(scene.caption))}</p></div>'
        f"<details open><summary>Contact sheet</summary>{picture}</details>"
        f"<cliplake-start></cliplake-start><script>{asset('player.js')}</script>"
    )


def _group(group: Group, panels: Sequence[str], charts: str) -> str:
    return (
        f'<div class="group">{_line(group.title, "name")}{_line(group.detail, "dim")}'
        f'<div class="panels">{"".join(panels)}<div class="charts">{charts}</div></div></div>'
    )


def _panel(scene: Scene, group: Group, panel: Panel, sprite: str, shrink: int) -> str:
    height, width = panel.pixels[0, ::shrink, ::shrink].shape[:2]
    drawn_width, drawn_height = scene.drawn_size(panel)
    chip = f"border-left:9px solid {colour_of(panel.variant)};padding-left:3px"
    label = _line(panel.label, "", chip if group.curves and group.has_variants else "")
    return (
        f'<div class="panel" data-captions="{escape(json.dumps(panel.captions))}">{label}'
        f'<canvas width="{width}" height="{height}" '
        f'style="width:{drawn_width}px;height:{drawn_height}px"></canvas>'
        f'<img hidden alt="" src="{sprite}"><div class="line dim at"></div></div>'
    )


def _chart(chart: Chart, count: int, size: int) -> str:
    # The closing h0 gives a run of one point a dot.
    paths = "".join(
        f'<path stroke="{colour}" d="M{" ".join(f"{x:.0f},{y:.0f}" for x, y in points * 400)}h0"/>'
        for colour, points in chart.runs
    )
    return (
        f'<div class="line">{escape(plain(chart.name))} '
        f'<span class="dim">{chart.low:.4g} to {chart.high:.4g}</span></div>'
        f'<svg viewBox="-4 -10 408 420" preserveAspectRatio="none" '
        f'style="height:{max(40, (size + 18) // count - 18)}px">{paths}'
        '<path class="cursor" stroke="currentColor" d="M0,-10v420"/></svg>'
    )


def _line(text: str, classes: str, style: str = "") -> str:
    attributes = f'class="line {classes}" style="{style}"'
    return f"<div {attributes}>{escape(plain(text))}</div>" if text else ""


def _encoded(clips: Sequence[Pixels], most_bytes: int) -> tuple[list[str], int]:
    """Each clip as the data address of one image, and by how much the frames were shrunk."""
    pixel_count = sum(clip.size for clip in clips) // 3
    encodings = _ENCODINGS[1:] if pixel_count > _MOST_LOSSLESS_PIXELS else _ENCODINGS
    # A trial on a few frames spares most attempts that would not fit.
    trial = [clip[len(clip) // 8 :: len(clip) // 4] for clip in clips if len(clip) >= 32]
    trial_share = sum(clip.size for clip in trial) / (3 * pixel_count)
    with ThreadPoolExecutor(4) as pool:
        for quality, shrink in encodings:
            encode = partial(_sprite, quality=quality, shrink=shrink)
            if shrink < 8 and sum(map(len, pool.map(encode, trial))) > most_bytes * trial_share:
                continue
            files = list(pool.map(encode, clips))
            if sum(map(len, files)) <= most_bytes:
                break
    kind = "jpeg" if quality else "png"
    return [f"data:image/{kind};base64,{b64encode(file).decode()}" for file in files], shrink


def _sprite(frames: Pixels, quality: int | None, shrink: int) -> bytes:
    """Frames in a grid, by rows."""
    frames = frames[:, ::shrink, ::shrink]
    columns = math.isqrt(len(frames))
    edges = [(0, -size % _BLOCK_PX) for size in frames.shape[1:3]]
    padding = [(0, -len(frames) % columns), *edges, (0, 0)]
    if any(after for _, after in padding):
        frames = np.pad(frames, padding, "edge")
    _, height, width, _ = frames.shape
    grid = frames.reshape(-1, columns, height, width, 3).swapaxes(1, 2)
    image, file = Image.fromarray(grid.reshape(-1, columns * width, 3)), BytesIO()
    if quality:
        image.save(file, "JPEG", quality=quality, subsampling=0 if quality >= 90 else 2)
    else:
        image.save(file, "PNG", compress_level=3)
    return file.getvalue()
