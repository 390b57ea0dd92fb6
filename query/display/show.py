"""`show()`: which items of a selection, matched set or array to draw, and how to label them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.errors import NotFetchedError, UnknownStreamError, UsageError
from cliplake.query.arguments import Names, as_names
from cliplake.query.arrays.indexing import as_array, shape_of
from cliplake.query.arrays.lookup import stream_array, stream_names
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.colours import Style
from cliplake.query.display.curves import sql_curves
from cliplake.query.display.document import counted, value_text
from cliplake.query.display.figure import Figure
from cliplake.query.display.staging import Draft, Member, read_scene
from cliplake.query.display.summaries import MatchedSets, factors_of
from cliplake.query.select.items import Items
from cliplake.query.select.selected import Selected

USUAL_FPS = 12
_USUAL_GROUPS = 16
_USUAL_PANELS = 48
_MOST_PANELS = 512
_MOST_VARIANTS = 24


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

    def member_of(item: StreamArray) -> Member:
        member = Member(None, detail=stream.name_of(as_array(item.parts[1])[0]))
        member.add(item, options.colours)
        return member

    def draft_of(number: int) -> Draft:
        if len(shape) == 2:
            return Draft(list(map(member_of, array[number, :_MOST_VARIANTS])), f"set {number}")
        member = member_of(array[number] if shape else array)
        title, member.detail = member.detail, ""
        return Draft([member], title)

    total = shape[0] if shape else 1
    drafts = _first_drafts(total if all(shape) else 0, draft_of, options.limit)
    notes = [_share(len(drafts), total, "set" if len(shape) == 2 else "item")]
    if len(shape) == 2 and shape[1] > _MOST_VARIANTS:
        notes.append(_share(_MOST_VARIANTS, shape[1], "variant"))
    return Figure(read_scene(drafts, options.fps or USUAL_FPS, options.size, options.frames, notes))


def show_items(
    selected: Selected, stream: Names, options: ShowOptions, matched: MatchedSets | None = None
) -> Figure:
    """With `matched`, the items are a run of sets, each with an item for every variant."""
    engine, options = selected.engine, _checked(options)
    known, curves = stream_names(engine), as_names(options.curves)
    # SQL cannot reach a stream that is not in `frames`, such as a sampled forecast.
    arrays = [
        name
        for name in curves
        if (name in known or name.startswith(FUTURES_PREFIX))
        and name not in engine.snapshot.frame_columns
    ]
    streams = as_names([*as_names(stream), *arrays])
    if not streams and not curves:
        raise UsageError(f"name a stream to show; there are: {', '.join(known)}")
    width = len(matched.variants) if matched else 1
    total, shown = len(selected) // max(1, width), min(width, _MOST_VARIANTS)

    def member_of(position: int) -> Member:
        member = Member(item := selected.items.take(np.array([position])))
        for name in streams:
            member.add(_item_array(selected, item, name), options.colours)
        return member

    def draft_of(number: int) -> Draft:
        return Draft([member_of(number * width + variant) for variant in range(shown)])

    drafts = _first_drafts(total, draft_of, options.limit)
    items = selected.items.take((np.arange(len(drafts))[:, None] * width + range(shown)).ravel())
    members = [member for draft in drafts for member in draft.members]
    expressions = [name for name in curves if name not in arrays]
    for member, own in zip(members, sql_curves(engine, items, expressions), strict=True):
        member.curves |= own

    labels = factors_of(engine) if options.labels is None else as_names(options.labels)
    columns = as_names(["sample_id", "fps", *labels])
    table = replace(selected, items=items).columns(columns)
    if options.labels is None and len(items) > 1:
        labels = [name for name in labels if table[name].n_unique() > 1]
    for number, draft in enumerate(drafts):
        rows = table[number * shown : (number + 1) * shown]
        if matched:
            _label_set(draft, rows, labels, matched, number)
        else:
            draft.title, draft.detail = rows["sample_id"][0], _pairs(_row(rows, 0, labels))

    notes = [_share(len(drafts), total, "set" if matched else selected.kind.removesuffix("s"))]
    if shown < width:
        notes.append(_share(shown, width, "variant"))
    if matched and matched.n_incomplete:
        notes.append(f"{counted(matched.n_incomplete, 'incomplete set')} left out")
    fps = options.fps or (table["fps"][0] or USUAL_FPS) / abs(int(items.step[0]))
    return Figure(read_scene(drafts, fps, options.size, options.frames, notes))


def _item_array(selected: Selected, item: Items, stream: str) -> StreamArray:
    try:
        return stream_array(selected.engine, item, stream)[0]
    except (UnknownStreamError, NotFetchedError):
        pass
    # This fails too, and its error counts all the clips that lack the stream.
    return stream_array(selected.engine, selected.items, stream)


def _label_set(
    draft: Draft, rows: pl.DataFrame, labels: Sequence[str], matched: MatchedSets, number: int
) -> None:
    """What the variants share goes under the set's title, and what they do not, over each."""
    labels = [name for name in labels if name not in (*matched.same, *matched.vary)]
    shared = [name for name in labels if rows[name].n_unique() == 1]
    draft.title = _pairs(matched.sets.row(number, named=True))
    draft.detail = _pairs(_row(rows, 0, shared))
    for variant, member in enumerate(draft.members):
        varied = matched.variants.row(variant, named=True) if matched.vary else {}
        member.label = _pairs(varied | _row(rows, variant, [n for n in labels if n not in shared]))
        member.detail = rows["sample_id"][variant]


def _row(table: pl.DataFrame, row: int, names: Sequence[str]) -> dict[str, object]:
    values = table.row(row, named=True)
    return {name: values[name] for name in names if values[name] is not None}


def _first_drafts(total: int, draft_of: Callable[[int], Draft], limit: int | None) -> list[Draft]:
    if not total:
        raise UsageError("there is nothing to show: no item is selected; widen the selection")
    drafts: list[Draft] = []
    panel_count = 0
    for number in range(min(total, limit or _USUAL_GROUPS)):
        draft = draft_of(number)
        panel_count += sum(len(video.pictures) for video in draft.videos)
        if drafts and limit is None and panel_count > _USUAL_PANELS:
            break
        if panel_count > _MOST_PANELS:
            raise UsageError(
                f"a figure has at most {_MOST_PANELS} panels; lower `limit`, or name fewer streams"
            )
        drafts.append(draft)
    return drafts


def _checked(options: ShowOptions) -> ShowOptions:
    given = msgspec.structs.asdict(options).items()
    values = {name: v.item() if isinstance(v, np.generic) else v for name, v in given}
    try:
        return msgspec.convert(values, ShowOptions)
    except msgspec.ValidationError as error:
        raise UsageError(f"show(): {error}") from None


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value_text(value, 60)}" for name, value in values.items())


def _share(shown: int, total: int, noun: str) -> str:
    return f"the first {shown} of {counted(total, noun)}" if shown < total else counted(total, noun)
