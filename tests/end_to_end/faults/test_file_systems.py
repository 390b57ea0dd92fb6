"""Commits on the file systems of clusters and notebooks, whose faults are simulated."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.catalog.tables.commit import writing_to
from cliplake.storage import processes
from cliplake.storage.stores import leases
from cliplake.storage.stores.locations import open_store
from cliplake.storage.write.writer import ArrayWriter
from tests.sources import RECIPE, clip_arrays, write_source

CLIPS = [clip_arrays(number) for number in range(4)]


def refuse(*arguments):
    raise OSError(errno.ENOTSUP, "Operation not supported")


@pytest.fixture
def source(tmp_path):
    return write_source(tmp_path / "source", CLIPS)


@pytest.fixture
def no_links_or_locks(monkeypatch):
    monkeypatch.setattr(Path, "hardlink_to", refuse)
    monkeypatch.setattr("fcntl.flock", refuse)


def assert_whole(path):
    assert_array_equal(cliplake.open(path).select()["rgb"], [clip["rgb"] for clip in CLIPS])
    assert cliplake.verify(path).is_empty()


@pytest.mark.parametrize("code", [errno.EEXIST, errno.EIO])
def test_a_link_that_is_made_and_reported_as_failed_commits(source, tmp_path, monkeypatch, code):
    def link_and_fail(target, draft):
        os.link(draft, target)
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "hardlink_to", link_and_fail)
    assert cliplake.ingest(source, tmp_path / "lake", RECIPE).snapshot == 1
    assert_whole(tmp_path / "lake")


def test_a_lake_needs_neither_hard_links_nor_locks(source, tmp_path, no_links_or_locks):
    cliplake.ingest(source, tmp_path / "lake", RECIPE, catalog_only=True).select().fetch()
    cliplake.gc(tmp_path / "lake", keep=1)
    assert_whole(tmp_path / "lake")


def test_without_hard_links_one_of_several_writers_gets_a_name(tmp_path, no_links_or_locks):
    store = open_store(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        for name in map("snapshots/{}".format, range(10)):
            contents = [bytes([writer]) for writer in range(4)]
            won = list(pool.map(store.create, [name] * 4, contents))
            assert sum(won) == 1 and store.read(name) == contents[won.index(True)]


@pytest.fixture
def on_another_node(monkeypatch):
    monkeypatch.setattr(leases, "this_process", lambda: "elsewhere-999999999")
    monkeypatch.setattr("fcntl.flock", lambda *arguments: None)


def write_array(store):
    with ArrayWriter(store) as writer:
        writer.append("rgb", [CLIPS[0]["rgb"]])
        return writer.close()[0]


def test_gc_waits_for_a_writer_on_another_node(
    source, tmp_path, on_another_node, monkeypatch, caplog
):
    monkeypatch.setattr(leases, "_MOST_PAUSE_S", 0.04)
    store = open_store(cliplake.ingest(source, tmp_path / "lake", RECIPE).location)
    with ThreadPoolExecutor(1) as pool:
        with writing_to(store):
            array = write_array(store)
            collecting = pool.submit(cliplake.gc, store.location)
            while not (collecting.done() or "waiting" in caplog.text):
                time.sleep(0.01)
            assert store.exists(array.shard_file)
        assert array.shard_file in collecting.result()["file"]


def test_a_writer_that_gc_took_for_dead_commits_nothing(source, tmp_path, on_another_node):
    lake = cliplake.ingest(source, tmp_path / "lake", RECIPE, catalog_only=True)
    with (
        pytest.raises(cliplake.LakeError, match="has taken its lock"),
        ThreadPoolExecutor() as pool,
        writing_to(open_store(lake.location)),
    ):
        for grant in (tmp_path / "lake/leases").iterdir():
            os.utime(grant, (1, 1))
        pool.submit(cliplake.gc, lake.location).result()
        lake.select().fetch()
    assert cliplake.verify(lake.location).is_empty()
    cliplake.open(lake.location).select().fetch()
    assert_whole(lake.location)


def test_a_process_has_ended_only_if_it_was_of_this_machine():
    program = "from cliplake.storage.processes import this_process; print(this_process())"
    ended = subprocess.check_output([sys.executable, "-c", program], text=True).strip()
    assert processes.has_ended(f"{ended}-file")
    assert not processes.has_ended(f"{processes.this_process()}-file")
    assert not processes.has_ended(f"other{ended}-file")


def test_a_draft_that_is_deleted_midway_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError), ArrayWriter(open_store(tmp_path)) as writer:
        writer.append("rgb", [CLIPS[0]["rgb"].repeat(64, 1).repeat(64, 2)[:1]])
        [draft] = tmp_path.rglob("*.draft")
        draft.unlink()
        writer.close()
