"""The value behind a selection. Everything below the facades takes this."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items, Kind
from cliplake.query.select.resolve import Provenance
from cliplake.query.select.table import item_table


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

    def with_items(self, items: Items, step: str) -> Self:
        """Other items of the same query, made by the call that `step` describes."""
        provenance = replace(self.provenance, groups=None, steps=(*self.provenance.steps, step))
        return replace(self, items=items, provenance=provenance)
