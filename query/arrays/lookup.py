"""From a stream's name to a StreamArray, or the reason why some clip does not have it."""

import difflib
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX
from cliplake.catalog.tables.locate import LOCATION_COLUMNS, build_index
from cliplake.catalog.tables.stream_index import Form, StreamIndex
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import NotFetchedError, ShapeError, UnknownStreamError
from cliplake.query.arrays.banks import bank_keys, bank_links
from cliplake.query.arrays.indexing import Positions
from cliplake.query.arrays.item_rows import IS_PAD, StreamItems, View
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items, repeated
from cliplake.storage.read.zarr_reader import ZarrReader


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
            origins |= snapshot.streams[name].origins
        elif name in snapshot.recipe.streams:
            origins.add(name)
    return origins or {
        name
        for name, spec in snapshot.recipe.streams.items()
        if spec.key == EVERY_KEY and name in snapshot.unfetched
    }


def is_timed(engine: Engine, stream: str) -> bool:
    """Whether it has a row for each frame. A bank's first axis is its draws."""
    return not stream.startswith(FUTURES_PREFIX) and engine.index(stream).timed


def stream_array(engine: Engine, items: Items, stream: str) -> StreamArray:
    if stream.startswith(FUTURES_PREFIX):  # its placements go by bank, not by clip
        return _futures_array(engine, items, stream.removeprefix(FUTURES_PREFIX))
    if stream == IS_PAD and items.kind == "ranges":
        return _stream_array(stream, _pad_index(engine), items, engine.sample_ids)
    info = engine.snapshot.streams.get(stream)
    if info and info.per_item:
        return _per_item_array(engine, items, stream)
    index = engine.index(stream)
    keys = items.key if (index.form < 0).any() else items.key[:0]
    lacking = keys[index.form[keys] < 0]
    if len(lacking) or not index.forms:
        _explain_lack(engine, stream, np.unique(lacking))
    return _stream_array(stream, index, items, engine.sample_ids)


def holds_stream(engine: Engine, items: Items, stream: str) -> NDArray[np.bool_]:
    """For each block: whether its clip has the stream, in the lake or still in the source."""
    if stream.startswith(FUTURES_PREFIX):
        return bank_keys(engine, stream.removeprefix(FUTURES_PREFIX))[items.key] >= 0
    if stream not in stream_names(engine) and stream not in engine.snapshot.recipe.streams:
        _explain_lack(engine, stream, items.key[:0])
    info = engine.snapshot.streams.get(stream)
    if info and info.per_item:
        return _item_placements(engine, items, stream)["array"].is_not_null().to_numpy()
    index = engine.index(stream)
    holds = index.form >= 0
    holds[unfetched_keys(engine, origins_of(engine, stream))] = True
    if stream not in stream_names(engine):  # a file of several streams
        placed = engine.catalog.scan("placements").filter(origin=stream).select("key")
        holds[placed.collect()["key"].to_numpy()] = True
    return holds[items.key]


def having(engine: Engine, items: Items, stream: str) -> Items:
    """The items that can read a stream: their clip has it, and it covers their frames."""
    info = engine.snapshot.streams.get(stream)
    if info and info.per_item:
        return items.explicit().take_blocks(holds_stream(engine, items, stream))
    items = items.take_blocks(holds_stream(engine, items, stream))
    if items.kind == "clips" or not is_timed(engine, stream):
        return items
    index = engine.index(stream)

    def covered(blocks: Items) -> NDArray[np.bool_]:
        low, high = (frame - index.first_frame for frame in blocks.extent())
        return (index.form[blocks.key] < 0) | ((low >= 0) & (high < index.rows[blocks.key]))

    if covered(items).all():
        return items
    items = items.explicit()
    return items.take_blocks(covered(items))


def _futures_array(engine: Engine, items: Items, stream: str) -> StreamArray:
    name, catalog = FUTURES_PREFIX + stream, engine.catalog
    banks, index = bank_keys(engine, stream)[items.key], engine.index(name)
    if len(keys := items.key[banks < 0]):
        raise UnknownStreamError(
            f"no bank of {stream!r} futures applies to the render {engine.sample_ids[keys[0]]}; "
            f"narrow the selection with having({name!r})"
        )
    if len(keys := items.key[index.form[banks] < 0] if index.forms else items.key):
        raise NotFetchedError(
            f"the {stream!r} futures of clip {engine.sample_ids[keys[0]]} are not in the lake; "
            f"use sel.fetch(references=True), or `cliplake fetch {catalog.store.location} "
            "selection.jsonl --mode oracle --references`"
        )
    bank_ids = catalog.read("banks")["id"]
    return _stream_array(name, index, replace(items, key=banks), bank_ids)


def item_labels(items: Items) -> pl.Series:
    """What tells apart the items of one clip, in `placements`."""
    if items.kind == "clips":
        return pl.repeat("", len(items), eager=True).alias("item")
    items = items.explicit()
    parts = pl.DataFrame({"start": items.start, "step": items.step, "count": items.count})
    return parts.select(item=pl.concat_str(pl.all(), separator=":")).to_series()


def _item_placements(engine: Engine, items: Items, stream: str) -> pl.DataFrame:
    wanted = pl.DataFrame({"key": items.explicit().key}).cast(pl.Int32)
    stored = engine.catalog.scan("placements").filter(stream=stream)
    return wanted.with_columns(item_labels(items)).join(
        stored.select("key", "item", *LOCATION_COLUMNS).collect(),
        on=["key", "item"],
        how="left",
        maintain_order="left",
    )


def _per_item_array(engine: Engine, items: Items, stream: str) -> StreamArray:
    placements = _item_placements(engine, items, stream)
    if len(keys := placements.filter(pl.col("array").is_null())["key"]):
        raise UnknownStreamError(
            f"{stream!r} was stored for other ranges or frames than those selected of clip "
            f"{engine.sample_ids[keys[0]]}; select the same items, or use having({stream!r})"
        )
    slots = np.arange(len(placements))
    index = build_index(engine.catalog, stream, placements.with_columns(key=slots), len(slots))
    names = engine.sample_ids.take(placements["key"].to_numpy())
    return _stream_array(stream, index, Items.whole_clips(slots, index.rows), names)


def _pad_index(engine: Engine) -> StreamIndex:
    zeros = np.zeros(len(engine.sample_ids), np.int32)
    reader, forms = ZarrReader(engine.catalog.store, []), (Form(np.dtype(bool), (0,)),)
    return StreamIndex(
        IS_PAD,
        reader,
        StreamRecord(origin=IS_PAD, timed=True),
        1,
        forms,
        zeros,
        zeros,
        *[zeros.astype(np.int64)] * 2,
    )


def _stream_array(name: str, index: StreamIndex, items: Items, names: Any) -> StreamArray:
    by_frame = index.timed and items.kind != "clips"
    forms = index.forms or (Form(np.dtype(np.uint8), ()),)
    form = index.form[items.key] if len(forms) > 1 else np.zeros(1, int)
    # Items of one count and form share a view. Where all do, only the first is looked at.
    count = items.count if by_frame else np.zeros(1, int)
    count = count[:1] if count.strides == (0,) else count
    if not len(items.key):
        form, count = np.arange(len(forms)), repeated(0, len(forms))
    if by_frame:  # clips' lengths then make no difference
        alike = {(dtype, shape[1:]): number for number, (dtype, shape) in enumerate(forms)}
        form = np.array([alike[dtype, shape[1:]] for dtype, shape in forms])[form]
    traits = count * len(forms) + form
    distinct, numbers = traits[:1], None
    if traits.min() != traits.max():
        distinct, numbers = np.unique(traits, return_inverse=True)
    views = {}
    for number, trait in enumerate(distinct.tolist()):
        dtype, shape = forms[trait % len(forms)]
        shape = (trait // len(forms), *shape[1:]) if by_frame else shape
        axes: list[Positions] = [range(size) for size in shape]
        if by_frame and items.kind == "frames":
            axes[0] = 0
        views[number] = View(dtype, shape, tuple(axes))
    ranks = {len(view.full_shape): number for number, view in views.items()}
    if len(ranks) > 1 and numbers is not None and len(items):
        first, second = (
            f"clip {names[int(items.key[np.argmax(numbers == n)])]} has {views[n].full_shape}"
            for n in list(ranks.values())[:2]
        )
        raise ShapeError(f"{name!r} differs in rank: {first}, but {second}; select one kind")
    views = {number: view for number, view in views.items() if len(view.axes) == max(ranks)}
    row_axes = min(max(ranks), index.row_axes)
    stream = StreamItems(name, index, items, names, row_axes, numbers)
    return StreamArray(stream, range(len(items)), views)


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
    if len(absent) or not len(waiting):
        example = f", such as {str(engine.sample_ids[absent[0]])!r}," if len(absent) else ""
        raise UnknownStreamError(
            f"{len(absent):,} of the selected clips{example} have no {stream!r}, or its file is "
            f"missing (see `assets`); narrow the selection with having({stream!r})"
        )
    keys = keys if len(keys) else waiting
    doubt = "" if stream in names else f", if the files {sorted(origins)} hold such a stream at all"
    raise NotFetchedError(
        f"{stream!r} is not fetched for {len(keys):,} clips, such as "
        f"{str(engine.sample_ids[keys[0]])!r}{doubt}; use sel = sel.fetch([{stream!r}]), or export "
        f"the selection and run `cliplake fetch {engine.catalog.store.location} selection.jsonl`"
    )
