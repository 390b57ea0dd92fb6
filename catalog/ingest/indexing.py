"""The first half of an ingest: list a source's clips, and where their arrays are."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.ingest.asset_finder import AssetFinder
from cliplake.catalog.ingest.banks import (
    bank_origin,
    key_banks,
    link_banks,
    read_banks,
    with_bank_fields,
)
from cliplake.catalog.ingest.from_lake.assets import with_lake_assets
from cliplake.catalog.ingest.from_lake.listing import listed_clips
from cliplake.catalog.ingest.from_lake.opening import SourceLake
from cliplake.catalog.ingest.merging import merge_clips, own_clips, with_prefix
from cliplake.catalog.ingest.recipe_edits import changes_streams
from cliplake.catalog.ingest.stream_records import with_main_streams
from cliplake.catalog.recipe import FUTURES_PREFIX, Recipe
from cliplake.catalog.sources.expressions import core_expression, map_clips, map_listed_rows
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.layouts import read_source
from cliplake.catalog.sources.records import Records
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.dropping import count_unfetched
from cliplake.catalog.tables.frames import without_clips
from cliplake.catalog.tables.schemas import CORE_COLUMNS, SOURCES, has_key, is_from, rows_of_clips
from cliplake.catalog.tables.snapshot import Source
from cliplake.catalog.tasks import ahead
from cliplake.errors import RecipeError


@dataclass(frozen=True)
class ListedSource:
    """What a source's records say, before any lake is touched."""

    files: Files
    recipe: Recipe
    records: Records
    clips: pa.Table
    banks: list[Records]


def list_source(files: Files, recipe: Recipe) -> ListedSource:
    if isinstance(files, SourceLake):
        clips = listed_clips(files.catalog)
        return ListedSource(files, recipe, Records(clips, str), clips, [])
    for name in recipe.streams:
        if name.startswith(FUTURES_PREFIX) or name == "is_pad":
            raise RecipeError(f"recipe [streams]: the name {name!r} is reserved; choose another")
    records = read_source(files, recipe)
    banks = [read_banks(files, futures) for futures in recipe.futures]
    return ListedSource(files, recipe, records, map_clips(records, recipe), banks)


@dataclass(frozen=True)
class Indexed:
    catalog: Catalog
    lost: pl.DataFrame  # the rows of `own_clips` that are no longer listed
    changed: pl.DataFrame  # the `key` of each clip whose fields differ, and the `column`


def index(base: Catalog, name: str, listing: ListedSource, *, require_files: bool) -> Indexed:
    """Add a source's listing to a catalog. Clips that it no longer lists stay in the lake."""
    recipe, records = listing.recipe, listing.records
    before = base.snapshot.sources.get(name, Source(recipe=recipe)).recipe
    catalog = base.with_source(
        name,
        location=listing.files.location,
        revision=listing.files.revision,
        recipe=recipe,
        notes=records.notes,
        lists_lengths=core_expression(recipe, records.table, "n_frames") is not None,
        has_families=core_expression(recipe, records.table, "family_id") is not None,
    )
    if not isinstance(listing.files, SourceLake):
        _require_no_added_stream(catalog, name)
    clips = with_prefix(listing.clips, name)
    merged = merge_clips(catalog, name, clips, may_differ=_may_differ(before, recipe))
    catalog = with_main_streams(merged.catalog, name)
    owners = pl.DataFrame({"key": merged.keys, "id": pl.Series(clips["sample_id"])})
    kept = owners.drop_nulls().rename({"id": "sample_id"})
    lost = own_clips(base, name)
    if len(lost):  # a first ingest is spared a hash table of all its ids
        lost = lost.join(owners, left_on="sample_id", right_on="id", how="anti")
    if isinstance(listing.files, SourceLake):
        catalog = with_lake_assets(catalog, name, listing.files.catalog, kept)
    else:
        catalog = _with_listed_rows(catalog, listing, before, clips["sample_id"], kept)
        catalog = _with_assets(catalog, name, listing, owners, require_files=require_files)
    return Indexed(count_unfetched(catalog), lost.sort("key"), merged.changed)


def _require_no_added_stream(catalog: Catalog, source_name: str) -> None:
    listed = catalog.snapshot.sources[source_name].kept_recipe.streams
    for name, record in catalog.snapshot.streams.items():
        if record.derived and name in listed:
            raise RecipeError(
                f"recipe [streams.{name}]: the lake has another stream of that name, added to "
                "it; rename this one, or drop that one"
            )


def _with_listed_rows(
    catalog: Catalog,
    listing: ListedSource,
    before: Recipe,
    ids: pa.ChunkedArray,
    kept: pl.DataFrame,
) -> Catalog:
    """Store the `objects` and `events` that the records list, for the clips that are kept."""
    for table in ("objects", "events"):
        if (sql := getattr(listing.recipe.clips, table)) is not None:
            parts = map_listed_rows(listing.records.table, ids, table, sql)
            if len(kept) < len(ids):
                kept_ids = kept["sample_id"].to_arrow()
                parts = (part.filter(pc.is_in(part["sample_id"], kept_ids)) for part in parts)
            catalog = catalog.with_own_file(table, parts, rows_of_clips(table, kept))
        elif getattr(before.clips, table) is not None:
            catalog = without_clips(catalog, table, kept)
    return catalog


def _with_assets(
    catalog: Catalog, name: str, listing: ListedSource, owners: pl.DataFrame, *, require_files: bool
) -> Catalog:
    """Store where the source keeps its clips' and banks' arrays, and link the banks."""
    recipe, records = listing.recipe, listing.records
    finder = AssetFinder(listing.files, recipe.asset_index, require_files=require_files)
    streams = catalog.snapshot.sources[name].kept_recipe.streams
    wanted = [(records, owners, origin, stream) for origin, stream in streams.items()]
    for kind, (futures, banks) in enumerate(zip(recipe.futures, listing.banks, strict=True)):
        catalog, bank_owners = key_banks(catalog, kind, futures, banks, name)
        held = [pl.lit(None, pl.String)]
        for stream_name, stream in futures.streams.items():
            origin = bank_origin(kind, stream_name)
            wanted.append((banks, bank_owners, origin, stream))
            holders = pl.concat(finder.find(banks, bank_owners, origin, stream))["key"]
            held.append(pl.when(has_key(holders)).then(pl.lit(stream_name)))
        bank_owners = bank_owners.with_columns(streams=pl.concat_list(held).list.drop_nulls())
        catalog = with_bank_fields(catalog, name, kind, banks, bank_owners)
    catalog, source = link_banks(catalog, name), catalog.snapshot.sources[name]
    rows: Iterator[pl.DataFrame] = (part for one in wanted for part in finder.find(*one))
    if recipe.asset_index:  # looking paths up then takes about as long as writing them
        rows = ahead(rows)
    parts = (part.to_arrow() for part in chain([pl.DataFrame(schema=SOURCES)], rows))
    return catalog.with_own_file("sources", parts, is_from(source))


def _may_differ(before: Recipe, after: Recipe) -> set[str]:
    """The columns that an edit of the recipe may have changed."""
    names = {"n_frames"} if changes_streams(before, after) else set()
    if (before.clips, before.fps) != (after.clips, after.fps):
        names |= {*CORE_COLUMNS, *before.clips.columns, *after.clips.columns} - {"n_frames"}
    return names
