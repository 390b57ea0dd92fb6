"""A source in a folder of this machine."""

import os
import stat
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cliplake.catalog.sources.files.base import Files
from cliplake.catalog.sources.files.paths import is_hidden, join
from cliplake.errors import SourceError
from cliplake.storage.stores.store import FileInfo

LINK_TARGETS = "CLIPLAKE_LINK_TARGETS"
_LAKE_ENTRIES = {"arrays", "journal", "leases", "lock", "pending", "snapshots", "tables"}


class Folder(Files):
    """Links are followed only within the root: a cloned dataset can link to anything."""

    def __init__(self, place: Path) -> None:
        only = "" if place.is_dir() else place.name
        self._root = (place.parent if only else place).resolve()
        super().__init__(str(self._root / only), only=only)
        named = [Path(name) for name in os.environ.get(LINK_TARGETS, "").split(os.pathsep) if name]
        reachable = [self._root, self._root / only, *_blob_stores(self._root), *named]
        self._reachable = tuple(f"{str(path.resolve()).rstrip('/')}/" for path in reachable)

    def describe(self, path: str) -> str:
        return str(self._root / path)

    def local_path(self, path: str) -> Path:
        path = self.safe(path)
        if self._status(path) is None:
            raise self.absent(path)
        return self._root / path

    def _list(self, prefix: str, *, deep: bool) -> Iterator[str]:
        seen = set()
        pending = deque([prefix.rpartition("/")[0]])
        while pending:
            folder = pending.popleft()
            status = self._status(folder)
            if status is None or not stat.S_ISDIR(status.st_mode):
                continue
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            for entry in self._entries(folder):
                name = join(folder, entry.name)
                if entry.is_symlink():
                    # Linked folders come last, so a folder is listed once, under its real name.
                    if not os.path.isdir(entry):  # noqa: PTH112
                        yield name
                    elif deep:
                        pending.append(name)
                elif entry.is_file():
                    yield name
                elif deep and entry.is_dir():
                    pending.appendleft(name)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._root / folder) as entries:
                shown = [entry for entry in entries if not is_hidden(entry.name)]
        except OSError as error:
            raise self._unreadable(folder, error) from error
        names = {entry.name for entry in shown}
        is_lake = names & {"leases", "lock"} and names <= _LAKE_ENTRIES
        return [] if is_lake else sorted(shown, key=lambda entry: entry.name)

    def _stat(self, path: str) -> FileInfo | None:
        status = self._status(path)
        if status is None or not stat.S_ISREG(status.st_mode):
            return None
        return FileInfo(status.st_size, f"{status.st_size}-{status.st_mtime_ns}")

    def _open(self, path: str) -> BinaryIO:
        if self._stat(path) is None:  # also keeps a pipe or a device from being opened
            raise self.absent(path)
        try:
            return open(f"{self._root}/{path}", "rb")  # noqa: PTH123
        except OSError as error:
            raise self._unreadable(path, error) from error

    def _status(self, path: str) -> os.stat_result | None:
        """Of a path's target, once that is known to be within reach."""
        place = str(self._root)
        try:
            for part in path.split("/"):
                place = f"{place}/{part}"
                status = os.lstat(place)
                if stat.S_ISLNK(status.st_mode):
                    place = self._follow(place)
                    status = os.lstat(place)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, UnicodeError) as error:
            raise self._unreadable(path, error) from error
        return status

    def _follow(self, link: str) -> str:
        target = os.path.realpath(link, strict=True)
        if not f"{target}/".startswith(self._reachable):
            raise SourceError(
                f"{link}: a link to {target}, which is outside the source; if you trust it, "
                f"set {LINK_TARGETS} to a folder that holds the target"
            )
        return target

    def _unreadable(self, path: str, error: Exception) -> SourceError:
        reason = getattr(error, "strerror", error)
        return SourceError(f"{self.describe(path)}: {reason}; check the path and its permissions")


def _blob_stores(root: Path) -> Iterator[Path]:
    """Where the Hugging Face cache and git-annex keep the files that their trees link to."""
    for folder in (root, *root.parents):
        repository = folder.parent.parent
        if folder.parent.name == "snapshots" and "--" in repository.name:
            stores = [repository / "blobs", repository.parent / "blobs"]
        else:
            stores = [folder / ".git" / "annex" / "objects"]
        yield from (store for store in stores if os.path.realpath(store) == str(store))
