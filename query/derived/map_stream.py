"""`map`: a function's results as streams, in tasks that can outlive an interruption."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import xxhash

from cliplake.catalog.ingest.add_arrays import Converted
from cliplake.catalog.ingest.convert import receipt_path
from cliplake.catalog.ingest.worker_check import on_shared_files
from cliplake.catalog.recipe import FUTURES_PREFIX, Words
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import latest_catalog, require_same_lake, writing_to
from cliplake.catalog.tables.schemas import has_key
from cliplake.catalog.tasks import run_tasks
from cliplake.errors import UsageError
from cliplake.messages import first_few, progress_bar
from cliplake.query.arguments import Names, as_names, whole_number
from cliplake.query.arrays.batches import default_batch_size, item_bytes
from cliplake.query.arrays.lookup import stream_array
from cliplake.query.derived.new_stream import NewStream, commit_streams
from cliplake.query.derived.words import has_draws, of_result
from cliplake.query.derived.writing import MapTask, run_map
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items
from cliplake.query.select.selected import Selected

# A task is what an interruption loses, and also a file in the lake.
_TASKS = 256
_MOST_TASK_BYTES = 8 << 30


def map_stream(
    selected: Selected,
    function: Callable[..., Any],
    name: Names,
    streams: Names,
    words: Words,
    *,
    batch_size: int | None = None,
    overwrite: bool = False,
    skip_existing: bool = False,
    resume: str | None = None,
    executor: Executor | None = None,
) -> Catalog:
    engine, store = selected.engine, selected.engine.catalog.store
    if not callable(function) or not name or not (streams := as_names(streams)):
        raise UsageError('map takes a function, a name and streams, as in map(encode, "z", "rgb")')
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, 1)
    if overwrite and skip_existing:
        raise UsageError("overwrite replaces what skip_existing would keep; pass one of them")
    if resume is not None and not (isinstance(resume, str) and resume):
        raise UsageError(f'resume must be text that names this work, as "ckpt-7", not {resume!r}')
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise UsageError(
            f"executor must be a concurrent.futures.Executor, such as ThreadPoolExecutor(3), not "
            f"{executor!r:.80}"
        )
    require_same_lake(engine.catalog)
    with writing_to(store):
        latest = latest_catalog(store)
        planned = [NewStream.plan(selected, latest, one, words) for one in as_names(name)]
        wanted = np.array([new.absent(latest) | (not skip_existing) for new in planned])
        if not len(todo := np.flatnonzero(wanted.any(axis=0))):
            return latest
        items, wanted = selected.items.take(todo), wanted[:, todo]
        planned = [new.only(todo) for new in planned]
        for new, is_wanted in zip(planned, wanted, strict=True):
            new.only(np.flatnonzero(is_wanted)).require_room(latest, overwrite=overwrite)

        inputs = [stream_array(engine, items, stream) for stream in streams]
        whole = MapTask(
            store,
            function,
            inputs,
            planned[0].owner_rows(0, len(items)),
            {new.name: is_wanted for new, is_wanted in zip(planned, wanted, strict=True)},
            is_several=not isinstance(name, str),
            has_draws=None if words.axes is None and words.timed is not False else has_draws(words),
            batch_size=batch_size or default_batch_size(inputs),
            receipt=resume and f"{resume}/{_inputs_digest(engine, items, streams)}",
        )
        converted = _run(whole, executor)
        finished = []
        for new, is_wanted in zip(planned, wanted, strict=True):
            if len(at := np.flatnonzero(is_wanted)):
                part, its_inputs = new.only(at), [array[at] for array in inputs]
                rows = part.placed(converted)
                said = of_result(new.name, words, rows, its_inputs, items.take(at))
                finished.append(replace(part, words=said))
        catalog = commit_streams(engine.catalog, finished, converted, overwrite=overwrite)
        for path in converted.receipts:
            store.delete(path)
    return catalog


def _run(whole: MapTask, executor: Executor | None) -> Converted:
    parts, receipts = [], []
    with (
        progress_bar(len(whole.owners), first_few(list(whole.wanted)), "item") as bar,
        on_shared_files(run_map, whole.store, executor) as run,
    ):
        tasks = _split(whole)
        # The caller's thread keeps its GPU and autograd settings, and needs no thread safety.
        done = run_tasks(run, tasks, executor) if executor else ((t, run(t)) for t in tasks)
        for task, receipt in done:
            parts.append(Converted.from_receipt(receipt))
            if task.receipt:
                receipts.append(task.receipt)
            bar.update(len(task.owners))
    return Converted.concat(parts, receipts)


def _split(whole: MapTask) -> Iterator[MapTask]:
    count = len(whole.owners)
    most = min(count // _TASKS, _MOST_TASK_BYTES // item_bytes(whole.inputs))
    size = whole.batch_size * max(1, most // whole.batch_size)
    for first in range(0, count, size):
        part = slice(first, first + size)
        wanted = {name: is_wanted[part] for name, is_wanted in whole.wanted.items()}
        work = [(name, is_wanted.tobytes()) for name, is_wanted in wanted.items()]
        yield replace(
            whole,
            inputs=[array[part] for array in whole.inputs],
            owners=whole.owners[part],
            wanted=wanted,
            receipt=whole.receipt and receipt_path(whole.receipt, work, whole.has_draws, first),
        )


def _inputs_digest(engine: Engine, items: Items, streams: Sequence[str]) -> str:
    """Covers the items, their order, and the content of the streams that they read."""
    hasher = xxhash.xxh3_128()
    for numbers in (items.key, items.start, items.step, items.count, items.low, items.high):
        hasher.update(b"" if numbers is None else numbers.astype(np.int64).tobytes())
    records = engine.snapshot.streams
    names = [name for stream in streams for name in engine.stored_streams(stream)]
    clocks = {name: records[name].timestamps for name in names if name in records}
    for name in (*names, *filter(None, clocks.values())):
        # A bank has a key of its own.
        is_read = has_key(np.unique(items.key)) | name.startswith(FUTURES_PREFIX)
        placed = engine.catalog.scan("placements").filter(is_read, stream=name)
        digests = placed.sort("key", "item").select(pl.col("digest").str.join()).collect().item()
        record = records.get(name)
        clock = record and (record.timed, record.first_frame, record.every)
        hasher.update(f"{items.kind, name, clock, digests}".encode())
    return hasher.hexdigest()
