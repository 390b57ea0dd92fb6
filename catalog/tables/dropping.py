"""Taking clips and streams out of a lake, and giving clips other ids. No array is rewritten."""

from collections.abc import Sequence
from operator import methodcaller

import numpy as np
import polars as pl
from msgspec.structs import replace

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import live_keys, stored_columns, update_rows
from cliplake.catalog.tables.frames import (
    derive_tables,
    lists_rows,
    outlasting_keys,
    placed_keys,
    without_clips,
)
from cliplake.catalog.tables.groups import following_drop
from cliplake.catalog.tables.schemas import (
    DROPPED,
    EDITS,
    FRAME_VALUES,
    IS_CLIP,
    Keys,
    has_key,
    is_from,
    rows_of_clips,
)
from cliplake.errors import UnknownStreamError, UsageError


def drop_clips(catalog: Catalog, keys: Keys, *, is_lost: bool = False) -> Catalog:
    """Hide clips. Their rows stay in the tables until they are purged."""
    if not len(keys := np.intersect1d(keys, live_keys(catalog))):
        return catalog
    waiting = dict(catalog.snapshot.unfetched)
    if waiting:
        own = catalog.unfetched(IS_CLIP & has_key(keys)).group_by("origin").len().collect()
        waiting |= {origin: waiting[origin] - count for origin, count in own.iter_rows()}
    catalog = _uncounted(catalog, keys).changed(unfetched={o: n for o, n in waiting.items() if n})
    rows = _named(catalog, keys).with_columns(
        snapshot=catalog.snapshot.number, is_lost=is_lost, is_purged=False
    )
    return following_drop(catalog.appended("dropped", [rows.cast(DROPPED).to_arrow()]), keys)


def purge_clips(catalog: Catalog, keys: Keys | None = None) -> Catalog:
    """Remove the rows of these dropped clips, or of all, from every table but `clips`."""
    is_wanted = ~pl.col("is_purged") if keys is None else ~pl.col("is_purged") & has_key(keys)
    if (clips := catalog.dropped().filter(is_wanted)).is_empty():
        return catalog
    for table in catalog.snapshot.tables:
        catalog = without_clips(catalog, table, clips)
    is_purged = pl.col("is_purged") | is_wanted
    return catalog.rewritten(
        "dropped", is_wanted, lambda rows: rows.with_columns(is_purged=is_purged)
    )


def free_ids(catalog: Catalog, sample_ids: pl.Series) -> Catalog:
    """Take these ids from any dropped clips that have them. A key is never used again."""
    holders = catalog.dropped().filter(pl.col("sample_id").is_in(sample_ids.implode()))
    keys = holders["key"].sort().to_numpy()
    if not len(keys):
        return catalog
    return update_rows(
        purge_clips(catalog, keys), pl.DataFrame({"key": keys, "sample_id": hidden_ids(keys)})
    )


def hidden_ids(keys: Keys) -> pl.Series:
    return "(dropped " + pl.Series(keys).cast(pl.String) + ")"


def rename_clips(catalog: Catalog, keys: Keys, sample_ids: pl.Series) -> Catalog:
    """Give clips, by rising key, ids that no clip has."""
    catalog, clips = free_ids(catalog, sample_ids), _named(catalog, keys)
    for table in catalog.snapshot.tables:
        is_affected = has_key(keys) if table == "dropped" else rows_of_clips(table, clips)
        if is_affected is not None and not table.startswith(EDITS):
            old = pl.col("id" if table in ("sources", "placements") else "sample_id")
            new = pl.when(is_affected).then(old.replace(clips["sample_id"], sample_ids))
            catalog = catalog.rewritten(
                table, is_affected, methodcaller("with_columns", new.otherwise(old))
            )
    return update_rows(catalog, clips.with_columns(sample_id=sample_ids))


def forget_arrays(catalog: Catalog, keys: Keys) -> Catalog:
    """Leave these clips as if none of their arrays had been fetched or added."""
    catalog, clips = _uncounted(catalog, keys), _named(catalog, keys)
    for table in ("placements", "frames", *catalog.tables_under(FRAME_VALUES)):
        catalog = without_clips(catalog, table, clips)
    for table in ("objects", "events"):
        catalog = without_clips(catalog, table, clips.filter(~lists_rows(catalog.snapshot, table)))
    unknown = {"n_frames": pl.lit(None, pl.Int64), "digest": pl.lit(None, pl.String)}
    return update_rows(catalog, clips.select("key", **unknown))


def drop_streams(catalog: Catalog, names: Sequence[str]) -> Catalog:
    """A source's stream stays away: its placements remain, with no array, to say so."""
    snapshot = catalog.snapshot
    for name in names:
        if name not in snapshot.streams and name not in snapshot.recipe.streams:
            known = ", ".join(dict.fromkeys([*snapshot.streams, *snapshot.recipe.streams]))
            raise UnknownStreamError(f"unknown stream {name!r}; the lake has: {known}")
        if name.startswith(FUTURES_PREFIX):
            raise UsageError(f"{name!r} is a bank's stream; remove it from the recipe, and ingest")
    for name, record in snapshot.streams.items():
        if record.timestamps in names and name not in names:
            raise UsageError(
                f"{record.timestamps!r} holds the times of {name!r}; drop both, or neither"
            )
    records = {name: record for name, record in snapshot.streams.items() if name in names}
    is_dropped = pl.col("stream").is_in(list(records))
    revisited = outlasting_keys(catalog, catalog.scan("placements").filter(is_dropped).collect())
    is_added = pl.col("stream").is_in([name for name in records if records[name].derived])
    emptied = pl.when(~is_dropped).then(pl.col("stream", "array"))
    catalog = catalog.rewritten(
        "placements", is_dropped, lambda rows: rows.remove(is_added).with_columns(emptied)
    )
    for name, source in snapshot.sources.items():
        fed = [(f.origin, f.key) for r in records.values() for f in r.feeds if f.source == name]
        recorded = {f.name for r in snapshot.streams.values() for f in r.feeds if f.source == name}
        fed += [(n, "") for n in names if n in source.recipe.streams and n not in recorded]
        whole = pl.col("origin").is_in([origin for origin, key in fed if not key])
        catalog = catalog.without("sources", is_from(source) & whole).with_source(
            name,
            dropped_streams=(*source.dropped_streams, *fed),
            video=tuple(stream for stream in source.video if stream not in names),
            clock=None if source.clock in names else source.clock,
        )
    kept = {name: record for name, record in snapshot.streams.items() if name not in names}
    catalog = count_unfetched(catalog.changed(streams=kept))
    for table in {"objects", "events"} & {record.table for record in records.values()}:
        revisited = live_keys(catalog)
        catalog = without_clips(
            catalog, table, _named(catalog, revisited).filter(~lists_rows(snapshot, table))
        )
    revisited = np.intersect1d(revisited, placed_keys(catalog))
    return derive_tables(catalog, revisited, revisited=revisited)


def count_unfetched(catalog: Catalog) -> Catalog:
    counts = catalog.unfetched().group_by("origin").len().sort("origin").collect()
    return catalog.changed(unfetched=dict(counts.iter_rows()))


def _named(catalog: Catalog, keys: Keys) -> pl.DataFrame:
    ids = stored_columns(catalog, ["sample_id"], keys).to_series()
    return pl.DataFrame({"key": pl.Series(keys, dtype=pl.Int32), "sample_id": ids})


def _uncounted(catalog: Catalog, keys: Keys) -> Catalog:
    """The records, without these clips' arrays in their counts."""
    held = catalog.scan("placements").filter(has_key(keys)).group_by("stream").len().collect()
    streams = dict(catalog.snapshot.streams)
    for name, count in held.drop_nulls().iter_rows():
        if not name.startswith(FUTURES_PREFIX):  # a bank may have the same key as a clip
            streams[name] = replace(streams[name], count=streams[name].count - count)
    return catalog.changed(streams=streams)
