"""What sources behind a network share: each byte is fetched once, into scratch space."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from urllib3 import BaseHTTPResponse

from cliplake.catalog.sources.files.base import COPY_BYTES, Files
from cliplake.catalog.sources.files.diagnosis import TransferError, needing_room
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.files.range_file import RangeFile
from cliplake.storage.stores.clients import connect
from cliplake.storage.stores.connection import Connection, NoRangesError, RequestError, file_info
from cliplake.storage.stores.retries import AttemptError

PART_BYTES = 2**23
_MAX_REQUEST_BYTES = 2**34  # the Hub refuses plain requests for more than 50 GB


class _OnlyWholeError(Exception):
    """A part was asked of a server without ranges."""


@contextmanager
def reaching() -> Iterator[None]:
    """Around requests, whose failure is here that of a source."""
    try:
        yield
    except (RequestError, FileNotFoundError) as error:
        raise TransferError(str(error)) from error


class Remote(Files):
    """`open` fetches a large file in parts, as they are read; all else downloads it whole."""

    remote = True

    def __init__(self, root: str, only: str = "") -> None:
        super().__init__(join(root, only), only=only)
        self._root = root
        self._has_ranges = True

    @property
    def _connection(self) -> Connection:
        return connect(self._root)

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
                suppress(_OnlyWholeError),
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
        """A body that breaks off is resumed, or begun again where the server has no ranges."""
        is_whole = len(part) == self._size_bytes(path)
        with needing_room(self.describe(path)), target.open("wb") as copy, reaching():
            while copy.tell() < len(part):
                try:
                    self._connection.retried(path, partial(self._continue, path, part, copy))
                except NoRangesError:
                    self._has_ranges = False
                    if not is_whole:
                        raise _OnlyWholeError from None

    def _continue(self, path: str, part: range, copy: BinaryIO) -> None:
        """One try at the rest of a part. It has not failed if it brought the end nearer."""
        if not self._has_ranges:
            copy.truncate(copy.seek(0))
        before = copy.tell()
        rest = part[before:][:_MAX_REQUEST_BYTES] if self._has_ranges else part
        is_whole = len(rest) == self._size_bytes(path)
        try:
            with self._connection.get(path, None if is_whole else rest) as reply:
                self._require_unchanged(path, reply)
                for piece in reply.stream(COPY_BYTES):
                    if copy.tell() + len(piece) > before + len(rest):
                        raise self._changed(path)
                    copy.write(piece)
                if copy.tell() < before + len(rest):
                    raise AttemptError("the download keeps breaking off", reply.status)
        except AttemptError:
            if copy.tell() == before or not self._has_ranges:
                raise

    def _require_unchanged(self, path: str, reply: BaseHTTPResponse) -> None:
        if file_info(reply) not in (None, self._stat(path)):
            raise self._changed(path)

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
