"""DuckDB's results as Polars DataFrames, which cannot hold every SQL value."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.errors import QueryError

_MOST_YEARS = 250_000  # Polars panics when it prints a date much further off


def data_frame(table: pa.Table, sql_types: Sequence[object]) -> pl.DataFrame:
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column, sql_type in zip(table.column_names, table, sql_types, strict=True):
        # Arrow has no unsigned type of 128 bits, so the upper half arrives as negative numbers.
        has_wrapped = str(sql_type) == "UHUGEINT" and (pl.Series(column) < 0).any()
        if has_wrapped or isinstance(column.type, pa.OpaqueType):
            raise QueryError(f"a DataFrame cannot hold {sql_type}; cast {name!r} to VARCHAR")
        if re.search("DATE|TIMESTAMP", str(sql_type)) and any(
            map(_is_beyond_calendar, column.chunks)
        ):
            raise QueryError(
                f"{name!r} has an infinite or far-off date, which a DataFrame cannot hold; cast it "
                "to VARCHAR, or keep the rows where isfinite() holds"
            )
        if pa.types.is_interval(column.type):
            column = _durations(name, column)
        elif str(sql_type) == "HUGEINT":
            # Every sum of integers has this type, and nearly all fit in 64 bits.
            narrow = pl.Series(column).cast(pl.Int64, strict=False)
            column = narrow.to_arrow() if narrow.null_count() == column.null_count else column
        while name in columns:
            name += "_1"
        columns[name] = column
    try:
        return cast(pl.DataFrame, pl.from_arrow(pa.table(columns), rechunk=False))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        types = ", ".join(dict.fromkeys(map(str, sql_types)))
        raise QueryError(f"a DataFrame cannot hold one of {types}; cast it to VARCHAR") from error


def _durations(name: str, intervals: pa.ChunkedArray) -> pa.Array:
    """Polars has no months, so a month is 30 days, as in DuckDB's own comparisons."""
    spans = [
        span and (span.months * 30 + span.days) * 86_400_000_000 + span.nanoseconds // 1000
        for span in intervals.to_pylist()
    ]
    try:
        return pa.array(spans, pa.duration("us"))
    except OverflowError:
        raise QueryError(
            f"a DataFrame cannot hold so long an INTERVAL; cast {name!r} to VARCHAR"
        ) from None


def _is_beyond_calendar(values: pa.Array) -> bool:
    if pa.types.is_struct(values.type):
        return any(map(_is_beyond_calendar, values.flatten()))
    if pa.types.is_nested(values.type):
        return _is_beyond_calendar(values.values)
    if not (pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)):
        return False
    ticks = values.drop_null().to_numpy(zero_copy_only=False)
    is_infinite = np.abs(ticks.view(np.int64)) == np.iinfo(np.int64).max
    years = ticks.astype("datetime64[Y]").view(np.int64)
    return bool((is_infinite | (np.abs(years) > _MOST_YEARS)).any())
