"""A scene drawn with Pillow: the contact sheet, and the frames of a GIF."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cliplake.query.display.document import plain
from cliplake.query.display.scene import Chart, Group, Panel, Scene, colour_of

_PAPER, _INK, _FAINT, _RULE = "#ffffff", "#1c1e21", "#5c6370", "#d5d8dd"
_LINE_PX, _GAP_PX, _MARGIN_PX = 16, 3, 10
_PAGE_WIDTH_PX, _CHART_WIDTH_PX = 1700, 190
_font = cache(ImageFont.load_default)  # used at twice the size: it spaces small letters badly
_LEAST_GIF_FRAME_MS = 20  # browsers slow shorter frames down to 100 ms


def contact_sheet(scene: Scene) -> Image.Image:
    """A row of frames for each panel. Single frames stand side by side."""
    if scene.step_count == 1:
        return moment(scene, 0)
    blocks = []
    for group in scene.groups:
        last = max(len(panel.pixels) for panel in group.panels) - 1
        steps = np.unique(np.linspace(0, last, scene.sheet_frames).round().astype(int)).tolist()
        rows = []
        for panel in group.panels:
            own = dict.fromkeys(min(step, len(panel.pixels) - 1) for step in steps)
            row = _beside([_tile(scene, panel, step) for step in own])
            rows.append(_labelled(row, group, panel))
        blocks.append(_block(scene, group, _stacked(rows), None))
    return _page(scene, blocks)


def moment(scene: Scene, step: int) -> Image.Image:
    """Every panel at one step."""
    blocks = []
    for group in scene.groups:
        tiles = [
            _labelled(_tile(scene, panel, min(step, len(panel.pixels) - 1)), group, panel)
            for panel in group.panels
        ]
        cursor = step * scene.stride / max(1, scene.length - 1)
        blocks.append(_block(scene, group, _flowed(tiles, 1100, _GAP_PX), cursor))
    return _page(scene, blocks, 1100)


def write_gif(scene: Scene, file: IO[bytes]) -> None:
    # One palette for all frames keeps still areas from flickering.
    samples = [panel.pixels[:, ::8, ::8] for group in scene.groups for panel in group.panels]
    samples.append(np.asarray(moment(scene, 0))[::2, ::2])
    colours = np.concatenate([sample.reshape(1, -1, 3) for sample in samples], 1)
    palette = Image.fromarray(colours).quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
    frames = (
        moment(scene, step).quantize(palette=palette, dither=Image.Dither.NONE)
        for step in range(scene.step_count)
    )
    duration_ms = min(max(_LEAST_GIF_FRAME_MS, round(1000 * scene.stride / scene.fps, -1)), 60_000)
    options = {"save_all": True, "duration": duration_ms, "loop": 0, "optimize": False}
    next(frames).save(file, "GIF", append_images=frames, **options)


def _tile(scene: Scene, panel: Panel, step: int) -> Image.Image:
    picture = Image.fromarray(np.ascontiguousarray(panel.pixels[step]))
    picture = picture.resize(scene.drawn_size(panel), Image.Resampling.NEAREST)
    return _stacked([picture, _text(panel.captions[step], picture.width, _FAINT)], 0)


def _labelled(image: Image.Image, group: Group, panel: Panel) -> Image.Image:
    if not panel.label:
        return image
    label = _text(panel.label, image.width, _INK)
    if group.curves and group.has_variants:
        chip = Image.new("RGB", (9, _LINE_PX), _PAPER)
        chip.paste(colour_of(panel.variant), (0, 3, 9, 12))
        label = _beside([chip, _text(panel.label, max(1, image.width - 12), _INK)])
    return _stacked([label, image], 0)


def _block(scene: Scene, group: Group, body: Image.Image, cursor: float | None) -> Image.Image:
    if charts := scene.charts(group):
        height = min(max(64, body.height // len(charts) - _GAP_PX), 150)
        body = _beside([body, _stacked([_chart(chart, height, cursor) for chart in charts])], 8)
    heading = [_text(group.title, body.width, _INK, 14)]
    if group.detail:
        heading.append(_text(group.detail, body.width, _FAINT))
    return _stacked([*heading, body], 0)


def _chart(chart: Chart, height: int, cursor: float | None) -> Image.Image:
    # Pillow's lines have hard edges, so they are drawn at twice the size.
    corner = np.array([_CHART_WIDTH_PX, height - 2 * _LINE_PX]) * 2
    plot = Image.new("RGB", (corner[0], corner[1]), _PAPER)
    pen = ImageDraw.Draw(plot)
    pen.rectangle((0, 0, corner[0] - 1, corner[1] - 1), outline=_RULE, width=2)
    for colour, points in chart.runs:
        placed = points * (corner - 10) + 5
        pen.line(placed.reshape(-1).tolist(), colour, 3, "curve")
        pen.circle(placed[0].tolist(), 2 if len(placed) > 1 else 5, colour)
    if cursor is not None:
        x = cursor * (corner[0] - 10) + 5
        pen.line((x, 0, x, corner[1]), _INK, 2)
    name = _text(chart.name, _CHART_WIDTH_PX, _INK)
    extent = _text(f"{chart.low:.4g} to {chart.high:.4g}", _CHART_WIDTH_PX, _FAINT)
    return _stacked([name, plot.reduce(2), extent], 0)


def _page(scene: Scene, blocks: Sequence[Image.Image], width: int = _PAGE_WIDTH_PX) -> Image.Image:
    body = _flowed(blocks, width, _MARGIN_PX)
    notes = [_text(note, max(body.width, 420), _FAINT) for note in scene.caption.split("; ")]
    body = _stacked([body, _stacked(notes, 0)], _GAP_PX)
    page = Image.new("RGB", (body.width + 2 * _MARGIN_PX, body.height + 2 * _MARGIN_PX), _PAPER)
    page.paste(body, (_MARGIN_PX, _MARGIN_PX))
    return page


def _flowed(images: Sequence[Image.Image], width: int, gap: int) -> Image.Image:
    count = max(1, width // (max(image.width for image in images) + gap))
    rows = [_beside(images[first : first + count], gap) for first in range(0, len(images), count)]
    return _stacked(rows, gap)


def _beside(images: Sequence[Image.Image], gap: int = _GAP_PX) -> Image.Image:
    return _joined(images, gap, axis=0)


def _stacked(images: Sequence[Image.Image], gap: int = _GAP_PX) -> Image.Image:
    return _joined(images, gap, axis=1)


def _joined(images: Sequence[Image.Image], gap: int, axis: int) -> Image.Image:
    size = [max(image.width for image in images), max(image.height for image in images)]
    size[axis] = sum(image.size[axis] + gap for image in images) - gap
    joined, at = Image.new("RGB", (size[0], size[1]), _PAPER), [0, 0]
    for image in images:
        joined.paste(image, (at[0], at[1]))
        at[axis] += image.size[axis] + gap
    return joined


@lru_cache(maxsize=1024)
def _text(text: str, width: int, colour: str, size: int = 12) -> Image.Image:
    # Pillow's own font has little beyond ASCII, and escapes tell labels apart where boxes do not.
    text, font = plain(text, 300).encode("ascii", "backslashreplace").decode(), _font(2 * size)
    fitted, kept = text, len(text)
    while kept > 1 and (length := font.getlength(fitted) / 2) > width:
        kept = min(kept - 1, int(kept * width / length))
        fitted = f"{text[: kept // 2]}..{text[len(text) - (kept + 1) // 2 :]}"
    line = Image.new("RGB", (2 * width, 2 * _LINE_PX), _PAPER)
    ImageDraw.Draw(line).text((0, 24), fitted, colour, font, "ls")
    return line.reduce(2)
