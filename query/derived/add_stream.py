"""Storing latents and rollouts as a stream, beside the clips that they came from."""

from collections.abc import Iterable, Mapping
from contextlib import closing

from numpy.typing import ArrayLike

from cliplake.catalog.ingest.add_arrays import Converted
from cliplake.catalog.ingest.convert import Receipt, store_array
from cliplake.catalog.recipe import Words
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import latest_catalog, require_same_lake, writing_to
from cliplake.catalog.tasks import run_tasks
from cliplake.errors import UsageError
from cliplake.messages import progress_bar
from cliplake.query.arrays.batches import item_bytes
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.derived.new_stream import NewStream, commit_streams
from cliplake.query.derived.words import has_draws, of_copy
from cliplake.query.derived.writing import CopyTask, each_array, run_copy
from cliplake.query.select.selected import Selected
from cliplake.storage.stores.store import Store
from cliplake.storage.threads import usable_cores
from cliplake.storage.write.writer import ArrayWriter

Arrays = ArrayLike | Iterable[ArrayLike]
# A task is a file in the lake, and the unit that cores share out.
_LEAST_TASK_BYTES, _MOST_TASK_BYTES = 4 << 20, 256 << 20


def add_stream(
    selected: Selected, name: str, arrays: Arrays, words: Words, *, overwrite: bool
) -> Catalog:
    if not isinstance(name, str):
        raise UsageError(f"a stream's name must be text, not {name!r:.80}")
    return add_streams(selected, {name: arrays}, words, overwrite=overwrite)


def add_streams(
    selected: Selected, arrays_by_name: Mapping[str, Arrays], words: Words, *, overwrite: bool
) -> Catalog:
    """In one commit."""
    store = selected.engine.catalog.store
    originals = {
        name: array
        for name, array in arrays_by_name.items()
        if isinstance(array, StreamArray)
        and (array.axes[:1], array.shape[:1]) == (("item",), (len(selected),))
    }
    require_same_lake(selected.engine.catalog)
    with writing_to(store):
        latest, streams = latest_catalog(store), []
        for name in arrays_by_name:
            said = of_copy(words, originals[name], selected.items) if name in originals else words
            streams.append(NewStream.plan(selected, latest, name, said))
            streams[-1].require_room(latest, overwrite=overwrite)
        parts = [
            _copy(store, stream, originals[stream.name])
            if stream.name in originals
            else _write(store, stream, arrays_by_name[stream.name])
            for stream in streams
        ]
        converted = Converted.concat(parts, ())
        return commit_streams(selected.engine.catalog, streams, converted, overwrite=overwrite)


def _write(store: Store, stream: NewStream, arrays: object) -> Converted:
    owners, is_drawn = stream.owner_rows(0, len(stream.owners)), has_draws(stream.words)
    with ArrayWriter(store) as writer:
        placements = [
            store_array(writer, placement, [array], has_draws=is_drawn)
            for placement, array in each_array(stream.name, owners, arrays, "`arrays`")
        ]
        return Converted.from_receipt(Receipt(placements, writer.close()))


def _copy(store: Store, stream: NewStream, array: StreamArray) -> Converted:
    """On a thread for each core."""
    size_bytes = item_bytes([array])
    share_bytes = size_bytes * len(array) // (4 * usable_cores())
    size = max(1, min(max(share_bytes, _LEAST_TASK_BYTES), _MOST_TASK_BYTES) // size_bytes)
    is_drawn = has_draws(stream.words)
    tasks = (
        CopyTask(store, stream.name, array[at : at + size], stream.owner_rows(at, size), is_drawn)
        for at in range(0, len(array), size)
    )
    parts = []
    with (
        progress_bar(len(array), stream.name, "item") as bar,
        closing(run_tasks(run_copy, tasks, None)) as done,
    ):
        for task, receipt in done:
            parts.append(Converted.from_receipt(receipt))
            bar.update(len(task.owners))
    return Converted.concat(parts, ())
