"""gc gives back the room inside shared shards, and merges what recording leaves."""

import errno

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.storage.write.writer import ArrayWriter

RGB = np.random.default_rng(0).integers(256, size=(8, 5, 40, 40, 3), dtype="u1")
STATE = np.random.default_rng(0).normal(size=(8, 5, 3))


def record(path, commits):
    with cliplake.writer(path) as writer:
        for numbers in np.array_split(range(8), commits):
            for n in numbers:
                writer.add({"rgb": RGB[n], "state": STATE[n]}, sample_id=f"c{n}")
            writer.commit()
    return cliplake.open(path)


def shards(path):
    return {shard: shard.stat().st_size for shard in path.glob("arrays/*/c*")}


def assert_holds(lake, numbers):
    assert_array_equal(lake.select()["rgb"], RGB[numbers])
    assert_array_equal(lake.select()["state"], STATE[numbers])
    assert len(lake.sql("from frames")) == 5 * len(numbers)
    assert cliplake.verify(lake).is_empty()


def test_dropped_clips_leave_a_shared_shard(tmp_path):
    lake = record(tmp_path, commits=1)
    lake.drop(lake.select()[1::2])
    before = shards(tmp_path)
    cliplake.gc(tmp_path)
    assert shards(tmp_path) == before
    foreseen = cliplake.gc(tmp_path, keep=1, dry_run=True)["file"]
    assert shards(tmp_path) == before
    assert set(foreseen) <= set(cliplake.gc(lake, keep=1)["file"])
    assert {shard.relative_to(tmp_path).as_posix() for shard in before} <= set(foreseen)
    assert sum(shards(tmp_path).values()) < 0.51 * sum(before.values())
    assert_holds(lake, [0, 2, 4, 6])
    after = shards(tmp_path)
    cliplake.gc(tmp_path, keep=1)
    assert shards(tmp_path) == after


def test_replaced_values_leave_a_shared_shard(tmp_path):
    sel = record(tmp_path, commits=1).select().add_stream("copy", RGB)
    size_bytes = sum(shards(tmp_path).values())
    sel[:3].add_stream("copy", 255 - RGB[:3], overwrite=True)
    cliplake.gc(tmp_path, keep=1)
    assert sum(shards(tmp_path).values()) < 1.01 * size_bytes
    assert_array_equal(cliplake.open(tmp_path).select()["copy"], [*(255 - RGB[:3]), *RGB[3:]])


@pytest.mark.parametrize("keep", [None, 1])
def test_small_arrays_are_merged(tmp_path, keep):
    earlier = record(tmp_path, commits=8)
    cliplake.gc(tmp_path, keep=keep)
    lake = cliplake.open(tmp_path)
    assert lake.sql("select count(distinct zarr_path) from assets").item() == 2
    assert len(shards(tmp_path)) == (2 if keep else 18)
    assert_holds(lake if keep else earlier, list(range(8)))


@pytest.mark.parametrize("is_tagged", [False, True])
def test_a_kept_snapshot_keeps_every_file(tmp_path, is_tagged):
    lake = record(tmp_path, commits=2)
    kept, before = cliplake.open(tmp_path, snapshot=lake.snapshot), shards(tmp_path)
    if is_tagged:
        lake.tag("paper")
    lake.drop(lake.select()[0])
    cliplake.gc(tmp_path, keep=1 if is_tagged else 2)
    assert shards(tmp_path) == before if is_tagged else shards(tmp_path).keys() > before.keys()
    assert_holds(kept, list(range(8)))
    assert_holds(cliplake.open(tmp_path), list(range(1, 8)))


def test_a_full_disk_still_gets_its_orphans_removed(tmp_path, monkeypatch, caplog):
    def no_room(writer):
        raise OSError(errno.ENOSPC, "No space left on device")

    record(tmp_path, commits=2)
    (tmp_path / "arrays/orphan").write_text("left by a killed writer")
    monkeypatch.setattr(ArrayWriter, "close", no_room)
    assert "arrays/orphan" in cliplake.gc(tmp_path, keep=1)["file"]
    assert "no room" in caplog.text
    assert_holds(cliplake.open(tmp_path), list(range(8)))


def test_clips_that_a_writer_has_not_committed_are_left_alone(tmp_path):
    record(tmp_path, commits=2)
    with cliplake.writer(tmp_path) as writer:
        writer.add({"rgb": RGB[0], "state": STATE[0]})
        cliplake.gc(tmp_path, keep=1)
    assert_holds(cliplake.open(tmp_path), [*range(8), 0])
