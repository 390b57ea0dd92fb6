"""Random windows from an S3 server with 20 ms added to each request, against TensorStore and Lance.

    micromamba create -p DIR -c conda-forge seaweedfs    # and put DIR/bin on PATH
    python -m benchmarks.remote [--folder DIR] [--content NAME...]

Each peer counts with the fastest of its set-ups, those of `benchmarks.reads`. Every reader may
have 256 requests open. Before each batch, cliplake's cache is emptied, and TensorStore's is left
with only the shard indices. The readers take turns on the same batches, and every batch is checked
against the source. Server, proxy and reader share this machine's cores.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import lance
import numpy as np
import tensorstore

import cliplake
from benchmarks import peers, peers_data
from benchmarks.contents import FRAMES
from benchmarks.peers import Peer, Request
from benchmarks.peers_data import OURS, STREAM, USUAL
from benchmarks.remote_server import BUCKET, KEY, REGION, Dials, proxy, seaweedfs, use_endpoint
from benchmarks.timing import duration, markdown_table, seconds, verdict
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.storage import layout
from cliplake.storage.stores.clients import object_store
from cliplake.storage.stores.connection import at_once
from cliplake.storage.stores.range_cache import FOLDER_VARIABLE, cache_folder, finish_storing
from cliplake.storage.threads import usable_cores

CONTENTS = ("flat-moving-256", "textured-moving-128", "noisy-static-64")
WINDOWS, LENGTH, ROUNDS = 32, 8, 7
DELAY_S, FAULT_RATE, REQUESTS = 0.02, 0.05, 256
# With this delay, all but the round trips is small.
_LONG_DELAY_S = 1.0
# SeaweedFS would gzip some files, and inflate them for every range that any reader asks for.
_AS_IS: dict[str, Any] = {
    "attributes": {"Content-Type": "application/zstd"},
    "use_multipart": False,
}


def _key(peer: Peer, path: Path) -> str:
    return path.relative_to(peer.folder.parent).as_posix()


class Cliplake(peers.Cliplake):
    def __init__(self, folder: Path, setup: str) -> None:
        super().__init__(folder, setup)
        self.url = f"s3://{BUCKET}/{folder.name}/{OURS}/lake"
        clips = cliplake.open(self.url).select()
        self._windows = cache(lambda length, step: clips.windows(length, step=step)[STREAM])
        self._windows(LENGTH, 1)[:: FRAMES - LENGTH + 1, 0].read()  # every index
        finish_storing()

    def prepare(self) -> None:
        (cache_folder() / "ranges").unlink(missing_ok=True)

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
    def prepare(self) -> None:
        context = tensorstore.Context(
            {
                "aws_credentials": {"type": "environment"},
                "s3_request_concurrency": {"limit": REQUESTS},
                "data_copy_concurrency": {"limit": usable_cores()},
                "cache_pool": {"total_bytes_limit": 1 << 30},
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
    bucket = object_store(f"s3://{BUCKET}/{folder.name}")
    places = [
        folder / setup / part for setup in (OURS, *USUAL) for part in ("lake", "zarr", "lance")
    ]
    files = [file for place in places if place.exists() for file in peers_data.files(place)]
    at_once(lambda file: bucket.put(file.relative_to(folder).as_posix(), file, **_AS_IS), files)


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


def _measure(folder: Path, dials: Dials) -> Iterator[tuple[str, str, str, str]]:
    dials.delay_s = 0
    ours = Cliplake(folder, "")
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
    for kind in (TensorStore, Lance):
        best = min((peer for peer in rivals if isinstance(peer, kind)), key=median.__getitem__)
        ratio = median[best] / median[ours]
        measured = f"{ratio:.2f}× ({duration(median[best])}, set-up {best.setup_name})"
        yield f"against {kind.__name__}", measured, "1×, aiming at 2×", verdict(ratio >= 1)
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
    arguments = parser.parse_args()
    if not shutil.which("weed"):
        print("Skipped: this needs `weed`, from conda-forge's seaweedfs, on PATH.")
        return
    rows: list[tuple[str, ...]] = []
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
                rows += [(folder.name, *row) for row in _measure(folder, dials)]
    print(markdown_table(("content", "measure", "measured", "target", ""), rows))


if __name__ == "__main__":
    main()
