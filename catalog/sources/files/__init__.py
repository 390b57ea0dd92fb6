"""The bytes of a source: a folder, an archive, a bucket, a web server or a Hub repository."""

import os
import re
from pathlib import Path

from cliplake.catalog.sources.files.archives import open_archive
from cliplake.catalog.sources.files.base import FileInfo, Files
from cliplake.catalog.sources.files.diagnosis import explained
from cliplake.catalog.sources.files.folder import Folder
from cliplake.catalog.sources.files.paths import natural_key
from cliplake.errors import SourceError, UsageError
from cliplake.storage.stores.clients import SCHEMES

__all__ = ["FileInfo", "Files", "explained", "natural_key", "open_archive", "open_files"]

_HUB_PAGE = re.compile(r"^https://huggingface\.co/(datasets/[^/]+/[^/]+)/?$")


def open_files(location: str | os.PathLike[str], *, revision: str | None = None) -> Files:
    """The files of a folder or, shown alone among those of its folder, a single file."""
    url = _HUB_PAGE.sub(r"hf://\1", os.fspath(location))
    # These two modules import optional dependencies.
    if url.startswith("hf://"):
        from cliplake.catalog.sources.files.hub import open_hub

        return open_hub(url, revision)
    if revision is not None:
        raise UsageError(f"{location}: only an hf:// source has revisions; leave the revision out")
    if url.startswith(SCHEMES):
        from cliplake.catalog.sources.files.buckets import open_bucket, open_web

        return open_bucket(url) if url.startswith("s3://") else open_web(url)
    if "://" in url:
        raise UsageError(f"{url}: a source is a path, or an hf://, s3:// or https:// URL")
    place = Path(location).expanduser()
    if not os.path.exists(place):  # noqa: PTH110
        raise SourceError(f"{location}: no such file or folder; check the path")
    return Folder(place)
