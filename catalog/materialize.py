"""The second half of an ingest, and all of a fetch: convert assets, in parallel tasks."""

import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from typing import Never, TypeVar

import polars as pl
from tqdm.auto import tqdm

from cliplake.catalog.convert import Asset, Task, convert, receipt_path
from cliplake.catalog.estimate import Estimate, estimate_bytes
from cliplake.catalog.files import Files
from cliplake.catalog.futures import streams_by_origin
from cliplake.catalog.place import Converted
from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.tables import SOURCES, Catalog
from cliplake.errors import LakeError

Work = TypeVar("Work")
Result = TypeVar("Result")

_MOST_THREADS = 16  # each holds a few blocks, and ingest stays under 1.5 GB
_MOST_TASKS_IN_FLIGHT = 256
_MOST_ASSETS_A_TASK = 20_000
_MANY_ARCHIVES = 16


def materialize(
    catalog: Catalog,
    files: Files,
    assets: pl.DataFrame,
    *,
    executor: Executor | None = None,
    write: bool = True,
) -> Converted:
    """Convert rows of `sources`. Nothing is committed; without `write`, nothing is stored."""
    streams = streams_by_origin(catalog.snapshot.recipe)
    receipts: list[str] = []
    if write and len(assets):
        _require_room(catalog, files, assets)

    def tasks() -> Iterator[Task]:
        for rows in _batches(assets, is_remote=files.remote):
            batch = [Asset(*row) for row in rows.select(SOURCES.names()[:12]).iter_rows()]
            receipts.append(receipt_path(streams, batch))
            yield Task(files, catalog.store if write else None, streams, batch)

    label = "converting" if write else "comparing"
    stopped = threading.Event()
    with progress_bar(len(assets), label, "array") as bar:

        def advance() -> None:
            if stopped.is_set():
                raise InterruptedError
            bar.update()

        # Threads of our own report each array, and stop within a task; other workers cannot.
        run = partial(convert, advance=advance) if executor is None else convert
        parts, finished = [], 0
        for task, receipt in run_tasks(run, tasks(), executor, on_exit=stopped.set):
            parts.append(Converted.from_receipt(receipt))
            finished += len(task.assets)
            bar.update(max(0, finished - bar.n))
    return Converted.concat(parts, receipts if write else [])


def run_tasks(
    function: Callable[[Work], Result],
    tasks: Iterable[Work],
    executor: Executor | None,
    on_exit: Callable[[], object] = lambda: None,
) -> Iterator[tuple[Work, Result]]:
    """Each task with its result, as they finish. The default executor has a thread a core."""
    running: dict[Future[Result], Work] = {}

    def finished() -> Iterator[tuple[Work, Result]]:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()

    with ExitStack() as stack:
        most_in_flight = _MOST_TASKS_IN_FLIGHT
        if executor is None:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
            threads = min(cores or os.cpu_count() or 1, _MOST_THREADS)
            executor = stack.enter_context(ThreadPoolExecutor(threads))
            most_in_flight = 2 * threads
        try:
            for task in tasks:
                running[executor.submit(function, task)] = task
                if len(running) >= most_in_flight:
                    yield from finished()
            while running:
                yield from finished()
        finally:
            on_exit()
            for future in running:
                future.cancel()


def progress_bar(total: int, label: str, unit: str) -> "tqdm[Never]":
    """Shown only for work that takes over a second."""
    return tqdm(total=total, desc=label, unit=unit, delay=1, leave=False, mininterval=0.5)


def estimate(catalog: Catalog, files: Files, assets: pl.DataFrame) -> Estimate:
    lengths = catalog.scan("clips").select("n_frames").collect()["n_frames"]
    clip_key = pl.when(~pl.col("origin").str.starts_with(FUTURES_PREFIX)).then("key")
    keys = assets.select(clip_key).to_series()
    return estimate_bytes(files, assets.with_columns(lengths.gather(keys), stream="origin"))


def _require_room(catalog: Catalog, files: Files, assets: pl.DataFrame) -> None:
    store = catalog.store
    if store.remote:
        return
    needed, free = (
        estimate(catalog, files, assets).store_bytes,
        shutil.disk_usage(store.local_root).free,
    )
    if needed <= free:
        return
    # An interrupted run has already stored part of it.
    stored = (
        catalog.scan("arrays").select(pl.sum("shard_bytes")) if catalog.files("arrays") else None
    )
    committed = 0 if stored is None else stored.collect().item()
    if needed > free + sum(size for _, size in store.sizes("arrays")) - committed:
        raise LakeError(
            f"{store.location}: converting needs about {needed / 1e9:.3g} GB, and the disk has "
            f"{free / 1e9:.3g} GB free; ingest with --catalog-only, then `cliplake fetch` only "
            "the clips and streams that you select"
        )


def _batches(assets: pl.DataFrame, *, is_remote: bool) -> Iterator[pl.DataFrame]:
    """Cut assets into tasks, the same way on every machine, so that a rerun finds its receipts."""
    if not len(assets):
        return
    share = pl.col("size_bytes").fill_null(1 << 20) // pl.len().over("archive", "path")
    assets = assets.with_columns(weight=share).sort("archive", "key", "origin")
    total = int(assets["weight"].sum())
    # Small sources still fill the cores, and large ones still give large shards.
    task_bytes = max(min(total // 8, 32 << 20), min(total // 256, 256 << 20), 128 << 10)
    least_weight = task_bytes // _MOST_ASSETS_A_TASK
    before = pl.col("weight").clip(least_weight).cum_sum().shift(fill_value=0)
    assets = assets.with_columns(task=before // task_bytes)
    # A task takes whole clips; and whole archives, where those are enough to go round.
    whole_archives = is_remote or assets["archive"].n_unique() >= _MANY_ARCHIVES
    unit = pl.when(pl.col("archive").is_null() | (not whole_archives)).then("key")
    task = pl.col("task").min().over("archive", unit)
    cut = pl.struct(task, pl.col("archive") if is_remote else pl.lit(0)).rle_id()
    offset = 0
    for count in assets.select(cut.unique_counts()).to_series():
        batch = assets.slice(offset, count)
        file_order = pl.col("key").min().over("archive", "path")
        yield batch.sort("archive", file_order, "path", "origin", "key")
        offset += count
