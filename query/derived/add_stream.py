"""Storing latents and rollouts as a stream, beside the clips that they came from."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from cliplake.catalog.ingest.add_arrays import Converted
from cliplake.catalog.ingest.convert import Receipt
from cliplake.catalog.recipe import Words
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import latest_catalog, require_same_lake, writing_to
from cliplake.query.arrays.batches import read_batches
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.derived.new_stream import NewStream, commit_streams
from cliplake.query.derived.words import has_draws, of_copy
from cliplake.query.derived.writing import store_arrays
from cliplake.query.select.selected import Selected
from cliplake.storage.write.writer import ArrayWriter


def add_stream(
    selected: Selected,
    name: str,
    arrays: ArrayLike | Iterable[ArrayLike],
    words: Words,
    *,
    overwrite: bool,
) -> Catalog:
    store = selected.engine.catalog.store
    if isinstance(arrays, StreamArray) and arrays.axes[:1] == ("item",):
        if len(arrays) == len(selected):
            words = of_copy(words, arrays, selected.items)
        arrays = (item for _, (batch,) in read_batches([arrays]) for item in batch)
    require_same_lake(selected.engine.catalog)
    with writing_to(store):
        stream = NewStream.plan(selected, latest := latest_catalog(store), name, words)
        stream.require_room(latest, overwrite=overwrite)
        owners = stream.owners.select("key", "id", "item").rows()
        with ArrayWriter(store) as writer:
            placed = store_arrays(writer, name, owners, arrays, "`arrays`", has_draws(words))
            converted = Converted.from_receipt(Receipt(list(placed), writer.close()))
        return commit_streams(store, [stream], converted, overwrite=overwrite)
