"""Taking clips and streams out of a lake, and giving clips other ids. No array is rewritten."""

from collections.abc import Sequence

import polars as pl
from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import live_keys, stored_columns, update_rows
from cliplake.catalog.tables.frames import (
    derive_tables,
    lists_rows,
    outlasting_keys,
    placed_keys,
    without_clips,
)
from cliplake.catalog.tables.groups import following_drop, following_values
from cliplake.catalog.tables.keys import among, distinct, outside
from cliplake.catalog.tables.schemas import (
    DIGEST_KEY,
    DROPPED,
    EDIT_LAYERS,
    EDITS,
    FRAME_VALUES,
    IS_CLIP,
    TRACE,
    Keys,
    has_key,
    is_from,
    rows_of_clips,
)
from cliplake.catalog.tables.snapshot import Snapshot
from cliplake.errors import UnknownStreamError, UsageError


def drop_clips(catalog: Catalog, keys: Keys, *, is_lost: bool = False) -> Catalog:
    """Hide clips. Their rows stay in the tables until they are purged."""
    if not len(keys := among(live_keys(catalog), keys)):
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
    return _with_column(catalog, "dropped", is_wanted, "is_purged", pl.lit(True))


def free_ids(catalog: Catalog, sample_ids: pl.Series) -> Catalog:
    """Take these ids from any dropped clips that have them. A key is never used again."""
    holders = catalog.dropped().filter(pl.col("sample_id").is_in(sample_ids.implode()))
    keys = holders["key"].sort().to_numpy()
    if not len(keys):
        return catalog
    hidden = pl.DataFrame({"key": keys, "sample_id": hidden_ids(keys)})
    return update_rows(purge_clips(catalog, keys), hidden)


def hidden_ids(keys: Keys) -> pl.Series:
    return "(dropped " + pl.Series(keys).cast(pl.String) + ")"


def rename_clips(catalog: Catalog, keys: Keys, sample_ids: pl.Series) -> Catalog:
    """Give clips, by rising key, ids that no clip has."""
    catalog, clips = free_ids(catalog, sample_ids), _named(catalog, keys)
    new_id = pl.col("key").replace_strict(clips["key"], sample_ids, default=pl.col("sample_id"))
    catalog = _with_column(catalog, "dropped", has_key(keys), "sample_id", new_id)
    for table in catalog.snapshot.tables:
        is_affected = rows_of_clips(table, clips)
        if is_affected is not None and not table.startswith(EDIT_LAYERS):  # edits go by key alone
            name = "id" if table in ("sources", "placements") else "sample_id"
            new_id = pl.col(name).replace(clips["sample_id"], sample_ids)
            catalog = _with_column(catalog, table, is_affected, name, new_id)
    return update_rows(catalog, clips.with_columns(sample_id=sample_ids))


def forget_arrays(catalog: Catalog, keys: Keys) -> Catalog:
    """Leave these clips as if none of their arrays had been fetched or added."""
    catalog, clips = _uncounted(catalog, keys), _named(catalog, keys)
    fetched = [n for n in catalog.snapshot.fetched_columns.values() if catalog.files(EDITS + n)]
    from_arrays = [*catalog.tables_under(FRAME_VALUES), *(EDITS + name for name in fetched)]
    for table in ("placements", "frames", *from_arrays):
        catalog = without_clips(catalog, table, clips)
    for table in ("objects", "events"):
        catalog = without_clips(catalog, table, clips.filter(~lists_rows(catalog.snapshot, table)))
    unknown = {"n_frames": pl.lit(None, pl.Int64), "digest": pl.lit(None, pl.String)}
    catalog = update_rows(catalog, clips.select("key", **unknown))
    return following_values(catalog, keys, ["n_frames", *fetched])


def drop_streams(catalog: Catalog, names: Sequence[str]) -> Catalog:
    """Take streams out of the lake. A source remembers its own, so that they stay away."""
    snapshot, names = catalog.snapshot, _droppable(catalog.snapshot, names)
    is_dropped = pl.col("stream").is_in(list(names))
    held = catalog.scan("placements").filter(is_dropped).collect()
    revisited = outlasting_keys(catalog, held)

    for source_name in snapshot.sources:
        catalog = _without_source_streams(catalog, source_name, names)
    added = [name for name in names if name in snapshot.streams and snapshot.streams[name].derived]
    catalog = catalog.without("placements", pl.col("stream").is_in(added))
    # The rest were found in files of several streams. Their rows stay, as those count as fetched.
    emptied = pl.when(~is_dropped).then(pl.col("stream", "array"))
    catalog = catalog.rewritten("placements", is_dropped, lambda rows: rows.with_columns(emptied))
    kept = {name: record for name, record in snapshot.streams.items() if name not in names}
    catalog = count_unfetched(catalog.changed(streams=kept))

    for table in ("objects", "events"):
        if any(
            record.table == table and name in names for name, record in snapshot.streams.items()
        ):
            revisited = live_keys(catalog)
            from_arrays = _named(catalog, revisited).filter(~lists_rows(snapshot, table))
            catalog = without_clips(catalog, table, from_arrays)
    # A clip has rows of `frames` only for as long as it has a placement.
    placed = placed_keys(catalog)
    emptied_clips = _named(catalog, outside(distinct(held["key"].to_numpy()), placed))
    catalog, revisited = without_clips(catalog, "frames", emptied_clips), among(revisited, placed)
    return derive_tables(catalog, revisited, revisited=revisited)


def _droppable(snapshot: Snapshot, given: Sequence[str]) -> list[str]:
    """The names, checked. One that stands for a file of several streams brings those along."""
    specs = snapshot.recipe.streams
    for name in given:
        if name not in snapshot.streams and name not in specs:
            known = ", ".join(dict.fromkeys([*snapshot.streams, *specs]))
            raise UnknownStreamError(f"unknown stream {name!r}; the lake has: {known}")
        if name.startswith(FUTURES_PREFIX):
            raise UsageError(f"{name!r} is a bank's stream; remove it from the recipe, and ingest")
    files = {n for n in given if n not in snapshot.streams and specs[n].key == EVERY_KEY}
    names = [*given, *(n for n, record in snapshot.streams.items() if record.origins <= files)]
    for name, record in snapshot.streams.items():
        if record.timestamps in names and name not in names:
            raise UsageError(
                f"{record.timestamps!r} holds the times of {name!r}; drop both, or neither"
            )
    return list(dict.fromkeys(names))


def _without_source_streams(catalog: Catalog, source_name: str, names: list[str]) -> Catalog:
    streams, source = catalog.snapshot.streams, catalog.snapshot.sources[source_name]
    feeds = {
        name: feed
        for name, record in streams.items()
        for feed in record.feeds
        if feed.source == source_name
    }
    dropped = [(feeds[name].origin, feeds[name].key) for name in names if name in feeds]
    # What the recipe lists has no feed until it is fetched.
    unfed = source.kept_recipe.streams.keys() - {feed.name for feed in feeds.values()}
    dropped += [(name, "") for name in names if name in unfed]
    # The times of a video may be dropped after it, and are then the last of its file.
    gone = {*source.dropped_streams, *dropped}
    whole = [origin for origin, _ in dropped if (origin, "") in gone]
    is_gone = is_from(source) & pl.col("origin").is_in(whole)
    # A video's times come from its file, and stay when it goes.
    is_kept = pl.col("stream").is_in([name for name in feeds if name not in names]).fill_null(False)
    catalog = catalog.without("sources", is_gone)
    catalog = _without_placements(catalog, is_gone & ~is_kept)
    return catalog.with_source(
        source_name,
        dropped_streams=(*source.dropped_streams, *dropped),
        video=tuple(stream for stream in source.video if stream not in names),
        clock=None if source.clock in names else source.clock,
    )


def _without_placements(catalog: Catalog, is_gone: pl.Expr) -> Catalog:
    """A clip with a digest keeps them, empty, so that it gets the same when it is placed again."""
    if not catalog.files("placements"):
        return catalog
    added = [name for name, record in catalog.snapshot.streams.items() if record.derived]
    is_trace = pl.col("origin") == TRACE
    others = catalog.scan("placements").filter(
        IS_CLIP, ~is_gone, ~is_trace, ~pl.col("origin").is_in(added)
    )
    complete = stored_columns(catalog, ["digest"]).to_series().is_not_null().arg_true()
    keys = among(complete.to_numpy(), others.select("key").collect()["key"].to_numpy())
    catalog = catalog.without("placements", (is_gone | is_trace) & ~has_key(keys))
    return catalog.rewritten(
        "placements",
        is_gone,
        lambda rows: rows.with_columns(
            pl.when(~is_gone).then(pl.col("stream", "array")),
            origin=pl.when(is_gone).then(pl.lit(TRACE)).otherwise("origin"),
            source_key=pl.when(is_gone).then(DIGEST_KEY).otherwise("source_key"),
        ),
    )


def count_unfetched(catalog: Catalog) -> Catalog:
    counts = catalog.unfetched().group_by("origin").len().sort("origin").collect()
    return catalog.changed(unfetched=dict(counts.iter_rows()))


def _with_column(
    catalog: Catalog, table: str, is_affected: pl.Expr, name: str, value: pl.Expr
) -> Catalog:
    column = pl.when(is_affected).then(value).otherwise(name).alias(name)
    return catalog.rewritten(table, is_affected, lambda rows: rows.with_columns(column))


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
