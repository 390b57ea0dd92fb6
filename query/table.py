"""Items as a table, and SQL conditions over that table."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.errors import TooLargeError, UsageError
from cliplake.query.engine import Engine
from cliplake.query.items import Integers, Items, offsets_of
from cliplake.query.memory import size_text

if TYPE_CHECKING:
    from cliplake.query.sql import Params

_MOST_TABLE_BYTES = 4 << 30
_BATCH_ITEMS = 500_000


def block_columns(
    engine: Engine, items: Items, extras: pl.DataFrame | None, names: Sequence[str]
) -> pl.DataFrame:
    """Columns of clips, or of the query's result, with a row for each block of items."""
    own = [name for name in names if extras is not None and name in extras.columns]
    for name in set(names) - {*own, *engine.clip_columns}:
        known = ", ".join(column_names(engine, extras))
        raise UsageError(f"the selection has no column {name!r}; it has: {known}")
    columns: dict[str, pl.Series] = {}
    if of_clips := [name for name in names if name not in own]:
        columns |= engine.clips(of_clips)[items.key].to_dict()
    if extras is not None:
        columns |= {name: extras[name].gather(items.row) for name in own}
    return pl.DataFrame({name: columns[name] for name in names})


def column_names(engine: Engine, extras: pl.DataFrame | None) -> list[str]:
    others = [name for name in engine.clip_columns if name != "digest"]
    return list(dict.fromkeys([*others, *([] if extras is None else extras.columns), "digest"]))


def item_table(
    engine: Engine, items: Items, extras: pl.DataFrame | None, names: Sequence[str] | None = None
) -> pl.DataFrame:
    """A row an item: `sample_id`, its frames, and then the other columns, or those named."""
    names = column_names(engine, extras) if names is None else ["sample_id", *names]
    if len(items) > _BATCH_ITEMS:
        sample = item_table(engine, items.take(np.arange(1000)), extras, names)
        # Text takes 16 bytes a value beyond what Polars counts.
        size_bytes = (sample.estimated_size() / 1000 + 16 * sample.width) * len(items)
        if size_bytes > _MOST_TABLE_BYTES:
            raise TooLargeError(
                f"a table of {len(items):,} items takes about {size_text(size_bytes)}; take the "
                "table of a slice, as in sel[:1000].table, or export the selection, which streams"
            )
    items = items.explicit()
    table = block_columns(engine, items, extras, names)
    return table[:, :1].hstack(_frame_columns(items)).hstack(table.get_columns()[1:])


def item_tables(
    engine: Engine, items: Items, extras: pl.DataFrame | None, names: Sequence[str] | None = None
) -> Iterator[pl.DataFrame]:
    """The table in pieces, at least one."""
    for first in range(0, max(len(items), 1), _BATCH_ITEMS):
        positions = np.arange(first, min(first + _BATCH_ITEMS, len(items)))
        yield item_table(engine, items.take(positions), extras, names)


def where(
    engine: Engine,
    items: Items,
    extras: pl.DataFrame | None,
    condition: str,
    params: "Params",
    *,
    partial: bool,
) -> Items:
    text = str(condition).lower().replace('""', '"')
    names = [name for name in column_names(engine, extras) if name.lower() in text]
    source = "items"
    if items.kind == "frames":
        taken = {name.lower() for name in names}
        per_frame = {"time", *map(str.lower, engine.snapshot.frame_columns)} - taken
        if any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for name in per_frame):
            source = "items left join frames using (sample_id, frame)"
    # A name that both have means the item's column.
    for name in names if source != "items" else ():
        if name in engine.snapshot.frame_columns:
            raise UsageError(f"{name!r} is a column of both items and frames; write it in select()")

    def kept(table: pl.DataFrame) -> Integers:
        query = f"select __row from {source} where ({condition}\n) order by __row"
        lent = {"items": table.with_row_index("__row")}
        return engine.sql(query, params, lent, partial=partial)["__row"].to_numpy().astype(np.int64)

    if items.offsets is not None and not re.search(r"\b(start|stop|step|is_pad)\b", text):
        return items.take_blocks(kept(block_columns(engine, items, extras, ["sample_id", *names])))
    pieces = enumerate(item_tables(engine, items, extras, names))
    return items.take(np.concatenate([kept(table) + n * _BATCH_ITEMS for n, table in pieces]))


def _frame_columns(items: Items) -> list[pl.Series]:
    if items.kind != "ranges":
        return [pl.Series("frame", items.start, pl.Int64)] * (items.kind == "frames")
    last = items.start + items.step * (items.count - 1)
    numbers = {"start": items.start, "stop": last + np.sign(items.step), "step": items.step}
    columns = [pl.Series(name, values, pl.Int64) for name, values in numbers.items()]
    if items.low is not None and items.high is not None:
        offsets = offsets_of(items.count)
        item = np.repeat(np.arange(len(items)), items.count)
        frames = items.start[item] + items.step[item] * (np.arange(len(item)) - offsets[item])
        is_pad = (frames < items.low[item]) | (frames > items.high[item])
        bounds = np.column_stack([items.low, items.high]).reshape(-1)
        for name, starts, values in (
            ("is_pad", offsets, is_pad),
            ("pad_bounds", 2 * np.arange(len(items) + 1), bounds),
        ):
            columns.append(pl.Series(name, pa.LargeListArray.from_arrays(starts, pa.array(values))))
    return columns
