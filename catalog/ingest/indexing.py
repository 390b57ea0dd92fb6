"""The first half of an ingest: list a source's clips, and where their arrays are."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.ingest.asset_finder import AssetFinder
from cliplake.catalog.ingest.banks import (
    bank_origin,
    key_banks,
    link_banks,
    read_banks,
    require_one_bank,
)
from cliplake.catalog.recipe import FUTURES_PREFIX, Recipe, Stream
from cliplake.catalog.sources.expressions import core_expression, map_clips, map_listed_rows
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.layouts import layout_named
from cliplake.catalog.sources.records import Records
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import holds_clips, merge_clips, write_clips
from cliplake.catalog.tables.schemas import SOURCES
from cliplake.errors import RecipeError, SourceError


@dataclass(frozen=True)
class ListedSource:
    """What a source's records say, before any lake is touched."""

    files: Files
    recipe: Recipe
    records: Records
    clips: pa.Table
    banks: list[Records]


def list_source(files: Files, recipe: Recipe) -> ListedSource:
    for name in recipe.streams:
        if name.startswith(FUTURES_PREFIX) or name == "is_pad":
            raise RecipeError(f"recipe [streams]: the name {name!r} is reserved; choose another")
    records = layout_named(recipe.layout).records(files, recipe)
    banks = [read_banks(files, futures) for futures in recipe.futures]
    return ListedSource(files, recipe, records, map_clips(records, recipe), banks)


def index(base: Catalog, listing: ListedSource, *, require_files: bool) -> Catalog:
    """Add the listing to a catalog. Clips that the source no longer lists stay in the lake."""
    recipe, records = listing.recipe, listing.records
    listed_ids = listing.clips["sample_id"]
    _require_same_source(base, listing)
    for name, info in base.snapshot.streams.items():
        if name in recipe.streams and (info.derived or info.origin != name):
            other = "added to it" if info.derived else f"read through [streams.{info.origin}]"
            raise RecipeError(
                f"recipe [streams.{name}]: the lake has another stream of that name, {other}; "
                "rename this one, or ingest into a new lake"
            )
    clips = merge_clips(base, listing.clips, recipe)
    keys = pc.index_in(listed_ids, clips["sample_id"].combine_chunks())
    owners = pl.DataFrame({"key": pl.Series(keys), "id": pl.Series(listed_ids)})
    catalog = base.changed(
        source=listing.files.location,
        revision=listing.files.revision,
        recipe=recipe,
        notes=records.notes,
        lists_lengths=core_expression(recipe, records.table, "n_frames") is not None,
        has_families=core_expression(recipe, records.table, "family_id") is not None,
    )
    if not (recipe == base.snapshot.recipe and holds_clips(base, clips)):
        catalog = write_clips(catalog, clips)

    for name, sql in (("objects", recipe.clips.objects), ("events", recipe.clips.events)):
        if sql is not None:
            catalog = catalog.replaced(name, map_listed_rows(records.table, listed_ids, name, sql))
            if base.files(name) and len(clips) > len(owners):
                gone = base.scan(name).filter(~pl.col("sample_id").is_in(owners["id"].implode()))
                rows = pl.concat([gone, catalog.scan(name)], how="diagonal_relaxed")
                catalog = catalog.replaced(name, rows)

    finder = AssetFinder(listing.files, recipe.asset_index, require_files=require_files)
    wanted = [(records, owners, name, stream) for name, stream in recipe.streams.items()]
    links = []
    for kind, (futures, banks) in enumerate(zip(recipe.futures, listing.banks, strict=True)):
        catalog, bank_owners = key_banks(catalog, kind, futures, banks)
        pairs = link_banks(clips, futures, banks, bank_owners)
        for name, stream in futures.streams.items():
            origin = bank_origin(kind, name)
            wanted.append((banks, bank_owners, origin, stream))
            holders = pl.concat(finder.find(banks, bank_owners, origin, stream))["key"].implode()
            held = pairs.filter(pl.col("bank_key").is_in(holders))
            links.append(held.with_columns(origin=pl.lit(origin), stream=pl.lit(name)))
    if links:
        linked = pl.concat(links).sort("key", "stream", "bank_key")
        require_one_bank(linked)
        catalog = catalog.replaced("futures", [linked.to_arrow()])
    else:
        catalog = catalog.with_files("futures", [])
    return count_unfetched(catalog.replaced("sources", _source_rows(finder, wanted)))


def count_unfetched(catalog: Catalog) -> Catalog:
    counts = catalog.unfetched().group_by("origin").len().sort("origin").collect()
    return catalog.changed(unfetched=dict(counts.iter_rows()))


def _source_rows(
    finder: AssetFinder, wanted: list[tuple[Records, pl.DataFrame, str, Stream]]
) -> Iterator[pa.Table]:
    yield pl.DataFrame(schema=SOURCES).to_arrow()
    for arguments in wanted:
        yield from (rows.to_arrow() for rows in finder.find(*arguments))


def _require_same_source(base: Catalog, listing: ListedSource) -> None:
    if not base.files("clips"):
        return
    known = base.read("clips", ["sample_id"])[0]
    gone = known.filter(pc.invert(pc.is_in(known, listing.clips["sample_id"].combine_chunks())))
    before, after = base.snapshot.recipe.clips, listing.recipe.clips
    is_same = (base.snapshot.source, before.sample_id) == (listing.files.location, after.sample_id)
    if len(gone) and not is_same:
        raise SourceError(
            f"{base.store.location} was made from {base.snapshot.source}, and holds {len(gone)} "
            f"clips that {listing.files.location} does not list under the same id, such as "
            f"{gone[0].as_py()!r}; a lake has one source, so ingest into a new lake"
        )
