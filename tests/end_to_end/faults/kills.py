"""Writers and gc on one lake, killed at random: `python -m tests.end_to_end.faults.kills 1000`.

Each worker logs what it has done once its call has returned. After every kill the lake must open
and hold all of that, with the right values. A recorded clip may still be in the journal.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import cliplake
from cliplake.catalog.ingest.recording.journal import read_entry
from tests.sources import RECIPE, clip_arrays, write_source

ROLES = ("fetch", "fetch", "map", "ingest", "record", "record", "drop", "update", "gc")


def first_pixels(rgb):
    return rgb[:, :, 0, 0, 0] + 1.0


def log(folder, event, number, value=0):
    with (folder / "log").open("a") as file:
        # A line has 32 bytes, so it never lies across two pages.
        file.write(f"{event:8} {number:11} {value:10}\n")


def logged(folder):
    """For each kind of event, the (number, value) of each."""
    events = defaultdict(list)
    for event, number, value in map(str.split, (folder / "log").read_text().splitlines()):
        events[event].append((int(number), int(value)))
    return events


def record(folder, rng):
    with cliplake.writer(folder / "lake") as writer:
        for _ in range(rng.randrange(1, 6)):
            # The recorders compete for the small ids, whose clips are never dropped.
            take = rng.choice([rng.randrange(10**10), 3 * rng.randrange(40)])
            arrays = clip_arrays(take % 256)
            try:
                clip = writer.clip({"lens": arrays["lens"]}, sample_id=take, take=take)
            except cliplake.UsageError as error:
                assert "give this one another sample_id" in str(error)
                continue
            with clip:
                for rgb, speed in zip(arrays["rgb"], arrays["speed"], strict=True):
                    clip.step(rgb=rgb, speed=speed)
                    time.sleep(0.002)
            log(folder, "record", take)
            time.sleep(rng.uniform(0, 0.1))


def drop(folder, rng):
    lake = cliplake.open(folder / "lake")
    if len(recorded := lake.select("from clips where take % 3 = 1")):
        clip = recorded[rng.randrange(len(recorded))]
        log(folder, "dropping", take := clip.table["take"].item())
        lake.drop(clip)
        log(folder, "drop", take)


def change(role, folder, rng, clip_count):
    """Of the source's clips, which come first and are never dropped."""
    path, number = folder / "lake", rng.randrange(clip_count)
    if role == "ingest":
        # Another frame rate is a real change, which rewrites `clips` and `frames`.
        recipe = RECIPE.replace("fps = 30", f"fps = {rng.randrange(1, 999)}")
        changed = cliplake.ingest(folder / "source", path, recipe, catalog_only=True)
    elif role == "update":
        lake = cliplake.open(path)
        mark = lake.snapshot  # it only rises, so a lost update leaves a lower one
        changed = lake.select()[number].update(mark=mark)
        log(folder, "mark", number, mark)
    else:
        changed = cliplake.open(path).select()[number].fetch()
        if role == "map":
            changed = changed.map(first_pixels, "pixel", overwrite=True)
    log(folder, role, number, changed.snapshot)


def work(role, folder, seed, clip_count):
    rng = random.Random(seed)
    while True:
        if role == "gc":
            cliplake.gc(folder / "lake")
        elif role == "record":
            record(folder, rng)
        elif role == "drop":
            drop(folder, rng)
        else:
            change(role, folder, rng, clip_count)
        # Without a pause, the quickest worker would win every race for the next snapshot.
        time.sleep(rng.uniform(0, 1))


def check(folder):
    """The number of calls logged, all of which the lake holds."""
    events, waiting = logged(folder), set()
    # A clip leaves the journal only after its commit, so the journal is read before the lake.
    for path in folder.glob("lake/journal/*.clip"):
        with suppress(FileNotFoundError):
            waiting.add(int(read_entry(path).sample_id))
    lake = cliplake.open(folder / "lake")
    commits = [*events["fetch"], *events["map"], *events["ingest"], *events["update"]]
    assert lake.snapshot >= max((snapshot for _, snapshot in commits), default=0)

    if fetched := sorted({number for number, _ in events["fetch"] + events["map"]}):
        assert_array_equal(lake.select()[fetched]["rgb"], [clip_arrays(n)["rgb"] for n in fetched])
        rows = lake.sql(
            "select count(*), count(distinct (sample_id, frame)) from frames", partial=True
        )
        assert rows[0, 0] == rows[0, 1] >= 12 * len(fetched)
    if mapped := sorted({number for number, _ in events["map"]}):
        assert_array_equal(lake.select()[mapped]["pixel"][:, 0], np.add(mapped, 1))
    marks = lake.select().table["mark"]
    assert all(marks[number] >= mark for number, mark in events["mark"])

    recorded = lake.select("from clips where take is not null")
    takes = recorded.table["take"].to_list()
    assert recorded.table["sample_id"].to_list() == list(map(str, takes)), "a clip is doubled"
    for stream in ("rgb", "speed", "lens"):
        assert_array_equal(recorded[stream], [clip_arrays(take % 256)[stream] for take in takes])
    may_be_gone = {take for take, _ in logged(folder)["dropping"]}
    assert {take for take, _ in events["record"]} <= {*takes, *waiting, *may_be_gone}
    assert not {take for take, _ in events["drop"]} & set(takes)
    return {role: len(events[role]) for role in ROLES if role != "gc"}


def run(folder, kills, seed):
    clip_count = min(250, 2 * kills + 50)
    write_source(folder / "source", [clip_arrays(number) for number in range(clip_count)])
    lake = cliplake.ingest(folder / "source", folder / "lake", RECIPE, catalog_only=True)
    (folder / "log").touch()
    # Workers fork from a server that has what these calls import, so kills land in work.
    lake.select()[0].fetch().map(first_pixels, "pixel").update(mark=0)
    with cliplake.writer(lake) as writer:
        writer.add(clip_arrays(0), sample_id=0, take=0)
    cliplake.gc(lake)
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
    cliplake.writer(lake).close()
    assert not list(folder.glob("lake/journal/*"))
    cliplake.gc(lake)
    assert cliplake.verify(lake).is_empty()
    return check(folder)


if __name__ == "__main__":
    kills, first_seed = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    calls, snapshots = Counter(), 0
    # A new lake every 100 kills keeps clips unfetched, so that fetches still have work to lose.
    for first in range(0, kills, 100):
        with tempfile.TemporaryDirectory() as scratch:
            calls.update(run(Path(scratch), min(100, kills - first), seed=first_seed + first))
            snapshots += cliplake.open(Path(scratch, "lake")).snapshot
    print(f"{kills} kills, {snapshots} snapshots, {calls.total()} finished calls, none lost")
    print(", ".join(f"{count} {role}" for role, count in calls.items()))
