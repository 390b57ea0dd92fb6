"""A column of the selection as a label."""

import numpy as np
import polars as pl

from cliplake.errors import UsageError
from cliplake.query.select.items import offsets_of
from cliplake.query.select.selected import Selected
from cliplake.query.training.parts import Column


def is_column(selection: Selected, name: str) -> bool:
    """A field of a column, such as `physics.mass`, counts too."""
    return bool({name, name.partition(".")[0]} & set(selection.column_names))


def column_part(selection: Selected, name: str) -> Column:
    items, table = selection.by_block([name])
    column = table.to_series()
    is_given = column.is_not_null().to_numpy() if column.has_nulls() else None
    if isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
        texts = column.cast(pl.String).fill_null("")
        distinct = texts.unique().sort()
        offsets = offsets_of(distinct.str.len_bytes().to_numpy())
        codes = distinct.search_sorted(texts).to_numpy()
        bounds = np.column_stack([offsets[codes], offsets[codes + 1]])
        return Column(items, bounds, "".join(distinct).encode(), is_given)
    if not isinstance(column.dtype, pl.List | pl.Array):
        return Column(items, _numbers(column, name).to_numpy(), None, is_given)
    # Lists are padded to the longest, as a ragged axis is.
    lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
    lengths = lists.list.len().fill_null(0).to_numpy()
    flat = lists.filter(lengths > 0).explode()
    is_filled = np.arange(lengths.max()) < lengths[:, None]
    numbers = _numbers(flat, name).to_numpy()
    values, is_given = np.zeros(is_filled.shape, numbers.dtype), np.zeros_like(is_filled)
    values[is_filled], is_given[is_filled] = numbers, flat.is_not_null().to_numpy()
    return Column(items, values, None, None if is_given.all() else is_given)


def _numbers(column: pl.Series, name: str) -> pl.Series:
    if column.dtype.is_decimal() or column.dtype == pl.Null:
        column = column.cast(pl.Float64)
    if column.dtype == pl.Int128:  # what a sum of whole numbers is in SQL
        column = column.cast(pl.Int64)
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        raise UsageError(
            f"the column {name!r} holds {column.dtype}, and a label is a number, a text or a list "
            f"of numbers; name a field, as in '{name}.field', or convert it in the query"
        )
    return column.fill_null(strategy="zero")
