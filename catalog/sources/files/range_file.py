"""A seekable file over anything that can read a range of bytes."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO, cast


class RangeFile(io.RawIOBase):
    """`read_at(offset, buffer)` fills the start of a buffer, and says how far."""

    def __init__(
        self,
        read_at: Callable[[int, memoryview], int],
        size_bytes: int,
        on_close: Callable[[], object] = lambda: None,
    ) -> None:
        self._read_at, self._size_bytes, self._on_close = read_at, size_bytes, on_close
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._size_bytes)[whence]
        if position < 0:
            raise OSError(22, "seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._size_bytes - self._position)]
        count = self._read_at(self._position, view) if view else 0
        self._position += count
        return count

    def readall(self) -> bytes:
        parts = []
        while part := self.read(max(0, self._size_bytes - self._position)):
            parts.append(part)
        return b"".join(parts)

    def close(self) -> None:
        if not self.closed:
            self._on_close()
        super().close()


def part_of(file: BinaryIO, start: int, size_bytes: int) -> BinaryIO:
    """A run of a file's bytes as a file of its own, which closes the whole with it."""

    def read_at(offset: int, buffer: memoryview) -> int:
        file.seek(start + offset)
        return cast(io.BufferedReader, file).readinto(buffer)

    return io.BufferedReader(RangeFile(read_at, size_bytes, file.close))
