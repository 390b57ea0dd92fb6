"""Missing, short, swapped or altered data is an error that names the file, never wrong values."""

import dataclasses
import re

import numpy as np
import pytest

from cliplake.errors import DamageError
from cliplake.storage.read.verify import check_array
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.stores.local import LocalStore
from cliplake.storage.write import encoding
from tests.storage.arrays import CODECS, RangeStore, Written, assert_same, video


def assert_reported(written, *, by_reading=True):
    array = written.arrays[0]
    names_the_file = {"match": re.escape(array.shard_file)}
    for store in (LocalStore(written.store.local_root), RangeStore(written.store.local_root)):
        with pytest.raises(DamageError, **names_the_file):
            check_array(store, array)
        if by_reading:
            with pytest.raises(DamageError, **names_the_file):
                written.clip(0, reader=ZarrReader(store, written.arrays))


@pytest.mark.parametrize("codec", CODECS, ids=str)
def test_any_flipped_bit(tmp_path, codec):
    written = Written(tmp_path, [video(0, (4, 3), "u2")], (*codec, 2))
    intact = written.shard().read_bytes()
    for position in range(len(intact)):
        damaged = bytearray(intact)
        damaged[position] ^= 1 << position % 8
        written.shard().write_bytes(damaged)
        assert_reported(written)


@pytest.mark.parametrize("codec", [("raw", 0), ("zstd", 7)], ids=str)
@pytest.mark.parametrize("damage", ["flip", "last crc", "cut", "empty", "delete"])
def test_damage_after_the_index_was_cached(tmp_path, codec, damage):
    written = Written(tmp_path, [video(0, (40, 200, 200))], (*codec, 1))
    remote = ZarrReader(RangeStore(tmp_path), written.arrays)
    written.clip(0), written.clip(0, reader=remote)
    content = bytearray(written.shard().read_bytes())
    content[written.arrays[0].index_start - 1 if damage == "last crc" else len(content) // 2] ^= 1
    written.shard().write_bytes(content[: {"cut": len(content) // 3, "empty": 0}.get(damage)])
    if damage == "delete":
        written.shard().unlink()
    problem = {"delete": "is missing", "cut": "is cut short", "empty": "is cut short"}
    message = f"{written.arrays[0].shard_file} {problem.get(damage, 'is altered')}"
    for reader in (written.reader, remote):
        with pytest.raises(DamageError, match=message):
            written.clip(0, reader=reader)
    assert_reported(written)


@pytest.mark.parametrize("strip", range(3))
def test_each_strip_is_checked(tmp_path, strip):
    noise = np.random.default_rng(0).integers(256, size=(2, 3, 50_000), dtype="u1")
    written = Written(tmp_path, [noise], ("lz4-strips", 5, 2))
    content = bytearray(written.shard().read_bytes())
    content[100_000 * strip + 50_000] ^= 1
    written.shard().write_bytes(content)
    assert_reported(written)


def test_black_frames_read_but_lost_ones_do_not(tmp_path):
    black = np.zeros((3, 64, 64), "u1")
    written = Written(tmp_path, [black])
    assert_same(written.clip(0), black)
    written.shard().unlink()
    assert_reported(written)


def test_swapped_chunks_with_their_own_crcs(tmp_path):
    clip = video(0)
    written = Written(tmp_path, [clip], ("raw", 0, 1))
    content, size = written.shard().read_bytes(), clip[0].nbytes + 4
    written.shard().write_bytes(content[size : 2 * size] + content[:size] + content[2 * size :])
    assert_reported(written)


def test_swapped_shards_of_one_size(tmp_path):
    one, other = (Written(tmp_path, [video(seed)], ("raw", 0, 1)) for seed in (0, 1))
    assert one.arrays[0].shard_bytes == other.arrays[0].shard_bytes
    one.clip(0)
    other.shard().replace(one.shard())
    assert_reported(one)
    with pytest.raises(DamageError):
        one.clip(0)


def test_bytes_after_the_index(tmp_path):
    written = Written(tmp_path, [video(0)])
    written.shard().write_bytes(written.shard().read_bytes() + b"\0")
    assert_reported(written, by_reading=False)


@pytest.mark.parametrize("content", [None, b"", b"{}", b"\xff"])
def test_damaged_metadata(tmp_path, content):
    written = Written(tmp_path, [video(0)])
    path = tmp_path / written.arrays[0].metadata_file
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(DamageError, match=r"zarr\.json"):
        check_array(written.store, written.arrays[0])


@pytest.mark.parametrize("codec", CODECS, ids=str)
@pytest.mark.parametrize(
    "change",
    [{"row_shape": (96, 80, 3)}, {"row_shape": (1, 1, 3)}, {"rows": 10**6}, {"shard_bytes": 3}],
    ids=str,
)
def test_a_record_that_does_not_fit_its_shard(tmp_path, codec, change):
    written = Written(tmp_path, [video(0, dtype="u2")], (*codec, 4))
    reader = ZarrReader(written.store, [dataclasses.replace(written.arrays[0], **change)])
    with pytest.raises(DamageError):
        written.read([0], range(12), reader)


@pytest.mark.parametrize("codec", ["lz4", "lz4+zstd"])
@pytest.mark.parametrize("position", [16, 20], ids=["offset", "size"])
def test_a_block_that_points_outside_its_chunk(tmp_path, monkeypatch, codec, position):
    """The checksums are right here, as they would be after a fault in the writer."""
    frame = encoding._blosc_frame

    def broken(*arguments):
        content = frame(*arguments)
        return content[:position] + b"\xf0\xff\xff\x7f" + content[position + 4 :]

    monkeypatch.setattr(encoding, "_blosc_frame", broken)
    with pytest.raises(DamageError, match="is altered"):
        Written(tmp_path, [video(0)], (codec, 5, 1)).clip(0)
