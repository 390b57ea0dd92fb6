"""Writers and gc on one lake, killed at random: `python -m tests.end_to_end.faults.kills 1000`.

Each worker logs a commit once its call has returned. After every kill the lake must open and hold
every logged commit, with the right values.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import cliplake
from tests.sources import RECIPE, clip_arrays, write_source

ROLES = ("fetch", "fetch", "map", "ingest", "gc")


def first_pixels(rgb):
    return rgb[:, :, 0, 0, 0] + 1.0


def work(role, folder, seed, clip_count):
    rng, path = random.Random(seed), folder / "lake"
    while True:
        if role == "gc":
            cliplake.gc(path)
            time.sleep(rng.uniform(0, 0.3))
            continue
        lake, number = cliplake.open(path), rng.randrange(clip_count)
        if role == "ingest":
            # Another frame rate is a real change, which rewrites `clips` and `frames`.
            recipe = RECIPE.replace("fps = 30", f"fps = {rng.randrange(1, 999)}")
            snapshot = cliplake.ingest(folder / "source", path, recipe, catalog_only=True).snapshot
        else:
            sel = lake.select()[number].fetch()
            if role == "map":
                sel = sel.map(first_pixels, "pixel", overwrite=True)
            snapshot = sel.snapshot
        with (folder / "log").open("a") as log:
            # A line has 32 bytes, so it never lies across two pages.
            log.write(f"{role:7} {number:11} {snapshot:11}\n")


def check(folder):
    """The number of commits logged, all of which the lake holds."""
    lines = [line.split() for line in (folder / "log").read_text().splitlines()]
    lake = cliplake.open(folder / "lake")
    assert lake.snapshot >= max((int(snapshot) for *_, snapshot in lines), default=0)
    fetched = sorted({int(number) for role, number, _ in lines if role != "ingest"})
    mapped = sorted({int(number) for role, number, _ in lines if role == "map"})
    if fetched:
        assert_array_equal(lake.select()[fetched]["rgb"], [clip_arrays(n)["rgb"] for n in fetched])
        rows = lake.sql(
            "select count(*), count(distinct (sample_id, frame)) from frames", partial=True
        )
        assert rows[0, 0] == rows[0, 1] >= 12 * len(fetched)
    if mapped:
        assert_array_equal(lake.select()[mapped]["pixel"][:, 0], np.add(mapped, 1))
    return len(lines)


def run(folder, kills, seed):
    clip_count = min(250, 2 * kills + 50)
    write_source(folder / "source", [clip_arrays(number) for number in range(clip_count)])
    lake = cliplake.ingest(folder / "source", folder / "lake", RECIPE, catalog_only=True)
    (folder / "log").touch()
    # Workers fork from a server that has what this call imports, so kills land in work.
    lake.select()[0].fetch().map(first_pixels, "pixel")
    context, rng = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload([name for name in sys.modules if name.startswith("cliplake")])

    def start(role):
        worker = context.Process(target=work, args=(role, folder, rng.random(), clip_count))
        worker.start()
        return worker

    workers = [start(role) for role in ROLES]
    try:
        # On a slow machine, workers that are killed from the start might never commit anything.
        while not (folder / "log").stat().st_size and all(w.is_alive() for w in workers):
            time.sleep(0.05)
        for _ in range(kills):
            time.sleep(rng.uniform(0, 0.5))
            assert all(worker.is_alive() for worker in workers), "a worker failed by itself"
            victim = rng.randrange(len(workers))
            workers[victim].kill()
            workers[victim].join()
            workers[victim] = start(ROLES[victim])
            check(folder)
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    cliplake.gc(folder / "lake")
    assert cliplake.verify(folder / "lake").is_empty()
    return check(folder)


if __name__ == "__main__":
    kills, calls, snapshots = int(sys.argv[1]), 0, 0
    # A new lake every 100 kills keeps clips unfetched, so that fetches still have work to lose.
    for first in range(0, kills, 100):
        with tempfile.TemporaryDirectory() as scratch:
            calls += run(Path(scratch), min(100, kills - first), seed=first)
            snapshots += cliplake.open(Path(scratch, "lake")).snapshot
    print(f"{kills} kills, {snapshots} snapshots, {calls} finished calls, none lost")
