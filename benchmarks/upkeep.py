"""`gc`, `verify`, repair and merging on a lake that was recorded with a commit for each clip.

python -m benchmarks.upkeep [--commits N] [--quick]
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

import cliplake
from benchmarks import printing
from benchmarks.timing import compare, duration, seconds, verdict
from cliplake.demo import render_clip
from cliplake.messages import size_text

FRAMES, WINDOWS, LENGTH = 24, 32, 8


def _write(folder: Path, commits: int) -> None:
    """The same clips as a recorded lake, and as a fresh ingest."""
    random = np.random.default_rng(0)
    renders = [render_clip(seed, size=64, frames=FRAMES, camera="moving").rgb for seed in range(16)]
    (folder / "source").mkdir()
    with cliplake.writer(folder / "recorded") as writer:
        for number, rgb in zip(range(commits), cycle(renders)):
            arrays = {"rgb": np.roll(rgb, number, 2), "action": random.normal(size=(FRAMES, 4))}
            np.savez(folder / "source" / f"{number:06}.npz", **arrays)
            writer.add(arrays)
            writer.commit()
    cliplake.ingest(folder / "source", folder / "fresh")


def _read_ratio(folder: Path) -> float:
    """The time for random windows of the recorded lake, over that for the fresh one."""
    random = np.random.default_rng(0)

    def read(windows: cliplake.LazyArray) -> None:
        windows[random.integers(len(windows), size=WINDOWS)].read()

    lakes = {name: cliplake.open(folder / name) for name in ("recorded", "fresh")}
    arrays = {name: lake.select().windows(LENGTH)["rgb"] for name, lake in lakes.items()}
    for array in arrays.values():
        array[:: FRAMES - LENGTH + 1, 0].read()  # every index
    times = compare({name: partial(read, array) for name, array in arrays.items()}, repeats=101)
    return times["recorded"] / times["fresh"]


def _size(lake: Path) -> str:
    return size_text(sum(path.stat().st_size for path in lake.glob("[at]*/**/*") if path.is_file()))


def _measure(folder: Path) -> Iterator[tuple[str, str, str, str]]:
    path = folder / "recorded"
    yield "arrays and tables, as recorded", _size(path), "", ""
    yield "a read's time against a fresh ingest's", f"{_read_ratio(folder):.2f}×", "", ""
    yield "`verify`", duration(seconds(lambda: cliplake.verify(path))), "", ""
    yield "`gc`, which merges", duration(seconds(lambda: cliplake.gc(path))), "", ""
    ratio = _read_ratio(folder)
    yield "a read's time after it", f"{ratio:.2f}×", "1.1×", verdict(ratio <= 1.1)
    yield "`gc --keep 1`", duration(seconds(lambda: cliplake.gc(path, keep=1))), "", ""
    yield "arrays and tables, after it", _size(path), "", ""
    merged_s = seconds(lambda: cliplake.ingest(path, folder / "merged", name="one"))
    copied_s = seconds(lambda: shutil.copytree(path / "arrays", folder / "copied"))
    yield "merging it into another lake", duration(merged_s), "", ""
    yield "copying its arrays' files, with no sync", duration(copied_s), "", ""
    lake = cliplake.open(path)
    lake.drop(lake.select()[::2])
    time_s = seconds(lambda: cliplake.gc(path, keep=1))
    yield "`gc --keep 1`, with half the clips dropped", duration(time_s), "", ""
    yield "arrays and tables, after it", _size(path), "", ""
    with max(path.glob("arrays/*/c*"), key=lambda shard: shard.stat().st_size).open("r+b") as file:
        file.write(b"damage")
    time_s = seconds(lambda: cliplake.verify(path, repair=True))
    yield "repairing the largest array", duration(time_s), "", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--quick", action="store_true", help="100 commits")
    options = parser.parse_args()
    printing.header("what", "measured", "target", "")
    with tempfile.TemporaryDirectory() as scratch:
        _write(Path(scratch), 100 if options.quick else options.commits)
        for row in _measure(Path(scratch)):
            printing.row(*row)


if __name__ == "__main__":
    main()
