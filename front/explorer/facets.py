"""A column of `clips` as a few values or bins, each of which can be counted and written as SQL."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from cliplake.catalog.sqltext import literal
from cliplake.query.display.document import plain
from cliplake.query.select.items import Integers

_MOST_VALUES = 200
_MOST_IN_ORDER = 12  # more text values go by count, and more numbers into bins
_ABOUT_BINS = 24


@dataclass(frozen=True)
class Facet:
    """A code numbers one of `values`. The code after the last stands for anything else."""

    name: str
    values: pl.Series  # of bins, their lower edges
    edges: list[str] | None  # of bins, as SQL; one more than there are bins
    codes: Integers  # by clip key, or for a column of lists, one for each entry
    owners: Integers | None  # for a column of lists, each entry's clip key

    @property
    def labels(self) -> list[str]:
        if self.edges:
            return self.edges[:-1]
        return [plain(text, 80) for text in self.values.cast(pl.String)]

    def entries(self, keys: Integers) -> tuple[Integers, Integers]:
        """The key and code of each value that these clips have."""
        if self.owners is None:
            return keys, self.codes[keys]
        rows = np.flatnonzero(np.isin(self.owners, keys, kind="table"))
        return self.owners[rows], self.codes[rows]

    def count(self, keys: Integers, families: Integers) -> tuple[list[int], list[int]]:
        """The clips and families for each value. `families` numbers them, by clip key."""
        keys, codes = self.entries(keys)
        size, width = len(self.values) + 1, int(families.max(initial=0)) + 1
        is_present = np.zeros((size, width), bool)
        is_present.reshape(-1)[codes * width + families[keys]] = True
        clips = np.bincount(codes, minlength=size)[:-1]
        return clips.tolist(), [int(np.count_nonzero(row)) for row in is_present[:-1]]

    def condition(self, column: str, codes: Sequence[int]) -> str | None:
        """SQL that holds for the clips with any of these values. Bins are taken as one span."""
        if not codes:
            return None
        if self.edges:
            low, high = self.edges[min(codes)], self.edges[max(codes) + 1]
            return f"{column} >= {low} and {column} < {high}"
        chosen = self.values.gather(sorted(set(codes)))
        constants, terms = _constants(chosen.drop_nulls()), []
        if self.owners is not None:
            terms = [f"{constant} in {column}" for constant in constants]
        elif len(constants) == 1:
            terms = [f"{column} = {constants[0]}"]
        elif constants:
            terms = [f"{column} in ({', '.join(constants)})"]
        if chosen.has_nulls():
            terms.append(f"{column} is null")
        return terms[0] if len(terms) == 1 else f"({' or '.join(terms)})"


def can_be_facet(dtype: pl.DataType) -> bool:
    is_plain = dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Date, pl.Datetime)
    return is_plain or dtype == pl.List(pl.String)


def facet_of(column: pl.Series, live_keys: Integers) -> Facet:
    """`column` goes by clip key, and so has rows for dropped clips too."""
    live, owners = column.gather(live_keys), None
    if isinstance(column.dtype, pl.List):
        entries = pl.DataFrame({"key": live_keys, "value": live})
        entries = entries.explode("value").drop_nulls().unique()
        owners = entries["key"].to_numpy()
        column = live = entries["value"].alias(column.name)
    counts = live.alias("value").value_counts()
    if column.dtype.is_numeric() and len(counts) > _MOST_IN_ORDER:
        return _binned(column, counts["value"])
    counts = counts.sort("value", nulls_last=True)
    if len(counts) > _MOST_IN_ORDER:
        counts = counts.sort("count", descending=True, maintain_order=True)
    values = counts["value"].head(_MOST_VALUES)
    return Facet(column.name, values, None, numbered(column, values), owners)


def numbered(column: pl.Series, values: pl.Series) -> Integers:
    """Each row's place among the values, or their number if it is not there. NULL is a value."""
    places = values.to_frame("value").with_row_index("code")
    rows = column.to_frame("value")
    found = rows.join(places, "value", "left", nulls_equal=True, maintain_order="left")
    return found["code"].fill_null(len(values)).to_numpy().astype(np.int64)


def _binned(column: pl.Series, distinct: pl.Series) -> Facet:
    """Edges are round numbers, so that the SQL is short."""
    numbers = distinct.cast(pl.Float64).to_numpy()
    finite = numbers[np.isfinite(numbers)]
    low, high = Decimal(finite.min()), Decimal(finite.max())
    # The second term keeps edges apart where values differ only in their last digits.
    least = max((high - low) / _ABOUT_BINS, max(abs(low), abs(high)) / 10**6)
    if column.dtype.is_integer():
        least = max(least, Decimal(1))
    power = Decimal(10) ** least.adjusted()
    width = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    edges = [width * n for n in range(math.floor(low / width), math.floor(high / width) + 3)]
    # DuckDB rounds a constant to the column's type before it compares.
    kind: Any = np.float32 if column.dtype == pl.Float32 else np.float64
    bounds = np.array(edges, float).astype(kind).astype(float)
    count = int(bounds.searchsorted(finite.max(), "right"))
    codes = bounds[: count + 1].searchsorted(column.cast(pl.Float64).to_numpy(), "right") - 1
    codes[codes < 0] = count
    texts = [f"{float(edge):.12g}" for edge in edges[: count + 1]]
    return Facet(column.name, pl.Series(bounds[:count].astype(kind)), texts, codes, None)


def _constants(values: pl.Series) -> list[str]:
    """DuckDB reads quoted text as the column's type, which keeps long floats and dates exact."""
    constants = []
    for value, text in zip(values, values.cast(pl.String), strict=True):
        is_short_float = isinstance(value, float) and math.isfinite(value) and len(text) < 8
        constants.append(text if isinstance(value, int) or is_short_float else literal(text))
    return constants
