"""A scene drawn with Pillow: the contact sheet, and the frames of a GIF."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cliplake.query.display.charts import Chart
from cliplake.query.display.colours import colour_of
from cliplake.query.display.document import plain
from cliplake.query.display.scene import Group, Panel, Scene

_PAPER, _INK, _FAINT, _RULE = "#ffffff", "#1c1e21", "#5c6370", "#d5d8dd"
_LINE_PX, _GAP_PX, _MARGIN_PX = 16, 3, 10
_PAGE_WIDTH_PX, _CHART_WIDTH_PX, _CHART_HEIGHT_PX = 1700, 220, 96
_font = cache(ImageFont.load_default)  # used at twice the size: it spaces small letters badly
_LEAST_GIF_FRAME_MS = 20  # browsers slow shorter frames down to 100 ms


def contact_sheet(scene: Scene) -> Image.Image:
    """A row of frames for each panel, in which a column is one moment of the group."""
    if len(scene.steps) == 1:
        return moment(scene, int(scene.steps[0]))
    blocks = []
    for group in scene.groups:
        columns, rows = _columns(scene, group), []
        for panel in group.panels:
            own = columns[:1] if panel.timing.end is None else columns
            tiles = [_tile(scene, panel, at) for at in own if not panel.timing.has_ended(at)]
            rows.append(_labelled(_beside(tiles or [_tile(scene, panel, columns[0])]), panel))
        blocks.append(_block(group, [_stacked(rows)] if rows else [], None))
    return _page(scene, blocks)


def moment(scene: Scene, position: int) -> Image.Image:
    """Every panel at one position."""
    blocks = []
    for group in scene.groups:
        tiles = [_labelled(_tile(scene, panel, position), panel) for panel in group.panels]
        blocks.append(_block(group, [_flowed(tiles, 1100, _GAP_PX)] if tiles else [], position))
    return _page(scene, blocks, 1100)


def write_gif(scene: Scene, file: IO[bytes]) -> None:
    # One palette for all frames keeps still areas from flickering.
    samples = [panel.pixels[:, ::8, ::8] for group in scene.groups for panel in group.panels]
    samples.append(np.asarray(moment(scene, int(scene.steps[0])))[::2, ::2])
    colours = np.concatenate([sample.reshape(1, -1, 3) for sample in samples], 1)
    palette = Image.fromarray(colours).quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
    frames = (
        moment(scene, position).quantize(palette=palette, dither=Image.Dither.NONE)
        for position in scene.steps.tolist()
    )
    duration_ms = min(max(_LEAST_GIF_FRAME_MS, round(1000 / scene.steps_per_second, -1)), 60_000)
    options = {"save_all": True, "duration": duration_ms, "loop": 0, "optimize": False}
    next(frames).save(file, "GIF", append_images=frames, **options)


def _columns(scene: Scene, group: Group) -> list[int]:
    """Steps spread over the group's length, and one more for a panel that they would all miss."""
    timings = [panel.timing for panel in group.panels if panel.timing.end is not None]
    end = max((timing.end or 0 for timing in timings), default=0)
    last = min(int(scene.steps.searchsorted(end - 1)), len(scene.steps) - 1)
    spread = scene.steps[np.linspace(0, last, scene.sheet_frames).round().astype(int)]
    columns = set(np.minimum(spread, max(end - 1, 0)).tolist())
    for timing in timings:
        if not any(timing.at(at) >= 0 and not timing.has_ended(at) for at in columns):
            columns.add(math.ceil(timing.positions[0]))
    return sorted(columns)


def _tile(scene: Scene, panel: Panel, position: int) -> Image.Image:
    entry = int(panel.timing.at(position))
    picture, caption = Image.new("RGB", scene.drawn_size(panel), _PAPER), ""
    if entry >= 0:
        frame = Image.fromarray(np.ascontiguousarray(panel.pixels[entry]))
        frame = frame.resize(picture.size, Image.Resampling.NEAREST)
        caption = panel.timing.captions()[entry]
        if panel.timing.has_ended(position):
            frame, caption = Image.blend(frame, picture, 0.65), f"ended at {caption}"
        picture = frame
    return _stacked([picture, _text(caption, picture.width, _FAINT)], 0)


def _labelled(image: Image.Image, panel: Panel) -> Image.Image:
    lines = []
    if panel.label or panel.colour:
        lines.append(_keyed(panel.label, panel.colour, image.width))
    if panel.detail:
        lines.append(_text(panel.detail, image.width, _FAINT))
    return _stacked([*lines, image], 0)


def _keyed(text: str, colour: str, width: int) -> Image.Image:
    if not colour:
        return _text(text, width, _INK)
    chip = Image.new("RGB", (9, _LINE_PX), _PAPER)
    chip.paste(colour, (0, 3, 9, 12))
    return _beside([chip, _text(text, max(1, width - 12), _INK)])


def _block(group: Group, pictures: Sequence[Image.Image], cursor: int | None) -> Image.Image:
    charts = [_chart(chart, cursor) for chart in group.charts]
    body = _beside([*pictures, *charts], _MARGIN_PX)
    heading = [_text(group.title, body.width, _INK, 14)]
    if group.detail:
        heading.append(_text(group.detail, body.width, _FAINT))
    return _stacked([*heading, body], 0)


def _chart(chart: Chart, cursor: int | None) -> Image.Image:
    # Pillow's lines have hard edges, so they are drawn at twice the size.
    width, height = _CHART_WIDTH_PX * 2, _CHART_HEIGHT_PX * 2
    plot = Image.new("RGB", (width, height), _PAPER)
    pen = ImageDraw.Draw(plot)
    pen.rectangle((0, 0, width - 1, height - 1), outline=_RULE, width=2)
    across = ((chart.first, chart.last), (5, width - 5))
    for line in chart.lines:
        x = np.interp(line.positions, *across)
        y = np.interp(line.values, (chart.low, chart.high), (height - 5, 5))
        points, colour = np.column_stack([x, y]), colour_of(line.colour)
        edges = np.flatnonzero(np.diff(np.isfinite(line.values), prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2):
            pen.line(points[start:stop].reshape(-1).tolist(), colour, 3, "curve")
            pen.circle(points[start].tolist(), 2 if stop - start > 1 else 5, colour)
    if cursor is not None:
        at = float(np.interp(cursor, *across))
        pen.line((at, 0, at, height), _INK, 2)
    axes = f"{chart.low:.4g} to {chart.high:.4g}, {' to '.join(chart.ticks)}"
    parts = [_text(chart.name, _CHART_WIDTH_PX, _INK), plot.reduce(2)]
    parts.append(_text(axes, _CHART_WIDTH_PX, _FAINT))
    if labelled := [line for line in chart.lines if line.label]:
        room = min(_CHART_WIDTH_PX, 18 + 7 * max(len(line.label) for line in labelled))
        key = [_keyed(line.label, colour_of(line.colour), room) for line in labelled]
        parts.append(_flowed(key, _CHART_WIDTH_PX, 0))
    return _stacked(parts, 0)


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
