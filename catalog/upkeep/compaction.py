"""Rewriting the arrays that hold dropped data, and merging the small ones that recording leaves."""

from collections.abc import Collection, Iterable, Sequence

import polars as pl

from cliplake.catalog.ingest.add_arrays import with_arrays
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.dropping import purge_clips
from cliplake.catalog.tables.format_1 import upgraded
from cliplake.catalog.tables.groups import with_group_tables
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.schemas import PLACEMENTS, is_from
from cliplake.catalog.tables.snapshot import RECORDED
from cliplake.messages import progress_bar
from cliplake.storage.copying import copy_rows
from cliplake.storage.layout import FRAME_BYTES, StoredArray
from cliplake.storage.stores.store import Store
from cliplake.storage.write.writer import SHARD_CHUNKS, ArrayWriter

# Opening a file costs little beside reading from one that is larger.
SMALL_BYTES = 16 << 20
_WHERE = ["array", "start", "stop"]
MOVES = pl.Schema(
    {name: PLACEMENTS[name] for name in _WHERE}
    | {f"new_{name}": PLACEMENTS[name] for name in _WHERE}
)


def with_unused_rows(catalog: Catalog) -> list[StoredArray]:
    """The arrays of which no clip has some rows, or any."""
    arrays = stored_arrays(catalog)
    # Each clip of frames ends with zero rows, up to a whole chunk.
    steps = {a.path: a.chunk_rows for a in arrays if a.row_bytes >= FRAME_BYTES and not a.video}
    step = pl.col("array").replace_strict(steps, default=1, return_dtype=pl.Int64)
    rows = (pl.col("stop") - pl.col("start") + step - 1) // step * step
    runs = catalog.scan("placements").select(_WHERE).drop_nulls().unique()
    used = dict(runs.group_by("array").agg(rows.sum()).collect().iter_rows())
    return [array for array in arrays if used.get(array.path, -1) < array.read_rows]


def small_and_alike(catalog: Catalog, spared: Collection[str]) -> list[StoredArray]:
    """The small arrays of recorded clips that could share a file with another."""
    if RECORDED not in catalog.snapshot.sources:
        return []
    recorded = catalog.scan("placements").filter(is_from(catalog.snapshot.sources[RECORDED]))
    streams = dict(recorded.select("array", "stream").drop_nulls().unique().collect().iter_rows())
    alike: dict[object, list[StoredArray]] = {}
    for array in stored_arrays(catalog, pl.Series(list(streams), dtype=pl.String)):
        is_small = array.shard_bytes < SMALL_BYTES and array.chunk_count < SHARD_CHUNKS // 2
        if is_small and not array.video and array.path not in spared:
            # Chunks of frames are copied as they are. Small rows are encoded anew.
            is_frames = array.row_bytes >= FRAME_BYTES
            encoding = (array.codec, array.level, array.chunk_rows) if is_frames else None
            alike.setdefault((streams[array.path], array.row_type, encoding), []).append(array)
    return [array for group in alike.values() if len(group) > 1 for array in group]


def compacted(catalog: Catalog, arrays: Sequence[StoredArray]) -> Catalog:
    """The same content, with what is used of these arrays in new ones, and dropped rows gone."""
    catalog = purge_clips(upgraded(catalog))
    if not catalog.files("cells"):
        catalog = with_group_tables(catalog)
    if not arrays:
        return catalog
    paths = pl.Series([array.path for array in arrays]).implode()
    placements = catalog.scan("placements")
    rows = placements.filter(pl.col("array").is_in(paths)).select("stream", *_WHERE).collect()
    by_array = rows.partition_by("array", as_dict=True)
    moves = []
    with (
        ArrayWriter(catalog.store) as writer,
        progress_bar(len(arrays), "compacting", "array") as bar,
    ):
        for array in arrays:
            if (array.path,) in by_array:
                runs = by_array[array.path,].iter_rows()
                moves += copied(catalog.store, array, runs, writer)
            bar.update()
        new_arrays = writer.close()
    # Sorted by stream, as a fresh ingest has them, so that locating one reads few row groups.
    placements = moved(placements, moves).sort("stream", "key", maintain_order=True)
    catalog = catalog.replaced("placements", placements).without(
        "arrays", pl.col("path").is_in(paths)
    )
    return with_arrays(catalog, new_arrays, pl.Series([array.path for array in new_arrays]))


Move = tuple[str, int, int, str, int, int]  # a row of MOVES


def copied(
    store: Store, array: StoredArray, runs: Iterable[tuple[str, str, int, int]], writer: ArrayWriter
) -> list[Move]:
    """Copy some of an array's placements, each given as its stream, array, start and stop."""
    streams = {(start, stop): stream for stream, _, start, stop in runs}
    spans = sorted(streams)
    ranges = [range(*span) for span in spans]
    placed = copy_rows(store, array, ranges, writer, streams[spans[0]]) if spans else []
    return [(array.path, *span, *new) for span, new in zip(spans, placed, strict=True)]


def moved(placements: pl.LazyFrame, moves: Sequence[Move]) -> pl.LazyFrame:
    table = pl.LazyFrame(moves, schema=MOVES, orient="row")
    joined = placements.join(table, on=_WHERE, how="left", maintain_order="left")
    located = joined.with_columns(pl.coalesce(f"new_{name}", name).alias(name) for name in _WHERE)
    return located.select(PLACEMENTS.names())
