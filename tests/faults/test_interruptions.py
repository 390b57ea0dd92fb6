import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from cliplake.storage.locations import open_store
from tests.faults import kills
from tests.sources import RECIPE, clip_arrays, write_source

COMMAND = [sys.executable, "-m", "cliplake"]


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """A source that takes several tasks, and long enough to interrupt."""
    rng = np.random.default_rng(0)
    clips = [{"rgb": rng.integers(0, 4, (24, 96, 96, 3), np.uint8)} for _ in range(48)]
    return write_source(tmp_path_factory.mktemp("noisy"), clips), [clip["rgb"] for clip in clips]


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))


@pytest.mark.slow
def test_random_kills_lose_no_commit(tmp_path):
    assert kills.run(tmp_path, kills=25, clip_count=40) > 0


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_ingest_resumes_without_redoing_work(noisy, tmp_path, stop):
    (source, frames), lake = noisy, tmp_path / "lake"
    cliplake.ingest(source, lake, RECIPE, catalog_only=True)
    with subprocess.Popen([*COMMAND, "ingest", source, lake], stderr=subprocess.PIPE) as process:
        while not (receipts := list(lake.glob("pending/*.json"))):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate()[1]
    assert cliplake.open(lake).snapshot == 1
    finished = receipts[0].read_text()
    resumed = cliplake.ingest(source, lake)
    assert any(path in finished for path in resumed.sql("from assets")["zarr_path"])
    assert_array_equal(resumed.select()["rgb"], frames)


@pytest.mark.parametrize("most_bytes", [300, 4000, 200_000])
def test_a_full_disk_is_an_error_and_loses_nothing(noisy, tmp_path, most_bytes):
    (source, frames), lake = noisy, tmp_path / "lake"
    cliplake.ingest(source, lake, RECIPE, catalog_only=True).select()[:1].fetch()
    full = limited(resource.RLIMIT_FSIZE, most_bytes)
    result = subprocess.run(
        [*COMMAND, "ingest", source, lake], capture_output=True, text=True, preexec_fn=full
    )
    assert result.returncode == 2 and "File too large" in result.stderr, result.stderr
    assert cliplake.open(lake).snapshot == 2 and cliplake.verify(lake).is_empty()
    assert_array_equal(cliplake.ingest(source, lake).select()["rgb"], frames)


def test_writers_that_race_lose_nothing_and_double_nothing(tmp_path):
    clips = [clip_arrays(number) for number in range(12)]
    path = tmp_path / "lake"
    cliplake.ingest(write_source(tmp_path / "source", clips), path, RECIPE, catalog_only=True)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda at: cliplake.open(path).select()[at : at + 4].fetch(), range(0, 12, 2))
        )
    lake = cliplake.open(path)
    assert_array_equal(lake.select()["position"], [clip["position"] for clip in clips])
    assert lake.sql("select (select count(*) from frames), count(*) from assets").row(0) == (
        144,
        72,
    )


def test_hundreds_of_arrays_under_few_descriptors(tmp_path):
    clips = [{"rgb": np.full((2, 1 + n, 2, 3), n % 256, np.uint8)} for n in range(300)]
    source, lake = write_source(tmp_path / "source", clips), tmp_path / "lake"
    program = f"""
import cliplake
rgb = cliplake.ingest({str(source)!r}, {str(lake)!r}, {RECIPE!r}).select()["rgb"]
assert rgb[:, 0, 0, 0, 0].read().tolist() == [n % 256 for n in range(300)]
assert cliplake.verify({str(lake)!r}).is_empty() and cliplake.gc({str(lake)!r}).is_empty()
"""
    subprocess.run(
        [sys.executable, "-c", program], check=True, preexec_fn=limited(resource.RLIMIT_NOFILE, 256)
    )


def test_reading_a_moved_lake_writes_nothing(toy_lake, tmp_path):
    moved = Path(shutil.copytree(toy_lake.location, tmp_path / "moved"))
    (moved / "lock").unlink()
    before = {path: path.stat().st_mtime_ns for path in (moved, *moved.rglob("*"))}
    query = "select sample_id, frame from frames where frame = 40 order by 1 desc"
    sel = cliplake.open(moved).select(query)
    assert_array_equal(sel["rgb"], toy_lake.select(query)["rgb"])
    sel.export(tmp_path / "selection.jsonl")
    assert cliplake.verify(moved).is_empty()
    assert before == {path: path.stat().st_mtime_ns for path in (moved, *moved.rglob("*"))}


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_neither_keeps_the_lock_nor_hangs(toy_lake, tmp_path):
    def child():
        with pytest.raises(cliplake.UsageError, match="spawn"):
            toy_lake.sql("from clips")
        refused.set()
        os.read(pipe[0], 1)

    context, store, pipe = multiprocessing.get_context("fork"), open_store(tmp_path), os.pipe()
    refused = context.Event()
    with store.lock():
        (process := context.Process(target=child)).start()
    assert refused.wait(30)
    with store.lock(exclusive=True):
        assert process.is_alive()
    os.write(pipe[1], b"x")
    process.join()
