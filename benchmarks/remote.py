"""Random windows from an S3 server with 20 ms added to each request, against TensorStore and Lance.

    micromamba create -p DIR -c conda-forge seaweedfs    # and put DIR/bin on PATH
    python -m benchmarks.remote [--folder DIR] [--content NAME...] [--quick]

Each peer counts with the fastest of its set-ups, those of `benchmarks.reads`. Every reader may
have 256 requests open. Before each batch, cliplake's cache is emptied, and TensorStore's is left
with only the shard indices. The readers take turns on the same batches, and every batch is checked
against the source.

Sustained, cliplake runs `dataset.batches()`, and a peer reads as many batches ahead on threads.
cliplake's cache holds a fiftieth of the lake, as in a long training run; it is also timed while it
fills a cache that has room. Server, proxy and reader share this machine's cores.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import lance
import numpy as np
import psutil
import tensorstore
from numpy.typing import NDArray

import cliplake
from benchmarks import peers, peers_data
from benchmarks.contents import FRAMES
from benchmarks.peers import Peer, Request
from benchmarks.peers_data import OURS, STREAM, USUAL
from benchmarks.remote_server import BUCKET, KEY, REGION, Dials, proxy, seaweedfs, use_endpoint
from benchmarks.timing import duration, markdown_table, seconds, verdict
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.storage import layout
from cliplake.storage.stores.clients import connect
from cliplake.storage.stores.range_cache import (
    FOLDER_VARIABLE,
    SIZE_VARIABLE,
    cache_folder,
    finish_storing,
)
from cliplake.storage.threads import usable_cores

CONTENTS = ("flat-moving-256", "textured-moving-128", "noisy-static-64")
WINDOWS, LENGTH, ROUNDS = 32, 8, 7
DELAY_S, FAULT_RATE, REQUESTS = 0.02, 0.05, 256
SUSTAINED_BATCHES, AHEAD = 40, 8
_INDICES_BYTES = 4 << 20
# With this delay, all but the round trips is small.
_LONG_DELAY_S = 1.0
Row = tuple[str, str, str, str]


def _key(peer: Peer, path: Path) -> str:
    return path.relative_to(peer.folder.parent).as_posix()


class Cliplake(peers.Cliplake):
    def __init__(self, folder: Path, cache_lakes: float = 200) -> None:
        """`cache_lakes` is the size of the cache, in sizes of the lake."""
        super().__init__(folder, "")
        self.url = f"s3://{BUCKET}/{folder.name}/{OURS}/lake"
        self._has_room = cache_lakes > 1
        lake_gb = peers_data.size_bytes(folder / OURS / "lake") / 1e9
        os.environ[SIZE_VARIABLE] = str(cache_lakes * lake_gb)
        clips = cliplake.open(self.url).select()
        self._dataset = clips.windows(LENGTH).dataset("oracle", streams=STREAM)
        self._windows = cache(lambda length, step: clips.windows(length, step=step)[STREAM])
        self._windows(LENGTH, 1)[:: FRAMES - LENGTH + 1, 0].read()  # every index
        finish_storing()
        del os.environ[SIZE_VARIABLE]

    def prepare(self) -> None:
        (cache_folder() / "ranges").unlink(missing_ok=True)

    def batches(self, requests: list[Request]) -> Iterator[Any]:
        items = np.concatenate([r.clips * (FRAMES - LENGTH + 1) + r.starts for r in requests])
        for batch in self._dataset.batches(WINDOWS, items.tolist()):
            if self._has_room:
                self.prepare()
            yield batch[STREAM]

    def needed_bytes(self, request: Request) -> int:
        catalog = cliplake.open(self.folder / OURS / "lake")._engine.catalog
        (numbers, rows), total = self.rows(request), 0
        for number, array in enumerate(stored_arrays(catalog)):
            [index] = catalog.store.read_ranges(
                [(array.shard_file, array.index_start, array.shard_bytes)]
            )
            sizes = np.diff(layout.unpack_index("", array, index)[0][:: array.strips])
            total += sizes[np.unique(rows[numbers == number] // array.chunk_rows)].sum()
        return int(total)


class TensorStore(peers.TensorStore):
    def prepare(self, cache_bytes: int = 1 << 30) -> None:
        context = tensorstore.Context(
            {
                "aws_credentials": {"type": "environment"},
                "s3_request_concurrency": {"limit": REQUESTS},
                "data_copy_concurrency": {"limit": usable_cores()},
                "cache_pool": {"total_bytes_limit": cache_bytes},
            }
        )
        bucket = {"driver": "s3", "bucket": BUCKET, "aws_region": REGION}
        bucket["endpoint"] = os.environ["AWS_ENDPOINT_URL"]
        spec = {"driver": "zarr3", "recheck_cached_data": False}
        stores = [bucket | {"path": f"{_key(self, path)}/"} for path in self.paths()]
        opening = [tensorstore.open(spec | {"kvstore": at}, context=context) for at in stores]
        self._arrays = [future.result() for future in opening]
        shard_starts = [a[:: a.chunk_layout.write_chunk.shape[0]].read() for a in self._arrays]
        for future in shard_starts:
            future.result()


class Lance(peers.Lance):
    def __init__(self, folder: Path, setup: str) -> None:
        super().__init__(folder, setup)
        options = {"access_key_id": KEY, "secret_access_key": KEY, "region": REGION}
        options |= {"endpoint": os.environ["AWS_ENDPOINT_URL"], "allow_http": "true"}
        url = f"s3://{BUCKET}/{_key(self, self.paths()[0])}"
        self._dataset = lance.dataset(url, storage_options=options)

    def prepare(self) -> None:
        """It caches only metadata."""


def _upload(folder: Path) -> None:
    bucket = connect(f"s3://{BUCKET}/{folder.name}")
    places = [
        folder / setup / part for setup in (OURS, *USUAL) for part in ("lake", "zarr", "lance")
    ]
    files = [file for place in places if place.exists() for file in peers_data.files(place)]
    bucket.upload({file.relative_to(folder).as_posix(): file for file in files})


def _request(peer: Peer, seed: int) -> Request:
    random = np.random.default_rng(seed)
    clips = random.integers(len(peer.source), size=WINDOWS)
    return Request(clips, random.integers(FRAMES - LENGTH + 1, size=WINDOWS), LENGTH)


def _batch_s(peer: Any, seed: int, dials: Dials, delay_s: float = DELAY_S) -> float:
    """Afterwards, the dials hold the counts of this batch."""
    request, dials.delay_s = _request(peer, seed), 0
    peer.prepare()
    dials.delay_s, dials.requests, dials.reply_bytes = delay_s, 0, 0
    start = time.perf_counter()
    values = peer.read(request)
    time_s = time.perf_counter() - start
    finish_storing()  # in training, this overlaps the wait for the next batch
    assert np.array_equal(values, peer.source[request.clips[:, None], request.frames]), peer
    return time_s


def _read_ahead(peer: Peer, requests: list[Request]) -> Iterator[Any]:
    if isinstance(peer, Cliplake):
        yield from peer.batches(requests)
        return
    with ThreadPoolExecutor(AHEAD) as pool:
        pending = deque(pool.submit(peer.read, request) for request in requests[:AHEAD])
        for request in requests[AHEAD:]:
            pending.append(pool.submit(peer.read, request))
            yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _servers_cpu_s() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def _sustained(peer: Any, dials: Dials) -> NDArray[np.float64]:
    """For each batch of a long run: wall time, this process's CPU time, and the servers'."""
    requests, dials.delay_s = [_request(peer, seed) for seed in range(SUSTAINED_BATCHES)], 0
    if isinstance(peer, TensorStore):
        peer.prepare(_INDICES_BYTES)
    else:
        peer.prepare()
    dials.delay_s = DELAY_S
    clocks = (time.perf_counter, time.process_time, _servers_cpu_s)
    start = np.array([clock() for clock in clocks])
    (last,) = deque(_read_ahead(peer, requests), maxlen=1)
    finish_storing()
    spent = [clock() for clock in clocks] - start
    assert np.array_equal(last, peer.source[requests[-1].clips[:, None], requests[-1].frames])
    return spent / len(requests)


def _compare_sustained(filling: Peer, rivals: list[Peer], dials: Dials) -> Iterator[Row]:
    ours = Cliplake(filling.folder, cache_lakes=0.02)
    runs = [[_sustained(peer, dials) for peer in (ours, filling, *rivals)] for _ in range(3)]
    (wall_s, cpu_s, servers_s), (filling_s, filling_cpu_s, _), *theirs = np.median(runs, axis=0)
    yield "sustained, a batch", f"{duration(wall_s)}, {duration(cpu_s)} of CPU", "", ""
    yield "filling the cache", f"{duration(filling_s)}, {duration(filling_cpu_s)} of CPU", "", ""
    yield "CPU time of the server and the proxy", duration(servers_s), "", ""
    for peer, (their_wall_s, their_cpu_s, _) in zip(rivals, theirs, strict=True):
        name, speed, cpu = type(peer).__name__, their_wall_s / wall_s, cpu_s / their_cpu_s
        yield f"sustained, against {name}", f"{speed:.2f}×", "1.5×", verdict(speed >= 1.5)
        yield f"CPU time, against {name}", f"{cpu:.2f}×", "0.5×", verdict(cpu <= 0.5)


def _measure(folder: Path, dials: Dials) -> Iterator[Row]:
    dials.delay_s = 0
    ours = Cliplake(folder)
    rivals = [kind(folder, setup) for kind in (TensorStore, Lance) for setup in (OURS, *USUAL)]
    times: dict[Peer, list[float]] = {peer: [] for peer in (ours, *rivals)}
    transferred = []
    for seed in range(ROUNDS + 1):
        for peer, own in times.items():
            own.append(_batch_s(peer, seed, dials))
            if peer is ours:
                transferred.append(dials.reply_bytes / ours.needed_bytes(_request(ours, seed)))
    median = {peer: statistics.median(own[1:]) for peer, own in times.items()}
    yield f"{WINDOWS} windows of {LENGTH} frames", duration(median[ours]), "", ""
    fastest = []
    for kind in (TensorStore, Lance):
        best = min((peer for peer in rivals if isinstance(peer, kind)), key=median.__getitem__)
        fastest.append(best)
        ratio = median[best] / median[ours]
        measured = f"{ratio:.2f}× ({duration(median[best])}, set-up {best.setup_name})"
        yield f"against {kind.__name__}", measured, "1×", verdict(ratio >= 1)
    yield from _compare_sustained(ours, fastest, dials)
    most = max(transferred)
    yield "bytes received, headers included", f"{most:.3f}×", "1.2×", verdict(most <= 1.2)
    trips = int(_batch_s(ours, 0, dials, _LONG_DELAY_S) / _LONG_DELAY_S)
    yield "round trips a batch", f"{trips} ({dials.requests} requests)", "1", verdict(trips == 1)

    dials.delay_s = DELAY_S
    yield "the same batch, cached", duration(seconds(lambda: ours.read(_request(ours, 0)))), "", ""
    yield "open", duration(seconds(lambda: cliplake.open(ours.url))), "", ""
    dials.fault_rate, dials.faults = FAULT_RATE, 0
    faulty_s = statistics.median(_batch_s(ours, seed, dials) for seed in range(2 * ROUNDS))
    dials.fault_rate = 0
    measured = f"{duration(faulty_s)} a batch, exact through {dials.faults} faults"
    yield f"{FAULT_RATE:.0%} failing or cut short", measured, "survives", verdict(dials.faults > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, help="where the data stays between runs")
    parser.add_argument("--content", nargs="+", default=CONTENTS)
    parser.add_argument("--quick", action="store_true", help="one content")
    arguments = parser.parse_args()
    if arguments.quick:
        arguments.content = CONTENTS[:1]
    if not shutil.which("weed"):
        print("Skipped: this needs `weed`, from conda-forge's seaweedfs, on PATH.")
        return
    print(markdown_table(("content", "measure", "measured", "target", ""), []))
    with tempfile.TemporaryDirectory() as scratch, seaweedfs(Path(scratch)) as server_port:
        os.environ.update({FOLDER_VARIABLE: f"{scratch}/cache", "LANCE_IO_THREADS": str(REQUESTS)})
        folders = [
            (arguments.folder or Path(scratch)).resolve() / name for name in arguments.content
        ]
        for folder in folders:
            peers_data.build(folder)
            _upload(folder)
        os.sync()
        with proxy(server_port) as (port, dials):
            use_endpoint(port)
            for folder in folders:
                for row in _measure(folder, dials):
                    print(f"| {folder.name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
