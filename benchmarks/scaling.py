"""Reading, loading and ingest on 1, 4, 16 and all cores, as far as the machine has them.

    python -m benchmarks.scaling [PART ...] [--cores N ...] [--folder DIR] [--quick]

Each count of cores runs in a process that is pinned to them. The limit of a read is a copy of the
same frames from memory into a batch that is used again, on as many threads.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.printing import header, row
from benchmarks.timing import median_seconds, seconds

FRAMES, WINDOW = 96, 8
# A look, a camera and a side in pixels.
CONTENTS = {
    "flat-moving-256": ("flat", "moving", 256),
    "textured-moving-128": ("textured", "moving", 128),
    "noisy-moving-256": ("noisy", "moving", 256),
    "flat-moving-64": ("flat", "moving", 64),
}
LOADED = "flat-moving-256"
_DECODED_BYTES = 2_400_000_000
_CLIPS_A_RENDER = 8
_SPAWN = multiprocessing.get_context("spawn")
Rates = Iterator[tuple[str, float]]  # frames a second


def _write_clips(folder: Path, content: str, seed: int) -> None:
    """Rendering is slow, so each render also gives copies that are shifted sideways."""
    from cliplake.demo import render_clip

    look, camera, side = CONTENTS[content]
    rgb = render_clip(2000 + seed, size=side, frames=FRAMES, look=look, camera=camera).rgb
    save = np.savez_compressed if look == "flat" else np.savez
    for shift in range(_CLIPS_A_RENDER):
        save(folder / f"{seed}-{shift}.npz", rgb=np.roll(rgb, 5 * shift, axis=2))


def _build(folder: Path, share: float) -> None:
    import cliplake

    for content, (_, _, side) in CONTENTS.items():
        source = folder / content / "npz"
        if not source.exists():
            source.mkdir(parents=True)
            clip_count = share * _DECODED_BYTES / (FRAMES * side * side * 3)
            seeds = range(max(1, round(clip_count / _CLIPS_A_RENDER)))
            with ProcessPoolExecutor(mp_context=_SPAWN) as pool:
                list(pool.map(partial(_write_clips, source, content), seeds))
        cliplake.ingest(source, folder / content / "lake")
    os.sync()


def _batch_rate(read: Callable[[np.ndarray], object], count: int, windows: int) -> float:
    random = np.random.default_rng(0)
    repeats = max(31, 2048 // windows)
    batches = iter(random.integers(count, size=(repeats + 1, windows)))
    return windows * WINDOW / median_seconds(lambda: read(next(batches)), repeats=repeats)


def _copy_rate(frames: np.ndarray, windows: int, cores: int) -> float:
    """Each thread copies its share of many batches, so none ever waits to be handed work."""
    batch_count = 32
    out = np.zeros((windows, WINDOW, *frames.shape[1:]), frames.dtype)
    starts = np.random.default_rng(0).integers(len(frames) - WINDOW, size=(batch_count, windows))

    def copy(thread: int) -> None:
        for batch in starts.tolist():
            for place in range(thread, windows, cores):
                out[place] = frames[batch[place] : batch[place] + WINDOW]

    with ThreadPoolExecutor(cores) as pool:
        time_s = median_seconds(lambda: list(pool.map(copy, range(cores))), repeats=3)
    return batch_count * windows * WINDOW / time_s


def reads(folder: Path, cores: int) -> Rates:
    import cliplake

    for content in CONTENTS:
        clips = cliplake.open(folder / content / "lake").select()
        rgb, windows = clips["rgb"].read(), clips.windows(WINDOW)["rgb"]
        assert np.array_equal(windows[[1]].read()[0], rgb[0, 1 : 1 + WINDOW])
        for count in (4, 32, 256):
            rate = _batch_rate(lambda at, lazy=windows: lazy[at].read(), len(windows), count)
            yield f"`{content}`, {count} windows of {WINDOW}", rate
        if content == LOADED:
            frames = rgb.reshape(-1, *rgb.shape[2:])
            for count in (32, 256):
                yield f"the limit at 256×256, {count} windows", _copy_rate(frames, count, cores)


def loading(folder: Path, cores: int) -> Rates:
    from torch.utils.data import DataLoader

    import cliplake

    windows = cliplake.open(folder / LOADED / "lake").select().windows(16)
    dataset, sampler = windows.dataset(context=16), windows.sampler(16 * 32 * cores, levels=[])
    loader = partial(DataLoader, dataset, 16, sampler=sampler)
    ways = {
        "`batches()`": partial(dataset.batches, 16, sampler),
        "a stock DataLoader": loader().__iter__,
        "a DataLoader with a worker for every 4 cores": loader(
            num_workers=max(1, cores // 4), persistent_workers=True, multiprocessing_context="fork"
        ).__iter__,
        "a DataLoader with a worker a core": loader(
            num_workers=cores, persistent_workers=True, multiprocessing_context="fork"
        ).__iter__,
    }
    for way, batches in ways.items():
        time_s = median_seconds(lambda batches=batches: deque(batches(), maxlen=1), repeats=3)
        yield way, 16 * len(sampler) / time_s


def ingest(folder: Path, cores: int) -> Rates:
    import cliplake

    lake = folder / "ingested"

    def rate(source: Path) -> float:
        time_s = seconds(partial(cliplake.ingest, source, lake))
        shutil.rmtree(lake)
        return FRAMES * len(list(source.iterdir())) / time_s

    yield f"ingest of `{LOADED}` from NPZ, with its imports", rate(folder / LOADED / "npz")
    for content in (LOADED, "flat-moving-64"):
        yield f"a later ingest of `{content}`", rate(folder / content / "npz")


PARTS = {"reads": reads, "loading": loading, "ingest": ingest}


def _measure(part: str, folder: Path, cores: int) -> dict[str, float]:
    # Libraries size their thread pools on import, which has to follow the choice of cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    return dict(PARTS[part](folder, cores))


def main() -> None:
    available = len(os.sched_getaffinity(0))
    counts = sorted({count for count in (1, 4, 16, available) if count <= available})
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--cores", nargs="+", type=int, default=counts)
    parser.add_argument("--folder", type=Path, help="keep the data here")
    parser.add_argument("--quick", action="store_true", help="a hundredth of the data")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        _build(folder, 0.01 if options.quick else 1)
        header("Thousands of frames a second", *(f"{count} core(s)" for count in options.cores))
        for part in options.parts or PARTS:
            columns = []
            for cores in options.cores:
                with ProcessPoolExecutor(1, _SPAWN) as process:
                    columns.append(process.submit(_measure, part, folder, cores).result())
            for what, first in columns[0].items():
                rates = [column[what] for column in columns]
                row(what, *(f"{rate / 1e3:,.1f} ({rate / first:.1f}×)" for rate in rates))


if __name__ == "__main__":
    main()
