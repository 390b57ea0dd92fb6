"""Items as a table: their frames, their clips' columns, and the columns of their query."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.errors import NotFetchedError, TooLargeError
from cliplake.messages import size_text
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items, offsets_of

FRAME_COLUMNS = {"clips": (), "frames": ("frame",), "ranges": ("start", "stop", "step")}
_MOST_TABLE_BYTES = 4 << 30
_BATCH_ITEMS = 500_000
_SAMPLE_ITEMS = 1000


def frame_column_names(items: Items) -> tuple[str, ...]:
    padding = () if items.low is None else ("is_pad", "pad_bounds")
    return (*FRAME_COLUMNS[items.kind], *padding)


def column_names(engine: Engine, items: Items, extras: pl.DataFrame | None) -> list[str]:
    of_clips = [name for name in engine.clip_columns if name != "digest"]
    of_query = [] if extras is None else extras.columns
    names = ["sample_id", *frame_column_names(items), *of_clips, *of_query, "digest"]
    return list(dict.fromkeys(names))


def item_table(engine: Engine, items: Items, extras: pl.DataFrame | None) -> pl.DataFrame:
    names = column_names(engine, items, extras)
    if len(items) > _BATCH_ITEMS:
        sample = item_table(engine, items.between(0, _SAMPLE_ITEMS), extras)
        # Text takes 16 bytes a value beyond what Polars counts.
        size_bytes = (sample.estimated_size() / _SAMPLE_ITEMS + 16 * sample.width) * len(items)
        if size_bytes > _MOST_TABLE_BYTES:
            raise TooLargeError(
                f"a table of {len(items):,} items takes about {size_text(size_bytes)}; take the "
                "table of a slice, as in sel[:1000].table, or export the selection, which streams"
            )
    return table_columns(engine, items.explicit(), extras, names)


def item_batches(items: Items) -> Iterator[Items]:
    """The items in pieces whose tables fit in memory; at least one piece."""
    for first in range(0, max(len(items), 1), _BATCH_ITEMS):
        yield items.between(first, min(first + _BATCH_ITEMS, len(items)))


def table_columns(
    engine: Engine, items: Items, extras: pl.DataFrame | None, names: Sequence[str]
) -> pl.DataFrame:
    """A row a block. A column of the query stands in for the clips column of its name."""
    columns = {n: _frame_column(items, n) for n in frame_column_names(items) if n in names}
    if extras is not None:
        columns |= {name: extras[name].gather(items.row) for name in names if name in extras}
    if of_clips := [name for name in names if name not in columns]:
        columns |= engine.clips(of_clips)[items.key].to_dict()
    return pl.DataFrame({name: columns[name] for name in names})


def require_fetched(engine: Engine, items: Items, columns: pl.DataFrame) -> None:
    """Refuse a column, with a row a block, that is NULL where its clip has yet to fetch it."""
    snapshot = engine.snapshot
    if not (origins := snapshot.awaited_origins):
        return
    for column in columns:
        if column.name not in snapshot.fetched_columns.values() or not column.has_nulls():
            continue
        unfetched = engine.catalog.unfetched(pl.col("origin").is_in(origins)).select("key")
        keys = np.intersect1d(items.key[column.is_null().to_numpy()], unfetched.collect()["key"])
        if len(keys):
            raise NotFetchedError(
                f"the column {column.name!r} is not fetched for {len(keys):,} of the selected "
                f"clips, such as {str(engine.sample_ids[keys[0]])!r}; use sel = sel.fetch("
                f"{origins[:1]}), or export the selection and run `cliplake fetch "
                f"{engine.catalog.store.location} selection.jsonl`, or keep the fetched clips "
                "with where(..., partial=True)"
            )


def _frame_column(items: Items, name: str) -> pl.Series:
    assert items.offsets is None, "implicit windows differ in their frames"
    if name in ("frame", "start"):
        return pl.Series(items.start, dtype=pl.Int64)
    if name == "step":
        return pl.Series(items.step, dtype=pl.Int64)
    if name == "stop":
        last = items.start + items.step * (items.count - 1)
        return pl.Series(last + np.sign(items.step), dtype=pl.Int64)
    assert items.low is not None and items.high is not None
    if name == "pad_bounds":
        bounds = np.column_stack([items.low, items.high]).reshape(-1)
        return pl.Series(pa.LargeListArray.from_arrays(2 * np.arange(len(items) + 1), bounds))
    offsets = offsets_of(items.count)
    item = np.repeat(np.arange(len(items)), items.count)
    frames = items.start[item] + items.step[item] * (np.arange(len(item)) - offsets[item])
    is_pad = (frames < items.low[item]) | (frames > items.high[item])
    return pl.Series(pa.LargeListArray.from_arrays(offsets, is_pad))
