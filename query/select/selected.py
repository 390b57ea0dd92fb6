"""The value behind a selection. Everything below the facades takes this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from cliplake.query.arguments import Params
from cliplake.query.select import ranges
from cliplake.query.select.columns import column_names, item_table
from cliplake.query.select.engine import Engine
from cliplake.query.select.expressions import by_block, where
from cliplake.query.select.items import Items, Kind
from cliplake.query.select.resolve import Provenance, require_lengths
from cliplake.query.select.user_tables import is_copy


@dataclass(frozen=True, eq=False, repr=False)
class Selected:
    """Some items of one snapshot, with the columns that their query gave them."""

    engine: Engine
    items: Items
    provenance: Provenance

    def __len__(self) -> int:
        return len(self.items)

    @property
    def kind(self) -> Kind:
        return self.items.kind

    @property
    def table(self) -> pl.DataFrame:
        return item_table(self.engine, self.items, self.provenance.extras)

    @property
    def column_names(self) -> list[str]:
        return column_names(self.engine, self.items, self.provenance.extras)

    def columns(self, names: Sequence[str], *, partial: bool = False) -> pl.DataFrame:
        """A row an item. Each name is a column of `table`, or SQL over those columns."""
        items, table = self.by_block(names, partial=partial)
        if items.offsets is None:
            return table
        return table[np.repeat(np.arange(len(items.key)), items.block_sizes)]

    def by_block(
        self, names: Sequence[str], *, partial: bool = False
    ) -> tuple[Items, pl.DataFrame]:
        """As `columns`, with one row for all windows of a block where they must agree."""
        return by_block(self.engine, self.items, self.provenance.extras, names, partial=partial)

    def where(self, condition: str, params: Params = None, *, partial: bool = False) -> Items:
        extras = self.provenance.extras
        return where(self.engine, self.items, extras, condition, params, partial=partial)

    def windows(self, length: int, stride: int, step: int, pad: tuple[int, int]) -> Self:
        require_lengths(self.engine, self.items)
        items = ranges.windows(self.items, length, stride, step, pad)
        taken = self.with_items(items, f"windows({length}, {stride=}, {step=}, {pad=})")
        left_out = len(self) - len(items.key)
        return replace(taken, provenance=replace(taken.provenance, left_out=left_out))

    def without_copies(self) -> Self:
        """Without the query's columns that only repeat the lake's, and would hide later changes."""
        extras = self.provenance.extras
        if extras is None:
            return self
        own = self.engine.clips(name for name in self.engine.clip_columns if name in extras)
        rows, keys = self.items.row, self.items.key
        copies = [c.name for c in own if _repeats(extras[c.name].gather(rows), c.gather(keys))]
        extras = extras.drop(copies)
        provenance = replace(self.provenance, extras=extras if extras.width else None)
        return replace(self, provenance=provenance)

    def with_items(self, items: Items, step: str) -> Self:
        """Other items of the same query, made by the call that `step` describes."""
        provenance = replace(self.provenance, groups=None, steps=(*self.provenance.steps, step))
        return replace(self, items=items, provenance=provenance)


def _repeats(given: pl.Series, own: pl.Series) -> bool:
    """A trip through SQL turns categories into text, and gives a type to a column of NULLs."""
    is_alike = own.dtype.base_type() in (given.dtype.base_type(), pl.Categorical, pl.Enum, pl.Null)
    return is_alike and given.null_count() == own.null_count() and is_copy(given, own)
