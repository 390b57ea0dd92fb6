"""Reads and stored sizes against Lance, HDF5, TensorStore, zarrs, zarr-python and NPZ.

    python -m benchmarks.reads [--folder DIR] [--content NAME...] [--access NAME...] [--cores N...]
                               [--steps build time report] [--plot docs/performance.png]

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
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contents import CONTENTS, FRAMES
from benchmarks.timing import seconds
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
BATCH_FRAMES, BATCH_STATES = 256, 2048
ROUNDS = 7
# A reader this much slower than the best of its set-up cannot win, and is timed only twice.
_HOPELESS = 2.5
_SPAWN = multiprocessing.get_context("spawn")
_start_together: Callable[[], object] = lambda: None  # noqa: E731


@cache
def _peer(folder: Path, name: str) -> Any:
    # The libraries size their thread pools on import, which has to follow the choice of cores.
    from benchmarks.peers import PEERS
    from benchmarks.peers_bare import BareCodec

    kind, setup = PEERS.get(name, (BareCodec, ""))
    return kind(folder, setup)


def _request(folder: Path, access: str, seed: int) -> Any:
    from benchmarks.peers import Request

    clip_count, _, *row_shape = _peer(folder, "memory map").source.shape
    image_axes = CONTENTS[folder.name].image_axes
    length, step = ACCESSES[access]
    items = round((BATCH_FRAMES if image_axes else BATCH_STATES) / length)
    random = np.random.default_rng(seed)
    clips = random.choice(clip_count, items, replace=length < FRAMES)
    if access == "scan":
        clips = (seed * items + np.arange(items)) % clip_count
    starts = random.integers(FRAMES - (length - 1) * step, size=items)
    crop = [slice(n // 4, 3 * n // 4) for n in row_shape] if access == "crop" else []
    crop = [key if axis in image_axes else slice(None) for axis, key in enumerate(crop)]
    return Request(clips, starts, length, step, tuple(crop))


def _time(folder: Path, name: str, access: str, seed: int, check: bool = False) -> float:
    """Seconds a frame, for one batch."""
    peer, request = _peer(folder, name), _request(folder, access, seed)
    request = request.head(peer.most_frames and max(1, peer.most_frames // request.length))
    call = peer.prepare(request) if name == "bare codec" else partial(peer.read, request)
    if check and name != "bare codec":
        assert np.array_equal(call(), _peer(folder, "memory map").read(request)), (name, access)
        return 0.0
    _start_together()
    return seconds(call) / request.frames.size


def _drop_from_cache(peer: Any) -> None:
    from benchmarks.peers_data import files

    for path in peer.paths():
        for file in files(path):
            with file.open("rb") as handle:
                os.posix_fadvise(handle.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _time_cell(folder: Path, access: str, pool: ProcessPoolExecutor | None) -> dict[str, float]:
    from benchmarks.peers import PEERS

    cores = usable_cores()
    names = [*PEERS, "bare codec"]
    if access == "cold":
        names = [name for name in PEERS if name not in ("NPZ", "memory map")]

    def turn(name: str, seed: int, check: bool = False) -> float:
        if access == "cold" and not check:
            _drop_from_cache(_peer(folder, name))
        if pool is None or _peer(folder, name).threaded:
            return _time(folder, name, access, seed * cores, check)
        seeds = range(seed * cores, (seed + 1) * cores)
        times = [pool.submit(_time, folder, name, access, one, check) for one in seeds]
        return 1 / sum(1 / (time.result() or 1) for time in times)

    for name in names:
        turn(name, 0, check=True)
    times: dict[str, list[float]] = {name: [] for name in names}
    for seed in range(1, ROUNDS + 1):
        for name in names:
            times[name].append(turn(name, seed))
        if seed == 2:
            best = {name: min(times[name]) for name in names}
            setups = {name: PEERS[name][1] for name in names if name in PEERS}
            names = [name for name in names if name != "NPZ" and not _is_beaten(name, best, setups)]
    return {name: statistics.median(values) for name, values in times.items()}


def _is_beaten(name: str, best: dict[str, float], setups: dict[str, str]) -> bool:
    alike = [best[other] for other, setup in setups.items() if setup and setup == setups.get(name)]
    return bool(alike) and best[name] > _HOPELESS * min(alike)


def _time_small_reads(folder: Path) -> dict[str, float]:
    """Seconds for `rgb[i, t].read()`, for a batch of four windows, and to decode one frame."""
    ours, bare = _peer(folder, "cliplake"), _peer(folder, "bare codec")
    times: dict[str, list[float]] = {"one frame": [], "its decode": [], "small batch": []}
    requests = [_request(folder, "frames", seed).head(1) for seed in range(200)]
    for clip, frame in [(int(one.clips[0]), int(one.starts[0])) for one in requests]:
        times["one frame"].append(seconds(lambda i=clip, t=frame: ours.clips[i, t].read()))
    times["its decode"] = [seconds(call) for call in [bare.prepare(one) for one in requests]]
    batches = [_request(folder, "strided", seed).head(4) for seed in range(100)]
    times["small batch"] = [seconds(partial(ours.read, batch)) for batch in batches]
    return {name: statistics.median(values) for name, values in times.items()}


def _time_contents(folders: list[Path], accesses: list[str], cores: int) -> None:
    """Runs in a process of its own, and adds to each content's results.json."""
    if cores < usable_cores():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
    from benchmarks.peers import PEERS
    from benchmarks.peers_data import size_bytes

    barrier = _SPAWN.Barrier(cores)
    with ProcessPoolExecutor(cores, _SPAWN, _join_barrier, (barrier,)) as pool:
        for folder in folders:
            print(f"timing {folder.name} on {cores} core(s)", file=sys.stderr)
            path = folder / "results.json"
            results = json.loads(path.read_text()) if path.exists() else {"cells": {}, "small": {}}
            cells = results["cells"].setdefault(str(cores), {})
            for access in accesses:
                if access != "crop" or CONTENTS[folder.name].image_axes:
                    cells[access] = _time_cell(folder, access, pool if cores > 1 else None)
            results["small"][str(cores)] = _time_small_reads(folder)
            results["bytes"] = {n: sum(map(size_bytes, _peer(folder, n).paths())) for n in PEERS}
            arrays = _peer(folder, "cliplake").setup.arrays
            results["encodings"] = sorted({f"{a.codec} ×{a.chunk_rows}" for a in arrays})
            path.write_text(json.dumps(results))
            _peer.cache_clear()


def _join_barrier(barrier: Any) -> None:
    global _start_together
    _start_together = barrier.wait


def main() -> None:
    steps = ["build", "time", "report"]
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
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folders = [(options.folder or Path(scratch)).resolve() / name for name in options.content]
        if "build" in options.steps:
            from benchmarks.peers_data import build

            for folder in folders:
                print(f"building {folder.name}", file=sys.stderr)
                build(folder, again=options.reingest)
            os.sync()
        for count in options.cores if "time" in options.steps else ():
            with ProcessPoolExecutor(1, _SPAWN) as process:
                process.submit(_time_contents, folders, options.access, count).result()
        if "report" in options.steps:
            from benchmarks.reads_report import draw, report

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
