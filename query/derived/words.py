"""What is known of a new stream: what the call says, and what it inherits from another stream."""

from collections.abc import Sequence
from typing import get_args

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from cliplake.catalog.recipe import Access, Role, Words
from cliplake.catalog.sources.guess.stream_meaning import describe, stated_timed
from cliplake.catalog.tables.stream_record import common_shape
from cliplake.errors import ShapeError, UsageError
from cliplake.query.arrays.indexing import as_array
from cliplake.query.arrays.stream_array import StreamArray, items_by_view
from cliplake.query.select.items import Integers, Items

_ITEMS_A_STEP = 8192
_EXPECTED = {
    "role": f"one of {get_args(Role)}",
    "axes": "a tuple of names",
    "access": f"one of {get_args(Access)}",
    "timed": "True or False",
    "first_frame": "a whole number",
    "every": "a whole number from 1 up",
    "timestamps": "a stream's name",
    "unit": "text",
}


def checked_words(*values: object) -> Words:
    """From what a caller passed for each of the words above, in their order."""
    plain = (value.item() if isinstance(value, np.generic) else value for value in values)
    said = dict(zip(_EXPECTED, plain, strict=True))
    for word, value in said.items():
        try:
            msgspec.convert({word: value}, Words)
        except msgspec.ValidationError:
            raise UsageError(f"{word} must be {_EXPECTED[word]}, not {value!r:.80}") from None
    words = msgspec.convert(said, Words)
    if words.timed is False and (words.first_frame or (words.every or 1) > 1 or words.timestamps):
        raise UsageError("timed=False leaves no use for first_frame, every or timestamps; drop one")
    return words


def has_draws(words: Words) -> bool:
    return bool(stated_timed(words)) and (words.axes or ())[:2] == ("draw", "time")


def of_copy(words: Words, array: StreamArray, items: Items) -> Words:
    """A copy is what its original is, but for who may read it."""
    record, axes, clock = array.record, array.axes[1:], _clock_of(array, items)
    if clock and stated_timed(words) is not False:
        words = _with_clock(words, clock)
    elif stated_timed(words) is None:
        words = replace(words, timed=False)
    if words.axes is None and ("time" in axes or not stated_timed(words)):
        words = replace(words, axes=axes)
    if words.role is None and (not record.is_picture or {"y", "x"} <= set(axes)):
        words = replace(words, role=record.role)
    return replace(words, unit=words.unit or record.unit)


def of_result(
    name: str, words: Words, rows: pl.DataFrame, inputs: Sequence[StreamArray], items: Items
) -> Words:
    """A result, placed in `rows`, takes the clock of the first input that has as many rows."""
    if stated_timed(words) is False or rows["length"].has_nulls():
        return words
    stored = rows["stop"] - rows["start"]
    is_drawn = has_draws(words) or (stored != rows["length"]).any()
    lengths = rows["shape"].list.get(int(is_drawn), null_on_oob=True).fill_null(-1)
    if is_drawn and words.axes is None:
        if (stored != rows["length"] * lengths).any():
            raise ShapeError(
                f"stream {name!r}: only some results keep their input's draws and time; name the "
                "axes with axes=(...)"
            )
        shape = common_shape(rows["shape"].list.slice(1).unique().to_list())
        one_draw = describe(name, Words(role=words.role, timed=True), [rows["dtype"][0]], shape)
        words = replace(words, axes=("draw", *one_draw.axes))
    for array in inputs:
        if np.array_equal(_time_lengths(array), lengths) and (clock := _clock_of(array, items)):
            # What is worked out from actions alone, a row for a row, is an action too.
            if words.role is None and all(other.record.role == "action" for other in inputs):
                words = replace(words, role="action")
            return _with_clock(words, clock)
    return words


def _time_lengths(array: StreamArray) -> Integers:
    lengths, views = np.zeros(len(array), np.int64), array.parts[2]
    if array.record.time_axis is not None:
        for number, at in items_by_view(array).items():
            lengths[at] = views[number].full_shape[array.record.time_axis]
    return lengths


def _with_clock(words: Words, clock: Words) -> Words:
    """Take from another stream's clock what the words leave open."""
    counts_frames = (words.first_frame, words.every) != (None, None)
    if words.timestamps or (clock.timestamps and counts_frames):
        return words
    return replace(
        words,
        timed=True,
        first_frame=clock.first_frame if words.first_frame is None else words.first_frame,
        every=words.every or clock.every,
        timestamps=clock.timestamps,
    )


def _clock_of(array: StreamArray, items: Items) -> Words | None:
    """The clock, if there is one, that keeps the array's rows at their frames in these items."""
    (stream, picked, views), record = array.parts, array.record
    time_axis = record.time_axis
    if time_axis is None or "time" not in array.axes or items.kind == "frames":
        return None
    times = {number: as_array(view.axes[time_axis]) for number, view in views.items()}
    if record.timestamps:
        is_whole = all(
            np.array_equal(times[number], np.arange(view.full_shape[time_axis]))
            for number, view in views.items()
        )
        is_of_clips = items.kind == stream.items.kind == "clips"
        return Words(timestamps=record.timestamps) if is_whole and is_of_clips else None
    firsts, gaps = set[int](), set[int]()
    items, positions = items.explicit(), as_array(picked)
    for number, members in items_by_view(array).items():
        for at in np.split(members, range(_ITEMS_A_STEP, len(members), _ITEMS_A_STEP)):
            frames = stream.frames_at(positions[at], times[number], past_edges=True)
            places, between = np.divmod(frames - items.start[at, None], items.step[at, None])
            if between.any():
                return None
            firsts |= _extremes(places[:, :1])
            gaps |= _extremes(np.diff(places))
    if len(firsts) != 1 or len(gaps) > 1 or min(gaps, default=1) < 1:
        return None
    return Words(first_frame=firsts.pop(), every=min(gaps, default=record.every))


def _extremes(numbers: Integers) -> set[int]:
    return {int(numbers.min()), int(numbers.max())} if numbers.size else set()
