"""Reads any frames of a lake's videos. Each group of pictures is decoded once for a whole batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import DamageError, IndexingError
from cliplake.storage.layout import damage
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.reader import report_decoded
from cliplake.storage.threads import run_each
from cliplake.storage.video.decoder import (
    MOST_DELAY,
    FalseKeyframeError,
    Run,
    UndecodableError,
    decode,
)
from cliplake.storage.video.index import PAGE_BYTES, PacketIndex
from cliplake.storage.video.packets import Bytes, Packets

Integers = NDArray[np.integer[Any]]
# Past this, a reader forgets the indices that it has loaded: 32 bytes a frame.
_INDEX_CACHE_BYTES = 256 << 20
# The most packets to hold at once.
_WAVE_BYTES = 64 << 20
# Smaller frames decode so quickly that threads only wait for each other.
_THREADED_FRAME_BYTES = 16 << 10


@dataclass
class _Group:
    """The wanted frames that are decoded from one keyframe."""

    number: int  # of the array
    index: PacketIndex
    key: int
    slots: dict[int, list[int]] = field(default_factory=dict)  # where each packet's frame goes
    stop: int = 0  # the packet before which decoding stops
    is_resumable: bool = False

    @property
    def byte_range(self) -> tuple[int, int, int]:
        return self.number, self.index.offsets.item(self.key), self.index.offsets.item(self.stop)


class VideoReader:
    """The bytes come through `pages`, which checks them."""

    def __init__(self, pages: ZarrReader) -> None:
        self._pages = pages
        self._indices: dict[int, PacketIndex] = {}
        self._index_bytes = 0
        self._last_read = (-1, 0)  # an array, and a frame in it

    def each_frame(
        self, array: Integers, rows: Integers, use: Callable[[list[int], NDArray[Any]], None]
    ) -> None:
        """Call `use`, on any thread, with each frame and its positions in the flattened `rows`."""
        groups = self._plan(array, rows)
        frame_bytes = self._pages.arrays[array[0]].read_type.size_bytes
        for wave in _waves(groups):
            contents = self._read_bytes([group.byte_range for group in wave])
            jobs = [partial(self._decode, *pair, use) for pair in zip(wave, contents, strict=True)]
            run_each(jobs, len(jobs) if frame_bytes >= _THREADED_FRAME_BYTES else 1)
        report_decoded(len(groups), frame_bytes * sum(len(group.slots) for group in groups))

    def packets(self, number: int, rows: range) -> Packets:
        """Some frames of an array, still compressed. The packets are read as they are asked for."""
        index = self._load([number])[number]
        shown, keys = index.shown[rows.start : rows.stop], index.keys[rows.start : rows.stop]
        first, stop = int(keys.min()), int(shown.max()) + 1
        offsets = index.offsets[first : stop + 1]

        def data() -> Iterator[Bytes]:
            waves = np.flatnonzero(np.diff(offsets[:-1] // _WAVE_BYTES, prepend=-1)).tolist()
            for start, end in zip(waves, [*waves[1:], stop - first], strict=True):
                (content,) = self._read_bytes([(number, offsets.item(start), offsets.item(end))])
                bounds = (offsets[start : end + 1] - offsets[start]).tolist()
                yield from map(content.__getitem__, map(slice, bounds, bounds[1:]))

        group_bytes = int(offsets[-1] - offsets[0]) // len(np.unique(keys))
        origin = (self._pages.arrays[number].path, index.uncut(first).start), first
        delays = index.delays[first:stop]
        return Packets(
            index.track, data(), shown - first, keys - first, delays, group_bytes, origin
        )

    def _plan(self, array: Integers, rows: Integers) -> list[_Group]:
        """The groups, with the longest first so that threads finish together."""
        numbers, wanted = array.tolist(), rows.tolist()
        indices, groups = self._load(set(numbers)), dict[tuple[int, int], _Group]()
        for item, (number, own) in enumerate(zip(numbers, wanted, strict=True)):
            index = indices[number]
            if min(own) < 0 or max(own) >= len(index.shown):
                path = self._pages.arrays[number].path
                raise IndexingError(f"a row is outside the {len(index.shown):,} frames of {path}")
            for slot, row in enumerate(own, item * len(own)):
                key = index.keys.item(row)
                if (number, key) not in groups:
                    groups[number, key] = _Group(number, index, key)
                groups[number, key].slots.setdefault(index.shown.item(row), []).append(slot)
        for group in groups.values():
            group.stop = max(group.slots) + 1

        # A loop over a clip's frames must not decode from the keyframe again for each.
        (last_number, last_row), self._last_read = self._last_read, (numbers[-1], max(wanted[-1]))
        if numbers[0] == last_number and 0 < min(wanted[0]) - last_row <= MOST_DELAY:
            group = next(iter(groups.values()))
            if min(group.slots) - group.key > MOST_DELAY:
                group.is_resumable = True
                group.stop = min(group.stop + MOST_DELAY, group.index.uncut(group.key).stop)
        return sorted(groups.values(), key=lambda group: group.key - group.stop)

    def _decode(
        self, group: _Group, content: memoryview, use: Callable[[list[int], NDArray[Any]], None]
    ) -> None:
        index, array = group.index, self._pages.arrays[group.number]
        bounds = (index.offsets[group.key : group.stop + 1] - index.offsets[group.key]).tolist()

        def packet(number: int) -> Bytes:
            return content[bounds[number - group.key] : bounds[number - group.key + 1]]

        resumable = array.path if group.is_resumable else None
        wanted = sorted(group.slots, key=lambda number: number + index.delays.item(number))
        try:
            run = Run(group.key, group.stop, wanted, packet, resumable)
            for number, pixels in decode(index.track, run):
                use(group.slots[number], pixels)
        except UndecodableError as error:
            first = index.uncut(group.key).start
            if not isinstance(error, FalseKeyframeError) or first == group.key:
                raise DamageError(
                    f"{self._pages.store.location}/{array.path} holds a frame that does not decode "
                    f"({error}); it was so in the source, so mend that video or drop the clip"
                ) from error
            longer = replace(group, key=first)
            self._decode(longer, self._read_bytes([longer.byte_range])[0], use)

    def _load(self, numbers: Iterable[int]) -> dict[int, PacketIndex]:
        if self._index_bytes > _INDEX_CACHE_BYTES:
            self._indices, self._index_bytes = {}, 0
        indices, arrays = self._indices, self._pages.arrays
        videos = {n: video for n in numbers if n not in indices and (video := arrays[n].as_video)}
        if not videos:
            return indices
        ranges = [(n, video.index_start, video.index_stop) for n, video in videos.items()]
        for (number, video), content in zip(videos.items(), self._read_bytes(ranges), strict=True):
            if not (index := PacketIndex.unpack(content, video)):
                location, path = self._pages.store.location, arrays[number].path
                raise damage(location, path, "has an index that does not describe its packets")
            indices[number] = index
            self._index_bytes += index.size_bytes
        return indices

    def _read_bytes(self, ranges: Sequence[tuple[int, int, int]]) -> list[memoryview]:
        """Each (array, start, stop), in one read, so that a remote store fetches them together."""
        pages, bounds, count = [], [], 0
        for _, start, stop in ranges:
            pages.append(np.arange(start // PAGE_BYTES, -(-stop // PAGE_BYTES)))
            at = count * PAGE_BYTES + start % PAGE_BYTES
            bounds.append(slice(at, at + stop - start))
            count += len(pages[-1])
        numbers = np.array([number for number, _, _ in ranges]).repeat(list(map(len, pages)))
        content = self._pages.read(numbers, np.concatenate(pages)[:, None]).reshape(-1).data
        return [content[part] for part in bounds]


def _waves(groups: list[_Group]) -> Iterator[list[_Group]]:
    wave: list[_Group] = []
    size_bytes = 0
    for group in groups:
        _, start, stop = group.byte_range
        if wave and size_bytes + stop - start > _WAVE_BYTES:
            yield wave
            wave, size_bytes = [], 0
        wave.append(group)
        size_bytes += stop - start
    yield wave
