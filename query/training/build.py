"""From a selection and an access mode to a dataset, checked in full before anything is read."""

from dataclasses import replace
from typing import get_args

import numpy as np
import polars as pl

from cliplake.catalog.recipe import FUTURES_PREFIX, Access
from cliplake.errors import UsageError
from cliplake.messages import first_few
from cliplake.query.arguments import Names, as_names
from cliplake.query.arrays.item_rows import IS_PAD
from cliplake.query.arrays.lookup import holds_stream, is_timed, stream_array
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items, repeated
from cliplake.query.select.resolve import require_lengths
from cliplake.query.select.selected import Selected
from cliplake.query.training import access
from cliplake.query.training.cut import Span, cut_items
from cliplake.query.training.dataset import Dataset
from cliplake.query.training.identity import fingerprint
from cliplake.query.training.parts import Coverage, Field, Frames, Padding, Part, Times, keys_of

TIMESTAMPS = "timestamps"


def build_dataset(
    selection: Selected,
    mode: Access,
    *,
    include_targets: bool,
    context: int | None,
    horizon: int | None,
    streams: Names | None,
    controls: Names | None,
    labels: Names | None,
    allow_future_inputs: bool,
) -> Dataset:
    engine, items = selection.engine, selection.items
    if mode not in get_args(Access):
        raise UsageError(f'mode must be "student", "teacher" or "oracle", not {mode!r}')
    if not len(items):
        raise UsageError("the selection is empty, so it has no examples; widen its query")
    may_see_future = bool(allow_future_inputs) or mode == "oracle"
    controls = as_names(controls)
    if streams is None:
        streams = access.default_streams(engine, items, mode)
        streams = [name for name in streams if name not in controls]
    inputs = [name for name in as_names(streams) if name not in (TIMESTAMPS, IS_PAD)]
    labels = [name for name in as_names(labels) if name != IS_PAD]
    for name in inputs:
        access.require_input(engine, mode, name)
    for name in labels:
        access.require_no_bank(mode, name)
    for name in controls:
        if not is_timed(engine, name):
            raise UsageError(f"{name!r} has no row for each frame, so it cannot be a control")
        stream_array(engine, items, name)
        access.require_control(engine, mode, name, may_see_future=may_see_future)

    require_lengths(engine, items)
    cut = cut_items(
        engine,
        items,
        context,
        horizon,
        needs_targets=bool(include_targets),
        may_see_future=may_see_future,
    )
    parts: dict[str, Part] = {}

    def add(name: str, part: Part) -> None:
        if twice := set(keys_of(parts)).intersection(keys_of({name: part})):
            raise UsageError(f"an example would hold {min(twice)!r} twice; name that stream once")
        parts[name] = part

    for name in inputs:
        add(name, _field(engine, cut.inputs, name))
    add(TIMESTAMPS, _times(engine, cut.inputs.items))
    if items.low is not None:
        add(IS_PAD, Padding(Frames(cut.inputs.items)))
    if include_targets:
        for name in inputs:
            if is_timed(engine, name):
                add(f"target_{name}", _field(engine, cut.targets, name))
        if items.low is not None:
            add(f"target_{IS_PAD}", Padding(Frames(cut.targets.items)))
    for name in controls:
        add(name, _field(engine, cut.both, name, stack=_common_step(items)))
    for name in labels:
        add(f"label_{name}", _field(engine, cut.both if include_targets else cut.inputs, name))
    is_remote = engine.catalog.store.remote
    return Dataset(parts, len(items), fingerprint(engine, items), is_remote=is_remote)


def _common_step(items: Items) -> int:
    low, high = int(items.step.min()), int(items.step.max())
    if low < 0 or low != high:
        raise UsageError(
            "controls need items that run forwards with one step, and these have steps of "
            f"{first_few(np.unique(items.step).tolist())}; select one, or use labels="
        )
    return low


def _field(engine: Engine, span: Span, stream: str, *, stack: int = 1) -> Field:
    if stream.startswith(FUTURES_PREFIX):
        return Field(stream_array(engine, span.whole, stream))
    info = engine.snapshot.streams.get(stream)
    if info and info.per_item:
        return _per_item_field(engine, span, stream, stack)
    items, index = span.items, engine.index(stream)
    array = stream_array(engine, items, stream)
    if not index.timed:
        return Field(array)

    first, rows = index.first_frame, index.rows[items.key]
    last, (low, high) = first + rows - 1, items.extent()
    # Actions and rewards lie between frames, so one frame at either end may lack a row.
    if (is_uncovered := (low < first - 1) | (high > last + 1) | (rows == 0)).any():
        block = is_uncovered.argmax()
        raise UsageError(
            f"clip {str(engine.sample_ids[items.key[block]])!r} has {stream!r} for frames {first} "
            f"to {last[block]}, but the dataset needs {low[block]} to {high[block]}; narrow the "
            f"selection with having({stream!r}), or leave the stream out"
        )
    if stack > 1:
        items = replace(items, step=repeated(1, len(rows)), count=items.count * stack)
        low, high = items.extent()
    if (low >= first).all() and (high <= last).all() and (stack == 1 or items.low is None):
        return Field(array if stack == 1 else stream_array(engine, items, stream), stack=stack)
    inside = replace(items, low=low.clip(first, last), high=high.clip(first, last))
    coverage = Coverage(Frames(items), first, last)
    return Field(stream_array(engine, inside, stream), coverage, stack=stack)


def _per_item_field(engine: Engine, span: Span, stream: str, stack: int) -> Field:
    """A stream that was stored for these very items, so its rows are their frames."""
    array = stream_array(engine, span.whole, stream)
    if not engine.snapshot.streams[stream].timed or span.whole.kind == "frames":
        return Field(array)
    stop = span.skip + span.count
    runs_to_end = bool((stop == span.whole.count).all())
    if stack > 1 or np.ptp(span.skip) or not (runs_to_end or not np.ptp(stop)):
        raise UsageError(
            f"{stream!r} is stored by item, so it has no skipped frames and takes one cut for all "
            "items; pass context= and horizon=, or store it for whole clips"
        )
    return Field(array[:, int(span.skip[0]) : None if runs_to_end else int(stop[0])])


def _times(engine: Engine, items: Items) -> Times:
    fps = engine.clips(["fps"]).to_series().cast(pl.Float64).fill_null(1.0).to_numpy()[items.key]
    snapshot, is_stored = engine.snapshot, np.zeros(len(items.key), bool)
    stream = snapshot.recipe.timestamps
    info = snapshot.streams.get(stream)
    if info is None and stream in snapshot.recipe.streams:
        is_stored = holds_stream(engine, items, stream)
    elif info and info.timed and not info.derived and (info.shape or (0, 0))[1:] in ((), (1,)):
        index, (low, high) = engine.index(stream), items.extent()
        covers = (low >= index.first_frame) & (high < index.first_frame + index.rows[items.key])
        # Timestamps still in the source count too, so that reading reports them.
        is_stored = holds_stream(engine, items, stream) & (covers | (index.form[items.key] < 0))
        is_stored &= all(dtype[1] in "iuf" for dtype in info.dtypes)
    stored = stream_array(engine, items.take_blocks(is_stored), stream) if is_stored.any() else None
    skipped = np.cumsum(items.block_sizes * ~is_stored)
    return Times(Frames(items), fps, bool(np.ptp(items.count)), stored, is_stored, skipped)
