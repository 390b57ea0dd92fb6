"""Ingest and fetch. Each is one commit, so a failure leaves the lake as it was."""

import logging
import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor
from itertools import islice

import polars as pl
import pyarrow as pa

from cliplake.catalog.ingest.convert import PENDING_FOLDER
from cliplake.catalog.ingest.estimate import Estimate
from cliplake.catalog.ingest.from_lake.listing import lake_recipe
from cliplake.catalog.ingest.from_lake.opening import SourceLake, open_source, reopen_source
from cliplake.catalog.ingest.indexing import list_source
from cliplake.catalog.ingest.later_ingests import follow_source
from cliplake.catalog.ingest.materialize import estimate, materialize
from cliplake.catalog.recipe import FUTURES_PREFIX, Recipe, RecipeLike, load_recipe
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.layouts import completed, detect, extend_recipe
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import (
    commit,
    latest_catalog,
    open_catalog,
    reporting_faults,
    require_same_lake,
    writing_to,
)
from cliplake.catalog.tables.groups import with_group_tables
from cliplake.catalog.tables.schemas import IS_CLIP, Keys, is_from
from cliplake.catalog.tables.snapshot import Source
from cliplake.errors import LakeError, UsageError
from cliplake.storage.stores.store import Store

log = logging.getLogger("cliplake")


def ingest(
    location: str | os.PathLike[str],
    store: Store,
    *,
    name: str,
    recipe: RecipeLike | None,
    catalog_only: bool | None,
    revision: str | None,
    sync: bool,
    decode: bool,
    executor: Executor | None,
) -> Catalog:
    with reporting_faults(store):
        before = (latest := latest_catalog(store)).snapshot
        if not before.number:
            require_free(store)
    known = before.sources.get(name)
    if decode and known and not known.decode:
        raise UsageError(
            f"{store.location} keeps this source's video compressed, as its first ingest chose; "
            "store plain frames beside it with add_stream(), or ingest into a new lake"
        )
    given = known.recipe if known and known.recipe_given else None
    if recipe is not None:
        given = load_recipe(recipe)
    with open_source(location, revision) as files:
        convert_now = not (files.remote if catalog_only is None else catalog_only)
        listing = list_source(files, _recipe(files, given, latest, name))
        guesses = [f"Check: {check}" for check in listing.recipe.checks]
        for note in (*(() if given else guesses), *listing.records.notes):
            log.warning("%s", note)
        receipts: list[str] = []
        counts: dict[str, int] = {}

        def change(base: Catalog) -> Catalog:
            catalog = follow_source(
                base, name, listing, executor, sync=sync, convert_now=convert_now
            )
            counts.update(catalog.snapshot.counts)
            catalog = catalog.with_source(name, recipe_given=given is not None)
            if decode:
                catalog = catalog.with_source(name, decode=True)
            if convert_now:
                source = catalog.snapshot.sources[name]
                catalog, left = materialize(catalog, source, files, True, executor)
                receipts.extend(left)
            return catalog

        action = " ".join(filter(None, ("sync" if sync else "ingest", name)))
        catalog = _commit_converted(store, change, action, receipts)
    pa.default_memory_pool().release_unused()  # hundreds of MB, after a large catalog
    if known and any(counts.values()):
        advice = "; sync=True (--sync) drops the lost ones" if counts["lost"] else ""
        found = ", ".join(f"{count:,} {what}" for what, count in counts.items())
        log.warning("clips: %s%s", found, advice)
    return catalog


def _recipe(files: Files, given: Recipe | None, latest: Catalog, name: str) -> Recipe:
    """Detection decides once. After that, it only adds what the source has gained."""
    if isinstance(files, SourceLake):
        files.require_fit(latest.store, given)
        return lake_recipe(files.catalog, latest.snapshot, name)
    if given:
        return completed(given, files)
    source = latest.snapshot.sources.get(name)
    if source is None:
        return detect(files)
    own_id = pl.col("id").str.strip_prefix(f"{name}/" if name else "")
    known = latest.scan("sources").filter(IS_CLIP, is_from(source)).with_columns(own_id)
    return extend_recipe(source.recipe, files, known)


def fetch(
    seen: Catalog, keys: Keys, origins: Collection[str], executor: Executor | None
) -> Catalog:
    """`keys` are those of the snapshot `seen`, and hold in every later one."""
    require_same_lake(seen)
    with reporting_faults(store := seen.store):
        catalog = latest_catalog(store)
        if not catalog.has_unfetched(_needed_by(keys, origins, catalog)):
            return catalog
    receipts: list[str] = []

    def change(catalog: Catalog) -> Catalog:
        wanted = _needed_by(keys, origins, catalog)
        for source, files in sources_lacking(catalog, wanted):
            catalog, left = materialize(catalog, source, files, wanted, executor)
            receipts.extend(left)
        return catalog.changed(counts={"changed": len(keys)})

    return _commit_converted(store, change, "fetch", receipts)


def estimate_fetch(seen: Catalog, keys: Keys, origins: Collection[str]) -> Estimate:
    require_same_lake(seen)
    catalog = open_catalog(seen.store)
    wanted = _needed_by(keys, origins, catalog)
    parts = [estimate(catalog, *opened, wanted) for opened in sources_lacking(catalog, wanted)]
    return Estimate(sum(p.transfer_bytes for p in parts), sum(p.store_bytes for p in parts))


def sources_lacking(catalog: Catalog, wanted: pl.Expr) -> Iterator[tuple[Source, Files]]:
    """Each source that has some of the wanted assets still to fetch, with its files open."""
    for source in catalog.snapshot.sources.values():
        if catalog.has_unfetched(wanted & is_from(source)):
            with reopen_source(source) as files:
                yield source, files


def _needed_by(keys: Keys, origins: Collection[str], catalog: Catalog) -> pl.Expr:
    """These clips' assets for these streams of the recipe, their banks' included."""
    clip_keys = pl.Series(keys, dtype=pl.Int32).implode()
    wanted = pl.col("key").is_in(clip_keys)
    if catalog.files("futures") and any(name.startswith(FUTURES_PREFIX) for name in origins):
        banks = catalog.scan("futures").filter(wanted).collect()["bank_key"].implode()
        wanted = (IS_CLIP & wanted) | (~IS_CLIP & pl.col("key").is_in(banks))
    streams = catalog.snapshot.recipe.streams
    columns = [name for name, stream in streams.items() if stream.table == "clips"]
    return wanted & pl.col("origin").is_in([*origins, *columns, *_clocks_beside(origins, catalog)])


def _clocks_beside(origins: Collection[str], catalog: Catalog) -> Iterator[str]:
    """A file that is opened anyway also gives the times of its frames."""
    for source in catalog.snapshot.sources.values():
        streams = source.kept_recipe.streams
        opened = {(one.archive, one.path) for name, one in streams.items() if name in origins}
        clock = streams.get(source.recipe.timestamps)
        if clock and (clock.archive, clock.path) in opened:
            yield source.recipe.timestamps


def _commit_converted(
    store: Store, change: Callable[[Catalog], Catalog], action: str, receipts: list[str]
) -> Catalog:
    """After a lost race the change starts over, and finds its finished tasks by their receipts."""

    def with_groups(base: Catalog) -> Catalog:
        catalog = change(base)
        is_changed = catalog.snapshot.tables != base.snapshot.tables
        return with_group_tables(catalog) if is_changed and not catalog.files("cells") else catalog

    with writing_to(store):
        catalog = commit(store, with_groups, action)
        store.delete(*set(receipts))
    return catalog


def require_free(store: Store) -> None:
    """A new lake may start only in an empty place, or in the remains of its own first ingest."""
    ours = (
        "arrays",
        "tables",
        "snapshots",
        "journal",
        "leases",
        "lock",
        PENDING_FOLDER,
        ".DS_Store",
    )
    if store.remote:
        names = {name.partition("/")[0] for name, _ in islice(store.sizes(""), 1000)} - {""}
    elif store.local_root.is_file():
        raise LakeError(f"{store.location} is a file; name a new or empty folder for the lake")
    else:
        names = {path.name for path in store.local_root.glob("*")}
    if others := names - set(ours):
        raise LakeError(
            f"{store.location} is not a lake, and holds other files, such as {min(others)}; "
            "name a new or empty folder"
        )
