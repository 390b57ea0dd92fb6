"""Rebuilding a lake's lists of clips, banks and source files, under the keys that they had."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.catalog.ingest.from_lake.opening import reopen_source
from cliplake.catalog.ingest.indexing import ListedSource, index, list_source
from cliplake.catalog.ingest.merging import fit_columns, with_cells, with_prefix
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import stored_rows, write_rows
from cliplake.catalog.tables.commit import open_catalog
from cliplake.catalog.tables.keys import keys_in
from cliplake.catalog.tables.schemas import IS_CLIP, Keys, in_ranges
from cliplake.catalog.tables.snapshot import RECORDED, Source
from cliplake.catalog.tables.stacking import stacked
from cliplake.catalog.upkeep.needed_files import earlier_kept
from cliplake.errors import DamageError, SourceError

Listings = dict[str, ListedSource]
LISTS = ("clips", "sources", "banks", "futures")


class UniqueTableError(Exception):
    """A damaged table holds something that exists nowhere else."""

    def __init__(self, table: str, content: str) -> None:
        self.table, self.content = table, content


@contextmanager
def listed_sources(sources: Mapping[str, Source]) -> Iterator[Listings]:
    with ExitStack() as stack:
        yield {
            name: list_source(stack.enter_context(reopen_source(source)), source.recipe)
            for name, source in sources.items()
            if name != RECORDED
        }


def with_keys(old: Catalog, catalog: Catalog, hurt: Collection[str], listings: Listings) -> Catalog:
    """`clips` and `banks`, whose rows are the keys. `catalog` is `old` less its damaged files."""
    if "clips" in hurt:
        catalog = write_rows(catalog, _clips(old, catalog, listings))
    return _with_banks(catalog, old.row_count("banks")) if "banks" in hurt else catalog


def indexed_again(catalog: Catalog, listings: Listings) -> Catalog:
    for name, listing in listings.items():
        indexed = index(catalog, name, listing, require_files=False)
        if len(indexed.changed):
            raise SourceError(
                f"{listing.files.location} has changed since it was ingested, so nothing was "
                "repaired; restore the source, or the lake's files from a copy"
            )
        catalog = indexed.catalog
    return catalog


def _owners(catalog: Catalog) -> pl.DataFrame:
    """The `key` and `id` of clips and banks, with an `origin`, as the intact tables have them."""
    tables = [catalog.scan_stored(table) for table in ("sources", "placements")]
    return pl.concat(table.select("key", "id", "origin") for table in tables).unique().collect()


def _with_banks(catalog: Catalog, count: int) -> Catalog:
    kind = pl.col("origin").str.split("/").list.get(1).cast(pl.Int32)
    banks = _owners(catalog).filter(~IS_CLIP).unique("key").sort("key").select("id", kind=kind)
    if len(banks) != count:
        raise UniqueTableError("banks", "the order of its banks")
    return catalog.replaced("banks", [banks.to_arrow()])


def _clips(old: Catalog, catalog: Catalog, listings: Listings) -> pa.Table:
    """Every row: from intact parts, from the sources, or else from earlier snapshots."""
    if old.snapshot.needs_upgrade and old.snapshot.added_columns:
        raise UniqueTableError("clips", "added columns")
    is_lost = np.repeat(
        [file not in catalog.files("clips") for file in old.files("clips")],
        [file.rows for file in old.files("clips")],
    )
    parts: list[tuple[Keys, pa.Table]] = []
    if not is_lost.all():
        parts.append((np.flatnonzero(~is_lost), catalog.read("clips")))
    for keys, rows in _listed_rows(catalog, listings, np.flatnonzero(is_lost)):
        parts.append((keys, rows))
        is_lost[keys] = False
    for keys, rows in _earlier_rows(old, np.flatnonzero(is_lost)):
        dropped = set(old.snapshot.dropped_columns) & set(rows.column_names)
        parts.append((keys, rows.drop_columns(list(dropped))))
        is_lost[keys] = False
    if is_lost.any():
        raise UniqueTableError(
            "clips", f"the columns of {is_lost.sum():,} clips that no source lists"
        )
    order = np.argsort(np.concatenate([keys for keys, _ in parts]))
    return with_cells(catalog, stacked([rows for _, rows in parts]).take(order))


def _listed_rows(
    catalog: Catalog, listings: Listings, lost: Keys
) -> Iterator[tuple[Keys, pa.Table]]:
    dropped = catalog.dropped().select("key", id="sample_id")
    owners = pl.concat([_owners(catalog).filter(IS_CLIP).select("key", "id"), dropped]).unique(
        "key"
    )
    for name, listing in listings.items():
        clips = fit_columns(catalog, name, with_prefix(listing.clips, name))[1]
        listed = pl.DataFrame({"id": pl.Series(clips["sample_id"])}).with_row_index("row")
        ranges = catalog.snapshot.sources[name].keys
        keys = pl.DataFrame({"key": keys_in(ranges)}, schema={"key": pl.Int32})
        found = owners.filter(in_ranges(ranges)).join(listed, on="id").select("key", "row")
        # Clips that no other table names took their keys in the order of the list.
        keys, rest = (
            keys.join(owners, on="key", how="anti"),
            listed.join(owners, on="id", how="anti"),
        )
        if len(keys) == len(rest):
            found = pl.concat([found, keys.sort("key").with_columns(rest["row"].sort())])
        found = found.filter(pl.col("key").is_in(pl.Series(lost, dtype=pl.Int32).implode()))
        yield found["key"].to_numpy(), clips.take(found["row"].to_numpy())


def _earlier_rows(old: Catalog, lost: Keys) -> Iterator[tuple[Keys, pa.Table]]:
    """The rows that the latest snapshot with an intact copy of them has. Edits lie elsewhere."""
    for number in earlier_kept(old) if len(lost) else ():
        with suppress(DamageError):
            earlier = open_catalog(old.store, number)
            if len(keys := lost[lost < earlier.row_count("clips")]):
                yield keys, stored_rows(earlier, keys)
            return
