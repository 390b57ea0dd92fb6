"""One folder of a source, as a read-only store for zarr-python."""

import asyncio
import io
import math
from collections.abc import Iterable
from typing import Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store

from cliplake.catalog.sources.files import Files, explained
from cliplake.catalog.sources.files.diagnosis import stand_in
from cliplake.catalog.sources.files.paths import join
from cliplake.errors import SourceError


class FilesStore(Store):
    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, files: Files, folder: str) -> None:
        super().__init__(read_only=True)
        self._files, self._folder = files, folder
        self.must_exist = False  # zarr-python reads an absent chunk as the fill value
        self.most_bytes = math.inf  # of a file that is read whole

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await asyncio.to_thread(self.read, key, byte_range)
        return None if content is None else prototype.buffer.from_bytes(content)

    def read(self, key: str, byte_range: ByteRequest | None) -> bytes | None:
        path = join(self._folder, key)
        info = self._files.stat(path)
        if info is None:
            if not self.must_exist:
                return None
            raise SourceError(
                f"{self._files.describe(path)}: this chunk is absent, and would read as blank; "
                "copy the source again or, if it is meant to be blank, save the array "
                "with write_empty_chunks=True"
            )
        if info.size_bytes < 200 and (cause := stand_in(self._files.read(path))):
            raise SourceError(f"{self._files.describe(path)}: {cause}")
        if byte_range is None:
            if info.size_bytes > self.most_bytes:
                raise SourceError(
                    f"{self._files.describe(path)}: far larger than a chunk of this array; "
                    "check that the array's metadata belongs to its chunks"
                )
            return self._files.read(path)
        if isinstance(byte_range, RangeByteRequest):
            start, stop = byte_range.start, byte_range.end
        elif isinstance(byte_range, OffsetByteRequest):
            start, stop = byte_range.offset, info.size_bytes
        else:
            start, stop = info.size_bytes - byte_range.suffix, info.size_bytes
        with explained(self._files, path), self._files.open(path) as file:
            if not 0 <= start <= stop <= info.size_bytes:
                raise ValueError("its index points past its end")
            file.seek(start)
            return file.read(stop - start)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return self._files.stat(join(self._folder, key)) is not None

    def _unsupported(self, *arguments: object) -> Any:
        raise io.UnsupportedOperation

    set = delete = list = list_prefix = list_dir = _unsupported  # type: ignore[assignment]
