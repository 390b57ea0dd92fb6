"""Reading what a figure shows, within a budget of bytes and pixels."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from cliplake.errors import ShapeError, UsageError
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.charts import Chart, chart_of, value_range
from cliplake.query.display.colours import Pixels, Style, Values, colour_of, painter
from cliplake.query.display.curves import Curve, holds_curves, stream_curve
from cliplake.query.display.pictures import ItemVideo, holds_pictures
from cliplake.query.display.scene import Group, Panel, Scene
from cliplake.query.display.timing import Timing, span_of, timing_of
from cliplake.query.select.items import Integers, Items
from cliplake.storage.stores.overlap import side_by_side

_THREADS = 4
_MOST_READ_BYTES = 320_000_000
_MOST_PIXELS = 26_000_000
_MOST_STEPS = 240
_MOST_SHEET_PIXELS = 110_000_000


@dataclass
class Member:
    """One item of a group. Its curves are read, and its pictures not yet."""

    item: Items | None  # None where an array is shown by itself
    label: str = ""
    detail: str = ""
    videos: list[ItemVideo] = field(default_factory=list)
    curves: dict[str, Curve] = field(default_factory=dict)

    def add(self, array: StreamArray, style: Style | None) -> None:
        """Pictures become panels, and other numbers over time become a curve."""
        if holds_pictures(array):
            self.videos.append(ItemVideo(array, timing_of(array, self.item), style))
        elif holds_curves(array):
            self.curves[array.name] = stream_curve(array, timing_of(array, self.item))
        else:
            raise ShapeError(
                f"{array.name!r} is {array.shape} {array.dtype} with the axes {array.axes}, which "
                "holds neither pictures nor numbers over time; use read(), or if those axes are "
                "wrong, give the stream its `axes`"
            )


@dataclass
class Draft:
    """A group before its pictures are read."""

    members: Sequence[Member]
    title: str = ""
    detail: str = ""

    @property
    def videos(self) -> list[ItemVideo]:
        return [video for member in self.members for video in member.videos]


def read_scene(
    drafts: Sequence[Draft], fps: float, size: int | None, sheet_frames: int, notes: Sequence[str]
) -> Scene:
    videos = [video for draft in drafts for video in draft.videos]
    size = size or (256 if sum(len(video.pictures) for video in videos) <= 3 else 128)
    tiles = sum(len(v.pictures) * min(len(v.timing.rows), sheet_frames) for v in videos)
    if tiles * size**2 > _MOST_SHEET_PIXELS:
        raise UsageError(
            f"a sheet of {tiles:,} pictures of size {size} has over {_MOST_SHEET_PIXELS:,} "
            "pixels; lower `size`, `frames` or `limit`"
        )
    span = span_of([video.timing for video in videos] + _curve_timings(drafts))
    stride = _stride(videos, len(span), size, sheet_frames)
    steps = np.union1d(span[::stride], span[-1:])
    timings = {video: video.timing.seen_at(steps) for video in videos}
    pixels, legends = _paint(timings, size)
    groups = [
        Group(draft.title, draft.detail, _panels(draft, pixels, timings), charts)
        for draft, charts in zip(drafts, _charts(drafts, steps), strict=True)
    ]
    notes = list(notes)
    if stride > 1:
        notes.append(f"one frame in {stride}")
    if cut_short := [video for video in videos if video.is_cut_short]:
        notes.append(f"the first {len(cut_short[0].pictures)} pictures of each frame")
    return Scene(groups, steps, fps / stride, size, sheet_frames, "; ".join(notes + legends))


def _curve_timings(drafts: Sequence[Draft]) -> list[Timing]:
    """The curve around a single frame is there to be seen, not played."""
    return [
        Timing(line.positions, np.arange(len(line.positions)), None, line.end)
        for draft in drafts
        for member in draft.members
        if member.item is None or member.item.kind != "frames"
        for curve in member.curves.values()
        for line in curve.lines[:1]
        if len(line.positions)
    ]


def _stride(videos: Sequence[ItemVideo], length: int, size: int, least_steps: int) -> int:
    """How many frames apart the steps must be to stay within the budgets."""
    kept_pixels = read_bytes = 0
    for video in videos:
        count = len(video.pictures) * len(video.timing.rows)
        kept_pixels += count * math.prod(video.shape_at(size))
        read_bytes += count * video.height * video.width * 3 * video.array.dtype.itemsize
    wanted = max(kept_pixels / _MOST_PIXELS, read_bytes / _MOST_READ_BYTES, length / _MOST_STEPS)
    return max(1, min(math.ceil(wanted), length // least_steps))


def _paint(
    timings: dict[ItemVideo, Timing], size: int
) -> tuple[dict[ItemVideo, list[Pixels]], list[str]]:
    """The pictures of each video, and for each stream what its colours mean."""

    def read(video: ItemVideo) -> list[Values]:
        return [video.read(picture, timings[video].rows, size) for picture in video.pictures]

    pixels: dict[ItemVideo, list[Pixels]] = {}
    legends = []
    values = dict(zip(timings, side_by_side(read, timings, _THREADS), strict=True))
    with ThreadPoolExecutor(_THREADS) as pool:
        for name, style in dict.fromkeys((video.array.name, video.style) for video in timings):
            alike = [video for video in timings if (video.array.name, video.style) == (name, style)]
            paint, legend = painter(style, [one for video in alike for one in values[video]])
            if legend:
                legends.append(f"{name}: {legend}")
            painting = {video: pool.map(paint, values[video]) for video in alike}
            pixels |= {video: list(painted) for video, painted in painting.items()}
    return pixels, legends


def _panels(
    draft: Draft, pixels: dict[ItemVideo, list[Pixels]], timings: dict[ItemVideo, Timing]
) -> list[Panel]:
    panels = []
    for variant, member in enumerate(draft.members):
        colour = colour_of(variant) if len(draft.members) > 1 and member.curves else ""
        for video in member.videos:
            stream = video.array.name if len(member.videos) > 1 else ""
            for picture, painted in zip(video.pictures, pixels[video], strict=True):
                label = ", ".join(filter(None, [member.label, stream, video.label(picture)]))
                panels.append(Panel(label, member.detail, colour, painted, timings[video]))
    return panels


def _charts(drafts: Sequence[Draft], steps: Integers) -> list[list[Chart]]:
    """Every group's chart of a curve has the same axes."""
    charts: list[list[Chart]] = [[] for _ in drafts]
    for name in drafts[0].members[0].curves:
        curves = [_merged(draft.members, name) for draft in drafts]
        heights = value_range(curves)
        for own, draft, curve in zip(charts, drafts, curves, strict=True):
            own.append(chart_of(name, curve, heights, steps, draft.members[0].item))
    return charts


def _merged(members: Sequence[Member], name: str) -> Curve:
    """In a set, a line has the colour and label of its variant."""
    if len(members) == 1:
        return members[0].curves[name]
    lines = [
        line._replace(colour=variant, label=f"{member.label or member.detail} {line.label}".strip())
        for variant, member in enumerate(members)
        for line in member.curves[name].lines
    ]
    return Curve(lines, sum(member.curves[name].total for member in members))
