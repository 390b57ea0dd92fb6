"""The columns that an analysis groups by."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected
from cliplake.query.select.table import FRAME_COLUMNS, block_columns, column_names

Floats = NDArray[np.float64]
SLOT_COLUMNS = ("set", "variant")  # what a matched table adds


def own_columns(selected: Selected) -> list[str]:
    names = column_names(selected.engine, selected.provenance.extras)
    return [*names, *FRAME_COLUMNS[selected.kind]]


def columns_of(selected: Selected, names: Sequence[str]) -> pl.DataFrame:
    """A row an item. Each name is a column of the selection, or a SQL expression over them."""
    items, extras = selected.items.explicit(), selected.provenance.extras
    return block_columns(selected.engine, items, extras, names)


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


def describe_row(table: pl.DataFrame, row: int) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in table.row(row, named=True).items())
