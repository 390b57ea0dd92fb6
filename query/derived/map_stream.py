"""`map`: a function's results as a stream, in tasks that outlive an interruption."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np
import polars as pl
import xxhash
from numpy.typing import ArrayLike

from cliplake.catalog.ingest.add_arrays import Converted
from cliplake.catalog.ingest.convert import receipt_path
from cliplake.catalog.ingest.worker_check import on_shared_files
from cliplake.catalog.recipe import FUTURES_PREFIX, Access
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import require_same_lake, writing_to
from cliplake.catalog.tasks import run_tasks
from cliplake.errors import UsageError
from cliplake.messages import progress_bar
from cliplake.query.arguments import Names, as_names, whole_number
from cliplake.query.arrays.batches import default_batch_size, item_bytes
from cliplake.query.arrays.lookup import stream_array
from cliplake.query.derived.add_stream import commit_stream, plan_stream
from cliplake.query.derived.fingerprint import fingerprint
from cliplake.query.derived.writing import MapTask, run_task
from cliplake.query.select.selected import Selected

# A task is what an interruption loses, and also a file in the lake.
_TASKS = 256
_MOST_TASK_BYTES = 8 << 30


def map_stream(
    selected: Selected,
    function: Callable[..., ArrayLike],
    name: str,
    streams: Names,
    *,
    batch_size: int | None,
    access: Access,
    timed: bool | None,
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
        info, owners = plan_stream(selected, name, access, overwrite=overwrite)
        inputs = [stream_array(selected.engine, selected.items, stream) for stream in streams]
        batch_size = batch_size or default_batch_size(inputs)
        wanted = min(len(owners) // _TASKS, _MOST_TASK_BYTES // item_bytes(inputs))
        size = batch_size * max(1, wanted // batch_size)
        work = name, fingerprint(function), _inputs_digest(selected, streams), batch_size, size
        receipts = {first: receipt_path(work, first) for first in range(0, len(owners), size)}
        tasks = (
            MapTask(
                store,
                function,
                name,
                [array[first : first + size] for array in inputs],
                owners.slice(first, size).rows(),
                batch_size,
                receipt,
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
        catalog = commit_stream(selected, info, converted, timed, overwrite)
        for path in converted.receipts:
            store.delete(path)
    return catalog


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
        timing = info and (info.timed, info.first_frame)
        hasher.update(f"{items.kind, name, timing, digests}".encode())
    return hasher.hexdigest()
