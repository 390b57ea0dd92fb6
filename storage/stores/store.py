"""The bytes of a lake, wherever they live."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cliplake.errors import DamageError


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

    def writing(self, name: str) -> AbstractContextManager[Path]:
        """A local path to fill. A clean exit publishes it, whole and durable; others drop it."""

    def create(self, name: str, content: bytes) -> bool:
        """Publish a small file atomically, unless another has the name; says whether it stands."""

    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    def lock(self, *, exclusive: bool = False) -> AbstractContextManager[None]:
        """Shared by writers from their first file to their commit; `gc` holds it alone."""


def inside_lake(location: str, name: str) -> str:
    """The name, provided that it stays under the root."""
    if name.startswith("/") or ".." in name.split("/"):
        raise DamageError(f"{location}: the path {name!r} leaves the lake")
    return name
