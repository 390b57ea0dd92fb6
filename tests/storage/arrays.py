"""Builders that the storage tests share."""

from contextlib import nullcontext
from unittest import mock

import numpy as np

from cliplake.storage.layout import FLAT_LEVEL
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.stores.local import LocalStore
from cliplake.storage.write import writer
from cliplake.storage.write.encoding import Encoding

CODECS = [
    ("raw", 0),
    ("lz4", 4),
    ("lz4", FLAT_LEVEL),
    ("lz4-strips", 5),
    ("zstd", 7),
    ("zstd", -1),
    ("lz4+zstd", FLAT_LEVEL),
    ("shuffle-lz4", 4),
    ("shuffle-zstd", 3),
]


class Written:
    """Clips in a fresh store, in the encoding given or else in the one that the writer chooses."""

    def __init__(self, root, clips, encoding=None, block_rows=1000):
        self.store, self.clips = LocalStore(root), clips
        forced = mock.patch.object(writer.Chooser, "choose", lambda *_: Encoding(*encoding))
        with forced if encoding else nullcontext(), writer.ArrayWriter(self.store) as arrays:
            self.placed = [arrays.append("x", blocks_of(clip, block_rows)) for clip in clips]
            self.arrays = arrays.close()
        numbers = {array.path: number for number, array in enumerate(self.arrays)}
        self.numbers = np.array([numbers[placed.path] for placed in self.placed])
        self.starts = np.array([placed.start for placed in self.placed])
        self.reader = ZarrReader(self.store, self.arrays)

    def read(self, clips, frames, reader=None, **options):
        rows = self.starts[clips][:, None] + np.asarray(frames, int)
        return (reader or self.reader).read(self.numbers[clips], rows, **options)

    def clip(self, clip, **options):
        return self.read([clip], np.arange(len(self.clips[clip])), **options)[0]

    def shard(self, number=0):
        return self.store.local_path(self.arrays[number].shard_file)


def blocks_of(clip, rows):
    return (clip[start : start + rows] for start in range(0, max(len(clip), 1), rows))


def video(seed, shape=(12, 48, 40, 3), dtype="u1"):
    """A still, noisy upper half over a plain lower half, and a band that changes in every frame."""
    random = np.random.default_rng(seed)
    clip = np.zeros(shape, dtype)
    rows = clip.reshape(len(clip), -1)
    half = rows.shape[1] // 2
    rows[:, :half] = random.integers(0, 100, half)
    rows[:, half : half + half // 4 + 1] = random.integers(0, 100, (len(clip), half // 4 + 1))
    return clip


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


class RangeStore(LocalStore):
    """A folder that is read as a bucket is, by ranges alone, and keeps a list of the calls."""

    remote = True

    def __init__(self, root):
        super().__init__(root)
        object.__setattr__(self, "calls", [])

    def read_ranges(self, ranges):
        self.calls.append(list(ranges))
        return [memoryview(part) for part in super().read_ranges(ranges)]
