"""`show()`: which items of a selection, matched set or array to draw, and how to label them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np

from cliplake.errors import UsageError
from cliplake.query.analysis.columns import columns_of
from cliplake.query.arguments import Names, as_names
from cliplake.query.arrays.indexing import shape_of
from cliplake.query.display.colours import Style
from cliplake.query.display.curves import read_curves
from cliplake.query.display.document import counted, plain
from cliplake.query.display.figure import Figure
from cliplake.query.display.pictures import Footage, film, stride_for
from cliplake.query.display.scene import Group, Line, Scene
from cliplake.query.display.summaries import factors_of

if TYPE_CHECKING:
    from cliplake.query.analysis.matched import Matched
    from cliplake.query.arrays.stream_array import StreamArray
    from cliplake.query.selection import Selection

_USUAL_GROUPS = 16
_USUAL_PANELS = 48
_MOST_PANELS = 512
_MOST_SHEET_PIXELS = 110_000_000
_MOST_VARIANTS = 24
_USUAL_FPS = 12


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=_MOST_PANELS)] | None = None
    curves: tuple[str, ...] | str = ()
    labels: tuple[str, ...] | str | None = None
    colours: Style | None = None
    size: Annotated[int, msgspec.Meta(ge=16, le=1024)] | None = None
    frames: Annotated[int, msgspec.Meta(ge=1, le=32)] = 6
    fps: Annotated[float, msgspec.Meta(ge=0.01, le=1000)] | None = None


def show_selection(selection: "Selection", stream: Names = "rgb", **options: Any) -> Figure:
    return _show_items(selection, as_names(stream), _checked(options), [""], None)


def show_matched(matched: "Matched", stream: Names = "rgb", **options: Any) -> Figure:
    variants = [_pairs(row) for row in matched.variants.iter_rows(named=True)]
    return _show_items(matched.selection, as_names(stream), _checked(options), variants, matched)


def show_array(array: "StreamArray", **options: Any) -> Figure:
    chosen = _checked(options)
    if chosen.curves or chosen.labels:
        raise UsageError(
            "an array has no columns for curves or labels; show its selection, as in "
            f"sel.show({array.name!r}, curves=[...])"
        )
    stream, picked, _ = array.parts
    shape = shape_of(picked)

    def members(number: int) -> list["StreamArray"]:
        group = array[number] if shape else array
        return list(group[:_MOST_VARIANTS]) if len(shape) == 2 else [group]

    def name_of(item: "StreamArray") -> str:
        return stream.name_of(int(np.asarray(item.parts[1])))

    def footage_of(number: int) -> list[Footage]:
        return [
            Footage(item, name_of(item) * (len(shape) == 2), variant, chosen.colours)
            for variant, item in enumerate(members(number))
        ]

    total = shape[0] if shape else 1
    footage = _first_groups(total if all(shape) else 0, footage_of, chosen)
    groups = [
        Group(f"set {number}" if len(shape) == 2 else name_of(group[0].array), "", [], {})
        for number, group in enumerate(footage)
    ]
    caption = [_share(len(groups), total, "set" if len(shape) == 2 else "item")]
    if len(shape) == 2 and shape[1] > _MOST_VARIANTS:
        caption.append(_share(_MOST_VARIANTS, shape[1], "variant"))
    return _figure(groups, footage, chosen, _USUAL_FPS, caption)


def _show_items(
    selection: "Selection",
    streams: Sequence[str],
    options: Options,
    variants: Sequence[str],
    matched: "Matched | None",
) -> Figure:
    """The selection is a run of groups, each with an item for every variant."""
    if not streams:
        raise UsageError(f"name a stream to show; there are: {', '.join(selection.streams)}")
    width, total = len(variants), len(selection) // max(1, len(variants))
    shown = variants[:_MOST_VARIANTS]

    def footage_of(number: int) -> list[Footage]:
        group = []
        for variant, label in enumerate(shown):
            item = selection[number * width + variant]
            for stream in streams:
                name = ", ".join(filter(None, [label, stream * (len(streams) > 1)]))
                group.append(Footage(item[stream][0], name, variant, options.colours))
            _align(group[-len(streams) :], item)
        return group

    footage = _first_groups(total, footage_of, options)
    positions = (np.arange(len(footage))[:, None] * width + np.arange(len(shown))).reshape(-1)
    engine, items = selection.engine, selection.items.take(positions)
    varied = matched.vary if matched is not None else ()
    labels = [name for name in factors_of(engine) if name not in varied]
    labels = labels if options.labels is None else list(as_names(options.labels))
    table = columns_of(selection[positions], as_names(["sample_id", "fps", *labels]))
    if options.labels is None and len(footage) > 1:
        labels = [name for name in labels if table[name].n_unique() > 1]
    frames = [items.frames_of(position) for position in range(len(items))]
    curves = read_curves(engine, as_names(options.curves), table["sample_id"].to_list(), frames)

    groups = []
    for number in range(len(footage)):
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
    noun = selection.kind.removesuffix("s") if matched is None else "set"
    caption = [_share(len(groups), total, noun)]
    caption += [_share(len(shown), width, "variant")] * (width > len(shown))
    fps = (table["fps"][0] or _USUAL_FPS) / max(1, abs(int(items.step[0])))
    return _figure(groups, footage, options, fps, caption)


def _align(footage: Sequence[Footage], item: "Selection") -> None:
    """Keeps an item's streams in step, although one may begin later or count its own rows."""
    for one in footage:
        if one.frames is None or one.unit != "frame":
            continue
        if item.kind == "clips":
            one.delay = int(one.frames[0])
        elif len(frames := item.items.frames_of(0)) == one.length:
            one.frames = frames


def _first_groups(
    total: int, footage_of: Callable[[int], list[Footage]], options: Options
) -> list[list[Footage]]:
    if not total:
        raise UsageError("there is nothing to show: no item is selected; widen the selection")
    groups: list[list[Footage]] = []
    panel_count = 0
    for number in range(min(total, options.limit or _USUAL_GROUPS)):
        group = footage_of(number)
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
    footage: Sequence[Sequence[Footage]],
    options: Options,
    fps: float,
    caption: list[str],
) -> Figure:
    every = [one for group in footage for one in group]
    size = options.size or (256 if sum(len(one.pictures) for one in every) <= 3 else 128)
    tile_count = sum(len(one.pictures) * min(one.length, options.frames) for one in every)
    if tile_count * size**2 > _MOST_SHEET_PIXELS:
        raise UsageError(
            f"a sheet of {tile_count:,} pictures of size {size} has over {_MOST_SHEET_PIXELS:,} "
            "pixels; lower `size`, `frames` or `limit`"
        )
    stride = stride_for(every, size, options.frames)
    panels, legends = film(every, size, stride)
    groups = [
        group._replace(panels=[panel for one in members for panel in panels[one]])
        for group, members in zip(groups, footage, strict=True)
    ]
    caption += [f"one frame in {stride}"] * (stride > 1)
    for one in [one for one in every if one.is_cut_short][:1]:
        caption.append(f"the first {len(one.pictures)} pictures of each frame")
    lengths = [one.length + one.delay for one in every]
    lengths += [len(line.values) for g in groups for lines in g.curves.values() for line in lines]
    text = "; ".join([*caption, *legends])
    return Figure(
        Scene(groups, max(lengths), stride, options.fps or fps, size, options.frames, text)
    )


def _checked(options: Mapping[str, Any]) -> Options:
    plain_values = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    try:
        return msgspec.convert(plain_values, Options)
    except msgspec.ValidationError as error:
        known = ", ".join(Options.__struct_fields__)
        raise UsageError(f"show(): {error}; the options are {known}") from None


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


def _share(shown: int, total: int, noun: str) -> str:
    return f"the first {shown} of " * (shown < total) + counted(total, noun)
