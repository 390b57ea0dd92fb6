"""`map`: a function's results as a stream, in tasks that outlive an interruption."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl
import xxhash
from numpy.typing import ArrayLike

from cliplake.catalog.ingest.add_arrays import Converted
from cliplake.catalog.ingest.convert import receipt_path
from cliplake.catalog.ingest.worker_check import on_shared_files
from cliplake.catalog.recipe import FUTURES_PREFIX, Words
from cliplake.catalog.sources.guess.stream_meaning import describe, stated_timed
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import latest_catalog, require_same_lake, writing_to
from cliplake.catalog.tables.stream_record import common_shape
from cliplake.catalog.tasks import run_tasks
from cliplake.errors import ShapeError, UsageError
from cliplake.messages import progress_bar
from cliplake.query.arguments import Names, as_names, whole_number
from cliplake.query.arrays.batches import default_batch_size, item_bytes
from cliplake.query.arrays.lookup import stream_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.derived.fingerprint import fingerprint
from cliplake.query.derived.new_stream import NewStream, commit_streams
from cliplake.query.derived.words import clock_of, has_draws, with_clock
from cliplake.query.derived.writing import MapTask, run_task
from cliplake.query.select.items import Integers, Items
from cliplake.query.select.selected import Selected

# A task is what an interruption loses, and also a file in the lake.
_TASKS = 256
_MOST_TASK_BYTES = 8 << 30


def map_stream(
    selected: Selected,
    function: Callable[..., ArrayLike],
    name: str,
    streams: Names,
    words: Words,
    *,
    batch_size: int | None,
    overwrite: bool,
    executor: Executor | None,
) -> Catalog:
    store, streams = selected.engine.catalog.store, as_names(streams)
    if not callable(function) or not streams:
        raise UsageError('map takes a function, a name and streams, as in map(encode, "z", "rgb")')
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, 1)
    require_same_lake(selected.engine.catalog)
    with writing_to(store):
        new = NewStream.plan(selected, latest := latest_catalog(store), name, words)
        new.require_room(latest, overwrite=overwrite)
        owners = new.owners.select("key", "id", "item")
        is_open = new.words.axes is None and new.words.timed is not False
        inputs = [stream_array(selected.engine, selected.items, stream) for stream in streams]
        batch_size = batch_size or default_batch_size(inputs)
        wanted = min(len(owners) // _TASKS, _MOST_TASK_BYTES // item_bytes(inputs))
        size = batch_size * max(1, wanted // batch_size)
        work = name, fingerprint(function), _inputs_digest(selected, streams), batch_size, size
        draws = None if is_open else has_draws(new.words)
        receipts = {
            first: receipt_path(work, draws, first) for first in range(0, len(owners), size)
        }
        tasks = (
            MapTask(
                store,
                function,
                name,
                [array[first : first + size] for array in inputs],
                owners.slice(first, size).rows(),
                batch_size,
                receipt,
                draws,
            )
            for first, receipt in receipts.items()
        )
        parts = []
        with (
            progress_bar(len(owners), name, "item") as bar,
            on_shared_files(run_task, store, executor) as run,
        ):
            # The caller's thread keeps its GPU and autograd settings, and needs no thread safety.
            done = run_tasks(run, tasks, executor) if executor else ((t, run(t)) for t in tasks)
            for task, receipt in done:
                parts.append(Converted.from_receipt(receipt))
                bar.update(len(task.owners))
        converted = Converted.concat(parts, list(receipts.values()))
        new = _inheriting(new, selected.items, inputs, converted)
        catalog = commit_streams(store, [new], converted, overwrite=overwrite)
        for path in converted.receipts:
            store.delete(path)
    return catalog


def _inheriting(
    new: NewStream, items: Items, inputs: Sequence[StreamArray], converted: Converted
) -> NewStream:
    """A result takes the clock of the first input that has as many rows, in every item."""
    placements = converted.placements.filter(origin=new.name)
    rows = new.owners.join(placements, on=["key", "item"], maintain_order="left")
    if stated_timed(new.words) is False or rows["length"].has_nulls():
        return new
    words, stored = new.words, (rows["stop"] - rows["start"]).to_numpy()
    is_drawn_result = has_draws(words) or (stored != rows["length"].to_numpy()).any()
    lengths = rows["shape"].list.get(int(is_drawn_result), null_on_oob=True).fill_null(-1)
    if is_drawn_result and words.axes is None:
        if (stored != (rows["length"] * lengths).to_numpy()).any():
            raise ShapeError(
                f"stream {new.name!r}: only some results keep their input's draws and time; "
                "name the axes with axes=(...)"
            )
        shape = common_shape(rows["shape"].list.slice(1).unique().to_list())
        one_draw = describe(new.name, Words(role=words.role, timed=True), [rows["dtype"][0]], shape)
        words = msgspec.structs.replace(words, axes=("draw", *one_draw.axes))
    for array in inputs:
        clock = clock_of(array, items)
        if clock and np.array_equal(_time_lengths(array), lengths):
            words = with_clock(words, clock)
            # What is worked out from actions alone, a row for a row, is an action too.
            if words.role is None and all(other.record.role == "action" for other in inputs):
                words = msgspec.structs.replace(words, role="action")
            break
    return replace(new, words=words)


def _time_lengths(array: StreamArray) -> Integers:
    lengths, views = np.zeros(len(array), np.int64), array.parts[2]
    for number, at in array.items_by_view().items():
        lengths[at] = views[number].shape[array.axes.index("time") - 1]
    return lengths


def _inputs_digest(selected: Selected, streams: Sequence[str]) -> str:
    """Covers the items, their order, and the content of the streams that they read."""
    engine, items, hasher = selected.engine, selected.items.explicit(), xxhash.xxh3_128()
    for numbers in (items.key, items.start, items.step, items.count, items.low, items.high):
        hasher.update(b"" if numbers is None else numbers.astype(np.int64).tobytes())
    is_selected = pl.col("key").is_in(pl.Series(items.key, dtype=pl.Int32).unique().implode())
    for name in (name for stream in streams for name in engine.stored_streams(stream)):
        is_read = is_selected | name.startswith(FUTURES_PREFIX)  # a bank has a key of its own
        placed = engine.catalog.scan("placements").filter(is_read, stream=name)
        digests = placed.sort("key", "item").select(pl.col("digest").str.join()).collect().item()
        info = engine.snapshot.streams.get(name)
        timing = info and (info.timed, info.first_frame, info.every, info.timestamps)
        hasher.update(f"{items.kind, name, timing, digests}".encode())
    return hasher.hexdigest()
