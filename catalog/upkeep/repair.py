"""`verify --repair`: a new snapshot from what is whole, and from the source for what is not."""

import logging
from collections.abc import Collection
from concurrent.futures import Executor
from contextlib import ExitStack

import polars as pl

from cliplake.catalog.ingest.add_arrays import Converted, place, unplaced
from cliplake.catalog.ingest.indexing import ListedSource, index, list_source
from cliplake.catalog.ingest.ingesting import sources_lacking
from cliplake.catalog.ingest.materialize import materialize
from cliplake.catalog.sources.files import open_files
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import write_rows
from cliplake.catalog.tables.commit import numbered, reporting_faults
from cliplake.catalog.tables.dropping import count_unfetched
from cliplake.catalog.tables.format_1 import upgraded
from cliplake.catalog.tables.groups import with_group_tables
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.schemas import IS_CLIP
from cliplake.catalog.tables.snapshot import UNNAMED
from cliplake.catalog.tables.snapshot_files import publish_snapshot
from cliplake.catalog.upkeep.needed_files import read_history
from cliplake.catalog.upkeep.verify import damaged_files, findings
from cliplake.errors import DamageError, LakeError, SourceError
from cliplake.storage.stores.store import Store

log = logging.getLogger("cliplake")
_ASSET = ["key", "origin", "item"]
_INDEX_TABLES = ("clips", "sources", "banks", "futures")


def repair_lake(store: Store, executor: Executor | None) -> pl.DataFrame:
    """The damage that was found, and is now mended."""
    with reporting_faults(store), ExitStack() as stack:
        read_history(store)  # a folder that is no lake gets no lock file
        stack.enter_context(store.lock(exclusive=True))
        history = read_history(store)
        problems = damaged_files(history, executor)
        found, old = findings(history, problems), history.latest
        if not problems:
            return found

        tables = {
            name: tuple(file for file in files if file.path not in problems)
            for name, files in old.snapshot.tables.items()
        }
        catalog = old.changed(tables={name: files for name, files in tables.items() if files})
        hurt = {name for name, files in tables.items() if files != old.files(name)}
        recipes = [source.recipe.clips for source in old.snapshot.sources.values()]
        listed = [n for n in ("objects", "events") if any(getattr(clips, n) for clips in recipes)]
        placements = catalog.scan("placements").collect()
        arrays = [array for array in stored_arrays(catalog) if array.path not in problems]
        is_lost = ~pl.col("array").is_in([array.path for array in arrays])
        lost = placements.filter(is_lost)
        whole = placements.join(lost, on=_ASSET, how="anti", maintain_order="left")

        receipts: list[str] = []
        if hurt or len(lost):
            if hurt & {*_INDEX_TABLES, *listed}:
                catalog = _indexed_again(catalog, hurt, whole)
            catalog = with_group_tables(upgraded(unplaced(catalog, whole)))
            catalog = place(count_unfetched(catalog), Converted(whole, arrays), keep_guesses=True)
            wanted = _to_refetch(old, lost, is_record_lost="placements" in hurt)
            for source, files in sources_lacking(catalog, wanted):
                catalog, left = materialize(catalog, source, files, wanted, executor)
                receipts += left
            _require_same_content(old, catalog, lost)
        given_up = (*old.snapshot.given_up, *problems)
        mended = numbered(catalog.changed(given_up=given_up), history.last_number + 1, "repair")
        if not publish_snapshot(store, mended.snapshot):
            raise LakeError(f"{store.location} was committed to during the repair; run it again")
        for path in receipts:
            store.delete(path)
    for number in range(old.snapshot.number + 1, history.last_number + 1):
        log.warning("what snapshot %d added is lost with it; run that command again", number)
    return found


def _indexed_again(catalog: Catalog, hurt: Collection[str], placements: pl.DataFrame) -> Catalog:
    snapshot = catalog.snapshot
    if list(snapshot.sources) != [UNNAMED]:
        raise DamageError(
            f"{catalog.store.location}: a table of its catalog is damaged, and it has more than "
            "one source; restore the file from a copy, or open an earlier snapshot"
        )
    source = snapshot.sources[UNNAMED]
    with open_files(source.location, revision=source.revision) as files:
        return _indexed_from(catalog, list_source(files, source.recipe), hurt, placements)


def _indexed_from(
    catalog: Catalog, listing: ListedSource, hurt: Collection[str], placements: pl.DataFrame
) -> Catalog:
    snapshot = catalog.snapshot
    # A source that has grown lists things in another order than that of the lake's keys.
    owners = [
        table.select("key", "id", "origin")
        for table in (catalog.scan("sources"), placements.lazy())
    ]
    known = pl.concat(owners).collect().sort("key")
    if "clips" in hurt:
        if snapshot.added_columns and snapshot.needs_upgrade:
            log.warning("the added columns %s are lost; add them again", snapshot.added_columns)
            catalog = catalog.changed(added_columns=(), added_by={})
        ids = known.filter(IS_CLIP).unique("id").select("id", "key")
        listed = pl.DataFrame({"id": pl.Series(listing.clips["sample_id"])})
        order = listed.join(ids, "id", "left", maintain_order="left").select(
            pl.arg_sort_by("key", nulls_last=True, maintain_order=True)
        )
        catalog = write_rows(catalog, listing.clips.take(order.to_series().to_numpy()))
    for table in set(hurt) & {"banks", "objects", "events"}:
        catalog = catalog.with_files(table, [])
    if "banks" in hurt:
        kind = pl.col("origin").str.split("/").list.get(1).cast(pl.Int32)
        banks = known.filter(~IS_CLIP).select("id", kind=kind).unique(maintain_order=True)
        catalog = catalog.replaced("banks", [banks.to_arrow()])
    catalog = index(catalog, UNNAMED, listing, require_files=False).catalog
    # Placements go by key, so the source must give each clip and bank the one that it had.
    keys = catalog.scan("sources").select("key", "id", is_clip=IS_CLIP)
    clips = catalog.scan("clips").select(id="sample_id").with_row_index("key")
    known = pl.concat([keys, clips.with_columns(is_clip=True)], how="vertical_relaxed").collect()
    moved = placements.with_columns(is_clip=IS_CLIP).join(known, on=known.columns, how="anti")
    if len(moved):
        raise DamageError(
            f"{catalog.store.location}: its list of clips is damaged, and the source no longer "
            f"lists {moved['id'][0]!r} in the same place; restore the file from a copy, or "
            "ingest into a new lake"
        )
    return catalog


def _to_refetch(old: Catalog, lost: pl.DataFrame, *, is_record_lost: bool) -> pl.Expr:
    wanted = pl.struct("key", "origin").is_in(lost.select("key", "origin").to_struct().implode())
    if not is_record_lost:
        return wanted
    if partly := list(old.snapshot.unfetched):
        log.warning("which clips had fetched %s may be lost; fetch your selections again", partly)
    return wanted | ~pl.col("origin").is_in(partly)


def _require_same_content(old: Catalog, catalog: Catalog, lost: pl.DataFrame) -> None:
    derived = {name: info for name, info in old.snapshot.streams.items() if info.derived}
    for name, info in derived.items():
        left = catalog.snapshot.streams.get(name)
        if count := info.count - (left.count if left else 0):
            log.warning("%d arrays of the added stream %r are lost; store them again", count, name)
    content = ["key", "origin", "source_key", "digest"]
    now = catalog.scan("placements").select(content).collect()
    changed = lost.filter(~pl.col("origin").is_in(list(derived))).join(now, on=content, how="anti")
    if len(changed):
        clip, origin = changed.select("id", "origin").row(0)
        raise SourceError(
            f"clip {clip!r}, stream {origin!r}: the source no longer holds what was lost, so "
            "nothing was repaired; restore the source or the lake's files from a copy"
        )
