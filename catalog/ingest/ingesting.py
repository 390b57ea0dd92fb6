"""Ingest and fetch. Each is one commit, so a failure leaves the lake as it was."""

import logging
import os
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from functools import partial
from itertools import islice

import polars as pl

from cliplake.catalog.ingest.convert import PENDING_FOLDER
from cliplake.catalog.ingest.estimate import Estimate
from cliplake.catalog.ingest.indexing import index, list_source
from cliplake.catalog.ingest.later_ingests import (
    require_unchanged,
    under_new_recipe,
    with_arrays_handed_over,
)
from cliplake.catalog.ingest.materialize import estimate, materialize
from cliplake.catalog.recipe import FUTURES_PREFIX, RecipeLike, load_recipe
from cliplake.catalog.sources.files import Files, open_files
from cliplake.catalog.sources.layouts import detect
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import (
    commit,
    latest_catalog,
    open_catalog,
    reporting_faults,
    require_same_lake,
    writing_to,
)
from cliplake.catalog.tables.frames import Keys
from cliplake.catalog.tables.schemas import IS_CLIP
from cliplake.errors import LakeError
from cliplake.storage.stores.store import Store

log = logging.getLogger("cliplake")


def ingest(
    source: str | os.PathLike[str],
    store: Store,
    *,
    recipe: RecipeLike | None,
    catalog_only: bool | None,
    revision: str | None,
    executor: Executor | None,
) -> Catalog:
    with reporting_faults(store):
        before = latest_catalog(store).snapshot
        if not before.number:
            require_free(store)
    given = before.recipe if before.recipe_given else None
    if recipe is not None:
        given = load_recipe(recipe)
    with open_files(source, revision=revision) as files:
        convert_now = not (files.remote if catalog_only is None else catalog_only)
        listing = list_source(files, given or detect(files))
        guesses = [f"Check: {check}" for check in listing.recipe.checks]
        for note in (*(() if given else guesses), *listing.records.notes):
            log.warning("%s", note)

        def indexed(base: Catalog) -> Catalog:
            handed_over = with_arrays_handed_over(base, listing.recipe)
            catalog = index(handed_over, listing, require_files=convert_now)
            require_unchanged(handed_over, catalog, files, executor)
            return under_new_recipe(base, catalog).changed(recipe_given=given is not None)

        return _commit_materialized(store, files, indexed, lambda _: convert_now, executor)


def fetch(
    seen: Catalog, keys: Keys, origins: Collection[str], executor: Executor | None
) -> Catalog:
    """`keys` are those of the snapshot `seen`, and hold in every later one."""
    require_same_lake(seen)
    with reporting_faults(store := seen.store):
        catalog = latest_catalog(store)
        wanted = partial(_needed_by, keys, origins)
        if not catalog.has_unfetched(wanted(catalog)):
            return catalog
    with open_source(catalog) as files:
        return _commit_materialized(store, files, lambda latest: latest, wanted, executor)


def estimate_fetch(seen: Catalog, keys: Keys, origins: Collection[str]) -> Estimate:
    require_same_lake(seen)
    catalog = open_catalog(seen.store)
    if not catalog.has_unfetched(wanted := _needed_by(keys, origins, catalog)):
        return Estimate(0, 0)
    with open_source(catalog) as files:
        return estimate(catalog, files, wanted)


def _needed_by(keys: Keys, origins: Collection[str], catalog: Catalog) -> pl.Expr:
    """These clips' assets for these streams of the recipe, their banks' included."""
    clip_keys = pl.Series(keys, dtype=pl.Int32).implode()
    wanted = pl.col("key").is_in(clip_keys)
    if catalog.files("futures") and any(name.startswith(FUTURES_PREFIX) for name in origins):
        banks = catalog.scan("futures").filter(wanted).collect()["bank_key"].implode()
        wanted = (IS_CLIP & wanted) | (~IS_CLIP & pl.col("key").is_in(banks))
    return wanted & pl.col("origin").is_in(list(origins))


def _commit_materialized(
    store: Store,
    files: Files,
    prepare: Callable[[Catalog], Catalog],
    wanted: Callable[[Catalog], pl.Expr | bool],
    executor: Executor | None,
) -> Catalog:
    """After a lost race this starts over, and finds its finished tasks by their receipts."""
    receipts: set[str] = set()

    def change(base: Catalog) -> Catalog:
        catalog = prepare(base)
        if (assets := wanted(catalog)) is not False:
            catalog, left = materialize(catalog, files, assets, executor)
            receipts.update(left)
        return catalog

    with writing_to(store):
        catalog = commit(store, change)
        for path in receipts:
            store.delete(path)
    return catalog


def open_source(catalog: Catalog) -> Files:
    return open_files(catalog.snapshot.source, revision=catalog.snapshot.revision)


def require_free(store: Store) -> None:
    """A new lake may start only in an empty place, or in the remains of its own first ingest."""
    ours = ("arrays", "tables", "snapshots", "lock", PENDING_FOLDER, ".DS_Store")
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
