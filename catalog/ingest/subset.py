"""A new lake that holds some clips of another."""

from collections.abc import Collection

import numpy as np
import polars as pl
from msgspec.structs import replace

from cliplake.catalog.ingest.add_arrays import Converted, place, unplaced
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import stored_rows, write_rows
from cliplake.catalog.tables.commit import commit, writing_to
from cliplake.catalog.tables.dropping import count_unfetched
from cliplake.catalog.tables.format_1 import upgraded
from cliplake.catalog.tables.frames import lists_rows
from cliplake.catalog.tables.groups import with_group_tables
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.schemas import EDITS, IS_CLIP, PLACEMENTS, Keys
from cliplake.catalog.tables.snapshot import KeyRanges
from cliplake.messages import progress_bar
from cliplake.storage.any_array import copy_rows
from cliplake.storage.stores.store import Store
from cliplake.storage.write.writer import ArrayWriter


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

    placements = rows_of("placements").filter(~IS_CLIP | pl.col("origin").is_in(list(origins)))
    with writing_to(store):
        converted = _copy_arrays(catalog, placements.sort("key").collect(), store)
        sources = {
            name: replace(source, keys=_renumbered(source.keys, keys))
            for name, source in catalog.snapshot.sources.items()
        }
        subset = Catalog(store, catalog.snapshot).changed(
            number=0, sources=sources, tables={}, tags={}, oldest_kept=1, given_up=()
        )
        subset = write_rows(subset, clips).replaced("sources", rows_of("sources"))
        for table in catalog.tables_under(EDITS):
            subset = subset.replaced(
                table, catalog.scan(table).filter(is_kept).with_columns(new_key)
            )
        subset = with_group_tables(unplaced(subset, converted.placements))
        if links is not None:
            subset = subset.replaced("futures", links.lazy().with_columns(key=new_key))
            subset = subset.replaced("banks", catalog.scan("banks"))
        for table in ("objects", "events"):
            if catalog.files(table):
                listing = pl.DataFrame({"key": keys, "id": clips["sample_id"]}).filter(
                    lists_rows(catalog.snapshot, table)
                )
                is_listed = pl.col("sample_id").is_in(listing["id"].implode())
                subset = subset.replaced(table, catalog.scan(table).filter(is_listed))
        subset = place(count_unfetched(subset), converted, keep_guesses=True)
        return commit(store, lambda _: with_group_tables(upgraded(subset)), "export")


def _renumbered(ranges: KeyRanges, kept: Keys) -> KeyRanges:
    return tuple(
        (int(kept.searchsorted(start)), int(kept.searchsorted(stop))) for start, stop in ranges
    )


def _copy_arrays(catalog: Catalog, placements: pl.DataFrame, store: Store) -> Converted:
    arrays = {a.path: a for a in stored_arrays(catalog, placements["array"].drop_nulls())}
    rows = placements.to_dicts()
    with ArrayWriter(store) as writer, progress_bar(len(rows), "copying", "array") as bar:
        for row in rows:
            if row["array"] is not None:
                array, run = arrays[row["array"]], range(row["start"], row["stop"])
                (new,) = copy_rows(catalog.store, array, [run], writer, row["stream"])
                row.update(array=new.path, start=new.start, stop=new.stop)
            bar.update()
        return Converted(pl.DataFrame(rows, schema=PLACEMENTS), writer.close())
