"""Putting Arrow tables on top of each other, without altering the types that they agree on."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from cliplake.catalog.sqltext import scratch_cursor


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """Columns are matched by name, and are NULL in the rows of a table that lacks them."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    held = [dict(zip(table.column_names, table.columns, strict=True)) for table in tables]
    nothing = [pa.chunked_array([pa.nulls(len(table))]) for table in tables]
    columns = {
        name: stacked_columns(
            [own.get(name, nulls) for own, nulls in zip(held, nothing, strict=True)]
        )
        for name in dict.fromkeys(name for own in held for name in own)
    }
    return pa.table(columns)


def stacked_columns(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Types that really differ are widened as SQL's UNION widens them."""
    types = [column.type for column in columns if column.type != pa.null()] or [pa.null()]
    if all(are_alike(kind, types[0]) for kind in types):
        parts = [
            column.cast(types[0]).chunks
            if column.type != pa.null()
            else [pa.nulls(len(column), types[0])]
            for column in columns
        ]
        return pa.chunked_array([chunk for part in parts for chunk in part], types[0])
    with scratch_cursor() as connection:
        for number, column in enumerate(columns):
            connection.register(f"part_{number}", pa.table({"value": column}))
        query = " union all ".join(f"from part_{number}" for number in range(len(columns)))
        return connection.sql(query).to_arrow_table()[0]


def are_alike(one: pa.DataType, other: pa.DataType) -> bool:
    """Arrow has several spellings of text and of lists, and Polars has one of each."""
    return bool(one == other or polars_type(one) == polars_type(other))


def polars_type(kind: pa.DataType) -> pl.DataType:
    return pl.Series(pa.nulls(0, kind)).dtype
