"""Ingest of the toy dataset on a Dask cluster on this machine, with one thread a worker.

python -m benchmarks.cluster [--quick]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import cliplake
from benchmarks.printing import header, row
from benchmarks.timing import duration, seconds
from cliplake.cluster import dask_executor
from cliplake.demo import write_toy
from cliplake.storage.threads import usable_cores

# Dask serves HTTP even without a dashboard, and by default on every interface.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
TOY_BYTES = 883e9  # the archives of the real Toy v2.1
Process = subprocess.Popen[bytes]


@contextmanager
def dask_cluster(
    folder: Path, workers: int, worker_options: Sequence[str] = ()
) -> Iterator[tuple[str, Process, list[Process]]]:
    """The address of a scheduler, its process, and its workers' processes."""
    from distributed import Client

    file = folder / "scheduler.json"
    settings = {"DASK_TEMPORARY_DIRECTORY": str(folder), "DASK_LOGGING__DISTRIBUTED": "error"}
    with ExitStack() as stack:

        def start(*arguments: str) -> Process:
            command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", str(file)]
            process = subprocess.Popen([*command, *LOOPBACK], env=os.environ | settings)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        options = ["--no-nanny", "--nthreads", "1", "--memory-limit", "0", *worker_options]
        processes = [start("worker", *options) for _ in range(workers)]
        while not file.exists():
            time.sleep(0.005)
        with Client(scheduler_file=file, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(workers)
            address = client.scheduler.address
        yield address, scheduler, processes


def ingest_s(source: Path, workers: int) -> float:
    """It includes the workers' imports, and indexing and the commit in this process."""
    with (
        tempfile.TemporaryDirectory() as folder,
        dask_cluster(Path(folder), workers) as (address, _, _),
        dask_executor(address) as executor,
    ):
        return seconds(partial(cliplake.ingest, source, Path(folder, "lake"), executor=executor))


def main(arguments: list[str]) -> None:
    size = 64 if "--quick" in arguments else 160
    source = Path(tempfile.gettempdir(), "cliplake-bench", f"toy-{size}")
    if not source.exists():
        write_toy(source.with_suffix(f".{os.getpid()}"), size=size).rename(source)
    size_bytes = sum(path.stat().st_size for path in source.rglob("*.tar"))
    header("workers", "archives", "time", "MB/s a worker", "883 GB at that rate, core-hours")
    for workers in (count for count in (1, 2, 4, 16) if count <= usable_cores()):
        time_s = ingest_s(source, workers)
        rate = size_bytes / time_s / workers
        figures = f"{size_bytes / 1e6:.0f} MB", duration(time_s), f"{rate / 1e6:.1f}"
        row(workers, *figures, f"{TOY_BYTES / rate / 3600:.0f}")


if __name__ == "__main__":
    main(sys.argv[1:])
