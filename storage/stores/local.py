"""A lake in a folder."""

import errno
import fcntl
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from weakref import WeakSet

from cliplake.errors import LakeError
from cliplake.storage.stores.store import inside_lake

_held_locks: "WeakSet[FileIO]" = WeakSet()


def _close_inherited_locks() -> None:
    """A forked worker would otherwise hold its parent's lock for as long as it lives."""
    for file in list(_held_locks):
        file.close()


os.register_at_fork(after_in_child=_close_inherited_locks)


@dataclass(frozen=True)
class LocalStore:
    local_root: Path
    remote = False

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

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        target = self.local_path(name)
        with _draft_of(target) as draft:
            yield draft
            _sync(draft)
            draft.replace(target)
        self._sync_folders(target)

    def create(self, name: str, content: bytes) -> bool:
        target = self.local_path(name)
        with _draft_of(target) as draft:
            draft.write_bytes(content)
            _sync(draft)
            try:
                # A link appears whole or not at all, and never replaces another writer's file.
                with self._needing("hard links"):
                    target.hardlink_to(draft)
            except FileExistsError:
                return False
        self._sync_folders(target)
        return True

    def delete(self, name: str) -> None:
        (path := self.local_path(name)).unlink(missing_ok=True)
        if name.count("/") > 1:  # an array's own folder, which no other writer uses
            with suppress(OSError):
                path.parent.rmdir()

    @contextmanager
    def lock(self, *, exclusive: bool = False) -> Iterator[None]:
        self.local_root.mkdir(parents=True, exist_ok=True)
        with (self.local_root / "lock").open("ab+", buffering=0) as file:
            _held_locks.add(file)
            with self._needing("flock"):
                fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield

    @contextmanager
    def _needing(self, feature: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.ENOLCK):
                raise
            raise LakeError(
                f"{self.location}: its file system has no {feature} ({error.strerror}), which "
                "writers need; move the folder to another disk, and run the same command there"
            ) from error

    def _sync_folders(self, target: Path) -> None:
        for folder in target.relative_to(self.local_root).parents:
            _sync(self.local_root / folder)


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{uuid.uuid4().hex}.draft")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
