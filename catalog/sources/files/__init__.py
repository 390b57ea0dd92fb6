"""The bytes of a source: a folder, an archive, a bucket, a web server or a Hub repository."""

import os
from pathlib import Path

from cliplake.catalog.sources.files.archives import open_archive
from cliplake.catalog.sources.files.base import Files
from cliplake.catalog.sources.files.diagnosis import explained
from cliplake.catalog.sources.files.folder import Folder
from cliplake.catalog.sources.files.paths import natural_key
from cliplake.errors import SourceError, UsageError
from cliplake.storage.stores.locations import as_url
from cliplake.storage.stores.store import FileInfo

__all__ = ["FileInfo", "Files", "explained", "natural_key", "open_archive", "open_files"]


def open_files(location: str | os.PathLike[str], *, revision: str | None = None) -> Files:
    """The files of a folder or, shown alone among those of its folder, a single file."""
    url = as_url(location)
    if revision is not None and not (url and url.startswith("hf://")):
        raise UsageError(f"{location}: only an hf:// source has revisions; leave the revision out")
    if url:
        from cliplake.catalog.sources.files import servers  # slow to import

        return servers.open_url(url, revision)
    place = Path(location).expanduser()
    if not os.path.exists(place):  # noqa: PTH110
        raise SourceError(f"{location}: no such file or folder; check the path")
    return Folder(place)
