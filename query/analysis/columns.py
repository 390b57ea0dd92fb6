"""The columns that an analysis groups by, and the tables that users bring."""

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.errors import UsageError
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers
from cliplake.query.select.table import FRAME_COLUMNS, block_columns, column_names

if TYPE_CHECKING:
    from cliplake.query.selection import Selection

SLOT_COLUMNS = ("set", "variant")  # what a matched table adds


def own_columns(selection: "Selection") -> list[str]:
    names = column_names(selection.engine, selection.provenance.extras)
    return [*names, *FRAME_COLUMNS[selection.kind]]


def columns_of(selection: "Selection", names: Sequence[str]) -> pl.DataFrame:
    """A row an item. Each name is a column of the selection, or a SQL expression over them."""
    items, extras = selection.items.explicit(), selection.provenance.extras
    return block_columns(selection.engine, items, extras, names)


def number_rows(table: pl.DataFrame) -> tuple[Integers, pl.DataFrame]:
    """Each row's place among the sorted distinct rows, and those rows. NULL is a value."""
    numbers = table.to_struct().rank("dense").to_numpy().astype(np.int64) - 1
    return numbers, table[first_rows(numbers)]


def first_rows(numbers: Integers) -> Integers:
    """Where each of the numbers 0, 1, ... first occurs."""
    first = np.full(numbers.max(initial=-1) + 1, len(numbers))
    np.minimum.at(first, numbers, np.arange(len(numbers)))
    return first


def by_cohort(table: pl.DataFrame) -> tuple[Integers, pl.DataFrame]:
    """A row for each of a row's `cohorts`, if the table has them, and the row that it came from."""
    rows = np.arange(len(table))
    if not isinstance(table.schema.get("cohorts"), pl.List):
        return rows, table
    lists = pl.DataFrame({"row": rows, "cohorts": table["cohorts"].list.unique()})
    cohorts = lists.explode("cohorts", empty_as_null=True)
    rows = cohorts["row"].to_numpy()
    return rows, table[rows].with_columns(cohorts["cohorts"])


def beside(labels: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
    """Labels, then results. A label that is named like a result takes an underscore."""
    taken = {*labels.columns, *results.columns}
    for name in set(labels.columns) & set(results.columns):
        free = name
        while free in taken:
            free += "_"
        labels = labels.rename({name: free})
    return pl.DataFrame([*labels, *results])


def as_data_frame(table: Any, what: str) -> pl.DataFrame:
    """From Polars, pandas, Arrow, a dict of columns or a list of dicts."""
    try:
        if any(getattr(getattr(table, "index", None), "names", ())):
            table = table.reset_index()
        if isinstance(table, dict):
            table = {name: _as_column(values) for name, values in table.items()}
        return pl.DataFrame(table, infer_schema_length=None)
    except (TypeError, ValueError, pl.exceptions.PolarsError, pa.ArrowException) as error:
        raise UsageError(f"{what} must be a DataFrame or a dict of columns: {error}") from error


def _as_column(values: Any) -> Any:
    """Polars refuses a list of numbers that begins with an integer, such as [0, 0.5]."""
    are_numbers = isinstance(values, list) and all(v is None or isinstance(v, Real) for v in values)
    return pl.Series(values, strict=False) if are_numbers else values


def require_known(engine: Engine, ids: pl.Series) -> pl.Series:
    """The ids as text, each of which the clips column of the same name holds."""
    if ids.dtype.is_nested() or ids.dtype == pl.Object:
        raise UsageError(f"{ids.name} must hold text, not {ids.dtype}")
    ids, known = ids.cast(pl.String), engine.clips([ids.name]).to_series()
    for unknown in ids.filter(~ids.is_in(known.implode()).fill_null(False)).head(1):
        raise UsageError(
            f"the lake has no {ids.name} {unknown!r}; check the id, and that this is the right lake"
        )
    return ids


def is_copy(given: pl.Series, own: pl.Series) -> bool:
    """Whether a user's column only repeats the lake's, as in a table that grew from `sel.table`.

    It may have gaps, and the types that a trip through pandas leaves.
    """
    given, own = given.drop_nulls(), own.filter(given.is_not_null())
    try:
        # A cast could round the one to the other.
        is_exact = given.dtype.is_numeric() and own.dtype.is_numeric()
        return given.eq_missing(own).all() if is_exact else given.cast(own.dtype).equals(own)
    except pl.exceptions.PolarsError:
        return False


def describe_row(table: pl.DataFrame, row: int) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in table.row(row, named=True).items())
