"""Lining up a stream's rows with the frames of an example, by the stream's clock."""

from dataclasses import replace

import numpy as np
import polars as pl

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import UsageError
from cliplake.query.arrays.clocks import SECONDS_IN, ticks_of
from cliplake.query.arrays.item_rows import StreamItems
from cliplake.query.arrays.lookup import holds_stream, stream_array, stream_record
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.arrays.views import whole_array
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items, repeated
from cliplake.query.select.selected import Selected
from cliplake.query.training.cut import Cut, Span
from cliplake.query.training.parts import Coverage, Field, Frames, StoredTimes, Times


def is_cut(engine: Engine, items: Items, stream: str) -> bool:
    """Whether a stream is cut into input and target. A static one, or a bank, comes whole."""
    return not stream.startswith(FUTURES_PREFIX) and stream_record(engine, items, stream).timed


def field_of(
    engine: Engine, cut: Cut, span: Span, stream: str, *, is_input: bool = False, stack: int = 1
) -> Field:
    """A stream over a span. With `stack`, each frame has the rows of that many frames."""
    if not is_cut(engine, span.whole, stream):
        return Field(stream_array(engine, span.whole, stream))
    record = stream_record(engine, span.whole, stream)
    if record.timestamps:
        return Field(stream_array(engine, span.items, stream))
    if record.every > 1 or record.time_axis == 1:
        stack = 1
    if record.per_item:
        rows = stream_array(engine, span.whole, stream).parts[0]
        frames = _places_in_items(span, rows, stack, may_run_on=cut.may_see_future or not is_input)
    else:
        rows, frames = stream_array(engine, span.items, stream).parts[0], span.items
    _require_rows(rows, frames)
    if stack > 1:
        frames = replace(frames, step=repeated(1, len(frames.key)), count=frames.count * stack)
    if _covers_future(cut, record):
        frames = _moved_back(frames, record.every - 1)
    return Field(*lined_up(rows, frames, masks_padding=stack > 1), stack=stack)


def lined_up(
    rows: StreamItems, frames: Items, *, masks_padding: bool = False
) -> tuple[StreamArray, Coverage | None]:
    """The rows of these frames, and which frames have none, if any. Those read a nearby row."""
    record = rows.index.record
    ticks = ticks_of(frames, record)
    first = record.first_frame
    last = first + rows.lengths[ticks.key] * record.every - 1
    low, high = ticks.extent()
    coverage = None
    if (low < first).any() or (high > last).any() or (masks_padding and ticks.low is not None):
        coverage = Coverage(Frames(ticks), first, last, record.every)
        ticks = replace(ticks, low=low.clip(first, last), high=high.clip(first, last))
    items = rows.items if record.per_item else ticks
    return whole_array(replace(rows, items=items, ticks=ticks)), coverage


def times_of(selection: Selected, items: Items) -> Times:
    """Each clip's times come from its clock, or else from its `fps`, or else count frames."""
    fps = selection.by_block(["fps"])[1].to_series().cast(pl.Float64).to_numpy()
    engine, snapshot, stored = selection.engine, selection.engine.snapshot, []
    for clock in snapshot.clocks:
        record = snapshot.streams.get(clock)
        if not (_holds_times(record) if record else clock in snapshot.recipe.streams):
            continue
        # Timestamps that are still in the source count too, so that reading reports them.
        holds, index = holds_stream(engine, items, clock), engine.index(clock)
        low, high = (frame - index.record.first_frame for frame in items.extent())
        covers = ((low >= 0) & (high < index.rows[items.key])) | (index.form[items.key] < 0)
        if (is_unknown := holds & ~covers & np.isnan(fps)).any():
            key = items.key[is_unknown.argmax()]
            raise UsageError(
                f"clip {str(engine.sample_ids[key])!r} has only {index.rows[key]} {clock!r} for "
                f"{engine.n_frames[key]} frames, and no fps to give the others' times; give it an "
                f"fps, leave it out, or narrow ranges and windows with having({clock!r})"
            )
        if (is_stored := holds & covers).any():
            array = stream_array(engine, items.take_blocks(is_stored), clock)
            skipped = np.cumsum(np.where(is_stored, 0, items.block_sizes))
            seconds = SECONDS_IN.get(array.record.unit or "", 1)
            stored.append(StoredTimes(array, is_stored, skipped, seconds))
    return Times(Frames(items), np.nan_to_num(fps, nan=1.0), bool(np.ptp(items.count)), stored)


def _holds_times(record: StreamRecord) -> bool:
    is_a_number_a_frame = record.timed and (record.shape or (0, 0))[1:] in ((), (1,))
    return is_a_number_a_frame and all(dtype[1] in "iuf" for dtype in record.dtypes)


def _places_in_items(span: Span, rows: StreamItems, stack: int, *, may_run_on: bool) -> Items:
    """A span's frames for a stream that is stored by item, and so counts from each item's first."""
    if stack > 1:
        raise UsageError(
            f"{rows.name!r} is stored by item, so it lacks the frames that the items skip; pass "
            "it in labels=, or store it for whole clips"
        )
    whole, slots = span.whole, rows.items.key
    skip, count, length = (
        np.repeat(column, whole.block_sizes) for column in (span.skip, span.count, whole.count)
    )
    if may_run_on:
        # A rollout may go on past its item, and a span that runs to the item's end takes that too.
        end = rows.index.record.end_frame(rows.lengths[slots])
        count = np.where(skip + count == length, np.maximum(count, end - skip), count)
    return Items("ranges", slots, skip, repeated(1, len(slots)), count, slots)


def _require_rows(rows: StreamItems, frames: Items) -> None:
    """Actions lie between frames, so a row may lack at either end. A forecast may lack any."""
    record, lengths = rows.index.record, rows.lengths[frames.key]
    first, every = record.first_frame, record.every
    last, (low, high) = first + lengths * every - 1, frames.extent()
    is_short = lengths == 0
    if first <= 1 and not record.per_item:
        is_short |= (low < first - every) | (high > last + every)
    if is_short.any():
        block = is_short.argmax()
        raise UsageError(
            f"clip {str(rows.names[int(frames.key[block])])!r} has {rows.name!r} for frames "
            f"{first} to {last[block]}, but the dataset needs {low[block]} to {high[block]}; "
            f"narrow the selection with having({rows.name!r}), or leave the stream out"
        )


def _covers_future(cut: Cut, record: StreamRecord) -> bool:
    """Whether a row that stands for several frames reaches from some input into the future."""
    first, every, inputs = record.first_frame, record.every, cut.inputs.items
    if every == 1:
        return False
    has_target = inputs.count < cut.inputs.whole.count
    if record.per_item:
        return bool((has_target & ((inputs.count - first) % every > 0)).any())
    # Windows end at every place in a row that their stride can reach.
    stride = 0 if inputs.stride is None else np.where(inputs.block_sizes > 1, inputs.stride, 0)
    last = inputs.start + (inputs.count - 1) * inputs.step
    frames_beyond = every - 1 - (last - first) % np.gcd(stride, every)
    is_padded = inputs.low is not None  # an input may then end on its edge frame, out of step
    reaches = has_target & (inputs.step > 0) & ((frames_beyond >= inputs.step) | is_padded)
    if not cut.may_see_future:
        highest = inputs.extent()[1]
        reaches |= highest + (first - 1 - highest) % every >= cut.boundary
    return bool(reaches.any())


def _moved_back(frames: Items, count: int) -> Items:
    """Each row then goes with the last frame that it covers, and not with the first."""
    moved = replace(frames, start=frames.start - count)
    if frames.low is None or frames.high is None:
        return moved
    return replace(moved, low=frames.low - count, high=frames.high - count)
