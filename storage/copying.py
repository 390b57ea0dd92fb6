"""Copies rows of stored arrays into new ones, without decoding them where it can."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.storage import layout
from cliplake.storage.any_array import AnyReader
from cliplake.storage.layout import CRC_BYTES, StoredArray
from cliplake.storage.read.shards import read_ranges
from cliplake.storage.stores.store import Store
from cliplake.storage.video.writer import append_packets
from cliplake.storage.write.encoding import Encoding
from cliplake.storage.write.writer import ArrayWriter, OpenArray, Placed

_COPY_BYTES = 32 << 20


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
