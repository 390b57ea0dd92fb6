"""Recording: whole clips against NPZ and HDF5, the cost of a step, and the memory of a long clip.

python -m benchmarks.recording [--quick] [CONTENT ...]
"""

import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from numpy.typing import NDArray

import cliplake
from benchmarks.contents import CONTENTS
from benchmarks.printing import header, peak_memory_bytes, row
from benchmarks.timing import duration, seconds, verdict

Clips = Sequence[NDArray[Any]]
QUICK_CONTENTS = ("flat-moving-64", "noisy-static-64", "states")
MOST_CLIPS = 5000
STEP_COUNTS = {
    "states": 20_000,
    "noisy-static-64": 5000,
    "flat-moving-256": 1000,
    "noisy-moving-256": 1000,
}


def record(clips: Clips, folder: Path) -> None:
    with cliplake.writer(folder) as writer:
        for clip in clips:
            writer.add({"values": clip}, split="train")


def save_npz(clips: Clips, folder: Path) -> None:
    for number, clip in enumerate(clips):
        np.savez_compressed(folder / f"{number}.npz", values=clip)


def save_hdf5(clips: Clips, folder: Path) -> None:
    """A chunk is a frame, or a whole clip of small rows."""
    lz4hc = hdf5plugin.Blosc("lz4hc", clevel=5, shuffle=hdf5plugin.Blosc.NOSHUFFLE)
    with h5py.File(folder / "clips.h5", "w") as file:
        for number, clip in enumerate(clips):
            chunks = (1, *clip.shape[1:]) if clip.ndim > 2 else clip.shape
            file.create_dataset(str(number), data=clip, chunks=chunks, **lz4hc)


def timed_write(write: Callable[[Clips, Path], None], clips: Clips) -> tuple[float, int]:
    """The seconds that it takes, and the bytes that it leaves."""
    with tempfile.TemporaryDirectory() as folder:
        time_s = seconds(partial(write, clips, Path(folder)))
        if write is record:
            stored = cliplake.open(folder).select()["values"]
            assert len(stored) == len(clips) and np.array_equal(stored[-1], clips[-1])
        return time_s, sum(
            path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()
        )


def whole_clips(name: str, size_bytes: int, repeats: int) -> None:
    source = CONTENTS[name].clips()
    clips = [np.ascontiguousarray(next(source))]
    more = min(size_bytes // clips[0].nbytes, MOST_CLIPS)
    clips += map(np.ascontiguousarray, islice(source, more))
    writes = (record, save_npz, save_hdf5)
    timed_write(record, clips[:1])  # loads the compiled loops
    rounds: list[list[tuple[float, int]]] = []
    deadline = time.monotonic() + 3  # a slow peer's time varies little
    while len(rounds) < repeats and time.monotonic() < deadline:
        rounds.append([timed_write(write, clips) for write in writes])
    ours, npz, hdf5 = (statistics.median(one[at][0] for one in rounds) for at in range(3))
    megabytes = sum(clip.nbytes for clip in clips) / 1e6
    sizes = ", ".join(f"{size / 1e6:.3g}" for _, size in rounds[0])
    row(
        *(name, f"{megabytes:.0f}", f"{megabytes / ours:.0f}"),
        *(f"{npz / ours:.1f}×", f"{hdf5 / ours:.1f}×", sizes),
        verdict(npz / ours >= 3 and hdf5 >= ours),
    )


def step_times(content: str, count: int) -> tuple[float, float, float]:
    """The median and the mean of a step, and the mean of copying its arrays into a list."""
    rows, action = next(CONTENTS[content].clips()), np.zeros(4, np.float32)
    steps = list(islice(cycle(rows), count))
    copy_s = seconds(lambda: [(one.copy(), action.copy()) for one in steps])
    times = []
    with tempfile.TemporaryDirectory() as folder, cliplake.writer(folder) as writer:
        clip = writer.clip()
        for one in steps:
            start = time.perf_counter()
            clip.step(observation=one, action=action, reward=0.5)
            times.append(time.perf_counter() - start)
        clip.discard()
    return statistics.median(times), statistics.mean(times), copy_s / count


def add_s(count: int, *, gives_ids: bool) -> float:
    """The mean time of adding a tiny clip, with its share of the commit."""

    def record_all() -> None:
        with tempfile.TemporaryDirectory() as folder, cliplake.writer(folder) as writer:
            for number in range(count):
                writer.add({"values": np.ones((4, 2))}, sample_id=number if gives_ids else None)

    return seconds(record_all) / count


def peak_of_long_clip(size_bytes: int) -> int:
    frames = next(CONTENTS["flat-moving-256"].clips())
    with (
        tempfile.TemporaryDirectory() as folder,
        cliplake.writer(folder) as writer,
        writer.clip() as clip,
    ):
        for number in range(size_bytes // frames[0].nbytes):
            clip.step(rgb=frames[number % len(frames)], action=np.float32([number, 0]))
    return peak_memory_bytes()


def main(arguments: list[str]) -> None:
    is_quick = "--quick" in arguments
    chosen = [name for name in arguments if name != "--quick"]
    if not chosen:
        # First, as a new process starts with the peak of its parent.
        size_bytes = 600_000_000 if is_quick else 3_000_000_000
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            peak = pool.apply(peak_of_long_clip, (size_bytes,))
        header("one clip, step by step", "peak memory", "under 500 MB")
        row(f"{size_bytes / 1e9:g} GB", f"{peak / 1e6:.0f} MB", verdict(peak < 500e6))

        header("a step of", "median", "mean", "a copy", "mean under 20 µs beside the copy")
        for name, count in STEP_COUNTS.items():
            median, mean, copy = step_times(name, count)
            row(name, *map(duration, (median, mean, copy)), verdict(mean - copy < 20e-6))

        header("a tiny clip, with its id", "time")
        add_s(1, gives_ids=True)
        for kind in ("made up", "given, and so claimed"):
            row(kind, duration(add_s(2000, gives_ids=kind != "made up")))

    header("content", "MB", "MB/s", "× NPZ", "× HDF5", "stored MB: ours, NPZ, HDF5", "3× and 1×")
    for name in chosen or (QUICK_CONTENTS if is_quick else CONTENTS):
        if CONTENTS[name].available:
            whole_clips(name, 40_000_000 if is_quick else 120_000_000, 1 if is_quick else 3)


if __name__ == "__main__":
    main(sys.argv[1:])
