"""Items as a table, and SQL conditions over that table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.catalog.sqltext import quote
from cliplake.errors import QueryError, TooLargeError, UsageError
from cliplake.messages import size_text
from cliplake.query.arguments import Params
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items, offsets_of

FRAME_COLUMNS = {"clips": (), "frames": ("frame",), "ranges": ("start", "stop", "step")}
_FRAME_WORDS = ("frame", "start", "stop", "step", "is_pad", "pad_bounds")
_MOST_TABLE_BYTES = 4 << 30
_BATCH_ITEMS = 500_000


def block_columns(
    engine: Engine, items: Items, extras: pl.DataFrame | None, names: Sequence[str]
) -> pl.DataFrame:
    """A row for each block of items. A name is a column of the items, or SQL over those columns.

    Implicit windows have no `start` or `stop`, since those differ within a block.
    """
    stored = column_names(engine, extras)
    expressions = [name for name in names if name not in stored]
    if not expressions:
        return _stored_columns(engine, items, extras, names)
    known = [*stored, *(FRAME_COLUMNS[items.kind] if items.offsets is None else ())]
    used = ["sample_id", *(n for n in names if n in stored), *_mentioned(stored, *expressions)]
    table = _stored_columns(engine, items, extras, used)
    if items.offsets is None and _mentioned(_FRAME_WORDS, *expressions):
        table = table.hstack(_frame_columns(items))
    if expressions := [name for name in expressions if name not in table.columns]:
        selected = ", ".join(f"({expression}\n)" for expression in expressions)
        query = f"select {selected} from items order by __row"
        with _naming_columns(known):
            values = engine.sql(query, tables={"items": table.with_row_index("__row")})
        if values.shape != (len(table), len(expressions)):
            raise UsageError(f"each of {expressions} must give one value an item")
        table = table.hstack([v.alias(n) for v, n in zip(values, expressions, strict=True)])
    return pl.DataFrame({name: table[name] for name in names})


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
    table = _stored_columns(engine, items, extras, names)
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
    params: Params,
    *,
    partial: bool,
) -> Items:
    if not isinstance(condition, str):
        raise UsageError(
            f"where() takes a SQL condition as text, not {type(condition).__name__}; "
            "to narrow by a mask, use sel[mask]"
        )
    stored = column_names(engine, extras)
    of_frames = ["time", *engine.snapshot.frame_columns] if items.kind == "frames" else []
    names, source = _mentioned(stored, condition), "items"
    # A name that both have means the item's column.
    taken = {name.lower() for name in names}
    if joined := [quote(n) for n in _mentioned(of_frames, condition) if n.lower() not in taken]:
        frames = f"(select sample_id, frame, {', '.join(joined)} from frames) as frames"
        source = f"items left join {frames} using (sample_id, frame)"

    def kept(table: pl.DataFrame) -> Integers:
        query = f"select __row from {source} where ({condition}\n) order by __row"
        lent = {"items": table.with_row_index("__row")}
        with _naming_columns([*stored, *FRAME_COLUMNS[items.kind], *of_frames]):
            rows = engine.sql(query, params, lent, partial=partial)["__row"]
        return rows.to_numpy().astype(np.int64)

    if items.offsets is not None and not _mentioned(_FRAME_WORDS, condition):
        by_block = _stored_columns(engine, items, extras, ["sample_id", *names])
        return items.take_blocks(kept(by_block))
    pieces = enumerate(item_tables(engine, items, extras, names))
    return items.take(np.concatenate([kept(table) + n * _BATCH_ITEMS for n, table in pieces]))


@contextmanager
def _naming_columns(names: Sequence[str]) -> Iterator[None]:
    """DuckDB would suggest only the few columns that it was lent."""
    try:
        yield
    except QueryError as error:
        if absent := re.search(r'Referenced (?:column|table) "(.*)" not found', str(error)):
            message = f"the selection has no column {absent[1]!r}; it has: {', '.join(names)}"
            raise UsageError(message) from error
        raise


def _mentioned(names: Iterable[str], *sql: str) -> list[str]:
    """The names that the SQL may use. Only their columns are then read."""
    text = " ".join(sql).lower().replace('""', '"')
    present = (name for name in names if name.lower() in text)
    return [name for name in present if re.search(rf"(?<!\w){re.escape(name.lower())}(?!\w)", text)]


def _stored_columns(
    engine: Engine, items: Items, extras: pl.DataFrame | None, names: Sequence[str]
) -> pl.DataFrame:
    """A column of the query's result stands in for the clips column of its name."""
    own = [name for name in names if extras is not None and name in extras.columns]
    columns: dict[str, pl.Series] = {}
    if of_clips := [name for name in names if name not in own]:
        columns |= engine.clips(of_clips)[items.key].to_dict()
    if extras is not None:
        columns |= {name: extras[name].gather(items.row) for name in own}
    return pl.DataFrame({name: columns[name] for name in names})


def _frame_columns(items: Items) -> list[pl.Series]:
    if items.kind != "ranges":
        return [pl.Series(name, items.start, pl.Int64) for name in FRAME_COLUMNS[items.kind]]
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
