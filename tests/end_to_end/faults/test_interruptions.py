import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cliplake
from tests.sources import RECIPE, clip_arrays, write_source


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """A source that takes several tasks."""
    rng = np.random.default_rng(0)
    clips = [{"rgb": rng.integers(0, 4, (24, 96, 96, 3), np.uint8)} for _ in range(48)]
    return write_source(tmp_path_factory.mktemp("noisy"), clips), [clip["rgb"] for clip in clips]


def command(arguments, *, after):
    """Run `cliplake` in a process that first runs a line of Python."""
    program = f"import resource, signal\n{after}\nfrom cliplake.cli import main\nmain()"
    # Under a limit on files' size, Python would leave cut-off bytecode files behind.
    return subprocess.run(
        [sys.executable, "-B", "-c", program, *arguments], capture_output=True, text=True
    )


@pytest.mark.slow
def test_random_kills_lose_no_commit():
    kills = [sys.executable, "-m", "tests.end_to_end.faults.kills", "25"]
    result = subprocess.run(kills, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert re.search(r" [1-9]\d* finished calls, none lost", result.stdout), result.stderr


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_an_interrupted_ingest_resumes_without_redoing_work(noisy, tmp_path, stop):
    (source, frames), lake = noisy, tmp_path / "lake"
    cliplake.ingest(source, lake, RECIPE, catalog_only=True)
    at_the_first_finished_task = (
        "from cliplake.catalog.ingest.add_arrays import Converted; "
        f"Converted.from_receipt = lambda receipt: signal.raise_signal(signal.{stop})"
    )
    result = command(["ingest", source, lake], after=at_the_first_finished_task)
    assert result.returncode and "Traceback" not in result.stderr, result.stderr
    assert cliplake.open(lake).snapshot == 1
    receipts = [json.loads(path.read_text()) for path in lake.glob("pending/*.json")]
    finished = {array["path"] for receipt in receipts for array in receipt["arrays"]}
    resumed = cliplake.ingest(source, lake)
    assert finished and finished <= set(resumed.sql("from assets")["zarr_path"])
    assert_array_equal(resumed.select()["rgb"], frames)


@pytest.mark.parametrize("most_bytes", [300, 4000, 200_000])
def test_a_full_disk_is_an_error_and_loses_nothing(noisy, tmp_path, most_bytes):
    (source, frames), lake = noisy, tmp_path / "lake"
    cliplake.ingest(source, lake, RECIPE, catalog_only=True).select()[:1].fetch()
    full = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({most_bytes}, {most_bytes}))"
    result = command(["ingest", source, lake], after=full)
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
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
import cliplake
rgb = cliplake.ingest({str(source)!r}, {str(lake)!r}, {RECIPE!r}).select()["rgb"]
assert rgb[:, 0, 0, 0, 0].read().tolist() == [n % 256 for n in range(300)]
assert cliplake.verify({str(lake)!r}).is_empty() and cliplake.gc({str(lake)!r}).is_empty()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_reading_a_moved_lake_writes_nothing(toy_lake, tmp_path):
    moved = Path(shutil.copytree(toy_lake.location, tmp_path / "moved"))
    (moved / "leases").rmdir()
    before = {path: path.stat().st_mtime_ns for path in (moved, *moved.rglob("*"))}
    query = "select sample_id, frame from frames where frame = 40 order by 1 desc"
    sel = cliplake.open(moved).select(query)
    assert_array_equal(sel["rgb"], toy_lake.select(query)["rgb"])
    sel.export(tmp_path / "selection.jsonl")
    assert cliplake.verify(moved).is_empty()
    assert before == {path: path.stat().st_mtime_ns for path in (moved, *moved.rglob("*"))}


def test_a_forked_child_neither_keeps_the_lock_nor_hangs_nor_crashes(toy_lake, tmp_path):
    program = """
import gc, os, sys
import cliplake
from cliplake.storage.stores.locations import open_store

gc.disable()
lake, dropped = cliplake.open(sys.argv[1]), cliplake.open(sys.argv[1])
dropped.sql("from clips")
cycle = [dropped]
cycle.append(cycle)
del dropped, cycle
store, (wait, release) = open_store(sys.argv[2]), os.pipe()
with store.lock():
    if not (child := os.fork()):
        os.close(release)
        gc.collect()
        try:
            lake.sql("from clips")
        except cliplake.UsageError as error:
            print(error, flush=True)
        os.read(wait, 1)
        os._exit(0)
with store.lock(exclusive=True):
    os.close(release)
print("status", os.waitpid(child, 0)[1])
"""
    printed = subprocess.check_output([sys.executable, "-c", program, toy_lake.location, tmp_path])
    assert b"spawn" in printed and b"status 0" in printed
