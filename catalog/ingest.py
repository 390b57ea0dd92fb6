"""Ingest and fetch. Each is one commit, so a failure leaves the lake as it was."""

import logging
import os
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from functools import partial
from itertools import islice

import polars as pl

from cliplake.catalog.convert import PENDING_FOLDER
from cliplake.catalog.estimate import Estimate
from cliplake.catalog.files import Files, open_files
from cliplake.catalog.frames import Keys, derive_tables, placed_keys
from cliplake.catalog.futures import streams_by_origin
from cliplake.catalog.index import index, list_source
from cliplake.catalog.materialize import convert_assets, estimate, materialize
from cliplake.catalog.recipe import FUTURES_PREFIX, RecipeLike, load_recipe
from cliplake.catalog.sources import detect
from cliplake.catalog.streams import with_spec
from cliplake.catalog.tables import (
    IS_CLIP,
    Catalog,
    commit,
    latest_catalog,
    reporting_faults,
    writing_to,
)
from cliplake.errors import LakeError, SourceError
from cliplake.storage.store import Store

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
        guesses = [note for note in listing.recipe.notes if note.startswith("Check:")]
        for note in (*(() if given else guesses), *listing.records.notes):
            log.warning("%s", note)

        def indexed(base: Catalog) -> Catalog:
            catalog = index(base, listing, require_files=convert_now)
            _require_unchanged(base, catalog, files, executor)
            return _under_new_recipe(base, catalog).changed(recipe_given=given is not None)

        return _commit_materialized(store, files, indexed, lambda _: convert_now, executor)


def fetch(store: Store, keys: Keys, origins: Collection[str], executor: Executor | None) -> Catalog:
    with reporting_faults(store):
        catalog = latest_catalog(store)
        wanted = partial(_needed_by, keys, origins)
        if not catalog.has_unfetched(wanted(catalog)):
            return catalog
    with open_source(catalog) as files:
        return _commit_materialized(store, files, lambda latest: latest, wanted, executor)


def estimate_fetch(store: Store, keys: Keys, origins: Collection[str]) -> Estimate:
    with reporting_faults(store):
        catalog = latest_catalog(store)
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
    else:
        names = {path.name for path in store.local_root.glob("*")}
    for other in sorted(names - set(ours)):
        raise LakeError(
            f"{store.location} is not a lake, and holds other files, such as {other}; "
            "name a new or empty folder"
        )


def _require_unchanged(
    base: Catalog, catalog: Catalog, files: Files, executor: Executor | None
) -> None:
    """Read again each converted asset whose file or location differs, and compare its content."""
    if not base.files("placements"):
        return
    before, after = (streams_by_origin(c.snapshot.recipe) for c in (base, catalog))
    read_alike = [
        name
        for name, stream in after.items()
        if name in before
        and (before[name].key, before[name].time_axis) == (stream.key, stream.time_axis)
    ]
    # A hash for each row keeps the join small beside millions of paths.
    where = pl.struct(
        "key", "origin", "path", "sha256", "version", "group", "index", "start", "stop"
    )
    as_before = base.scan("sources").filter(pl.col("origin").is_in(read_alike))
    placements = base.scan("placements")
    suspects = (
        catalog.scan("sources")
        .filter(~pl.col("missing"))
        .join(
            as_before.select(where=where.hash()), left_on=where.hash(), right_on="where", how="anti"
        )
        .join(placements.select("key", "origin"), on=["key", "origin"], how="semi")
        .collect()
    )
    now = convert_assets(
        catalog, files, suspects, executor, label="comparing", write=False
    ).placements
    then = placements.join(suspects.lazy(), on=["key", "origin"], how="semi").collect()
    content = ["id", "origin", "source_key", "digest"]
    changed = pl.concat([now, then]).select(content).filter(pl.struct(content).is_unique())
    if len(changed):
        clip, origin = changed.sort("id").row(0)[:2]
        raise SourceError(
            f"clip {clip!r} has changed in the source since it was ingested (stream {origin!r}; "
            f"{changed['id'].n_unique()} clips in all); restore it, give it a new id, or ingest "
            "into a new lake"
        )


def _under_new_recipe(base: Catalog, catalog: Catalog) -> Catalog:
    """An edited recipe restates access, alignment and timing without converting anything again."""
    old, new = base.snapshot.recipe, catalog.snapshot.recipe
    specs = streams_by_origin(new)
    streams = {
        name: with_spec(info, specs[info.origin]) if info.origin in specs else info
        for name, info in catalog.snapshot.streams.items()
    }
    timings = [(recipe.fps, recipe.clips.fps, recipe.timestamps) for recipe in (old, new)]
    if not streams or (streams == base.snapshot.streams and timings[0] == timings[1]):
        return catalog
    keys = placed_keys(catalog)
    return derive_tables(catalog.changed(streams=streams), keys, revisited=keys)
