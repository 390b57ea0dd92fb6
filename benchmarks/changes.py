"""Small commits on a lake of 237,150 clips: their time and bytes, and what many of them leave.

The 10,000 commits take about ten minutes, once: their lake is kept, and a stopped run goes on.

python -m benchmarks.changes [--commits N] [--quick] [--cache FOLDER]
"""

import argparse
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import cliplake
from benchmarks import printing
from benchmarks.catalog import CACHE, COHORT, FRAMES, filled_lake
from benchmarks.timing import compare, duration, median_seconds, seconds
from cliplake.messages import size_text

FAMILIES = "select family_id from families where split = 'test' and geometry = 'rigid'"


def commits(path: Path) -> dict[str, Callable[[], Callable[[], object]]]:
    """For each kind of commit, a function that prepares the next one and gives the call to time."""
    lake, rng = cliplake.open(path), np.random.default_rng(_snapshots(path))

    def some(size: int) -> cliplake.Selection:
        every = lake.select()
        return every[np.sort(rng.choice(len(every), size, replace=False))]

    def add() -> Callable[[], object]:
        arrays = {
            "rgb": rng.integers(0, 256, (FRAMES, 1, 1, 3), np.uint8),
            "speed": rng.random(FRAMES, np.float32),
        }

        def record() -> None:
            with cliplake.writer(path) as writer:
                writer.add(arrays, split="train")

        return record

    def update() -> Callable[[], object]:
        chosen = some(1000)
        return lambda: chosen.update(split="val", checked=rng.random(1000))

    def drop(size: int = 1000) -> Callable[[], object]:
        chosen = some(size)
        return lambda: lake.drop(chosen)

    return {
        "add one clip": add,
        "update two columns of 1,000 clips": update,
        "drop 1,000 clips": drop,
        "drop 10 clips": lambda: drop(10),
    }


def single_commits(path: Path) -> Iterator[tuple[str, str]]:
    kinds = commits(path)
    for label in list(kinds)[:3]:
        times, sizes = [], []
        for _ in range(7):
            call, before = kinds[label](), _stored_bytes(path)
            times.append(seconds(call))
            sizes.append(_stored_bytes(path) - before)
        yield label, f"{duration(statistics.median(times))}, {size_text(statistics.median(sizes))}"
    lake = cliplake.open(path)
    yield f"log of {lake.snapshot} snapshots", duration(median_seconds(lake.log))
    yield "diff across them", duration(median_seconds(lambda: lake.diff(2), repeats=3))


def aged(path: Path, total: int) -> None:
    """Commit until there are so many snapshots after the fresh lake's two."""
    kinds = commits(path)
    del kinds["drop 1,000 clips"]  # thousands of these would leave no clips
    turns = list(kinds.values())
    for number in range(_snapshots(path) - 2, total):
        turns[number % len(turns)]()()


def queries(path: Path, fresh: Path) -> Iterator[tuple[str, str]]:
    opened = {at: cliplake.open(at) for at in (fresh, path)}
    calls = {
        "open": lambda at: cliplake.open(at).sql("select count(*) from clips"),
        "open and a cohort query": lambda at: cliplake.open(at).select(COHORT),
        "a cohort query on an open lake": lambda at: opened[at].select(COHORT),
        "open and a query on families": lambda at: cliplake.open(at).select(FAMILIES),
    }
    for label, call in calls.items():
        yield label, _against_fresh(call, path, fresh, repeats=9)


def reads(path: Path, fresh: Path) -> Iterator[tuple[str, str]]:
    """The recorded clips each had arrays of their own. As many of the fresh lake's are read."""
    lakes = {at: cliplake.open(at) for at in (fresh, path)}
    recorded = lakes[path].select("from clips where geometry is null")
    selections = {
        "all clips": {at: lake.select() for at, lake in lakes.items()},
        "the recorded clips": {fresh: lakes[fresh].select()[: len(recorded)], path: recorded},
    }
    rng = np.random.default_rng(0)
    for label, by_lake in selections.items():
        windows = {at: sel.windows(16)["rgb"] for at, sel in by_lake.items()}

        def read(at: Path, windows: dict[Path, cliplake.LazyArray] = windows) -> None:
            windows[at][rng.integers(len(windows[at]), size=256)].read()

        yield f"reading 256 windows of {label}", _against_fresh(read, path, fresh, repeats=201)


def _against_fresh(call: Callable[[Path], object], path: Path, fresh: Path, repeats: int) -> str:
    times = compare({at: partial(call, at) for at in (fresh, path)}, repeats=repeats)
    return f"{duration(times[path])}, {times[path] / times[fresh]:.2f}× a fresh lake's"


def _snapshots(path: Path) -> int:
    return cliplake.open(path).snapshot


def _copy(lake: Path, path: Path) -> Path:
    return path if path.exists() else shutil.copytree(lake, path, copy_function=os.link)


def _stored_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=10_000)
    parser.add_argument("--quick", action="store_true", help="60 commits, on a 13th of the clips")
    parser.add_argument("--cache", type=Path, default=CACHE)
    options = parser.parse_args()
    fresh = filled_lake(1, options.cache, one_in=13 if options.quick else 1)
    total = 60 if options.quick else options.commits
    printing.header("what", "measured")
    with tempfile.TemporaryDirectory(dir=options.cache) as folder:
        for row in single_commits(_copy(fresh, Path(folder, "small"))):
            printing.row(*row)
        time_s = seconds(lambda: cliplake.ingest(fresh, Path(folder, "copy"), catalog_only=True))
        printing.row("merging its catalog into another lake", duration(time_s))

        aged(path := _copy(fresh, fresh.with_name(f"after-{total}")), total)
        for label, figure in queries(path, fresh):
            printing.row(f"after {total:,} commits: {label}", figure)
        collected = _copy(path, Path(folder, "collected"))
        printing.row("`gc --keep 1`", duration(seconds(lambda: cliplake.gc(collected, keep=1))))
        for label, figure in (*queries(collected, fresh), *reads(collected, fresh)):
            printing.row(f"after it: {label}", figure)


if __name__ == "__main__":
    main()
