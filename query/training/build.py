"""From a selection and an access mode to a dataset, checked in full before anything is read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from cliplake.catalog.recipe import Access
from cliplake.errors import UsageError
from cliplake.messages import first_few
from cliplake.query.arguments import Names, as_names
from cliplake.query.arrays.item_rows import IS_PAD
from cliplake.query.arrays.lookup import stream_array, stream_names
from cliplake.query.arrays.resize import resized
from cliplake.query.arrays.stream_array import prepare_for_batches
from cliplake.query.select.items import Items
from cliplake.query.select.resolve import require_lengths
from cliplake.query.select.selected import Selected
from cliplake.query.training import access
from cliplake.query.training.aligning import field_of, is_cut, times_of
from cliplake.query.training.columns import column_part, is_column
from cliplake.query.training.cut import cut_items
from cliplake.query.training.dataset import Dataset, Origin, Transform
from cliplake.query.training.identity import fingerprint
from cliplake.query.training.parts import Channels, Field, Frames, Padding, Part, keys_of
from cliplake.storage.read.workspace import compiled_calls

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
    size: Sequence[int] | None,
    channels: Channels | None,
    transform: Transform | None,
) -> Dataset:
    engine, items = selection.engine, selection.items
    if mode not in get_args(Access):
        raise UsageError(f'mode must be "student", "teacher" or "oracle", not {mode!r}')
    if not len(items):
        raise UsageError("the selection is empty, so it has no examples; widen its query")
    _check_options(size, channels, transform)
    may_see_future = bool(allow_future_inputs) or mode == "oracle"
    controls = as_names(controls)
    if streams is None:
        streams = access.default_streams(engine, items, mode)
        streams = [name for name in streams if name not in controls]
    inputs = [name for name in as_names(streams) if name not in (TIMESTAMPS, IS_PAD)]
    labels = [name for name in as_names(labels) if name != IS_PAD]
    for name in inputs:
        access.require_input(engine, items, mode, name)
    for name in labels:
        access.require_no_bank(mode, name)
    for name in controls:
        stream_array(engine, items, name)  # reports a stream that is unknown or not fetched
        if not is_cut(engine, items, name):
            raise UsageError(f"{name!r} has no row for each frame, so it cannot be a control")
        access.require_control(engine, items, mode, name, may_see_future=may_see_future)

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
        if isinstance(part, Field) and part.array.record.is_picture:
            array = part.array if size is None else resized(part.array, *size)
            part = replace(part, array=array, channels=channels)
        if twice := set(keys_of(parts)).intersection(keys_of({name: part})):
            raise UsageError(f"an example would hold {min(twice)!r} twice; name that stream once")
        parts[name] = part

    for name in inputs:
        add(name, field_of(engine, cut, cut.inputs, name, is_input=True))
    add(TIMESTAMPS, times_of(selection, cut.inputs.items))
    if items.low is not None:
        add(IS_PAD, Padding(Frames(cut.inputs.items)))
    if include_targets:
        for name in inputs:
            if is_cut(engine, items, name):
                add(f"target_{name}", field_of(engine, cut, cut.targets, name))
        if items.low is not None:
            add(f"target_{IS_PAD}", Padding(Frames(cut.targets.items)))
    for name in controls:
        add(name, field_of(engine, cut, cut.both, name, stack=_common_step(items)))
    labelled = cut.both if include_targets else cut.inputs
    for name in labels:
        if name not in stream_names(engine) and is_column(selection, name):
            add(f"label_{name}", column_part(selection, name))
        else:
            add(f"label_{name}", field_of(engine, cut, labelled, name))
    fields = [part for part in parts.values() if isinstance(part, Field)]
    if size is not None and not any(field.array.record.is_picture for field in fields):
        raise UsageError(
            f"size= resizes pictures, and none of {', '.join(parts)} has the axes y and x; leave "
            "it out, or name those axes with axes= where the stream is declared"
        )
    # Done once here, or else by every forked worker in every epoch.
    compiled_calls()
    for field in fields:
        prepare_for_batches(field.array)
    return Dataset(
        parts,
        Origin(selection),
        len(items),
        fingerprint(engine, items),
        is_remote=engine.catalog.store.remote,
        transform=transform,
    )


def _check_options(size: Any, channels: object, transform: object) -> None:
    if size is not None and np.shape(size) != (2,):
        raise UsageError(f"size must be (height, width), not {size!r}")
    if channels not in (None, *get_args(Channels)):
        raise UsageError(f'channels must be "first" or "last", not {channels!r}')
    if transform is not None and not callable(transform):
        raise UsageError(f"transform must be a function of a batch, not {transform!r:.60}")


def _common_step(items: Items) -> int:
    low, high = int(items.step.min()), int(items.step.max())
    if low < 0 or low != high:
        raise UsageError(
            "controls need items that run forwards with one step, and these have steps of "
            f"{first_few(np.unique(items.step).tolist())}; select one, or use labels="
        )
    return low
