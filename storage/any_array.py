"""Reading and copying stored arrays, whether they hold plain values or video."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import IndexingError, ShapeError, UsageError
from cliplake.storage import buffers, layout
from cliplake.storage.layout import CRC_BYTES, StoredArray
from cliplake.storage.read.crop import plan_crop
from cliplake.storage.read.shards import read_ranges
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.reader import AxisIndex, Reader, check_out
from cliplake.storage.stores.store import Store
from cliplake.storage.threads import run_each
from cliplake.storage.video.packets import Packets
from cliplake.storage.video.reader import Integers, VideoReader
from cliplake.storage.video.writer import append_packets
from cliplake.storage.write.encoding import Encoding
from cliplake.storage.write.writer import ArrayWriter, OpenArray, Placed

# Given contiguous rows, it fills as many rows of the second array. It runs on several threads.
RowFunction = Callable[[NDArray[Any], NDArray[Any]], None]
_COPY_BYTES = 32 << 20
# Rows are best still in the CPU's cache when they are used, but a round trip costs more than that.
_LOCAL_PIECE_BYTES, _REMOTE_PIECE_BYTES = 8 << 20, 128 << 20
_JOB_BYTES = 1 << 20


def open_reader(store: Store, arrays: Sequence[StoredArray]) -> Reader:
    """A reader that gives each array's `read_type`: plain rows as they are, and video as frames."""
    has_video = any(array.video for array in arrays)
    return AnyReader(store, arrays) if has_video else ZarrReader(store, arrays)


class AnyReader:
    """A `Reader` of arrays among which some may be video. It can share a `plain` one's cache."""

    def __init__(
        self, store: Store, arrays: Sequence[StoredArray], plain: ZarrReader | None = None
    ) -> None:
        self.store, self.arrays = store, arrays
        self._plain = plain or ZarrReader(store, arrays)
        self._video = VideoReader(self._plain)

    def __reduce__(self) -> tuple[Any, ...]:
        return AnyReader, (self.store, self.arrays)

    def read(
        self,
        array: Integers,
        rows: Integers,
        *,
        within: tuple[AxisIndex, ...] = (),
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        array, rows = np.asarray(array), np.asarray(rows)
        is_video = self._which_are_video(array, rows)
        if not is_video.any():
            return self._plain.read(array, rows, within=within, out=out)
        row_type = self.arrays[array[0]].read_type
        shape = rows.shape + plan_crop(row_type.shape, row_type.dtype.itemsize, within).shape
        if out is None:
            out = buffers.empty(shape, row_type.dtype)
        check_out(out, shape, row_type.dtype)
        if not out.size:
            return out
        items, width = np.flatnonzero(is_video), rows.shape[1]

        def put(slots: list[int], frame: NDArray[Any]) -> None:
            part = cropped(frame, within)
            for slot in slots:
                out[items[slot // width], slot % width] = part

        self._video.each_frame(array[is_video], rows[is_video], put)
        if not is_video.all():
            out[~is_video] = self._plain.read(array[~is_video], rows[~is_video], within=within)
        return out

    def read_through(
        self,
        function: RowFunction,
        array: Integers,
        rows: Integers,
        within: tuple[AxisIndex, ...],
        out: NDArray[Any],
    ) -> None:
        """Fill a contiguous (n, m, ...) with a function of each row, on all cores.

        Only a few of the rows themselves are in memory at a time.
        """
        is_video, width = self._which_are_video(array, rows), rows.shape[1]
        by_row = out.reshape(rows.size, *out.shape[2:])
        if is_video.any():
            items = np.flatnonzero(is_video).tolist()

            def put(slots: list[int], frame: NDArray[Any]) -> None:
                first, *others = (items[slot // width] * width + slot % width for slot in slots)
                part = np.ascontiguousarray(cropped(frame, within))
                function(part[None], by_row[first : first + 1])
                if others:
                    by_row[others] = by_row[first]

            self._video.each_frame(array[is_video], rows[is_video], put)
        edges = np.flatnonzero(np.diff(~is_video, prepend=False, append=False)).tolist()
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            numbers, part = array[start:stop].repeat(width), by_row[start * width : stop * width]
            self._read_plain_through(
                function, numbers, rows[start:stop].reshape(-1, 1), within, part
            )

    def packets(self, number: int, rows: range) -> Packets | None:
        """Frames of a video array, still compressed; None for a plain array, or for no rows."""
        return self._video.packets(number, rows) if self.arrays[number].video and rows else None

    def _read_plain_through(
        self,
        function: RowFunction,
        array: Integers,
        rows: Integers,
        within: tuple[AxisIndex, ...],
        out: NDArray[Any],
    ) -> None:
        first = self.arrays[array[0]]
        piece_bytes = _REMOTE_PIECE_BYTES if self.store.remote else _LOCAL_PIECE_BYTES
        # A piece that starts within a chunk decodes the chunk's earlier rows again.
        piece_rows = max(piece_bytes // first.row_bytes, 2 * first.chunk_rows)
        job_rows = max(_JOB_BYTES // first.row_bytes, 1)
        for start in range(0, len(array), piece_rows):
            piece = slice(start, start + piece_rows)
            values = self._plain.read(array[piece], rows[piece], within=within)[:, 0]
            parts = [slice(at, at + job_rows) for at in range(0, len(values), job_rows)]
            run_each([partial(function, values[at], out[piece][at]) for at in parts], len(parts))
            del values  # so that the next piece takes its memory

    def _which_are_video(self, array: Integers, rows: Integers) -> NDArray[np.bool_]:
        if rows.ndim != 2 or array.shape != rows.shape[:1] or not len(array):
            raise UsageError(f"cannot read rows {rows.shape} of arrays {array.shape}")
        numbers = array.tolist()
        if not 0 <= min(numbers) <= max(numbers) < len(self.arrays):
            raise IndexingError(f"an array's number is not among the {len(self.arrays)} here")
        first, *others = (self.arrays[number] for number in dict.fromkeys(numbers))
        if unlike := [other for other in others if other.read_type != first.read_type]:
            raise ShapeError(
                f"{first.path} and {unlike[0].path} differ in dtype or shape; read them separately"
            )
        return np.array([bool(self.arrays[number].video) for number in numbers])


def cropped(frame: NDArray[Any], within: tuple[AxisIndex, ...]) -> NDArray[Any]:
    """What `within` keeps of values in memory."""
    for axis, index in reversed(list(enumerate(within))):
        if isinstance(index, range) and index.start >= 0 and index.step > 0:
            frame = frame[(*[slice(None)] * axis, slice(index.start, index.stop, index.step))]
        else:
            frame = frame.take(index, axis)
    return frame


def copy_rows(
    store: Store, array: StoredArray, runs: Sequence[range], writer: ArrayWriter, stream: str
) -> list[Placed]:
    """Append each run of an array's rows to a writer, as a clip. What is copied is checked.

    Video is never decoded, nor are plain frames where a run starts on a chunk boundary. Many plain
    runs are read at once, so that they take few requests.
    """
    reader, placed = AnyReader(store, [array]), []
    if not array.video and array.row_bytes < layout.FRAME_BYTES:
        return [writer.append(stream, blocks) for blocks in _small_runs(reader, runs)]
    spans = [range(0) if array.video else _whole_chunks(array, rows) for rows in runs]
    chunks = _checked_chunks(store, array, chain.from_iterable(spans))
    for rows, span in zip(runs, spans, strict=True):
        if packets := reader.packets(0, rows):
            placed.append(append_packets(writer, stream, packets))
        elif span:
            placed.append(_append_chunks(writer, stream, array, islice(chunks, len(span)), rows))
        else:
            placed.append(writer.append(stream, _batches(reader, rows)))
    return placed


def _batches(reader: AnyReader, rows: range) -> Iterator[NDArray[Any]]:
    step = max(1, _COPY_BYTES // max(reader.arrays[0].read_type.size_bytes, 1))
    for first in range(0, max(len(rows), 1), step):
        yield reader.read(np.zeros(1, int), np.array([rows[first : first + step]], int))[0]


def _small_runs(reader: AnyReader, runs: Sequence[range]) -> Iterator[Iterable[NDArray[Any]]]:
    """The blocks of each run."""
    lengths = np.array([len(rows) for rows in runs], int)
    most_rows = _COPY_BYTES // max(reader.arrays[0].row_bytes, 8)  # a row's number has 8 bytes
    for _, group in groupby(zip(lengths.cumsum() // most_rows, runs, strict=True), itemgetter(0)):
        batch = [rows for _, rows in group]
        if len(batch[0]) > most_rows:  # only the first can be
            yield _batches(reader, batch.pop(0))
        if batch:
            numbers = np.concatenate([np.arange(rows.start, rows.stop) for rows in batch])
            values = reader.read(np.zeros(1, int), numbers[None])[0]
            ends = np.cumsum([len(rows) for rows in batch])
            yield from ([part] for part in np.split(values, ends[:-1]))


def _whole_chunks(array: StoredArray, rows: range) -> range:
    """The numbers of the chunks that hold these rows, or none if they start within one."""
    if not rows or rows.start % array.chunk_rows:
        return range(0)
    first, stop = rows.start // array.chunk_rows, -(-rows.stop // array.chunk_rows)
    return range(first * array.strips, stop * array.strips)


def _append_chunks(
    writer: ArrayWriter, stream: str, array: StoredArray, chunks: Iterator[bytes], rows: range
) -> Placed:
    encoding = Encoding(array.codec, array.level, array.chunk_rows)
    create = partial(OpenArray, writer.store, writer.encoder, array.row_type, encoding)
    step = array.strips * max(1, _COPY_BYTES // (array.chunk_rows * array.row_bytes))
    with writer.extending((stream, array.row_type, encoding), create) as target:
        start = target.rows
        while part := list(islice(chunks, step)):
            target.write_encoded(part)
            target.rows += len(part) // array.strips * array.chunk_rows
        return Placed(target.path, start, start + len(rows))


def _checked_chunks(store: Store, array: StoredArray, numbers: Iterable[int]) -> Iterator[bytes]:
    """These chunks of a plain array, still encoded."""
    name, wanted = array.shard_file, np.fromiter(numbers, int)
    (packed,) = read_ranges(store, [(name, array.index_start, array.shard_bytes)])
    bounds, crcs = layout.unpack_index(store.location, array, packed)
    turns = np.diff(bounds)[wanted].cumsum() // _COPY_BYTES
    for batch in np.split(wanted, np.flatnonzero(np.diff(turns)) + 1):
        ranges = [(name, int(bounds[at]), int(bounds[at + 1]) - CRC_BYTES) for at in batch]
        found = zip(read_ranges(store, ranges), crcs[batch].tolist(), ranges, strict=True)
        for content, crc, (_, start, end) in found:
            if layout.crc32c(chunk := bytes(content)) != crc.to_bytes(CRC_BYTES, "little"):
                raise layout.damage(
                    store.location, name, f"is altered in bytes {start:,} to {end:,}"
                )
            yield chunk
