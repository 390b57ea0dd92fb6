"""A lake in a folder, on a disk or on a cluster's or a notebook's file system."""

import errno
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cliplake.storage.stores import leases
from cliplake.storage.stores.overlap import at_once
from cliplake.storage.stores.store import Store, inside_lake

_UNSUPPORTED = (errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


@dataclass(frozen=True)
class LocalStore(Store):
    _root: Path
    remote = False

    @property
    def local_root(self) -> Path:
        return self._root

    @property
    def location(self) -> str:
        return str(self.local_root)

    def local_path(self, name: str) -> Path:
        return self.local_root / inside_lake(self.location, name)

    def uncached(self) -> "LocalStore":
        return self

    def read(self, name: str) -> bytes:
        return self.local_path(name).read_bytes()

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        parts = []
        for name, start, stop in ranges:
            with self.local_path(name).open("rb", buffering=0) as file:
                parts.append(os.pread(file.fileno(), stop - start, start))
        return parts

    def exists(self, name: str) -> bool:
        return self.local_path(name).is_file()

    def which_exist(self, names: Sequence[str]) -> list[bool]:
        return [self.exists(name) for name in names]

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        for path in self.local_path(folder).rglob("*"):
            with suppress(FileNotFoundError):  # a draft that its writer has just published
                if not path.is_dir():
                    yield path.relative_to(self.local_root).as_posix(), path.stat().st_size

    def draft(self, name: str) -> Path:
        target = self.local_path(name)
        if _has_own_folder(name):
            _make_folder(target.parent.parent)
            target.parent.mkdir(exist_ok=True)  # `publish` makes it durable
        else:
            _make_folder(target.parent)
        return target.with_name(f"{target.name}.{uuid.uuid4().hex}.draft")

    def publish(self, drafts: Mapping[str, Path]) -> None:
        # A disk serves many syncs with one flush, if they are asked for together.
        at_once(_sync, list(drafts.values()))
        folders = set()
        for name, draft in drafts.items():
            target = self.local_path(name)
            try:
                draft.replace(target)
            except FileNotFoundError:
                if not target.exists():  # NFS repeats a request whose reply was lost
                    raise
            folders.add(target.parent)
            if _has_own_folder(name):
                folders.add(target.parent.parent)
        at_once(_sync_folder, list(folders))

    def create(self, name: str, content: bytes, *, durable: bool = True) -> bool:
        target, draft = self.local_path(name), self.draft(name)
        try:
            draft.write_bytes(content)
            if durable:
                _sync(draft)
            leases.require_lease(self.location)
            try:
                # A link appears whole or not at all, and never replaces another writer's file.
                target.hardlink_to(draft)
            except OSError as error:
                if error.errno in _UNSUPPORTED:
                    self._rename_if_free(draft, target)
                elif error.errno != errno.EEXIST and not target.exists():
                    raise
                # NFS can make the link and still report a failure, so the content decides.
                if target.read_bytes() != content:
                    return False
        finally:
            draft.unlink(missing_ok=True)
        if durable:
            _sync_folder(target.parent)
        return True

    def _rename_if_free(self, draft: Path, target: Path) -> None:
        """Without hard links, writers take turns."""
        turn = leases.Lease(self.lease_files(f"{leases.LOCK_FOLDER}/turns"), exclusive=True)
        with turn.held():
            # A mounted bucket remembers for a while that a name was absent, but lists afresh.
            if target not in target.parent.iterdir():
                turn.require()
                draft.rename(target)

    def delete(self, *names: str) -> None:
        for name in names:
            leases.require_lease(self.location)
            (path := self.local_path(name)).unlink(missing_ok=True)
            if _has_own_folder(name):
                with suppress(OSError):
                    path.parent.rmdir()

    def lease_files(self, folder: str) -> "_LeaseFolder":
        return _LeaseFolder(self.location, self.local_path(folder))


@dataclass(frozen=True)
class _LeaseFolder:
    location: str
    folder: Path

    def touch(self, name: str) -> None:
        _make_folder(self.folder)
        (self.folder / name).touch()

    def has(self, name: str) -> bool:
        # NFS may answer `stat` from its cache, but asks the server on `open`.
        try:
            (self.folder / name).open("rb").close()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                return False
            raise
        return True

    def times(self) -> Iterator[tuple[str, float]]:
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                yield path.name, path.stat().st_mtime

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)


def _has_own_folder(name: str) -> bool:
    """As an array's files do. No other writer uses that folder."""
    return name.count("/") > 1


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    try:
        _sync(folder)
    except OSError as error:
        if error.errno not in (*_UNSUPPORTED, errno.EACCES):
            raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
