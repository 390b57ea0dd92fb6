"""Opening a source, which may be a lake."""

import os
from collections.abc import Iterable
from typing import BinaryIO

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sources.files import FileInfo, Files, open_files
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import open_catalog, open_earlier_catalog
from cliplake.catalog.tables.snapshot import LAKE_LAYOUT, Source
from cliplake.catalog.tables.snapshot_files import snapshot_path
from cliplake.errors import UsageError
from cliplake.storage.stores.hub import HubAddress
from cliplake.storage.stores.locations import as_url, open_store
from cliplake.storage.stores.store import Store


class SourceLake(Files):
    """It stands where a source's files would, and has none: its catalog says where arrays are."""

    def __init__(self, location: str, revision: str | None) -> None:
        """The revision of a lake on the Hub is a commit. Elsewhere it is a snapshot or a tag."""
        super().__init__(location)
        self.revision = revision
        self.catalog = _catalog_at(location, revision)
        self.remote = self.catalog.store.remote

    def require_fit(self, target: Store, recipe: Recipe | None) -> None:
        if target.location == self.catalog.store.location:
            raise UsageError(f"{self.location} cannot be its own source; name another lake")
        if recipe is not None:
            raise UsageError(f"{self.location} is a lake, which takes no recipe; leave it out")

    def describe(self, path: str) -> str:
        return f"{self.location}, stream {path!r}"

    def _list(self, prefix: str, *, deep: bool) -> Iterable[str]:
        return ()

    def _stat(self, path: str) -> FileInfo | None:
        return None

    def _open(self, path: str) -> BinaryIO:
        raise self.absent(path)


def open_source(location: str | os.PathLike[str], revision: str | None) -> Files:
    # Other files have revisions only on the Hub.
    is_on_hub = (as_url(location) or "").startswith("hf://")
    files = open_files(location, revision=revision if is_on_hub else None)
    if not files.only and files.stat(snapshot_path(1)):
        with files:
            return SourceLake(files.location, files.revision or revision)
    return files if is_on_hub or revision is None else open_files(location, revision=revision)


def reopen_source(source: Source) -> Files:
    if source.recipe.layout == LAKE_LAYOUT:
        return SourceLake(source.location, source.revision)
    return open_files(source.location, revision=source.revision)


def _catalog_at(location: str, revision: str | None) -> Catalog:
    if revision is None:
        return open_catalog(open_store(location))
    if location.startswith("hf://"):
        return open_catalog(open_store(str(HubAddress.parse(location)._replace(revision=revision))))
    snapshot = int(revision) if revision.isdecimal() else revision
    return open_earlier_catalog(open_store(location), snapshot)
