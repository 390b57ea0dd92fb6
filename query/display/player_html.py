"""A scene as HTML that carries its own frames and script. Without scripts, the sheet shows."""

import re
from html import escape

import msgspec
import numpy as np

from cliplake.query.display.document import asset, plain, styled
from cliplake.query.display.player_data import Json, chart_data, panel_data, reel_data
from cliplake.query.display.scene import Panel, Scene
from cliplake.query.display.sheet import contact_sheet
from cliplake.query.display.sprites import data_addresses

# Base64 adds a third, and the whole stays under 5 MB.
_FRAMES_BYTES, _SHEET_BYTES = 3_000_000, 450_000
_MOST_SIDE_PX = 16_000
_MODULES = ("elements", "timeline", "film", "chart", "panel", "player", "inline")


def player_html(scene: Scene) -> str:
    page = contact_sheet(scene)
    page.thumbnail((_MOST_SIDE_PX, _MOST_SIDE_PX))
    (sheet,), _ = data_addresses([np.asarray(page)[None]], _SHEET_BYTES)
    data = escape(msgspec.json.encode(_scene_data(scene)).decode())
    return styled(
        f"<style>{asset('player/player.css')}</style>"
        f'<cliplake-player data-scene="{data}"></cliplake-player>'
        "<details open><summary>Contact sheet</summary>"
        f'<img class="sheet" alt="Contact sheet" src="{sheet}"></details>'
        f'<script type="module">{_script()}</script>'
    )


def player_page(scene: Scene, fragment: str) -> str:
    title = escape(plain(f"{scene.groups[0].title}: {scene.caption.split(';')[0]}", 120))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{title}</title>'
        f'<body class="cliplake-page">{fragment}</body></html>'
    )


def _script() -> str:
    """The modules as one, since an output has no files to import from."""
    text = "".join(asset(f"player/{name}.js") for name in _MODULES)
    return re.sub(r"(?ms)^import [^;]*;$|^ */\*\*.*?\*/", "", text)


def _scene_data(scene: Scene) -> Json:
    charts = [list(map(chart_data, group.charts)) for group in scene.groups]
    room_bytes = max(_FRAMES_BYTES - len(msgspec.json.encode(charts)), _FRAMES_BYTES // 4)
    clips = [panel.pixels for group in scene.groups for panel in group.panels]
    addresses, shrink = data_addresses(clips, room_bytes)

    def with_reel(panel: Panel) -> Json:
        count, height, width, _ = panel.pixels[:, ::shrink, ::shrink].shape
        reel = reel_data(addresses.pop(0), count, count, height, width)
        drawn_width = scene.drawn_size(panel)[0]
        return panel_data(reel, panel.timing, drawn_width, panel.label, panel.detail, panel.colour)

    groups = [
        {
            "title": plain(group.title),
            "detail": plain(group.detail),
            "panels": list(map(with_reel, group.panels)),
            "charts": own,
        }
        for group, own in zip(scene.groups, charts, strict=True)
    ]
    return {
        "steps": scene.steps.tolist(),
        "stepsPerSecond": scene.steps_per_second,
        "groups": groups,
        "caption": plain(scene.caption),
    }
