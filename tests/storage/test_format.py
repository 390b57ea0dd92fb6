"""What is written is plain Zarr: other readers get the source's values."""

import numpy as np
import pytest
import tensorstore
import zarr

from cliplake.storage.read.verify import check_array
from tests.storage.arrays import CODECS, Written, assert_same, video


def assert_everyone_reads(written, as_stored=lambda clip: clip):
    for number, (clip, placed) in enumerate(zip(written.clips, written.placed, strict=True)):
        assert_same(written.clip(number), clip)
        path = str(written.store.local_path(placed.path))
        expected = as_stored(clip)
        assert_same(zarr.open_array(path, mode="r")[placed.start : placed.stop], expected)
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": path}}
        other = tensorstore.open(spec).result()[placed.start : placed.stop].read().result()
        assert_same(other, expected)
    for array in written.arrays:
        check_array(written.store, array)


@pytest.mark.parametrize("codec", CODECS, ids=str)
@pytest.mark.parametrize(
    ("dtype", "row_shape", "chunk_rows"),
    [
        ("u1", (48, 40, 3), 1),
        ("u2", (50, 51), 4),
        ("f4", (3,), 16),
        ("c16", (300,), 3),
        ("u2", (3, 100, 400), 2),
        ("u2", (150, 99, 3), 4),
    ],
)
def test_every_codec_is_standard(tmp_path, codec, dtype, row_shape, chunk_rows):
    clips = [video(length, (length, *row_shape), dtype) for length in (9, 1, 22)]
    noise = np.random.default_rng(0).bytes(clips[0].nbytes)
    clips += [np.frombuffer(noise, dtype).reshape(clips[0].shape), np.zeros_like(clips[0])]
    assert_everyone_reads(Written(tmp_path, clips, (*codec, chunk_rows), block_rows=5))


@pytest.mark.parametrize("row_shape", [(), (3,), (70, 64)], ids=str)
@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u2", "i8", "u8", "f2", "f8", "c8", ">i2", ">f4", ">c16"]
)
def test_numbers_keep_their_dtype(tmp_path, dtype, row_shape):
    clip = np.random.default_rng(0).integers(0, 3, (7, *row_shape)).astype(dtype)
    written = Written(tmp_path, [clip])
    assert_everyone_reads(written, lambda clip: clip.astype(clip.dtype.newbyteorder("<")))


@pytest.mark.parametrize(
    ("clip", "stored"),
    [
        (np.array(["ab", "é"]), np.array([[97, 98], [233, 0]], "u4")),
        (np.array(["ab", "é"], ">U2"), np.array([[97, 98], [233, 0]], "u4")),
        (np.array([[b"ab"], [b""]]), np.array([[[97, 98]], [[0, 0]]], "u1")),
        (np.array(["1970-01-03", "NaT"], "M8[D]"), np.array([2, -(2**63)])),
        (np.array([5, -1], ">m8[ms]"), np.array([5, -1])),
    ],
)
def test_text_and_dates_are_stored_as_integers(tmp_path, clip, stored):
    assert_everyone_reads(Written(tmp_path, [clip]), lambda _: stored)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (0, 64, 64, 3), (5, 0), (5, 2, 0, 3)], ids=str)
def test_empty_arrays(tmp_path, shape):
    written = Written(tmp_path, [np.zeros(shape, "f4")] * 2)
    assert_everyone_reads(written)
    assert {name for name, _ in written.store.sizes("arrays")} == set(written.arrays[0].files)


def test_frames_start_on_a_chunk_boundary_and_small_rows_share_chunks(tmp_path):
    frames = Written(tmp_path / "a", [video(0, (5, 64, 64))] * 3, ("zstd", 3, 4))
    assert frames.starts.tolist() == [0, 8, 16]
    states = Written(tmp_path / "b", [video(0, (5, 7))] * 3)
    assert states.starts.tolist() == [0, 5, 10]
    assert states.arrays[0].chunk_count == 1
