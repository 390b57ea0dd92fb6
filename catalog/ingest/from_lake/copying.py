"""Copying arrays from one lake to another, without decoding their frames."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import groupby

import polars as pl
from msgspec.structs import replace

from cliplake.catalog.ingest.add_arrays import Converted
from cliplake.catalog.ingest.convert import (
    Placement,
    Receipt,
    adopt_receipt,
    leave_receipt,
    receipt_path,
)
from cliplake.catalog.ingest.from_lake.assets import (
    held_arrays,
    stored_bytes,
    traces,
    with_versions,
)
from cliplake.catalog.ingest.from_lake.opening import SourceLake
from cliplake.catalog.ingest.worker_check import on_shared_files
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.schemas import IS_CLIP, PLACEMENTS
from cliplake.catalog.tasks import run_tasks
from cliplake.errors import SourceError
from cliplake.messages import progress_bar
from cliplake.storage.copying import copy_rows
from cliplake.storage.layout import StoredArray
from cliplake.storage.stores.store import Store
from cliplake.storage.write.writer import ArrayWriter

log = logging.getLogger("cliplake")

_TASK_BYTES = 128 << 20
_REMOTE_THREADS = 8  # they wait for the network, and hold about 60 MB each


@dataclass(frozen=True)
class _Task:
    """Placements in the order of their rows in `source`."""

    source: Store
    target: Store
    arrays: dict[str, StoredArray]
    placements: list[Placement]

    @property
    def receipt_path(self) -> str:
        return receipt_path(self.source.location, self.placements)


def copy_assets(
    lake: SourceLake, assets: pl.DataFrame, target: Store | None, executor: Executor | None
) -> Converted:
    """Copy rows of `sources`. Without a target, only say what the source now has for them."""
    wanted = assets.select("key", "id", "origin", "version", owner="group", stream="path")
    is_near = [pl.col(name).is_in(wanted[name].unique().implode()) for name in ("stream", "owner")]
    held, pair = held_arrays(lake.catalog).filter(is_near).collect(), ["owner", "stream"]
    placements = wanted.join(held, on=pair).select(PLACEMENTS.names())
    if target is None:
        return Converted(placements, ())
    compared = wanted.join(with_versions(held), on=pair, how="left", suffix="_now")
    is_changed = pl.col("version").is_not_null() & pl.col("version").ne_missing(
        pl.col("version_now")
    )
    if len(changed := compared.filter(is_changed)):
        clip, stream = changed.select("id", "origin").row(0)
        raise SourceError(
            f"clip {clip!r}: {lake.location} has changed or dropped its {stream!r} since it was "
            "indexed; run the ingest again with --catalog-only --sync"
        )
    if lacking := compared["version_now"].null_count():
        log.warning(
            "%s has not fetched %d of these arrays itself, so they stay unfetched here; fetch them "
            "there, and ingest it again",
            lake.location,
            lacking,
        )
    clips = wanted.filter(IS_CLIP).select("key", "id", "owner").unique()
    left = clips.join(traces(lake.catalog).collect(), on="owner").select(PLACEMENTS.names())
    return copy_arrays(lake.catalog, pl.concat([placements, left]), target, executor)


def copy_arrays(
    source: Catalog, placements: pl.DataFrame, target: Store, executor: Executor | None
) -> Converted:
    """The placements, with their rows in new arrays of the target. Each task leaves a receipt."""
    tasks = list(_tasks(source, placements.drop_nulls("array"), target))
    parts = [Converted(placements.filter(pl.col("array").is_null()), ())]
    with ExitStack() as stack:
        copy = stack.enter_context(on_shared_files(_copy, target, executor))
        if executor is None and (source.store.remote or target.remote):
            executor = stack.enter_context(ThreadPoolExecutor(_REMOTE_THREADS))
        bar = stack.enter_context(progress_bar(placements["array"].count(), "copying", "array"))
        for task, receipt in stack.enter_context(closing(run_tasks(copy, tasks, executor))):
            parts.append(Converted.from_receipt(receipt))
            bar.update(len(task.placements))
    return Converted.concat(parts, [task.receipt_path for task in tasks])


def _tasks(source: Catalog, placements: pl.DataFrame, target: Store) -> Iterator[_Task]:
    """Each has one stream, so that the new arrays are few."""
    arrays = {array.path: array for array in stored_arrays(source, placements["array"].unique())}
    size = stored_bytes(list(arrays.values()))
    # The arrays keep the order of their clips, so that neighbours stay neighbours.
    ordered = placements.sort("stream", pl.min("key").over("array"), "array", "start")
    cut = ordered.with_columns(task=size.cum_sum().over("stream") // _TASK_BYTES)
    for rows in cut.partition_by("stream", "task"):
        own = [Placement(*row) for row in rows.select(Placement.__struct_fields__).iter_rows()]
        used = {path: arrays[path] for path in rows["array"].unique()}
        yield _Task(source.store, target, used, own)


def _copy(task: _Task) -> Receipt:
    if receipt := adopt_receipt(task.target, task.receipt_path):
        return receipt
    with ArrayWriter(task.target) as writer:
        copied = [
            placement
            for path, group in groupby(task.placements, lambda placement: placement.array)
            for placement in _copy_from(task.source, task.arrays[str(path)], list(group), writer)
        ]
        receipt = Receipt(copied, writer.close())
    leave_receipt(task.target, task.receipt_path, receipt)
    return receipt


def _copy_from(
    store: Store, array: StoredArray, placements: Sequence[Placement], writer: ArrayWriter
) -> Iterator[Placement]:
    runs = [range(one.start or 0, one.stop or 0) for one in placements]
    for old, new in zip(placements, copy_rows(store, array, runs, writer, ""), strict=True):
        yield replace(old, array=new.path, start=new.start, stop=new.stop)
