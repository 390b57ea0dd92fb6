"""Storing latents and rollouts as a stream, beside the clips that they came from."""

from collections.abc import Iterable
from typing import get_args

import msgspec
import polars as pl
from numpy.typing import ArrayLike

from cliplake.catalog.ingest.add_arrays import Converted
from cliplake.catalog.ingest.add_derived import kept_placements, with_stream
from cliplake.catalog.ingest.convert import Receipt
from cliplake.catalog.recipe import Access, Words
from cliplake.catalog.sources.guess.stream_meaning import describe
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import commit, latest_catalog, require_same_lake, writing_to
from cliplake.catalog.tables.stream_record import StreamRecord, common_shape
from cliplake.errors import ShapeError, UsageError
from cliplake.query.arrays.batches import read_batches
from cliplake.query.arrays.lookup import item_labels
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.derived.writing import store_arrays
from cliplake.query.select.items import UNKNOWN
from cliplake.query.select.resolve import describe_item
from cliplake.query.select.selected import Selected
from cliplake.storage.write.writer import ArrayWriter


def add_stream(
    selected: Selected,
    name: str,
    arrays: ArrayLike | Iterable[ArrayLike],
    *,
    access: Access,
    timed: bool | None,
    overwrite: bool,
) -> Catalog:
    store = selected.engine.catalog.store
    require_same_lake(selected.engine.catalog)
    with writing_to(store):
        info, owners = plan_stream(selected, name, access, overwrite=overwrite)
        if isinstance(arrays, StreamArray) and arrays.ndim:
            arrays = (item for _, (batch,) in read_batches([arrays]) for item in batch)
        with ArrayWriter(store) as writer:
            placements = list(store_arrays(writer, name, owners.rows(), arrays, "`arrays`"))
            converted = Converted.from_receipt(Receipt(placements, writer.close()))
        return commit_stream(selected, info, converted, timed, overwrite)


def plan_stream(
    selected: Selected, name: str, access: Access, *, overwrite: bool
) -> tuple[StreamRecord, pl.DataFrame]:
    """The new stream and its owners. Refuses, before any work, what the commit would refuse."""
    engine, items = selected.engine, selected.items.explicit()
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise UsageError(f"a stream's name must be printable text, not {name!r:.80}")
    if access not in get_args(Access):
        raise UsageError(f"access must be one of {get_args(Access)}, not {access!r}")
    if not len(items):
        raise UsageError(f"the selection is empty, so there is nothing to store as {name!r}")
    keys = pl.Series(items.key, dtype=pl.Int32)
    ids = engine.sample_ids.take(items.key)
    owners = pl.DataFrame({"key": keys, "id": ids, "item": item_labels(items)})
    if len(twice := owners.is_duplicated().arg_true()):
        raise UsageError(
            f"the selection has {describe_item(engine, items, twice[0])} twice, and a stream "
            "holds one array an item; select it once, and stack its arrays on a new axis"
        )
    per_item = items.kind != "clips"
    info = StreamRecord(origin=name, timed=False, access=access, derived=True, per_item=per_item)
    kept_placements(latest_catalog(engine.catalog.store), info, owners, overwrite=overwrite)
    return info, owners


def commit_stream(
    selected: Selected,
    info: StreamRecord,
    converted: Converted,
    timed: bool | None,
    overwrite: bool,
) -> Catalog:
    items = selected.items.explicit()
    frames = pl.DataFrame({"key": pl.Series(items.key, dtype=pl.Int32), "frames": items.count})
    rows = frames.with_columns(item_labels(items)).join(converted.placements, on=["key", "item"])
    words = Words(access=info.access, timed=timed)
    if timed is None:
        is_in_doubt = (pl.col("frames") == UNKNOWN) & pl.col("length").is_not_null()
        if len(clips := rows.filter(is_in_doubt)["id"]):
            raise UsageError(
                f"stream {info.origin!r}: the length of clip {clips[0]!r} is unknown, so the "
                "first axis may or may not be time; pass timed=True or timed=False"
            )
        timed = items.kind != "frames" and rows["length"].eq_missing(rows["frames"]).all()
    elif timed:
        is_longer = (pl.col("length") > pl.col("frames")) & (pl.col("frames") != UNKNOWN)
        if len(misfits := rows.filter(is_longer | pl.col("length").is_null())):
            row = misfits.row(0, named=True)
            raise ShapeError(
                f"stream {info.origin!r}, clip {row['id']!r}: an array of shape {row['shape']} "
                f"does not fit {row['frames']} frames; put time first, or pass timed=False"
            )
    shape = common_shape(rows["shape"].unique().to_list())
    record = describe(
        info.origin, words, rows["dtype"].unique().to_list(), shape, looks_timed=bool(timed)
    )
    info = msgspec.structs.replace(record, derived=True, per_item=info.per_item)
    store = selected.engine.catalog.store
    return commit(
        store,
        lambda latest: with_stream(latest, info, converted, overwrite=overwrite),
        f"add stream {info.origin}",
    )
