"""What sources behind a network share: each byte is fetched once, into scratch space."""

import io
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO

from cliplake.catalog.sources.files.base import Files
from cliplake.catalog.sources.files.diagnosis import TransferError, needing_room
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.files.range_file import RangeFile

PART_BYTES = 2**23
_MAX_REQUEST_BYTES = 2**34  # the Hub refuses plain requests for more than 50 GB
_ATTEMPTS = 5


class CutShortError(Exception):
    """A response that began, and broke off."""


class NoRangesError(Exception):
    """A server that sends only whole files."""


class Remote(Files):
    """`open` fetches a large file in parts, as they are read; all else downloads it whole."""

    remote = True

    def __init__(self, root: str, only: str = "") -> None:
        super().__init__(join(root, only), only=only)
        self._root = root
        self._has_ranges = True

    @abstractmethod
    def _request(self, path: str, part: range | None) -> Iterator[bytes]:
        """The body of one GET, of a whole file or of a part."""

    def describe(self, path: str) -> str:
        return join(self._root, path)

    def _open(self, path: str) -> BinaryIO:
        size_bytes = self._size_bytes(path)
        if size_bytes <= PART_BYTES or self.scratch.holds(self._key("copy", path)):
            with self._copy(path) as copy:
                return copy.open("rb")
        file = RangeFile(lambda offset, buffer: self._read_at(path, offset, buffer), size_bytes)
        return io.BufferedReader(file)

    def _read_at(self, path: str, offset: int, buffer: memoryview) -> int:
        if self._has_ranges:
            first = offset - offset % PART_BYTES
            part = range(first, min(first + PART_BYTES, self._size_bytes(path)))
            key = self._key(f"part {first}", path)
            with (
                suppress(NoRangesError),
                self.scratch.file(key, lambda to: self._download(path, part, to)) as copy,
            ):
                return _read_into(copy, offset - first, buffer)
        with self._copy(path) as copy:
            return _read_into(copy, offset, buffer)

    def at_hand(self, path: str) -> AbstractContextManager[object]:
        return self._copy(path)

    def _write(self, path: str, target: Path) -> None:
        inside = [] if self._stat(path) else self.glob(join(path, "**"))
        for name in inside:
            copy = target / self.safe(name).removeprefix(path).lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            self._write(name, copy)
        if not inside:
            self._download(path, range(self._size_bytes(path)), target)

    def _download(self, path: str, part: range, target: Path) -> None:
        with needing_room(self.describe(path)), target.open("wb") as copy:
            self._transfer(path, part, copy)

    def _transfer(self, path: str, part: range, copy: BinaryIO) -> None:
        """The clients retry requests that fail; a body that breaks off is resumed here."""
        whole = range(self._size_bytes(path))
        failures = 0
        while rest := part[copy.tell() :]:
            rest = rest[:_MAX_REQUEST_BYTES] if self._has_ranges else rest
            try:
                self._append(path, None if rest == whole else rest, len(rest), copy)
            except NoRangesError:
                self._has_ranges = False
                if part != whole:
                    raise
                copy.truncate(copy.seek(0))
            except CutShortError as error:
                failures += 1
                if failures == _ATTEMPTS:
                    raise TransferError(
                        f"{self.describe(path)}: the download keeps breaking off ({error}); "
                        "check the connection, and run the same command again"
                    ) from error
                time.sleep(0.05 * 2**failures)

    def _append(self, path: str, part: range | None, size_bytes: int, copy: BinaryIO) -> None:
        for piece in self._request(path, part):
            size_bytes -= len(piece)
            if size_bytes < 0:
                raise self._changed(path)
            copy.write(piece)
        if size_bytes:
            raise CutShortError(f"{size_bytes:,} bytes short")

    def _changed(self, path: str) -> TransferError:
        return TransferError(
            f"{self.describe(path)}: changed while it was being read; run the same command again"
        )

    def _size_bytes(self, path: str) -> int:
        info = self._stat(path)
        if info is None:
            raise self.absent(path)
        return info.size_bytes


def _read_into(path: Path, offset: int, buffer: memoryview) -> int:
    with path.open("rb") as file:
        file.seek(offset)
        return file.readinto(buffer)
