"""`verify --repair`: a new snapshot from what is intact, and from the sources for what is not."""

import logging
from collections.abc import Collection
from concurrent.futures import Executor
from contextlib import suppress

import numpy as np
import polars as pl

from cliplake.catalog.ingest.add_arrays import Converted, place, unplaced
from cliplake.catalog.ingest.fetched_columns import with_fetched_columns
from cliplake.catalog.ingest.ingesting import sources_lacking
from cliplake.catalog.ingest.materialize import materialize
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import append_edits, live_keys
from cliplake.catalog.tables.commit import numbered, open_catalog, reporting_faults
from cliplake.catalog.tables.dropping import count_unfetched
from cliplake.catalog.tables.format_1 import upgraded
from cliplake.catalog.tables.groups import with_group_tables
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.schemas import (
    BANK_FIELDS,
    EDIT_LAYERS,
    EDITS,
    SAVED,
    in_ranges,
    is_from,
)
from cliplake.catalog.tables.snapshot import RECORDED
from cliplake.catalog.tables.snapshot_files import publish_snapshot
from cliplake.catalog.upkeep.compaction import moved
from cliplake.catalog.upkeep.needed_files import KeptFiles, earlier_kept, kept_files
from cliplake.catalog.upkeep.relisting import (
    LISTS,
    UniqueTableError,
    indexed_again,
    listed_sources,
    with_keys,
)
from cliplake.catalog.upkeep.rescue import Rescued, rescue_array, undo_flipped_bit
from cliplake.catalog.upkeep.verify import damaged_files, findings
from cliplake.errors import DamageError, LakeError, SourceError
from cliplake.messages import first_few
from cliplake.storage.read.salvage import recovered_record
from cliplake.storage.stores.store import Store
from cliplake.storage.write.writer import ArrayWriter

log = logging.getLogger("cliplake")
_ASSET = ["key", "origin", "item"]


def repair_lake(store: Store, executor: Executor | None) -> pl.DataFrame:
    """The damage that was found, and is now mended."""
    with reporting_faults(store):
        with suppress(DamageError):
            open_catalog(store)  # a folder that is no lake gets no lock
        with store.lock(exclusive=True):
            kept = kept_files(store)
            problems = damaged_files(kept, executor)
            found = findings(kept, problems)
            if problems:
                _repair(kept, set(problems), executor)
    return found


def _repair(kept: KeptFiles, damaged: set[str], executor: Executor | None) -> None:
    old, store = kept.latest, kept.latest.store
    for table, files in old.snapshot.tables.items():
        if table in ("clips", "placements") or _unique_content(table):
            damaged -= {f.path for f in files if f.path in damaged and undo_flipped_bit(store, f)}
    try:
        catalog, receipts = _mended(kept, damaged, executor)
    except UniqueTableError as error:
        raise _refusal(old, damaged, error) from None
    given_up = tuple(sorted({*old.snapshot.given_up, *damaged}))
    mended = numbered(catalog.changed(given_up=given_up), kept.last_number + 1, "repair")
    if not publish_snapshot(store, mended.snapshot):
        raise LakeError(f"{store.location} was committed to during the repair; run it again")
    store.delete(*receipts)
    for number in range(old.snapshot.number + 1, kept.last_number + 1):
        log.warning("what snapshot %d added is lost with it; run that command again", number)


def _unique_content(table: str) -> str | None:
    """What a table holds that nothing else does."""
    if table.startswith(EDIT_LAYERS):
        return f"values that were set in the column {table.partition(':')[2]!r}"
    if table.startswith(SAVED):
        return f"the saved selection {table.removeprefix(SAVED)!r}"
    return "the list of dropped clips" if table == "dropped" else None


def _mended(
    kept: KeptFiles, damaged: set[str], executor: Executor | None
) -> tuple[Catalog, list[str]]:
    """Also gives receipts, to delete after the commit. An array put right leaves `damaged`."""
    old = catalog = kept.latest
    hurt, fetched = set(), {EDITS + name for name in old.snapshot.fetched_columns.values()}
    for table, files in old.snapshot.tables.items():
        if damaged.intersection(file.path for file in files):
            if table not in fetched and (content := _unique_content(table)):
                raise UniqueTableError(table, content)
            hurt.add(table)
            catalog = catalog.with_files(table, [f for f in files if f.path not in damaged])
            if table in fetched and not catalog.files(table):  # the column is to stay
                catalog = append_edits(catalog, table, np.empty(0, int), pl.Series(dtype=pl.Null))
    if not hurt and damaged.isdisjoint(array.path for array in stored_arrays(old)):
        return old, []

    intact, lost = _rescued(kept, catalog, damaged)
    recipes = [source.recipe.clips for source in old.snapshot.sources.values()]
    listed = [name for name in ("objects", "events") if any(getattr(r, name) for r in recipes)]
    needs_lists = hurt.intersection([*LISTS, *listed, *old.tables_under(BANK_FIELDS)])
    with listed_sources(old.snapshot.sources if needs_lists else {}) as listings:
        catalog = with_keys(old, catalog, hurt, listings)
        catalog = indexed_again(upgraded(unplaced(catalog, intact.placements)), listings)
    catalog = place(count_unfetched(catalog), intact, keep_guesses=True)
    refetched = lost.filter(~_is_own(old)).select("key", "origin")
    wanted = pl.struct("key", "origin").is_in(refetched.to_struct().implode())
    if "placements" in hurt:
        _require_own_data_placed(old, catalog, lost)
        if partly := list(old.snapshot.unfetched):
            log.warning("which clips had fetched %s may be lost; fetch them again", partly)
        wanted |= ~pl.col("origin").is_in(partly)
    receipts: list[str] = []
    for source, opened in sources_lacking(catalog, wanted):
        catalog, left = materialize(catalog, source, opened, wanted, executor)
        receipts += left
    _account_for(lost, old, catalog)
    if hurt & fetched:
        catalog = with_fetched_columns(catalog, catalog.scan("placements").collect())
    return with_group_tables(catalog), receipts


def _rescued(
    kept: KeptFiles, catalog: Catalog, damaged: set[str]
) -> tuple[Converted, pl.DataFrame]:
    """The placements that are intact, where they are or in new arrays, and those that are lost."""
    store, placements = catalog.store, catalog.scan("placements").collect()
    known, rescued = kept.needs.arrays, Rescued()
    with ArrayWriter(store) as writer:
        for (path,), rows in placements.drop_nulls("array").group_by("array", maintain_order=True):
            if path in known and path not in damaged:
                rescued.whole.append(known[str(path)])
            elif array := known.get(str(path)) or recovered_record(store.uncached(), str(path)):
                rescue_array(store.uncached(), array, rows, writer, rescued)
        arrays = [*rescued.whole, *writer.close()]
    damaged -= {array.path for array in arrays}
    placements = moved(placements.lazy(), rescued.moves).collect()
    is_lost = ~pl.col("array").is_in([array.path for array in arrays])
    # A source's file is converted whole, so its other arrays are fetched again too.
    lost = placements.join(placements.filter(is_lost), on=_ASSET, how="semi")
    return Converted(
        placements.join(lost, on=_ASSET, how="anti", maintain_order="left"), arrays
    ), lost


def _is_own(old: Catalog) -> pl.Expr:
    """Whether a placement is of data that no source has."""
    snapshot = old.snapshot
    is_added = pl.col("stream").is_in([name for name, r in snapshot.streams.items() if r.derived])
    recorded = snapshot.sources.get(RECORDED)
    return (is_added | is_from(recorded) if recorded else is_added).fill_null(False)


def _require_own_data_placed(old: Catalog, catalog: Catalog, lost: pl.DataFrame) -> None:
    """Without its row of `placements`, an intact array could not be told from garbage."""
    rows = pl.concat([catalog.scan("placements").collect(), lost]).filter(_is_own(old))
    counts = dict(rows["stream"].value_counts().iter_rows())
    added = {name: r.count for name, r in old.snapshot.streams.items() if r.derived}
    if short := [name for name, count in added.items() if counts.get(name, 0) < count]:
        raise UniqueTableError("placements", f"the places of the added stream {short[0]!r}")
    if recorded := old.snapshot.sources.get(RECORDED):
        keys = pl.DataFrame({"key": live_keys(catalog)}).filter(in_ranges(recorded.keys))
        own = rows.filter(~pl.col("stream").is_in(list(added)))
        if not keys["key"].cast(pl.Int32).is_in(own["key"].implode()).all():
            raise UniqueTableError("placements", "the places of recorded clips")


def _account_for(lost: pl.DataFrame, old: Catalog, catalog: Catalog) -> None:
    """What a source had must be back as it was. Of the rest, the user is told."""
    content = ["key", "origin", "source_key", "digest"]
    now = catalog.scan("placements").select(content).collect()
    lost = lost.drop_nulls("array")
    if len(changed := lost.filter(~_is_own(old)).join(now, on=content, how="anti")):
        clip, origin = changed.select("id", "origin").row(0)
        raise SourceError(
            f"clip {clip!r}, stream {origin!r}: the source no longer holds what was lost, so "
            "nothing was repaired; restore the source or the lake's files from a copy"
        )
    for (stream,), rows in lost.filter(_is_own(old)).group_by("stream", maintain_order=True):
        clips = first_few(rows["id"].unique(maintain_order=True).to_list())
        log.warning("the stream %r is lost for %s; store it again", stream, clips)


def _refusal(old: Catalog, damaged: Collection[str], error: UniqueTableError) -> DamageError:
    store, remedy = old.store, "restore the file from a copy"
    for number in earlier_kept(old):
        with suppress(DamageError):
            files = open_catalog(store, number).files(error.table)
            if not any(file.path in damaged for file in files):
                remedy += (
                    f", or go back to snapshot {number} with `cliplake restore {store.location} "
                    f"{number}` and repair again"
                )
                break
    name = next(file.path for file in old.files(error.table) if file.path in damaged)
    return DamageError(
        f"{store.location}/{name} is damaged, and nothing else holds {error.content}, so nothing "
        f"was repaired; {remedy}"
    )
