import gc
import multiprocessing
import os
import shutil
import signal
import socket
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import cliplake
from benchmarks.cluster import dask_cluster
from cliplake import ClusterError, cluster
from cliplake.cli import main
from cliplake.cluster import dask_executor
from tests.end_to_end.remote.lakes import flip, shards, videos, write_source

UNCLOSED_SOCKETS = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore:coroutine .* was never awaited"
)
peak = partial(np.max, axis=(2, 3))
# The first worker to have written a task's arrays is killed before it can report them.
DIE_ONCE = """
import contextlib, os, signal
from cliplake.catalog.ingest import convert

def leave_receipt(*arguments, leave=convert.leave_receipt):
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.join(os.environ["DASK_TEMPORARY_DIRECTORY"], "one has died"))
        signal.raise_signal(signal.SIGKILL)
    leave(*arguments)

convert.leave_receipt = leave_receipt
"""


def content(lake):
    return lake.sql("select * exclude (zarr_path, zarr_start, zarr_stop) from assets order by all")


@pytest.fixture
def run(capsys):
    def run(*arguments):
        """The exit status, and all that was printed."""
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def distributed(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 120)
    yield pytest.importorskip("distributed")
    gc.collect()  # or the sockets of a client that lost its scheduler warn during a later test


def wait_until(condition):
    while not condition():
        time.sleep(0.005)


@pytest.mark.slow
@UNCLOSED_SOCKETS
def test_a_cluster_that_loses_a_worker_makes_the_same_lake(distributed, tmp_path, run):
    source, lake = write_source(tmp_path / "source", clips=64), tmp_path / "lake"
    local = cliplake.ingest(source, tmp_path / "local")
    local.select().map(peak, "peak", batch_size=8)
    with dask_cluster(tmp_path, 2, ["--preload", DIE_ONCE]) as (address, scheduler, workers):
        assert run("ingest", source, lake, "--scheduler", address)[0] == 0
        assert any(name.startswith("arrays/") for name in cliplake.gc(lake)["file"])

        with dask_executor(address) as executor:
            made = cliplake.open(lake)
            made.select().map(lambda rgb: peak(rgb), "peak", batch_size=8, executor=executor)
            survivor = executor.submit(os.getpid).result()
            (victim,) = (worker for worker in workers if worker.pid != survivor)
            assert victim.wait() == -signal.SIGKILL
            assert content(made).equals(content(local))
            assert made.sql("from clips").equals(local.sql("from clips"))
            np.testing.assert_array_equal(made.select()["rgb"].read(), videos(clips=64))
            with pytest.raises(ZeroDivisionError):
                made.select().map(lambda rgb: 1 / 0, "never", executor=executor)
            wait_until(lambda: not executor._client.who_has())

        later = cliplake.ingest(source, tmp_path / "later", catalog_only=True)
        later.select()[:9].export(chosen := tmp_path / "selection.jsonl")
        assert run("fetch", later.location, chosen, "--scheduler", address)[0] == 0
        fetched = cliplake.open(later.location).select()[:9]
        np.testing.assert_array_equal(fetched["rgb"].read(), videos(clips=9))
        assert run("verify", later.location, "--scheduler", address)[0] == 0
        flip(shards(tmp_path / "later")[0], 100)
        assert "is altered" in run("verify", later.location, "--scheduler", address)[1]

        with dask_executor(address) as executor:
            pending = executor.submit(time.sleep, 600)
            scheduler.kill()
            for outcome in (pending.result, lambda: executor.submit(int).result()):
                with pytest.raises(ClusterError, match="run the same command again"):
                    outcome()


@UNCLOSED_SOCKETS
def test_an_address_without_a_scheduler_gives_the_remedy(distributed, folder, monkeypatch, run):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.1)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unheard.getsockname()[1]}", "127.0.0.1:port", ""):
            status, output = run("verify", folder, "--scheduler", address)
            assert status and "scheduler" in output and "give" in output


def test_processes_ingest_fetch_map_and_verify_in_a_bucket(s3, source, folder):
    url = f"s3://{s3.bucket}/lake"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        whole = cliplake.ingest(source, url, executor=pool)
        assert content(whole).equals(content(cliplake.open(folder)))
        lake = cliplake.ingest(source, f"{url}2", catalog_only=True)
        mapped = lake.select()[:2].fetch(executor=pool).map(peak, "peak", executor=pool)
        np.testing.assert_array_equal(mapped["peak"].read(), peak(videos()[:2]))
        assert cliplake.verify(url, executor=pool).is_empty()

        assert isinstance(pool.submit(os._exit, 1).exception(), BrokenExecutor)
        with pytest.raises(ClusterError, match="worker has died"):
            cliplake.verify(url, executor=pool)


class OtherNode(ThreadPoolExecutor):
    """While a task runs, `path` is another disk: empty, or a copy made now."""

    def __init__(self, path, *, has_copy=False):
        super().__init__(1)
        self.path, self.own = Path(path), Path(f"{path}.own")
        shutil.copytree(path, self.own) if has_copy else self.own.mkdir()

    def submit(self, function, *arguments):
        shared = self.path.rename(f"{self.path}.shared")
        self.own.rename(self.path)
        future = super().submit(function, *arguments)
        future.exception()
        self.path.rename(self.own)
        shared.rename(self.path)
        return future


@pytest.mark.parametrize("has_copy", [False, True])
@pytest.mark.parametrize("work", ["ingest", "fetch", "map"])
def test_a_lake_that_is_not_shared_never_commits(source, tmp_path, work, has_copy):
    lake = cliplake.ingest(source, tmp_path / "lake", catalog_only=True)
    fetched = lake.select()[:2].fetch()
    calls = {
        "ingest": partial(cliplake.ingest, source, lake.location),
        "fetch": lake.select().fetch,
        "map": partial(fetched.map, peak, "peak"),
    }
    node = OtherNode(lake.location, has_copy=has_copy)
    with node, pytest.raises(ClusterError, match="does not see the lake"):
        calls[work](executor=node)
    assert cliplake.open(lake.location).snapshot == 2
    assert not any((tmp_path / "lake/pending").iterdir())


def test_a_lake_that_is_not_shared_is_not_taken_for_damaged(folder, tmp_path):
    lake = shutil.copytree(folder, tmp_path / "lake")
    with OtherNode(lake) as node, pytest.raises(ClusterError, match="does not see the lake"):
        cliplake.verify(lake, repair=True, executor=node)


def test_a_source_that_is_not_shared_is_named(tmp_path):
    source = write_source(tmp_path / "source")
    with OtherNode(source) as node, pytest.raises(ClusterError, match="does not see the source"):
        cliplake.ingest(source, tmp_path / "lake", executor=node)
