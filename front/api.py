"""Opening, making and looking after lakes."""

from concurrent.futures import Executor

import polars as pl

from cliplake.catalog.recipe import Recipe, RecipeLike
from cliplake.catalog.tables.commit import open_catalog, open_earlier_catalog
from cliplake.catalog.tables.snapshot import UNNAMED
from cliplake.query.arguments import Location, as_location, whole_number
from cliplake.query.lake import Lake
from cliplake.storage.stores.locations import open_store
from cliplake.storage.stores.store import Store


def open(lake: Location | Lake, snapshot: int | None = None) -> Lake:
    """Open a lake in a folder, on S3 or behind HTTPS, at its latest snapshot or an earlier one."""
    if snapshot is None:
        return Lake(open_catalog(_store_of(lake)))
    number = whole_number("snapshot", snapshot, 1)
    return Lake(open_earlier_catalog(_store_of(lake), number), is_pinned=True)


def inspect(source: Location, *, revision: str | None = None) -> Recipe:
    """Draft the recipe that `ingest` would use. Print it to see its TOML, and each guess."""
    from cliplake.catalog.sources.files import open_files
    from cliplake.catalog.sources.layouts import draft

    with open_files(as_location(source), revision=revision) as files:
        return draft(files)


def ingest(
    source: Location,
    lake: Location | Lake,
    recipe: RecipeLike | None = None,
    *,
    catalog_only: bool | None = None,
    revision: str | None = None,
    executor: Executor | None = None,
) -> Lake:
    """Make a lake from a source, or add what the source has gained, in one commit.

    `recipe` is a TOML file, or what `inspect` gave; by default it is detected. `catalog_only`
    leaves arrays for `fetch`, and is the default for a remote source.
    """
    from cliplake.catalog.ingest import ingesting

    catalog = ingesting.ingest(
        as_location(source),
        _store_of(lake),
        name=UNNAMED,
        sync=False,
        recipe=recipe,
        catalog_only=catalog_only,
        revision=revision,
        executor=executor,
    )
    return Lake(catalog)


def verify(
    lake: Location | Lake, *, repair: bool = False, executor: Executor | None = None
) -> pl.DataFrame:
    """Check every file of a lake. Gives a row for each damaged one, with the clips affected.

    `repair` refetches from the source what was lost, and commits the result.
    """
    from cliplake.catalog.upkeep.repair import repair_lake
    from cliplake.catalog.upkeep.verify import find_damage

    store = _store_of(lake)
    return repair_lake(store, executor) if repair else find_damage(store, executor)


def gc(lake: Location | Lake, *, keep: int | None = None, dry_run: bool = False) -> pl.DataFrame:
    """Remove the files that no snapshot needs, and list them. It waits for writers to finish.

    `keep` first expires all but that many of the latest snapshots.
    """
    from cliplake.catalog.upkeep.gc import collect_garbage

    return collect_garbage(_store_of(lake), keep, dry_run=dry_run)


def _store_of(lake: Location | Lake) -> Store:
    return open_store(lake.location if isinstance(lake, Lake) else as_location(lake))
