"""What every place that holds a source's files provides."""

import hashlib
import io
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Self, cast

from cliplake.catalog.sources.files.diagnosis import explained
from cliplake.catalog.sources.files.paths import (
    literal_prefix,
    natural_key,
    normal_form,
    pattern_regex,
    starting_with,
    visible,
)
from cliplake.catalog.sources.files.scratch import IN_MEMORY_BYTES, Scratch
from cliplake.errors import SourceError
from cliplake.storage.stores.store import FileInfo

COPY_BYTES = 2**20


class Files(ABC):
    """Read-only files, named by relative paths. Thread-safe, and pickles as plain data.

    As a context manager it clears its scratch space. With `only`, the listing shows that file and
    its same-stem siblings, while paths still reach everything that the file may name.
    """

    revision: str | None = None
    remote = False

    def __init__(self, location: str, *, only: str = "", scratch: Scratch | None = None) -> None:
        self.location = location
        self.only = only
        self.scratch = scratch or Scratch()
        self.kept: dict[Hashable, Any] = {}  # what detection has parsed, for the ingest to use
        self._listing: tuple[Sequence[str], Sequence[str]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "kept": {}, "_listing": None}

    def __repr__(self) -> str:
        return f"<Files {self.location}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.kept.clear()
        self.scratch.clear()

    @abstractmethod
    def describe(self, path: str) -> str:
        """The file's name for a message."""

    @abstractmethod
    def _list(self, prefix: str, *, deep: bool) -> Iterable[str]:
        """At least the files whose paths start so; those in further folders only with `deep`."""

    @abstractmethod
    def _stat(self, path: str) -> FileInfo | None: ...

    @abstractmethod
    def _open(self, path: str) -> BinaryIO: ...

    def names(self) -> Sequence[str]:
        """Every data file, in natural order."""
        if self._listing is None:
            names = self._siblings() if self.only else visible(self._list("", deep=True))
            self._listing = tuple(sorted(names, key=natural_key)), sorted(names)
        return self._listing[0]

    def glob(self, pattern: str) -> list[str]:
        """The files that match `*`, `?` and `**`, in natural order."""
        pattern = self.safe(pattern)
        prefix = literal_prefix(pattern)
        if prefix == pattern:
            return [pattern] if self._stat(pattern) else []

        def matches(name: str) -> bool:
            # Compiling is slow, and a source whose archives are absent asks after thousands.
            return pattern_regex(pattern).fullmatch(name) is not None

        folder = prefix.rpartition("/")[0]
        deep = "**" in pattern or "/" in pattern[len(prefix) :]
        if not prefix or (self.only and not folder):
            return list(filter(matches, self.names()))
        listed = starting_with(prefix, self._listing[1]) if self._listing and not self.only else ()
        found = list(filter(matches, listed))
        # A listing shows a folder once, whatever links lead to it.
        if not found and (folder or not self._listing):
            found = list(filter(matches, visible(self._list(prefix, deep=deep))))
        return sorted(found, key=natural_key)

    def stat(self, path: str) -> FileInfo | None:
        """None where there is no such file; a folder is not a file."""
        return self._stat(self.safe(path))

    def open(self, path: str) -> BinaryIO:
        return self._open(self.safe(path))

    def stream(self, path: str) -> BinaryIO:
        """The file, to read once from front to back."""
        return self.open(path)

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def local_path(self, path: str) -> Path:
        """The file on this machine. A copy lasts at least until this thread asks for another."""
        path = self.safe(path)
        with self._copy(path) as copy:
            self.scratch.keep(self._key("copy", path))
            return copy

    def check(self, path: str, sha256: str) -> None:
        path = self.safe(path)

        def digest() -> tuple[str, int]:
            with explained(self, path), self.at_hand(path), self._open(path) as file:
                hashed = hashlib.file_digest(cast(io.BufferedReader, file), "sha256")
                return hashed.hexdigest(), IN_MEMORY_BYTES

        expected = sha256.strip().lower().removeprefix("sha256:")
        with self.scratch.using(self._key("sha256", path), digest) as found:
            if found != expected:
                with explained(self, path):
                    raise SourceError(
                        f"{self.describe(path)}: its SHA256 is {found}, not the listed {expected}; "
                        "download it again, or use the revision that the index belongs to"
                    )

    def absent(self, path: str) -> SourceError:
        return SourceError(
            f"{self.describe(path)}: no such file; check the path, and that the download is whole"
        )

    def safe(self, path: str) -> str:
        normal = normal_form(path)
        if normal is None:
            raise SourceError(
                f"{self.location}: the path {path!r} leaves the source; "
                "write it relative to the source's top folder, without `..`"
            )
        return normal

    def _key(self, kind: str, path: str) -> Hashable:
        return kind, self.describe(path), self._stat(path)

    def at_hand(self, path: str) -> AbstractContextManager[object]:
        """While this lasts, reading the whole file again costs no transfer."""
        return nullcontext()

    def _copy(self, path: str) -> AbstractContextManager[Path]:
        # The copy's name is ours. Only the suffix carries over, for libraries that go by it.
        suffix = re.sub(r"[^.0-9A-Za-z]", "", PurePosixPath(path).suffix)[:16]
        return self.scratch.file(self._key("copy", path), lambda to: self._write(path, to), suffix)

    def _write(self, path: str, target: Path) -> None:
        with explained(self, path), self.stream(path) as file, target.open("wb") as copy:
            shutil.copyfileobj(file, copy, COPY_BYTES)

    def _siblings(self) -> list[str]:
        stem = PurePosixPath(self.only).stem
        names = visible(self._list("", deep=False))
        return list({self.only, *(name for name in names if name.rpartition(".")[0] == stem)})
