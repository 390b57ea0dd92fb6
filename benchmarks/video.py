"""Compressed video and resizing, against torchcodec, LeRobot's loader, HDF5 with torch, and a copy.

`make bench-video` runs it where those are installed. Name parts to run only those. `remote` needs
SeaweedFS's `weed` on the PATH.
"""

import argparse
import logging
import os
import shutil
import statistics
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, islice, product
from pathlib import Path
from typing import Any

import av
import numpy as np
import psutil

import cliplake
from benchmarks import video_data as data
from benchmarks.timing import compare, markdown_table, seconds, verdict

Rows = Iterator[tuple[object, ...]]
CORES = sorted(os.sched_getaffinity(0))[:2]
BATCH = 32
MANY_EPISODES = (1000, 8)  # They are short, so that their resized copies take 5 GB and not 180.


@contextmanager
def on_cores(cores: int) -> Iterator[None]:
    def allow(chosen: Iterable[int]) -> None:
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):  # the thread has ended
                os.sched_setaffinity(thread.id, chosen)

    allow(CORES[:cores])
    try:
        yield
    finally:
        allow(CORES)


def total_bytes(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


def ingest(quick: bool) -> Rows:
    yield "input", "cores", "lake / video", "MB/s", "bare demux and copy", "ratio"
    names = data.VIDEOS[3:4] if quick else data.VIDEOS[:4]
    sources = {name: data.video_folder(name) for name in names}
    for episodes, length in () if quick else ((50, 320), MANY_EPISODES):
        name = f"LeRobot v3, {episodes:,} episodes of {length} frames and 3 cameras"
        sources[name] = data.robot_dataset(episodes, length)
    for (name, source), cores in product(sources.items(), (1, 2)):
        videos = sorted(source.rglob("*.mp4"))
        with tempfile.TemporaryDirectory() as scratch, on_cores(cores):
            targets = (Path(scratch, str(number)) for number in count())

            def copy(path: Path, target: Path) -> None:
                with av.open(path) as media, target.open("wb") as file:
                    file.writelines(packet for packet in media.demux(video=0) if packet.size)
                    file.flush()
                    os.fsync(file.fileno())

            def bare(
                videos: list[Path] = videos, cores: int = cores, targets: Any = targets
            ) -> None:
                with ThreadPoolExecutor(cores) as pool:
                    list(pool.map(copy, videos, targets))

            def ours(source: Path = source, targets: Any = targets) -> None:
                cliplake.ingest(source, next(targets))

            size = total_bytes(videos)
            times = compare({"ours": ours, "bare": bare}, repeats=5 if size < 1e8 else 1)
            growth = total_bytes(Path(scratch, "0").rglob("*")) / size
        rates = [f"{size / 1e6 / times[side]:.0f}" for side in ("ours", "bare")]
        ratio = times["bare"] / times["ours"]
        yield f"{name}, {size / 1e6:.0f} MB", cores, f"{growth:.3f}", *rates, f"{ratio:.0%}"


def frames(quick: bool) -> Rows:
    yield "video", "cores", "window", "batch", "frames/s", "torchcodec", "ratio"
    ratios = []
    for name in data.VIDEOS[3:4] if quick else data.VIDEOS:
        for cores, length, batch in [(1, 1, 1), (1, 8, 1), (1, 8, 8), (2, 1, 8), (2, 8, 8)]:
            with on_cores(cores):
                ours, theirs = _frame_rates(data.video_folder(name), cores, length, batch)
            ratios.append(ours / theirs)
            yield name, cores, length, batch, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ratios[-1]:.2f}×"
    least, median = min(ratios), statistics.median(ratios)
    met = verdict(least >= 1 and median >= 1.3)
    yield f"least {least:.2f}×, median {median:.2f}×: {met}", *[""] * 6


def _frame_rates(folder: Path, cores: int, length: int, batch: int) -> tuple[float, float]:
    """Random windows. torchcodec has a thread a core, each with every file open in exact mode."""
    from torchcodec.decoders import VideoDecoder

    windows = data.lake_of(folder).select().windows(length)
    rgb, starts = windows["rgb"], windows.table.select("sample_id", "start").rows()
    decoders = [
        {path.stem: VideoDecoder(path, dimension_order="NHWC") for path in folder.iterdir()}
        for _ in range(cores)
    ]

    def share(thread: int, picks: list[int]) -> list[Any]:
        parts = []
        for clip, opened in decoders[thread].items():
            firsts = [starts[pick][1] for pick in picks if starts[pick][0] == clip]
            if len(firsts) == 1:
                parts.append(opened.get_frames_in_range(firsts[0], firsts[0] + length).data)
            elif firsts:
                wanted = np.add.outer(firsts, range(length)).ravel().tolist()
                parts.append(opened.get_frames_at(wanted).data)
        return parts

    assert np.array_equal(rgb[len(rgb) // 2].read(), share(0, [len(rgb) // 2])[0])
    rng, ours_s, theirs_s, batches = np.random.default_rng(0), 0.0, 0.0, 0
    with ThreadPoolExecutor(cores) as pool:
        while ours_s + theirs_s < 1.5 or batches < 3:
            picks = np.sort(rng.integers(len(rgb), size=batch))
            shares = [part.tolist() for part in np.array_split(picks, cores)]
            spread = pool.map if cores > 1 else map
            ours_s += seconds(rgb[picks].read)
            theirs_s += seconds(lambda s=shares, m=spread: list(m(share, range(cores), s)))
            batches += 1
    return batches * batch * length / ours_s, batches * batch * length / theirs_s


def loader(quick: bool) -> Rows:
    yield "loader", "examples/s", "memory"
    root, ours = data.robot_dataset(*((20, 8) if quick else MANY_EPISODES)), {}
    span_s = 0.5 if quick else 6.0
    copies = data.with_copies(data.lake_of(root))
    streams = {"compressed": data.CAMERAS} | {f"a {n}×{n} copy": copies[n] for n in copies}
    for name, cameras in streams.items():  # before torch is imported, which takes memory
        examples = data.lake_of(root).select().windows(1)
        dataset = examples.dataset(streams=cameras, controls="action")
        with _peak_memory() as peak:
            rate = _example_rate(dataset.batches(BATCH, examples.sampler(10**6)), span_s)
        ours[name] = rate
        yield f"batches(), {name}", f"{rate:,.0f}", f"{peak() / 1e9:.2f} GB"

    import torch
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    theirs, best = LeRobotDataset("local/robot", root, return_uint8=True), 0.0
    draws = torch.utils.data.RandomSampler(theirs, replacement=True, num_samples=10**6)
    # Workers come first, as they fail on the decoders that this process has opened.
    for workers in (2,) if quick else (2, 3, 0):
        batches = torch.utils.data.DataLoader(theirs, BATCH, sampler=draws, num_workers=workers)
        with _peak_memory() as peak:
            rate = _example_rate(batches, span_s)
        best = max(best, rate)
        yield f"LeRobot, {workers} workers", f"{rate:,.0f}", f"{peak() / 1e9:.2f} GB"
    for name, rate in ours.items():
        yield f"{name}, against LeRobot's best", f"{rate / best:.1f}×", ""


def _example_rate(batches: Iterable[object], span_s: float, warm_up: int = 6) -> float:
    """It counts in sixes, as loaders with 2 or 3 workers deliver in bursts."""
    running = iter(batches)
    for _ in islice(running, warm_up):
        pass
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < span_s:
        done += sum(1 for _ in islice(running, 6))
    return done * BATCH / (time.perf_counter() - start)


@contextmanager
def _peak_memory() -> Iterator[Callable[[], int]]:
    """Of this process and its workers, with shared pages counted once."""
    sizes, stop, own = [0], threading.Event(), psutil.Process()

    def watch() -> None:
        while not stop.wait(0.4):
            with suppress(psutil.NoSuchProcess):
                sizes.append(sum(one.memory_full_info().pss for one in (own, *own.children())))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield lambda: max(sizes)
    finally:
        stop.set()
        watcher.join()


def resize(quick: bool) -> Rows:
    import h5py
    import hdf5plugin  # noqa: F401
    import torch

    yield "frames", "to", "cores", "frames/s", "HDF5 and torch", "ratio"
    cases = [("renders", (64, 64)), ("renders", (128, 128)), ("renders", (224, 224))]
    cases += [] if quick else [("camera", (224, 224)), ("camera", (90, 160))]
    for (name, size), cores in product(cases, (1, 2)):
        folder, rng = data.plain_frames(name), np.random.default_rng(0)
        rgb = cliplake.open(folder / "lake").select().windows(8)["rgb"]
        small, full = rgb.resize(*size), np.empty((16, *rgb.shape[1:]), np.uint8)
        torch.set_num_threads(cores)
        with h5py.File(folder / "frames.h5") as file, on_cores(cores):

            def theirs(
                picks: Any, stored: Any = file["rgb"], full: Any = full, size: Any = size
            ) -> Any:
                for target, (clip, start) in zip(
                    full, zip(*np.divmod(picks, 89), strict=True), strict=True
                ):
                    stored.read_direct(target, np.s_[clip, start : start + 8])
                planes = torch.from_numpy(full).flatten(0, 1).permute(0, 3, 1, 2)
                return torch.nn.functional.interpolate(
                    planes, size, mode="bilinear", antialias=True
                )

            ours_s, theirs_s = [], []
            for _ in range(9):
                picks = rng.integers(len(rgb), size=16)
                ours_s.append(seconds(small[picks].read))
                theirs_s.append(seconds(lambda picks=picks, theirs=theirs: theirs(picks)))
            expected = theirs(picks).permute(0, 2, 3, 1).numpy().astype(int)
        assert np.abs(small[picks].read().reshape(expected.shape) - expected).max() <= 1
        rates = [128 / statistics.median(times) for times in (ours_s, theirs_s)]
        source = f"{name}, {rgb.shape[3]}×{rgb.shape[2]}"
        shown = [f"{rate:,.0f}" for rate in rates]
        yield source, f"{size[1]}×{size[0]}", cores, *shown, f"{rates[0] / rates[1]:.2f}×"


def remote(quick: bool) -> Rows:
    from benchmarks.remote_server import BUCKET, proxy, seaweedfs, use_endpoint

    yield "video", "window", "first batch: bytes received / groups needed", "later batches"
    if not shutil.which("weed"):
        yield "not run: `weed` is not on the PATH", "", "", ""
        return
    os.environ["CLIPLAKE_CACHE_GB"] = "0"
    with tempfile.TemporaryDirectory() as scratch, seaweedfs(Path(scratch)) as server_port:
        os.environ["CLIPLAKE_CACHE"] = f"{scratch}/cache"
        names = data.VIDEOS[3:4] if quick else data.VIDEOS
        for number, name in enumerate(names):
            cliplake.ingest(data.video_folder(name), f"s3://{BUCKET}/{number}")
        with proxy(server_port) as (port, dials):
            use_endpoint(port)
            for (number, name), length in product(enumerate(names), (1, 8)):
                windows = cliplake.open(f"s3://{BUCKET}/{number}").select().windows(length)
                rgb, starts = windows["rgb"], windows.table.select("sample_id", "start").rows()
                groups = {path.stem: _groups(path) for path in data.video_folder(name).iterdir()}
                received, needed = [], []
                for picks in np.random.default_rng(0).integers(len(rgb), size=(5, 8)):
                    before = dials.reply_bytes
                    rgb[picks].read()
                    received.append(dials.reply_bytes - before)
                    wanted = (starts[pick] for pick in picks)
                    touched = {(c, *g) for c, at in wanted for g in groups[c][at : at + length]}
                    needed.append(sum(size for _, _, size in touched))
                later = sum(received[1:]) / sum(needed[1:])
                yield name, length, f"{received[0] / needed[0]:.2f}", f"{later:.2f}"


def _groups(path: Path) -> list[tuple[int, int]]:
    """For each frame, the number and the bytes of its group of pictures."""
    with av.open(path) as media:
        packets = sorted((p.pts, p.is_keyframe, p.size) for p in media.demux(video=0) if p.size)
    _, is_key, sizes = np.array(packets).T
    numbers = is_key.cumsum()
    return list(zip(numbers.tolist(), np.bincount(numbers, sizes)[numbers].tolist(), strict=True))


def main() -> None:
    parts = {part.__name__: part for part in (loader, ingest, frames, resize, remote)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"among {', '.join(parts)}")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    if not data.SHARED.is_dir():
        raise SystemExit("this needs the real videos in ../shared/data")
    logging.getLogger("cliplake").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    os.environ["HF_HUB_OFFLINE"] = "1"
    for name in arguments.parts or parts:
        rows = parts[name](arguments.quick)
        print(f"\n{markdown_table(list(map(str, next(rows))), [])}")
        for row in rows:
            print("| " + " | ".join(map(str, row)) + " |", flush=True)


if __name__ == "__main__":
    main()
