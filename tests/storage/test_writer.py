"""Sealing, cleaning up, refusing, and the choice of codec."""

import io
import tracemalloc

import numpy as np
import pytest

from cliplake.demo import render_clip
from cliplake.errors import ShapeError, SourceError, UsageError
from cliplake.storage import layout
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.stores.local import LocalStore
from cliplake.storage.write import writer
from cliplake.storage.write.writer import ArrayWriter
from tests.storage.arrays import Written, assert_same, video


@pytest.mark.parametrize("row_shape", [(3,), (1000,), (64, 65)], ids=str)
@pytest.mark.parametrize("block_rows", [1, 3, 7, 100])
def test_blocks_of_any_length(tmp_path, row_shape, block_rows):
    clips = [video(length, (length, *row_shape)) for length in (70, 1, 33, 40)]
    clips.insert(2, clips[0][:0])
    written = Written(tmp_path, clips, block_rows=block_rows)
    for number, clip in enumerate(clips):
        assert_same(written.clip(number), clip)


@pytest.mark.parametrize(
    ("cap", "value", "arrays"), [("SHARD_BYTES", 100_000, 3), ("SHARD_CHUNKS", 12, 5)]
)
def test_full_arrays_are_sealed_between_clips(tmp_path, monkeypatch, cap, value, arrays):
    monkeypatch.setattr(writer, cap, value)
    written = Written(tmp_path, [video(seed) for seed in range(5)], ("raw", 0, 1))
    assert len(written.arrays) == arrays
    assert_same(written.read(range(5), range(12)), np.stack(written.clips))


def test_open_arrays_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "OPEN_ARRAYS", 2)
    written = Written(tmp_path, [video(0, (4, width)) for width in (1, 2, 3, 1)])
    assert len(written.arrays) == 4
    for number, clip in enumerate(written.clips):
        assert_same(written.clip(number), clip)


def failing_blocks():
    yield video(0, (41, 64, 64))
    raise SourceError("cut short")


def test_an_error_leaves_no_file(tmp_path):
    store = LocalStore(tmp_path)
    with pytest.raises(SourceError, match="cut short"), ArrayWriter(store) as arrays:
        arrays.append("state", [np.arange(100_000)])
        arrays.append("rgb", failing_blocks())
    assert list(store.sizes("arrays")) == []


def test_a_failed_clip_does_not_disturb_the_next(tmp_path):
    store, clip = LocalStore(tmp_path), video(1, (41, 64, 64))
    with ArrayWriter(store) as arrays:
        with pytest.raises(SourceError):
            arrays.append("rgb", failing_blocks())
        placed = arrays.append("rgb", [clip])
        [array] = [array for array in arrays.close() if array.path == placed.path]
    rows = np.arange(placed.start, placed.stop)[None]
    assert_same(ZarrReader(store, [array]).read(np.array([0]), rows)[0], clip)


@pytest.mark.parametrize(
    ("blocks", "error", "message"),
    [
        ([np.array([None])], SourceError, "dtype object cannot be stored"),
        ([np.zeros(2, "i4,f4")], SourceError, "one array for each field"),
        ([np.array(["a"], np.dtypes.StringDType())], SourceError, "fixed-width text"),
        ([np.broadcast_to(0, (1, layout.MAX_ROW_BYTES))], SourceError, "limit of 512 MiB"),
        ([np.zeros((1, 2)), np.zeros((1, 3))], ShapeError, r"\(2,\) are followed by"),
        ([np.zeros(1), np.zeros(1, "i8")], ShapeError, "followed by int64"),
        ([np.array(1)], UsageError, "axis of rows"),
        ([], UsageError, "at least one batch"),
    ],
)
def test_refusals_name_the_stream(tmp_path, blocks, error, message):
    with ArrayWriter(LocalStore(tmp_path)) as arrays, pytest.raises(error, match=message) as caught:
        arrays.append("mass", blocks)
    assert "'mass'" in str(caught.value)


def test_memory_does_not_grow_with_the_clip(tmp_path):
    random = np.random.default_rng(0)
    blocks = (random.integers(256, size=(16, 256, 256), dtype="u1") for _ in range(64))
    tracemalloc.start()
    try:
        with ArrayWriter(LocalStore(tmp_path)) as arrays:
            arrays.append("rgb", blocks)
            [array] = arrays.close()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < array.shard_bytes / 5


@pytest.mark.parametrize(
    ("look", "camera", "stream", "limit"),
    [
        ("flat", "static", "rgb", 1.35),
        ("flat", "moving", "rgb", 1.35),
        ("flat", "moving", "depth", 1.35),
        ("flat", "moving", "segmentation", 1.35),
        ("noisy", "moving", "rgb", 1.35),
        ("textured", "static", "rgb", 1 / 3),
    ],
)
def test_size_against_compressed_npz(tmp_path, look, camera, stream, limit):
    clip = getattr(render_clip(11, size=192, frames=32, look=look, camera=camera), stream)
    np.savez_compressed(npz := io.BytesIO(), clip)
    one, again = (Written(tmp_path, [clip]) for _ in range(2))
    assert one.arrays[0].shard_bytes <= limit * len(npz.getvalue())
    assert one.shard().read_bytes() == again.shard().read_bytes()
    assert_same(one.clip(0), clip)


@pytest.mark.parametrize("look", ["flat", "textured"])
def test_size_of_tiny_frames_against_compressed_npz(tmp_path, look):
    clip = render_clip(11, size=32, look=look, camera="static").rgb
    np.savez_compressed(npz := io.BytesIO(), clip)
    written = Written(tmp_path, [clip])
    assert written.arrays[0].shard_bytes <= 1.35 * len(npz.getvalue())
    assert_same(written.clip(0), clip)


def test_unlike_content_goes_to_separate_arrays(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(16, 128, 256, 3), dtype="u1")
    written = Written(tmp_path, [noise, noise[[0] * 16], noise[::-1]])
    assert written.numbers[0] == written.numbers[2] != written.numbers[1]
    moving, still = (written.arrays[number] for number in written.numbers[:2])
    assert (moving.codec, moving.chunk_rows) == ("raw", 1)
    assert still.shard_bytes < noise.nbytes / 3


def test_rows_larger_than_the_sample(tmp_path):
    draws = np.stack([video(seed, (48, 256, 256, 3)) for seed in range(2)])
    assert_same(Written(tmp_path, [draws]).clip(0), draws)
