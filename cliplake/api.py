"""Opening and making lakes."""

import os
from concurrent.futures import Executor

from cliplake.catalog.recipe import Recipe, RecipeLike
from cliplake.catalog.tables import open_catalog
from cliplake.query.lake import Lake
from cliplake.storage.locations import open_store

Location = str | os.PathLike[str]


def open(lake: Location, snapshot: int | None = None) -> Lake:
    """Open a lake in a folder, on S3 or behind HTTPS, at its latest snapshot or an earlier one."""
    return Lake(open_catalog(open_store(lake), snapshot), is_pinned=snapshot is not None)


def inspect(source: Location, *, revision: str | None = None) -> Recipe:
    """Draft the recipe that `ingest` would use. Print it to see its TOML, and each guess."""
    from cliplake.catalog.files import open_files
    from cliplake.catalog.sources import detect

    with open_files(source, revision=revision) as files:
        return detect(files)


def ingest(
    source: Location,
    lake: Location,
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
    from cliplake.catalog import ingest as ingesting

    catalog = ingesting.ingest(
        source,
        open_store(lake),
        recipe=recipe,
        catalog_only=catalog_only,
        revision=revision,
        executor=executor,
    )
    return Lake(catalog)
