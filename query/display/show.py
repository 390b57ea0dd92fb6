"""`show()`: which items of a selection, matched set or array to draw, and how to label them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from cliplake.errors import UsageError
from cliplake.query.arguments import Names, as_names
from cliplake.query.arrays.indexing import shape_of
from cliplake.query.arrays.lookup import stream_array, stream_names
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.colours import Style
from cliplake.query.display.curves import read_curves
from cliplake.query.display.document import counted, plain
from cliplake.query.display.figure import Figure
from cliplake.query.display.pictures import ItemVideo, read_panels, stride_for
from cliplake.query.display.scene import Group, Line, Scene
from cliplake.query.display.summaries import MatchedSets, factors_of
from cliplake.query.select.items import Items
from cliplake.query.select.selected import Selected
from cliplake.query.select.table import block_columns

_USUAL_GROUPS = 16
_USUAL_PANELS = 48
_MOST_PANELS = 512
_MOST_SHEET_PIXELS = 110_000_000
_MOST_VARIANTS = 24
_USUAL_FPS = 12


class ShowOptions(msgspec.Struct, frozen=True, kw_only=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=_MOST_PANELS)] | None
    curves: Any = ()  # `as_names` checks these two
    labels: Any = None
    colours: Style | None
    size: Annotated[int, msgspec.Meta(ge=16, le=1024)] | None
    frames: Annotated[int, msgspec.Meta(ge=1, le=32)]
    fps: Annotated[float, msgspec.Meta(ge=0.01, le=1000)] | None


def show_array(array: StreamArray, options: ShowOptions) -> Figure:
    options = _checked(options)
    stream, picked, _ = array.parts
    shape = shape_of(picked)

    def members(number: int) -> list[StreamArray]:
        group = array[number] if shape else array
        return list(group[:_MOST_VARIANTS]) if len(shape) == 2 else [group]

    def name_of(item: StreamArray) -> str:
        return stream.name_of(int(np.asarray(item.parts[1])))

    def videos_of(number: int) -> list[ItemVideo]:
        return [
            ItemVideo(item, name_of(item) if len(shape) == 2 else "", variant, options.colours)
            for variant, item in enumerate(members(number))
        ]

    total = shape[0] if shape else 1
    videos = _first_groups(total if all(shape) else 0, videos_of, options)
    groups = [
        Group(f"set {number}" if len(shape) == 2 else name_of(group[0].array), "", [], {})
        for number, group in enumerate(videos)
    ]
    caption = _shares(len(groups), total, "set" if len(shape) == 2 else "item", *shape[1:])
    return _figure(groups, videos, options, _USUAL_FPS, caption)


def show_items(
    selected: Selected, stream: Names, options: ShowOptions, matched: MatchedSets | None = None
) -> Figure:
    """With `matched`, the items are a run of sets, each with an item for every variant."""
    engine, streams, options = selected.engine, as_names(stream), _checked(options)
    if not streams:
        raise UsageError(f"name a stream to show; there are: {', '.join(stream_names(engine))}")
    variants = list(map(_pairs, matched.variants.iter_rows(named=True))) if matched else [""]
    width, total = len(variants), len(selected) // max(1, len(variants))
    shown = variants[:_MOST_VARIANTS]

    def videos_of(number: int) -> list[ItemVideo]:
        group = []
        for variant, label in enumerate(shown):
            item = selected.items.take(np.array([number * width + variant]))
            for stream in streams:
                name = ", ".join(filter(None, [label, stream if len(streams) > 1 else ""]))
                array = stream_array(engine, item, stream)[0]
                group.append(ItemVideo(array, name, variant, options.colours))
            _align(group[-len(streams) :], item)
        return group

    videos = _first_groups(total, videos_of, options)
    positions = (np.arange(len(videos))[:, None] * width + np.arange(len(shown))).reshape(-1)
    items, extras = selected.items.take(positions), selected.provenance.extras
    varied = matched.vary if matched is not None else ()
    labels = [name for name in factors_of(engine) if name not in varied]
    labels = labels if options.labels is None else list(as_names(options.labels))
    table = block_columns(engine, items, extras, as_names(["sample_id", "fps", *labels]))
    if options.labels is None and len(videos) > 1:
        labels = [name for name in labels if table[name].n_unique() > 1]
    frames = [items.frames_of(position) for position in range(len(items))]
    curves = read_curves(engine, as_names(options.curves), table["sample_id"].to_list(), frames)

    groups = []
    for number in range(len(videos)):
        first = number * len(shown)
        rows, members = table[first : first + len(shown)], curves[first : first + len(shown)]
        shared = {name: rows[name][0] for name in labels if rows[name].n_unique() == 1}
        title = rows["sample_id"][0]
        if matched is not None:
            title = _pairs(matched.sets.row(number, named=True))
        lines = {
            name: [
                Line(variant if len(members) > 1 else component, values)
                for variant, member in enumerate(members)
                for component, values in enumerate(member[name])
            ]
            for name in members[0]
        }
        detail = _pairs({name: value for name, value in shared.items() if value is not None})
        groups.append(Group(title, detail, [], lines))
    noun = selected.kind.removesuffix("s") if matched is None else "set"
    caption = _shares(len(groups), total, noun, width)
    fps = (table["fps"][0] or _USUAL_FPS) / max(1, abs(int(items.step[0])))
    return _figure(groups, videos, options, fps, caption)


def _align(videos: Sequence[ItemVideo], item: Items) -> None:
    """Keeps an item's streams in step, although one may begin later or count its own rows."""
    for one in videos:
        if one.frames is None or one.unit != "frame":
            continue
        if item.kind == "clips":
            one.delay = int(one.frames[0])
        elif len(frames := item.frames_of(0)) == one.length:
            one.frames = frames


def _first_groups(
    total: int, videos_of: Callable[[int], list[ItemVideo]], options: ShowOptions
) -> list[list[ItemVideo]]:
    if not total:
        raise UsageError("there is nothing to show: no item is selected; widen the selection")
    groups: list[list[ItemVideo]] = []
    panel_count = 0
    for number in range(min(total, options.limit or _USUAL_GROUPS)):
        group = videos_of(number)
        panel_count += sum(len(one.pictures) for one in group)
        if groups and options.limit is None and panel_count > _USUAL_PANELS:
            break
        if panel_count > _MOST_PANELS:
            raise UsageError(
                f"a figure has at most {_MOST_PANELS} panels; lower `limit`, or name fewer streams"
            )
        groups.append(group)
    return groups


def _figure(
    groups: Sequence[Group],
    videos: Sequence[Sequence[ItemVideo]],
    options: ShowOptions,
    fps: float,
    caption: list[str],
) -> Figure:
    every = [one for group in videos for one in group]
    size = options.size or (256 if sum(len(one.pictures) for one in every) <= 3 else 128)
    tile_count = sum(len(one.pictures) * min(one.length, options.frames) for one in every)
    if tile_count * size**2 > _MOST_SHEET_PIXELS:
        raise UsageError(
            f"a sheet of {tile_count:,} pictures of size {size} has over {_MOST_SHEET_PIXELS:,} "
            "pixels; lower `size`, `frames` or `limit`"
        )
    stride = stride_for(every, size, options.frames)
    panels, legends = read_panels(every, size, stride)
    groups = [
        group._replace(panels=[panel for one in members for panel in panels[one]])
        for group, members in zip(groups, videos, strict=True)
    ]
    if stride > 1:
        caption.append(f"one frame in {stride}")
    if cut_short := [one for one in every if one.is_cut_short]:
        caption.append(f"the first {len(cut_short[0].pictures)} pictures of each frame")
    lengths = [one.length + one.delay for one in every]
    lengths += [len(line.values) for g in groups for lines in g.curves.values() for line in lines]
    text = "; ".join([*caption, *legends])
    return Figure(
        Scene(groups, max(lengths), stride, options.fps or fps, size, options.frames, text)
    )


def _checked(options: ShowOptions) -> ShowOptions:
    given = msgspec.structs.asdict(options).items()
    values = {name: v.item() if isinstance(v, np.generic) else v for name, v in given}
    try:
        return msgspec.convert(values, ShowOptions)
    except msgspec.ValidationError as error:
        raise UsageError(f"show(): {error}") from None


def _pairs(values: Mapping[str, object]) -> str:
    """Text speaks for itself, and a number needs its column's name."""
    parts = []
    for name, value in values.items():
        if isinstance(value, dict):
            parts.append(_pairs(value))
        else:
            text = plain(f"{value:.4g}" if isinstance(value, float) else value, 60)
            parts.append(text if isinstance(value, str) else f"{name}={text}")
    return ", ".join(parts)


def _shares(shown: int, total: int, noun: str, variants: int = 1) -> list[str]:
    text = f"the first {shown} of {counted(total, noun)}" if shown < total else counted(total, noun)
    if variants > _MOST_VARIANTS:
        return [text, f"the first {_MOST_VARIANTS} of {variants:,} variants"]
    return [text]
