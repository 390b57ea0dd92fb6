"""The bytes of a lake, wherever they live."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cliplake.errors import DamageError
from cliplake.storage.stores.leases import LOCK_FOLDER, LeaseFiles, locked


@dataclass(frozen=True, slots=True)
class FileInfo:
    size_bytes: int
    version: str  # changes when the file does


class Store(Protocol):
    """Write-once files, named by relative POSIX paths. Thread-safe, and pickles as plain data.

    A name that would leave the root is a `DamageError`; an absent file is a `FileNotFoundError`.
    """

    @property
    def location(self) -> str:
        """The absolute path or URL of the root."""

    @property
    def remote(self) -> bool:
        """Whether `local_path` has to download."""

    @property
    def local_root(self) -> Path:
        """The folder under which every `local_path` lies."""

    def uncached(self) -> "Store":
        """The same files, read from where they live. What a cache held of them is dropped."""

    def read(self, name: str) -> bytes: ...

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> Sequence[bytes | memoryview]:
        """The bytes of each (name, start, stop), in order; short where the file ends early."""

    def local_path(self, name: str) -> Path:
        """The file on this machine, for libraries that want a path."""

    def exists(self, name: str) -> bool: ...

    def which_exist(self, names: Sequence[str]) -> Sequence[bool]:
        """`exists` for each name, in one round trip."""

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        """The name and size of every file below a folder, unfinished ones included."""

    def draft(self, name: str) -> Path:
        """A new local path at which to write a file. The caller publishes it, or removes it."""

    def publish(self, drafts: Mapping[str, Path]) -> None:
        """Give each draft its name, whole and durable. Many take little longer than one."""

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A draft to fill. A clean exit publishes it; others drop it."""
        draft = self.draft(name)
        try:
            yield draft
            self.publish({name: draft})
        finally:
            draft.unlink(missing_ok=True)

    def create(self, name: str, content: bytes, *, durable: bool = True) -> bool:
        """Publish a small file atomically, unless another has the name; says whether it stands.

        One that is not `durable` may be absent or empty after a power cut.
        """

    def delete(self, *names: str) -> None:
        """Remove files, if they are there."""

    def lease_files(self, folder: str) -> LeaseFiles: ...

    def lock(self, *, exclusive: bool = False) -> AbstractContextManager[None]:
        """Shared by writers from their first file to their commit; `gc` holds it alone."""
        return locked(self.lease_files(LOCK_FOLDER), exclusive=exclusive)


def inside_lake(location: str, name: str) -> str:
    """The name, provided that it stays under the root."""
    if name.startswith("/") or ".." in name.split("/"):
        raise DamageError(f"{location}: the path {name!r} leaves the lake")
    return name
