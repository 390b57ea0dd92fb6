"""The second half of an ingest, and all of a fetch: convert assets, in parallel tasks."""

import logging
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing
from functools import partial

import polars as pl

from cliplake.catalog.ingest.add_arrays import Converted, place
from cliplake.catalog.ingest.asset_finder import require_as_indexed
from cliplake.catalog.ingest.banks import streams_by_origin
from cliplake.catalog.ingest.convert import Asset, Task, convert
from cliplake.catalog.ingest.estimate import Estimate, estimate_bytes, measure_bytes
from cliplake.catalog.ingest.fetched_columns import with_fetched_columns
from cliplake.catalog.ingest.from_lake.copying import copy_assets
from cliplake.catalog.ingest.from_lake.opening import SourceLake
from cliplake.catalog.ingest.worker_check import on_shared_files
from cliplake.catalog.recipe import LEFT_OUT
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.layouts import left_out_keys
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.schemas import is_from
from cliplake.catalog.tables.snapshot import Source
from cliplake.catalog.tasks import MOST_TASK_THREADS, run_tasks
from cliplake.errors import LakeError
from cliplake.messages import progress_bar

log = logging.getLogger("cliplake")

_ASSETS_A_WAVE = 200_000
_MOST_ASSETS_A_TASK = 20_000
_MANY_ARCHIVES = 16


def materialize(
    catalog: Catalog,
    source: Source,
    files: Files,
    wanted: pl.Expr | bool,
    executor: Executor | None,
) -> tuple[Catalog, list[str]]:
    """Convert and place the source's unfetched assets among those wanted, committing nothing.

    Also gives the tasks' receipts, to delete after the commit.
    """
    _require_room(catalog, source, files, wanted)
    receipts: list[str] = []
    for label, assets in _waves(catalog, is_from(source) & wanted):
        require_as_indexed(files, assets)
        converted = convert_assets(
            catalog, source, files, assets, executor, label=f"converting{label}"
        )
        catalog = with_fetched_columns(place(catalog, converted), converted.placements)
        receipts += converted.receipts
    return catalog, receipts


def convert_assets(
    catalog: Catalog,
    source: Source,
    files: Files,
    assets: pl.DataFrame,
    executor: Executor | None,
    *,
    label: str,
    write: bool = True,
) -> Converted:
    """Convert rows of `sources`, or without `write` only hash them."""
    if isinstance(files, SourceLake):
        return copy_assets(files, assets, catalog.store if write else None, executor)
    streams = streams_by_origin(source.recipe)
    receipts: list[str] = []
    stopped = threading.Event()

    def tasks() -> Iterator[Task]:
        for rows in _batches(assets, is_remote=files.remote, on_threads=executor is None):
            store = catalog.store if write else None
            task = Task(files, store, streams, Asset.from_rows(rows), source.decode)
            receipts.append(task.receipt_path)
            yield task

    with (
        progress_bar(len(assets), label, "array") as bar,
        on_shared_files(convert, catalog.store, executor, files) as guarded,
    ):

        def advance() -> None:
            if stopped.is_set():
                raise InterruptedError
            bar.update()

        # Threads of our own report each array, and stop within a task; other workers cannot.
        run = partial(convert, advance=advance) if executor is None else guarded
        parts, unread, finished = [], [], 0
        with closing(run_tasks(run, tasks(), executor, on_exit=stopped.set)) as results:
            for task, receipt in results:
                parts.append(Converted.from_receipt(receipt))
                unread += receipt.unread
                finished += len(task.assets)
                bar.update(max(0, finished - bar.n))
    for note in left_out_keys(source.recipe, streams, unread) if write else ():
        log.warning("%s%s", LEFT_OUT, note)
    return Converted.concat(parts, receipts if write else [])


def estimate(
    catalog: Catalog,
    source: Source,
    files: Files,
    wanted: pl.Expr | bool,
    *,
    with_trial: bool = True,
) -> Estimate:
    """The trial on the first wave corrects, for every wave, what sizes and suffixes suggest."""
    if isinstance(files, SourceLake):  # its arrays are copied as they are
        sizes = catalog.unfetched(is_from(source) & wanted).select(pl.sum("size_bytes")).collect()
        return Estimate(sizes.item(), sizes.item())
    streams = streams_by_origin(source.recipe)
    transfer_bytes, rough_bytes, correction = 0, 0, 1.0
    for _, assets in _waves(catalog, is_from(source) & wanted):
        part = estimate_bytes(files, assets.with_columns(stream="origin"), decode=source.decode)
        if with_trial and part.store_bytes and not rough_bytes:
            tried = measure_bytes(files, streams, assets, part.store_bytes, decode=source.decode)
            correction = 1.0 if tried is None else tried / part.store_bytes
        transfer_bytes += part.transfer_bytes
        rough_bytes += part.store_bytes
    return Estimate(transfer_bytes, round(rough_bytes * correction))


def _waves(catalog: Catalog, wanted: pl.Expr | bool) -> Iterator[tuple[str, pl.DataFrame]]:
    """The unfetched assets, in labelled parts that bound memory and split no archive."""
    unfetched = catalog.unfetched(wanted)
    if len(first := unfetched.head(_ASSETS_A_WAVE + 1).collect()) <= _ASSETS_A_WAVE:
        if len(first):
            yield "", first
        return
    del first
    unit = pl.coalesce("archive", (pl.col("key") // 256).cast(pl.String)).alias("unit")
    counted = unfetched.group_by(unit).agg(pl.len(), first=pl.min("key"), last=pl.max("key"))
    units = counted.sort("first", "unit").collect()
    waves = units.with_columns(wave=pl.col("len").cum_sum() // _ASSETS_A_WAVE).partition_by("wave")
    for number, wave in enumerate(waves, 1):
        is_near = pl.col("key").is_between(*wave.select(pl.min("first"), pl.max("last")).row(0))
        assets = catalog.unfetched(is_near & wanted).filter(unit.is_in(wave["unit"].implode()))
        yield f" part {number} of {len(waves)}", assets.collect()


def _require_room(catalog: Catalog, source: Source, files: Files, wanted: pl.Expr | bool) -> None:
    store = catalog.store
    if store.remote:
        return
    free = shutil.disk_usage(store.local_root).free
    if estimate(catalog, source, files, wanted, with_trial=False).store_bytes <= free:
        return
    needed = estimate(catalog, source, files, wanted).store_bytes
    # An interrupted run has already stored part of it.
    committed = sum(array.shard_bytes for array in stored_arrays(catalog))
    if needed > free + sum(size for _, size in store.sizes("arrays")) - committed:
        raise LakeError(
            f"{store.location}: converting needs about {needed / 1e9:.3g} GB, and the disk has "
            f"{free / 1e9:.3g} GB free; ingest with --catalog-only, then `cliplake fetch` only "
            "the clips and streams that you select"
        )


def _batches(assets: pl.DataFrame, *, is_remote: bool, on_threads: bool) -> Iterator[pl.DataFrame]:
    """Cut assets into tasks, the same way on every machine, so that a rerun finds its receipts."""
    if not len(assets):
        return
    share = pl.col("size_bytes").fill_null(1 << 20) // pl.len().over("archive", "path")
    assets = assets.with_columns(weight=share).sort("archive", "key", "origin")
    total = int(assets["weight"].sum())
    # Small sources still fill the cores, and large ones still give large shards.
    task_bytes = max(
        min(total // MOST_TASK_THREADS, 32 << 20), min(total // 256, 256 << 20), 128 << 10
    )
    least_weight = task_bytes // _MOST_ASSETS_A_TASK
    before = pl.col("weight").clip(least_weight).cum_sum().shift(fill_value=0)
    assets = assets.with_columns(task=before // task_bytes)
    # A task takes whole clips; and whole archives, where those are enough to go round.
    whole_archives = is_remote or assets["archive"].n_unique() >= _MANY_ARCHIVES
    is_whole = pl.col("archive").is_not_null() & whole_archives
    if not on_threads:  # each process would inflate a compressed archive for itself
        is_whole |= ~pl.col("archive").fill_null(".tar").str.ends_with(".tar")
    unit = pl.when(~is_whole).then("key")
    task = pl.col("task").min().over("archive", unit)
    cut = pl.struct(task, pl.col("archive") if is_remote else pl.lit(0)).rle_id()
    offset = 0
    for count in assets.select(cut.unique_counts()).to_series():
        batch = assets.slice(offset, count)
        file_order = pl.col("key").min().over("archive", "path")
        # A numbered record is parsed whole, so all its streams are read before the next.
        in_group = pl.when(pl.col("group").str.contains(r"^\d+(/|$)")).then("key")
        yield batch.sort("archive", file_order, "path", in_group, "origin", "key")
        offset += count
