"""Appends clips to arrays, streaming each shard to its file."""

import json
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import ShapeError, SourceError, UsageError
from cliplake.storage import layout
from cliplake.storage.layout import StoredArray
from cliplake.storage.rows import RowType
from cliplake.storage.stores.store import Store
from cliplake.storage.write.codec_choice import Chooser, sample_rows
from cliplake.storage.write.encoding import Encoder, Encoding

# An array is sealed after the clip that takes it past either.
SHARD_BYTES = 256 << 20
SHARD_CHUNKS = 1 << 15
OPEN_ARRAYS = 512
_WRITE_BYTES = 1 << 20
# Small chunks are encoded together, as threads that take the GIL for each would queue for it.
_ENCODE_BYTES = 4 << 20

_Rows = NDArray[np.uint8]  # (rows, bytes of a row), contiguous and little-endian
_Open = TypeVar("_Open", bound="OpenArray")


class Placed(NamedTuple):
    """The rows of an array that hold a clip's stream."""

    path: str
    start: int
    stop: int


class ArrayWriter:
    """Writes new, uniquely named arrays, so writers need no coordination. One for each thread.

    Leaving the `with` drops whatever `close` has not finished.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.encoder = store, Encoder()
        self._chooser = Chooser(self.encoder)
        self._open: dict[Hashable, OpenArray] = {}
        self._sealed: list[StoredArray] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._open:
            self._open.popitem()[1].drop()

    def append(self, stream: str, batches: Iterable[NDArray[Any]]) -> Placed:
        """Store one clip's stream, given as consecutive batches of its rows (at least one)."""
        row_type, parts = _as_rows(stream, iter(batches))
        encoding = None
        if row_type.size_bytes >= layout.FRAME_BYTES:
            sample, parts = _peek(parts, sample_rows(row_type.size_bytes))
            encoding = self._chooser.choose(sample, row_type)
            del sample

        create = partial(OpenArray, self.store, self.encoder, row_type, encoding)
        with self.extending((stream, row_type, encoding), create) as array:
            start = array.rows
            try:
                for part in parts:
                    array.extend(part)
                return Placed(array.path, start, array.rows)
            finally:
                if encoding:
                    array.pad()

    @contextmanager
    def extending(self, key: Hashable, create: Callable[[], _Open]) -> Iterator[_Open]:
        """The array that clips of one kind share, to add one clip to."""
        self._open[key] = array = self._open.pop(key, None) or create()
        yield cast(_Open, array)
        if array.full:
            self._seal([key])
        elif len(self._open) > OPEN_ARRAYS:
            self._seal([next(iter(self._open))])

    def close(self) -> list[StoredArray]:
        """Finish every array, durably, and describe all that this writer made."""
        self._seal(list(self._open))
        return list(self._sealed)

    def _seal(self, keys: list[Hashable]) -> None:
        arrays = [self._open[key] for key in keys]
        sealed = [array.seal() for array in arrays]
        self.store.publish({name: path for array in arrays for name, path in array.drafts.items()})
        self._sealed += sealed
        for key in keys:
            del self._open[key]


class OpenArray:
    """An array being written. It holds no descriptor, as there may be hundreds."""

    def __init__(
        self, store: Store, encoder: Encoder, row_type: RowType, encoding: Encoding | None
    ) -> None:
        self.path = f"arrays/{uuid.uuid4().hex}"
        self.rows = 0
        self.drafts: dict[str, Path] = {}  # by the names of its files
        self._shard_name = layout.shard_name(self.path, row_type)
        self._store, self._encoder, self._row_type = store, encoder, row_type
        # Small rows come without an encoding: it takes several clips to make a fair sample.
        self._encoding = encoding
        self._pending = bytearray()
        self._chunk_sizes: list[int] = []
        self._crcs = bytearray()
        self._shard_bytes = 0

    @property
    def full(self) -> bool:
        return self._shard_bytes >= SHARD_BYTES or len(self._chunk_sizes) >= SHARD_CHUNKS

    def extend(self, rows: _Rows) -> None:
        self.rows += len(rows)
        if not rows.size:
            return
        row_bytes = rows.shape[1]
        if row_bytes < layout.FRAME_BYTES:
            # Small rows gather, so that the file is opened once for many clips.
            self._pending += rows.data
            if len(self._pending) >= sample_rows(row_bytes) * row_bytes:
                self._write_pending()
            return
        if self._pending:
            assert self._encoding
            missing = self._encoding.chunk_rows - len(self._pending) // row_bytes
            self._pending += rows[:missing].data
            if len(rows) < missing:
                return
            self._write_pending()
            rows = rows[missing:]
        self._write_chunks(rows)

    def write_encoded(self, chunks: Iterable[bytes]) -> None:
        """Write whole chunks, given without their CRCs. The caller counts their rows."""
        encoded: list[bytes] = []
        encoded_bytes = 0
        for chunk in chunks:
            crc = layout.crc32c(chunk)
            self._chunk_sizes.append(len(chunk) + len(crc))
            self._crcs += crc
            encoded += [chunk, crc]
            encoded_bytes += len(chunk)
            if encoded_bytes >= _WRITE_BYTES:
                self._write(b"".join(encoded))
                encoded, encoded_bytes = [], 0
        if encoded:
            self._write(b"".join(encoded))

    def write_raw(self, chunks: _Rows) -> None:
        """As `write_encoded`, but quicker, for many small chunks of one size."""
        crcs = layout.crc32c_of_each(chunks)
        stored = np.hstack([chunks, crcs])
        self._chunk_sizes += [stored.shape[1]] * len(stored)
        self._crcs += crcs.data
        self._write(stored.data)

    def pad(self) -> None:
        """Bring the array to a chunk boundary with zero rows."""
        self.rows += self._finish_chunks()

    def seal(self, video: str = "") -> StoredArray:
        """Complete the drafts, which are then ready to publish."""
        self._finish_chunks()
        index = b""
        if self._chunk_sizes:
            index = layout.pack_index(self._chunk_sizes, bytes(self._crcs))
            self._write(index)
        encoding = self._encoding or Encoding("raw", 0, 1)
        array = StoredArray(
            path=self.path,
            dtype=self._row_type.dtype.str,
            row_shape=self._row_type.shape,
            rows=self.rows,
            chunk_rows=encoding.chunk_rows,
            codec=encoding.codec,
            level=encoding.level,
            shard_bytes=self._shard_bytes,
            checksum=layout.index_checksum(index),
            video=video,
        )
        metadata = json.dumps(layout.zarr_metadata(array))
        self._draft(array.metadata_file).write_text(metadata, encoding="utf-8")
        return array

    def drop(self) -> None:
        for draft in self.drafts.values():
            draft.unlink(missing_ok=True)

    def _draft(self, name: str) -> Path:
        if name not in self.drafts:
            self.drafts[name] = self._store.draft(name)
        return self.drafts[name]

    def _finish_chunks(self) -> int:
        """Write the last chunk too, filled up with zero rows; says how many."""
        if self._pending:
            self._write_pending()
        if not self._pending:
            return 0
        assert self._encoding
        row_bytes = self._row_type.size_bytes
        missing = self._encoding.chunk_rows - len(self._pending) // row_bytes
        self._pending += bytes(missing * row_bytes)
        self._write_pending()
        return missing

    def _write_pending(self) -> None:
        rows = np.frombuffer(self._pending, np.uint8).reshape(-1, self._row_type.size_bytes)
        self._encoding = self._encoding or Chooser(self._encoder).choose(rows, self._row_type)
        self._write_chunks(rows)

    def _write_chunks(self, rows: _Rows) -> None:
        """Write the whole chunks among these rows, and leave the rest pending."""
        assert self._encoding
        chunk_rows = self._encoding.chunk_rows
        whole = len(rows) - len(rows) % chunk_rows
        step = chunk_rows * max(1, _ENCODE_BYTES // (chunk_rows * rows.shape[1]))
        encode = partial(self._encoder.encode, encoding=self._encoding, row_type=self._row_type)
        parts = (rows[start : min(start + step, whole)] for start in range(0, whole, step))
        self.write_encoded(chain.from_iterable(map(encode, parts)))
        self._pending = bytearray(rows[whole:].tobytes())

    def _write(self, content: bytes | memoryview) -> None:
        # A draft that has been deleted meanwhile must not begin again in the middle.
        with self._draft(self._shard_name).open("r+b" if self._shard_bytes else "wb") as file:
            file.seek(self._shard_bytes)
            self._shard_bytes += file.write(content)


def _as_rows(stream: str, batches: Iterator[NDArray[Any]]) -> tuple[RowType, Iterator[_Rows]]:
    first = next(batches, None)
    if first is None or first.ndim == 0:
        raise UsageError(f"stream {stream!r}: give at least one batch, with an axis of rows")
    row_type = RowType(first.dtype, first.shape[1:])
    try:
        _ = row_type.number
    except SourceError as error:
        raise SourceError(f"stream {stream!r}: {error}") from None
    if row_type.size_bytes > layout.MAX_ROW_BYTES:
        raise SourceError(
            f"stream {stream!r}: one row of shape {row_type.shape} is over the limit of "
            f"{layout.MAX_ROW_BYTES >> 20} MiB; put the long axis first, or split the array"
        )

    def convert(batch: NDArray[Any]) -> _Rows:
        if batch.ndim == 0 or RowType(batch.dtype, batch.shape[1:]) != row_type:
            raise ShapeError(
                f"stream {stream!r}: rows of {row_type.dtype} {row_type.shape} are followed by "
                f"{batch.dtype} {batch.shape[1:]}; a clip's rows must all be alike"
            )
        values = np.ascontiguousarray(batch, batch.dtype.newbyteorder("<"))
        return values.reshape(-1).view(np.uint8).reshape(len(batch), row_type.size_bytes)

    return row_type, map(convert, chain(iter([first]), batches))


def _peek(parts: Iterator[_Rows], rows: int) -> tuple[_Rows, Iterator[_Rows]]:
    """A sample of at least so many rows, if there are as many, and all the parts again."""
    taken = []
    for part in parts:
        taken.append(part)
        rows -= len(part)
        if rows <= 0:
            break
    sample = taken[-1]
    if len(taken) > 1:
        sample = np.concatenate([*taken[:-1], sample[: len(sample) + rows]])
    return sample, chain(iter(taken), parts)
