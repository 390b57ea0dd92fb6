"""A new lake that holds some clips of another."""

from collections.abc import Collection

import numpy as np
import polars as pl
from msgspec.structs import replace

from cliplake.catalog.ingest.add_arrays import place, unplaced
from cliplake.catalog.ingest.from_lake.copying import copy_arrays
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import stored_rows, write_rows
from cliplake.catalog.tables.commit import commit, writing_to
from cliplake.catalog.tables.dropping import count_unfetched
from cliplake.catalog.tables.format_1 import upgraded
from cliplake.catalog.tables.frames import lists_rows
from cliplake.catalog.tables.groups import with_group_tables
from cliplake.catalog.tables.schemas import (
    BANK_FIELDS,
    EDIT_LAYERS,
    IS_CLIP,
    TRACE,
    Keys,
    in_ranges,
)
from cliplake.catalog.tables.snapshot import RECORDED, KeyRanges, Source
from cliplake.storage.stores.store import Store


def write_subset(catalog: Catalog, keys: Keys, origins: Collection[str], store: Store) -> Catalog:
    """Copy these clips' arrays of these streams, and their fetched banks. The rest is unfetched."""
    clips = stored_rows(catalog, keys)
    new_key = pl.col("key").replace_strict(keys, np.arange(len(keys)), default=None).cast(pl.Int32)
    is_kept = pl.col("key").is_in(pl.Series(keys, dtype=pl.Int32).implode())
    links = catalog.scan("futures").filter(is_kept).collect() if catalog.files("futures") else None
    is_kept_bank = False if links is None else pl.col("key").is_in(links["bank_key"].implode())

    def rows_of(table: str) -> pl.LazyFrame:
        rows = catalog.scan(table).filter((IS_CLIP & is_kept) | (~IS_CLIP & is_kept_bank))
        return rows.with_columns(key=pl.when(IS_CLIP).then(new_key).otherwise("key"))

    # A recorded array cannot be fetched later. Its row stays, empty, for its clip's digest.
    is_copied = ~IS_CLIP | pl.col("origin").is_in(list(origins))
    added = [name for name, record in catalog.snapshot.streams.items() if record.derived]
    recorded = catalog.snapshot.sources.get(RECORDED, Source())
    is_recorded = in_ranges(_renumbered(recorded.keys, keys)) & ~pl.col("origin").is_in(added)
    is_trace = pl.col("origin") == TRACE
    placements = rows_of("placements").filter(is_copied | is_recorded | is_trace)
    placements = placements.with_columns(pl.when(is_copied).then(pl.col("stream", "array")))
    with writing_to(store):
        converted = copy_arrays(catalog, placements.collect(), store, None)
        sources = {name: _narrowed(one, keys) for name, one in catalog.snapshot.sources.items()}
        subset = Catalog(store, catalog.snapshot).changed(
            number=0, sources=sources, tables={}, tags={}, oldest_kept=1, given_up=()
        )
        if RECORDED in sources:  # its clips keep their lengths, with or without their video
            left_out = [(name, "") for name in recorded.recipe.streams if name not in origins]
            subset = subset.with_source(RECORDED, dropped_streams=(*left_out,), lists_lengths=True)
        subset = write_rows(subset, clips).replaced("sources", rows_of("sources"))
        for table in catalog.tables_under(EDIT_LAYERS):
            subset = subset.replaced(
                table, catalog.scan(table).filter(is_kept).with_columns(new_key)
            )
        subset = with_group_tables(unplaced(subset, placements.select("stream").collect()))
        if links is not None:
            subset = subset.replaced("futures", links.lazy().with_columns(key=new_key))
            for table in ("banks", *catalog.tables_under(BANK_FIELDS)):
                subset = subset.replaced(table, catalog.scan(table))
        for table in ("objects", "events"):
            if catalog.files(table):
                listing = pl.DataFrame({"key": keys, "id": clips["sample_id"]}).filter(
                    lists_rows(catalog.snapshot, table)
                )
                is_listed = pl.col("sample_id").is_in(listing["id"].implode())
                subset = subset.replaced(table, catalog.scan(table).filter(is_listed))
        subset = place(count_unfetched(subset), converted, keep_guesses=True)
        subset = commit(store, lambda _: with_group_tables(upgraded(subset)), "export")
        store.delete(*converted.receipts)
        return subset


def _narrowed(source: Source, kept: Keys) -> Source:
    boundaries = source.keys_by_observed_frames.items()
    return replace(
        source,
        keys=_renumbered(source.keys, kept),
        keys_by_observed_frames={one: _renumbered(ranges, kept) for one, ranges in boundaries},
    )


def _renumbered(ranges: KeyRanges, kept: Keys) -> KeyRanges:
    return tuple(
        (int(kept.searchsorted(start)), int(kept.searchsorted(stop))) for start, stop in ranges
    )
