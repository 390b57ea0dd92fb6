"""Appends clips of packets to arrays of bytes."""

import math
from array import array
from collections.abc import Hashable
from itertools import islice

import msgspec
import numpy as np

from cliplake.storage.layout import StoredArray, Video
from cliplake.storage.rows import RowType
from cliplake.storage.stores.store import Store
from cliplake.storage.video.index import PAGE_BYTES, PacketIndex
from cliplake.storage.video.packets import Bytes, Packets
from cliplake.storage.write.encoding import Encoder, Encoding
from cliplake.storage.write.writer import ArrayWriter, OpenArray, Placed

# A read takes whole chunks, so about one more than it needs.
_CHUNKS_A_GROUP = 8
_LISTING_BYTES = 24  # of a chunk in its shard
_LEAST_CHUNK_PAGES, _MOST_CHUNK_PAGES = 2, 128
_GATHER_BYTES = 1 << 20


def append_packets(writer: ArrayWriter, stream: str, packets: Packets) -> Placed:
    """Store one clip's frames as they are. The rows of the result count frames."""
    key = (stream, packets.track)
    with writer.extending(key, lambda: _OpenVideo(writer.store, writer.encoder, packets)) as video:
        return video.append(packets)


class _OpenVideo(OpenArray):
    def __init__(self, store: Store, encoder: Encoder, first: Packets) -> None:
        clip_bytes = first.group_bytes * len(np.unique(first.keys))
        # Should this clip stay alone, such chunks waste the least between the list and the padding.
        thrifty_bytes = math.isqrt(2 * _LISTING_BYTES * clip_bytes)
        pages = min(first.group_bytes // _CHUNKS_A_GROUP, thrifty_bytes) // PAGE_BYTES
        encoding = Encoding("raw", 0, min(max(pages, _LEAST_CHUNK_PAGES), _MOST_CHUNK_PAGES))
        super().__init__(store, encoder, RowType(np.dtype("u1"), (PAGE_BYTES,)), encoding)
        self._track = first.track
        self._offsets, self._shown, self._keys = array("q", [0]), array("q"), array("q")
        self._delays, self._cuts = array("q"), array("q")
        self._chunk_bytes = encoding.chunk_rows * PAGE_BYTES
        self._gathered: list[Bytes] = []  # what follows the rows that are written
        # The video that the packets since the last cut come from, and the first one's number there.
        self._origin: tuple[Hashable, int] | None = None

    def append(self, packets: Packets) -> Placed:
        count = len(self._offsets) - 1
        first = self._position_of(packets)
        if first is None:
            first, self._origin = count, packets.origin
            self._cuts.append(count)
        new = zip(packets.data, packets.delays.tolist(), strict=True)
        end = self._offsets[-1]
        for content, delay in islice(new, count - first, None):
            end += len(content)
            self._delays.append(delay)
            self._offsets.append(end)
            self._gathered.append(content)
            if end - self.rows * PAGE_BYTES >= _GATHER_BYTES:
                self._write_whole_chunks()
        start = len(self._shown)
        self._shown.extend((packets.shown + first).tolist())
        self._keys.extend((packets.keys + first).tolist())
        return Placed(self.path, start, len(self._shown))

    def seal(self, video: str = "") -> StoredArray:
        numbers = (self._offsets, self._shown, self._keys, self._delays, self._cuts)
        index = PacketIndex(self._track, *(np.array(part, np.int64) for part in numbers)).pack()
        index_stop = self._offsets[-1] + len(index)
        self._gathered += [index, bytes(-index_stop % self._chunk_bytes)]
        self._write_whole_chunks()
        summary = Video(
            codec=self._track.codec,
            dtype=self._track.dtype.str,
            frame_shape=self._track.frame_shape,
            frames=len(self._shown),
            index_start=self._offsets[-1],
            index_stop=index_stop,
        )
        return super().seal(msgspec.json.encode(summary).decode())

    def _position_of(self, packets: Packets) -> int | None:
        """A clip's first packet's number here, if it is among the last ones or follows them."""
        if not (self._origin and packets.origin) or self._origin[0] != packets.origin[0]:
            return None
        first = self._cuts[-1] + packets.origin[1] - self._origin[1]
        return first if self._cuts[-1] <= first < len(self._offsets) else None

    def _write_whole_chunks(self) -> None:
        content, size = b"".join(self._gathered), self._chunk_bytes
        whole = len(content) - len(content) % size
        self._gathered = [content[whole:]]
        self.write_raw(np.frombuffer(content, np.uint8, whole).reshape(-1, size))
        self.rows += whole // PAGE_BYTES
