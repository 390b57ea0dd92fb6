"""The columns that an analysis groups by."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.query.select.columns import FRAME_COLUMNS
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected

Floats = NDArray[np.float64]
SLOT_COLUMNS = ("set", "variant")  # what a matched table adds


def item_keys(selected: Selected) -> pl.DataFrame:
    """The columns that tell the items apart."""
    names = ["sample_id", *FRAME_COLUMNS[selected.kind]]
    return selected.columns(names if selected.items.low is None else [*names, "pad_bounds"])


def family_numbers(selected: Selected) -> Integers:
    """Each item's family, by the selection's own column."""
    items, families = selected.by_block(["family_id"])
    return np.repeat(number_rows(families)[0], items.block_sizes)


def count_distinct(groups: Integers, values: Integers, group_count: int) -> Integers:
    pairs = pl.Series(groups << 32 | values).unique().to_numpy()
    return np.bincount(pairs >> 32, minlength=group_count)


def groups_of(*traits: Integers) -> list[Integers]:
    """The positions at which all traits agree, with the groups in the order of their traits."""
    order = np.lexsort(traits[::-1])
    differs = np.logical_or.reduce([np.diff(trait[order]) != 0 for trait in traits])
    return np.split(order, np.flatnonzero(differs) + 1) if len(order) else []


def number_rows(table: pl.DataFrame) -> tuple[Integers, pl.DataFrame]:
    """Each row's place among the sorted distinct rows, and those rows. NULL is a value."""
    numbers, distinct = number_as_met(table)
    ranks = distinct.to_struct().rank("dense").to_numpy().astype(np.int64) - 1
    return ranks[numbers], distinct[np.argsort(ranks)]


def number_as_met(table: pl.DataFrame) -> tuple[Integers, pl.DataFrame]:
    """As `number_rows`, with the distinct rows in the order in which they first occur."""
    # Polars takes some names for patterns.
    columns = pl.DataFrame([column.alias(str(at)) for at, column in enumerate(table)])
    first_rows = pl.col("row").first().over(columns.columns)
    firsts = columns.with_row_index("row").select(first_rows).to_series().to_numpy()
    is_first = firsts == np.arange(len(table))
    return (np.cumsum(is_first) - 1)[firsts], table[np.flatnonzero(is_first)]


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
