"""Reads and stored sizes against Lance, HDF5, TensorStore, zarrs, zarr-python and NPZ.

    python -m benchmarks.reads [--folder DIR] [--content NAME...] [--access NAME...] [--cores N...]
                               [--steps build time start report] [--rivals-only] [--quick]
                               [--plot docs/performance.png]

A cell is a content, a kind of access and a number of cores. In each, every reader's output is first
checked against the source. The readers then take turns on the same random batches, a new one each
round, and the median counts. On several cores, a reader without threads runs in a process a core,
and pays nothing for handing its batches over.

With --folder, data and results stay there, so that the grid can be timed a part at a time.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from time import perf_counter, sleep
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks.contents import CONTENTS, FRAMES
from benchmarks.reads_report import Cell, draw, report
from benchmarks.timing import seconds
from cliplake.storage.read import batch
from cliplake.storage.threads import usable_cores


class Access(NamedTuple):
    length: int
    step: int = 1


ACCESSES = {
    "frames": Access(1),
    "windows-8": Access(8),
    "windows-36": Access(36),
    "strided": Access(4, 5),
    "clips": Access(FRAMES),
    "crop": Access(8),  # the middle half of each side
    "scan": Access(FRAMES),  # clip after clip
    "cold": Access(8),  # with the files dropped from the page cache
}
BATCH_FRAMES, BATCH_STATES, BATCH_BYTES = 256, 2048, 64 << 20
ROUNDS = 7
_CHECKED_FRAMES = 32
_QUICK_CONTENTS = ["flat-moving-64", "textured-moving-128", "noisy-static-64"]
_FIRST_FRAME = """
import sys, time
start = time.perf_counter()
import cliplake
cliplake.open(sys.argv[1]).select()["values"][0, 0].read()
print(time.perf_counter() - start)
"""
_SPAWN = multiprocessing.get_context("spawn")
_start_together: Callable[[], object] = lambda: None  # noqa: E731


@cache
def _peer(folder: Path, name: str) -> Any:
    # The libraries size their thread pools on import, which has to follow the choice of cores.
    from benchmarks.peers import PEERS
    from benchmarks.peers_bare import BareCodec

    kind, setup = PEERS.get(name, (BareCodec, ""))
    return kind(folder, setup)


@cache
def _request(folder: Path, access: str, seed: int) -> Any:
    from benchmarks.peers import Request

    source = _peer(folder, "memory map").source
    clip_count, _, *row_shape = source.shape
    image_axes = CONTENTS[folder.name].image_axes
    length, step = ACCESSES[access]
    most_rows = BATCH_BYTES // source[0, 0].nbytes
    items = round(min(BATCH_FRAMES if image_axes else BATCH_STATES, most_rows) / length)
    # No frame is asked for twice, as would be rare in a dataset of real size.
    random, taken, picks = np.random.default_rng(seed), set[tuple[int, int]](), []
    while len(picks) < items:
        clip, start = random.integers([clip_count, FRAMES - (length - 1) * step]).tolist()
        if access == "scan":
            clip = (seed * items + len(picks)) % clip_count
        frames = {(clip, start + step * n) for n in range(length)}
        if taken.isdisjoint(frames):
            taken |= frames
            picks.append((clip, start))
    clips, starts = np.array(picks).T.copy()
    crop = [slice(n // 4, 3 * n // 4) for n in row_shape] if access == "crop" else []
    crop = [key if axis in image_axes else slice(None) for axis, key in enumerate(crop)]
    return Request(clips, starts, length, step, tuple(crop))


def _time(folder: Path, name: str, access: str, seed: int, check: bool = False) -> float:
    """Seconds a frame, for one batch."""
    peer, request = _peer(folder, name), _request(folder, access, seed)
    for most_frames in (peer.most_frames, check and name != "cliplake" and _CHECKED_FRAMES):
        if most_frames:
            request = request.split(max(1, most_frames // request.length))[0]
    call = peer.prepare(request) if name == "bare codec" else partial(peer.read, request)
    if check:
        values, expected = call(), _peer(folder, "memory map").read(request)
        assert name == "bare codec" or np.array_equal(values, expected), (name, access)
        return 0.0
    _start_together()
    return seconds(call) / request.frames.size


def _load_into_cache(paths: set[Path]) -> None:
    from benchmarks.peers_data import files

    buffer = bytearray(1 << 18)
    for file in (file for path in paths for file in files(path)):
        with file.open("rb", buffering=0) as handle:
            while handle.readinto(buffer):
                pass


def _drop_from_cache(peer: Any) -> None:
    from benchmarks.peers_data import files

    for path in peer.paths():
        for file in files(path):
            with file.open("rb") as handle:
                os.posix_fadvise(handle.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _time_cell(
    folder: Path,
    access: str,
    names: list[str],
    sizes: dict[str, int],
    pool: ProcessPoolExecutor | None,
) -> dict[str, float]:
    cores = usable_cores()
    if access == "cold":
        names = [name for name in names if name not in ("NPZ", "memory map", "bare codec")]

    def turn(name: str, seed: int, check: bool = False) -> float:
        if access == "cold" and not check:
            _drop_from_cache(_peer(folder, name))
        sleep(0.002)  # The reader before may still be winding down on another core.
        if pool is None or _peer(folder, name).threaded:
            return _time(folder, name, access, seed * cores, check)
        seeds = range(seed * cores, (seed + 1) * cores)
        times = [pool.submit(_time, folder, name, access, one, check) for one in seeds]
        return 1 / sum(1 / (time.result() or 1) for time in times)

    # A virtual machine may take idle pages back within seconds. NPZ is bound by inflating anyway.
    _load_into_cache({path for n in names if n != "NPZ" for path in _peer(folder, n).paths()})
    for name in names:
        turn(name, 0, check=True)
    times: dict[str, list[float]] = {name: [] for name in names}
    for seed in range(1, ROUNDS + 1):
        for name in names:
            times[name].append(turn(name, seed))
        names = [name for name in names if not _is_beaten(name, access, times, sizes)]
    return {name: statistics.median(values) for name, values in times.items()}


def _is_beaten(
    name: str, access: str, times: dict[str, list[float]], sizes: dict[str, int]
) -> bool:
    """Whether a reader is so far behind one that it competes with that timing it on is no use."""
    if name in ("cliplake", "memory map", "bare codec"):
        return False
    limit = max(sizes[name], 2 * sizes["cliplake"])
    kinds = ("ours",) if name.endswith("ours") else ("lz4hc", "zstd3", "NPZ")
    best = min(min(times[n]) for n in times if n.endswith(kinds) and sizes[n] <= limit)
    return min(times[name]) > (3 if len(times[name]) == 1 else 1.7) * best


def _time_small_reads(folder: Path) -> dict[str, float]:
    """Seconds for `rgb[i, t].read()`, for four windows, and before a batch's first byte."""
    ours, times = _peer(folder, "cliplake"), dict[str, list[float]]()
    frames = _request(folder, "frames", 0)
    picks = list(zip(frames.clips.tolist(), frames.starts.tolist(), strict=True))[:BATCH_FRAMES]
    times["one frame"] = [seconds(lambda at=at: ours.clips[at].read()) for at in picks]
    batches = [part for seed in range(6) for part in _request(folder, "strided", seed).split(4)]
    times["small batch"] = [seconds(partial(ours.read, part)) for part in batches]

    # Each batch follows another, which has left the CPU's caches as they are in training.
    plan, run = batch.compiled_calls()
    entered, times["before the first byte"] = list[float](), []

    def noting_run(step: int, job: int) -> int:
        entered.append(perf_counter())
        return run(step, job)

    with mock.patch.object(batch, "compiled_calls", lambda: (plan, noting_run)):
        for request in [_request(folder, "windows-8", seed) for seed in range(2 * ROUNDS)]:
            entered.clear()  # A long read enters the loop several times.
            start = perf_counter()
            ours.read(request)
            times["before the first byte"].append(entered[0] - start)
    return {name: statistics.median(values) for name, values in times.items()}


def _time_first_frame(folder: Path) -> None:
    def first_frame_s(cache: str) -> float:
        command = [sys.executable, "-c", _FIRST_FRAME, str(folder / "ours" / "lake")]
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "XDG_CACHE_HOME": cache}
        return float(subprocess.check_output(command, env=environment))

    with tempfile.TemporaryDirectory() as cache:
        first_s, *later = [first_frame_s(cache) for _ in range(4)]
    print(
        f"From the import to the first frame: {statistics.median(later):.2f} s (target 0.6 s), "
        f"and {first_s:.1f} s in the first process after installing (2 s).\n"
    )


def _time_contents(folders: list[Path], accesses: list[str], cores: int, rivals_only: bool) -> None:
    """Runs in a process of its own, and adds to each content's results.json."""
    if cores < usable_cores():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
    from benchmarks.peers import PEERS
    from benchmarks.peers_data import size_bytes

    names = [*PEERS, "bare codec"]
    if rivals_only:  # zarr-python and zarrs have never been the fastest
        names = [name for name in PEERS if not name.endswith("ours") and "zarr" not in name]
    barrier = _SPAWN.Barrier(cores)
    with ProcessPoolExecutor(cores, _SPAWN, _join_barrier, (barrier,)) as pool:
        for folder in folders:
            path = folder / "results.json"
            results = json.loads(path.read_text()) if path.exists() else {"cells": {}, "small": {}}
            cells = results["cells"].setdefault(str(cores), {})
            sizes = {
                name: sum(map(size_bytes, _peer(folder, name).paths()))
                for name in names
                if name in PEERS
            }
            results["bytes"] = sizes
            _load_into_cache(set(_peer(folder, "cliplake").paths()))
            results["small"][str(cores)] = _time_small_reads(folder)
            for access in sorted(accesses, key=lambda access: access == "cold"):
                if access != "crop" or CONTENTS[folder.name].image_axes:
                    times = _time_cell(folder, access, names, sizes, pool if cores > 1 else None)
                    cells[access] = times
                    print(Cell(folder.name, access, cores, times, sizes), flush=True)
            arrays = _peer(folder, "cliplake").setup.arrays
            results["encodings"] = sorted({f"{a.codec} ×{a.chunk_rows}" for a in arrays})
            path.write_text(json.dumps(results))
            _peer.cache_clear()


def _join_barrier(barrier: Any) -> None:
    global _start_together
    _start_together = barrier.wait


def main() -> None:
    steps = ["build", "time", "start", "report"]
    contents = [name for name, content in CONTENTS.items() if content.available]
    accesses = [name for name in ACCESSES if name != "cold" or hasattr(os, "posix_fadvise")]
    cores = {1, usable_cores()} if hasattr(os, "sched_setaffinity") else {usable_cores()}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--content", nargs="+", choices=contents, default=contents)
    parser.add_argument("--access", nargs="+", choices=accesses, default=accesses)
    parser.add_argument("--cores", nargs="+", type=int, default=sorted(cores))
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    parser.add_argument("--reingest", action="store_true", help="make the lakes anew")
    parser.add_argument("--json", type=Path, help="write every measurement here")
    parser.add_argument("--plot", type=Path, help="draw the ratios here")
    parser.add_argument("--rivals-only", action="store_true", help="no peer with our chunks")
    parser.add_argument("--quick", action="store_true", help="a few cells, on a tenth of the data")
    options = parser.parse_args()
    if options.quick:
        options.folder, options.content, options.rivals_only = None, _QUICK_CONTENTS, True
        options.access = ["frames", "windows-8"]

    with tempfile.TemporaryDirectory() as scratch:
        folders = [(options.folder or Path(scratch)).resolve() / name for name in options.content]
        if "build" in options.steps:
            from benchmarks.peers_data import build

            for folder in folders:
                print(f"building {folder.name}", file=sys.stderr)
                build(folder, again=options.reingest, share=0.1 if options.quick else 1)
            os.sync()
        for count in options.cores if "time" in options.steps else ():
            with ProcessPoolExecutor(1, _SPAWN) as process:
                process.submit(
                    _time_contents, folders, options.access, count, options.rivals_only
                ).result()
        if "start" in options.steps:
            _time_first_frame(folders[0])
        if "report" in options.steps:
            paths = {folder.name: folder / "results.json" for folder in folders}
            results = {
                n: json.loads(path.read_text()) for n, path in paths.items() if path.exists()
            }
            print(report(results))
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
            if options.plot:
                draw(results, options.plot)


if __name__ == "__main__":
    main()
