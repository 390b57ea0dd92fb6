"""From a stream's name to a StreamArray, or the reason why some clip does not have it."""

import difflib
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX
from cliplake.catalog.tables.locate import build_index
from cliplake.catalog.tables.stream_index import Form, StreamIndex
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import NotFetchedError, ShapeError, UnknownStreamError
from cliplake.messages import first_few
from cliplake.query.arrays.banks import bank_keys, bank_links
from cliplake.query.arrays.clocks import OwnTimes, ticks_of, time_lengths
from cliplake.query.arrays.item_rows import IS_PAD, StreamItems
from cliplake.query.arrays.item_streams import (
    FrameReader,
    frames_index,
    item_placements,
    reads_by_frame,
)
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.arrays.views import whole_array
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items, offsets_of
from cliplake.query.select.thinning import thinned
from cliplake.query.sql.origins import possible_origins
from cliplake.storage.read.zarr_reader import ZarrReader

# The streams that one name stands for can be read as one only if they agree on these.
_WORDS_OF_READS = ("timed", "first_frame", "every", "axes", "timestamps", "unit")
_EVERY_WORD = (*_WORDS_OF_READS, "role", "access")


def stream_names(engine: Engine) -> list[str]:
    """Every stream of the lake's clips, fetched or not."""
    snapshot = engine.snapshot
    declared = [
        name
        for name, stream in snapshot.recipe.streams.items()
        if stream.key != EVERY_KEY and name in snapshot.unfetched
    ]
    stored = [name for name in snapshot.streams if not name.startswith(FUTURES_PREFIX)]
    video = ["rgb"] if snapshot.video else []
    return list(dict.fromkeys(video + stored + declared))


def origins_of(engine: Engine, stream: str) -> set[str]:
    """The streams of the recipe that give this stream or, being unfetched files, still may."""
    if stream.startswith(FUTURES_PREFIX):
        return set(bank_links(engine, stream.removeprefix(FUTURES_PREFIX))["origin"].unique())
    snapshot, origins = engine.snapshot, set()
    for name in engine.stored_streams(stream):
        if name in snapshot.streams:
            origins |= possible_origins(snapshot, name)
        elif name in snapshot.recipe.streams:
            origins.add(name)
    return origins or {
        name
        for name, spec in snapshot.recipe.streams.items()
        if spec.key == EVERY_KEY and name in snapshot.unfetched
    }


def stream_array(engine: Engine, items: Items, stream: str) -> StreamArray:
    if stream.startswith(FUTURES_PREFIX):  # its placements go by bank, not by clip
        return whole_array(_of_banks(engine, items, stream))
    _require_items_fetched(engine, items, stream)
    if _is_stored_for(engine, items, stream):
        return whole_array(_of_items(engine, items, stream))
    index = stream_index(engine, items, stream)
    keys = items.key if (index.form < 0).any() else items.key[:0]
    lacking = keys[index.form[keys] < 0]
    if len(lacking) or not index.forms:
        _explain_lack(engine, stream, np.unique(lacking))
    return whole_array(_of_clips(engine, items, stream, index))


def stream_index(engine: Engine, items: Items, stream: str) -> StreamIndex:
    """By clip key, with the record that holds for these items. Not for a stream stored on them."""
    if stream == IS_PAD and items.kind == "ranges":
        return _pad_index(engine)
    if _is_per_item(engine, stream):
        return frames_index(engine, items, stream)
    names = engine.stored_streams(stream)
    records = engine.snapshot.streams
    if not _differing_word([records[name] for name in names if name in records], _EVERY_WORD):
        return engine.stored_index(names)
    held = stored_records(engine, items, stream)
    if word := _differing_word(held.values(), _WORDS_OF_READS):
        values = first_few([f"{n!r} has {word}={getattr(r, word)!r}" for n, r in held.items()])
        raise ShapeError(
            f"{stream!r} stands for unlike streams in the selected clips: {values}; narrow the "
            f"selection, as with having({list(held)[-1]!r}), and read each part apart"
        )
    return engine.stored_index(tuple(held) or names)


def stream_record(engine: Engine, items: Items, stream: str) -> StreamRecord:
    if _is_stored_for(engine, items, stream):
        return engine.snapshot.streams[stream]
    return stream_index(engine, items, stream).record


def stored_records(engine: Engine, items: Items, stream: str) -> dict[str, StreamRecord]:
    """The stored streams that a name stands for in these items' clips."""
    records = engine.snapshot.streams
    names = [name for name in engine.stored_streams(stream) if name in records]
    if len(names) > 1 and len(items):
        names = [name for name, blocks in blocks_by_stream(engine, items, stream) if len(blocks)]
    return {name: records[name] for name in names}


def holds_stream(engine: Engine, items: Items, stream: str) -> NDArray[np.bool_]:
    """For each block: whether its clip has the stream, in the lake or still in the source.

    For a stream that is stored on ranges or frames, there is an answer for each item.
    """
    if stream.startswith(FUTURES_PREFIX):
        return bank_keys(engine, stream.removeprefix(FUTURES_PREFIX))[items.key] >= 0
    if stream not in stream_names(engine) and stream not in engine.snapshot.recipe.streams:
        _explain_lack(engine, stream, items.key[:0])
    _require_items_fetched(engine, items, stream)
    if _is_stored_for(engine, items, stream):
        return item_placements(engine, items, stream)["array"].is_not_null().to_numpy()
    if _is_per_item(engine, stream):
        return FrameReader.of(engine, stream).holds(items.explicit())
    holds = engine.index(stream).form >= 0
    holds[unfetched_keys(engine, origins_of(engine, stream))] = True
    if stream not in stream_names(engine):  # a file of several streams
        placed = engine.catalog.scan("placements").filter(origin=stream).select("key")
        holds[placed.collect()["key"].to_numpy()] = True
    return holds[items.key]


def having(engine: Engine, items: Items, stream: str) -> Items:
    """The items that can read a stream: their clip has it, and it covers their frames."""
    if stream == IS_PAD and items.kind == "ranges":
        return items
    holds = holds_stream(engine, items, stream)
    if _is_per_item(engine, stream):
        return items if holds.all() else items.explicit().take_blocks(holds)
    items = items.take_blocks(holds)
    if items.kind == "clips" or stream.startswith(FUTURES_PREFIX):
        return items
    is_covered = _is_covered(engine, items, stream)
    return thinned(
        items,
        is_covered,
        ~is_covered & (items.block_sizes > 1),
        lambda blocks: _is_covered(engine, items.take_blocks(blocks).explicit(), stream),
    )


def _is_covered(engine: Engine, items: Items, stream: str) -> NDArray[np.bool_]:
    """For each block: whether the stream has every row that its items would read."""
    is_covered = np.ones(len(items.key), bool)
    for name, blocks in blocks_by_stream(engine, items, stream):
        index = engine.stored_index((name,))
        part = items if len(blocks) == len(items.key) else items.take_blocks(blocks)
        if index.record.timestamps and items.kind == "ranges":
            continue
        over = _of_clips(engine, part, stream, index)
        if over.ticks is None:
            continue
        first, every = index.record.first_frame, index.record.every
        low, high = ((tick - first) // every for tick in over.ticks.extent())
        has_rows = (over.ticks.count == 0) | ((low >= 0) & (high < over.lengths[over.items.key]))
        if len(has_rows) > len(blocks):  # the windows have become explicit
            has_rows = np.logical_and.reduceat(has_rows, offsets_of(part.block_sizes)[:-1])
        is_covered[blocks] = has_rows
    return is_covered


def blocks_by_stream(engine: Engine, items: Items, stream: str) -> Iterator[tuple[str, Integers]]:
    """Each stored stream that a name stands for, and the blocks that read it."""
    keys, blocks = items.key, np.arange(len(items.key))
    if stream.startswith(FUTURES_PREFIX):
        keys = bank_keys(engine, stream.removeprefix(FUTURES_PREFIX))[keys]
    for name in engine.stored_streams(stream):
        if name in engine.snapshot.streams:
            holds = engine.stored_index((name,)).form[keys[blocks]] >= 0
            yield name, blocks[holds]
            blocks = blocks[~holds]


def _differing_word(records: Collection[StreamRecord], words: tuple[str, ...]) -> str | None:
    for word in words:
        values = {getattr(record, word) for record in records}
        if len(values - {None} if word == "unit" else values) > 1:
            return word
    return None


def _is_per_item(engine: Engine, stream: str) -> bool:
    return stream in engine.snapshot.streams and engine.snapshot.streams[stream].per_item


def _require_items_fetched(engine: Engine, items: Items, stream: str) -> None:
    """Which ranges or frames of a source lake's clip have a stream is known only after a fetch."""
    if not (_is_per_item(engine, stream) and stream in engine.snapshot.unfetched):
        return
    if len(keys := np.intersect1d(items.key, unfetched_keys(engine, {stream}))):
        _explain_lack(engine, stream, keys)


def _is_stored_for(engine: Engine, items: Items, stream: str) -> bool:
    """Whether each item has an array of its own, if it has the stream at all."""
    return _is_per_item(engine, stream) and not reads_by_frame(engine, items, stream)


def _of_clips(engine: Engine, items: Items, stream: str, index: StreamIndex) -> StreamItems:
    record = index.record
    own_times = _own_times(engine, stream, record.timestamps) if record.timestamps else None
    if not record.timed or items.kind == "clips":
        return StreamItems(stream, index, items, engine.sample_ids, None, own_times)
    ticks = own_times.rows_of(items, time_lengths(index)) if own_times else ticks_of(items, record)
    if ticks.offsets is None:
        items = items.explicit()
    return StreamItems(stream, index, items, engine.sample_ids, ticks, own_times)


def _own_times(engine: Engine, stream: str, times: str) -> OwnTimes:
    snapshot = engine.snapshot
    stored = [name for name in snapshot.clocks if name in snapshot.streams]
    origins = {origin for name in stored for origin in possible_origins(snapshot, name)}
    unfetched = {*origins, *snapshot.clocks} & set(snapshot.unfetched)
    is_waiting = np.zeros(len(engine.n_frames), bool)
    is_waiting[unfetched_keys(engine, unfetched)] = True
    return OwnTimes(
        stream,
        engine.stored_index((times,)),
        tuple(engine.stored_index((name,)) for name in stored),
        engine.clips(["fps"]).to_series().cast(float).to_numpy(),
        engine.n_frames,
        engine.sample_ids,
        tuple(sorted(unfetched)),
        is_waiting,
    )


def _of_banks(engine: Engine, items: Items, name: str) -> StreamItems:
    """A bank comes whole for any kind of item."""
    stream, catalog = name.removeprefix(FUTURES_PREFIX), engine.catalog
    banks = bank_keys(engine, stream)[items.key]
    if len(keys := items.key[banks < 0]):
        raise UnknownStreamError(
            f"no bank of {stream!r} futures applies to the render {engine.sample_ids[keys[0]]}; "
            f"narrow the selection with having({name!r})"
        )
    index = stream_index(engine, items, name)
    if len(keys := items.key[index.form[banks] < 0] if index.forms else items.key):
        raise NotFetchedError(
            f"the {stream!r} futures of clip {engine.sample_ids[keys[0]]} are not in the lake; "
            f"use sel.fetch(references=True), or `cliplake fetch {catalog.store.location} "
            "selection.jsonl --mode oracle --references`"
        )
    return StreamItems(name, index, replace(items, key=banks), catalog.read("banks")["id"])


def _of_items(engine: Engine, items: Items, stream: str) -> StreamItems:
    placements = item_placements(engine, items, stream)
    if len(keys := placements.filter(pl.col("array").is_null())["key"]):
        raise UnknownStreamError(
            f"{stream!r} was stored for other ranges or frames than those selected of clip "
            f"{engine.sample_ids[keys[0]]}; select the same items, or use having({stream!r})"
        )
    slots = np.arange(len(placements))
    index = build_index(engine.catalog, stream, placements.with_columns(key=slots), len(slots))
    names = engine.sample_ids.take(placements["key"].to_numpy())
    return StreamItems(stream, index, replace(items.explicit(), key=slots), names)


def _pad_index(engine: Engine) -> StreamIndex:
    """`is_pad` is worked out, and not stored."""
    zeros = np.zeros(len(engine.sample_ids), np.int32)
    return StreamIndex(
        name=IS_PAD,
        reader=ZarrReader(engine.catalog.store, []),
        record=StreamRecord(origin=IS_PAD, timed=True, axes=("time",), access="student"),
        row_axes=1,
        forms=(Form(np.dtype(bool), (0,)),),
        form=zeros,
        array=zeros,
        start=zeros.astype(np.int64),
        rows=zeros.astype(np.int64),
    )


def unfetched_keys(engine: Engine, origins: set[str]) -> Integers:
    if not origins & set(engine.snapshot.unfetched):
        return np.empty(0, int)
    unfetched = engine.catalog.unfetched(pl.col("origin").is_in(list(origins)))
    return unfetched.select("key").collect()["key"].to_numpy()


def _explain_lack(engine: Engine, stream: str, keys: Integers) -> NoReturn:
    names, origins = stream_names(engine), origins_of(engine, stream)
    bundled = [name for name, info in engine.snapshot.streams.items() if info.origin == stream]
    if stream not in names and bundled:
        raise UnknownStreamError(f"{stream!r} is a file of streams; ask for {', '.join(bundled)}")
    waiting = unfetched_keys(engine, origins)
    absent = np.setdiff1d(keys, waiting)
    if stream not in names and (not len(waiting) or (len(keys) and len(absent) == len(keys))):
        close = difflib.get_close_matches(str(stream), names, 1)
        raise UnknownStreamError(
            f"unknown stream {stream!r}; {f'did you mean {close[0]!r}? ' if close else ''}"
            f"the lake has: {', '.join(names) or 'none'}"
        )
    if len(absent):
        raise UnknownStreamError(
            f"{len(absent):,} of the selected clips, such as "
            f"{str(engine.sample_ids[absent[0]])!r}, have no {stream!r}, or its file is missing "
            f"(see `assets`); narrow the selection with having({stream!r})"
        )
    if not len(waiting):
        raise UnknownStreamError(f"no clip of the lake has {stream!r} any more; see `lake.log()`")
    keys = keys if len(keys) else waiting
    doubt = "" if stream in names else f", if the files {sorted(origins)} hold such a stream at all"
    raise NotFetchedError(
        f"{stream!r} is not fetched for {len(keys):,} clips, such as "
        f"{str(engine.sample_ids[keys[0]])!r}{doubt}; use sel = sel.fetch([{stream!r}]), or export "
        f"the selection and run `cliplake fetch {engine.catalog.store.location} selection.jsonl`"
    )
