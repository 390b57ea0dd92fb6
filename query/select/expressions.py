"""SQL over a selection's table: the one way in which any call sees a selection's columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from cliplake.catalog.sqltext import free_name, quote
from cliplake.errors import QueryError, UsageError
from cliplake.query.arguments import Params
from cliplake.query.select.columns import (
    column_names,
    frame_column_names,
    item_batches,
    require_fetched,
    table_columns,
)
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items

if TYPE_CHECKING:
    from cliplake.query.sql.statement import Needs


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
    test = _Expression(engine, extras, f"case when ({condition}\n) then true else false end")
    by_item = test.differs_in_blocks(items)
    batches = item_batches(items) if by_item and not test.needs.may_reorder else [items]
    verdicts = pl.concat(
        test.values(batch.explicit() if by_item else batch, params, partial=partial)
        for batch in batches
    )
    # A pattern of columns gives a verdict for each, and SQL asks for all of them.
    is_kept = verdicts.select(pl.all_horizontal(pl.all())).to_series()
    kept = is_kept.arg_true().cast(pl.Int64).to_numpy()
    return items.take(kept) if by_item else items.take_blocks(kept)


def by_block(
    engine: Engine,
    items: Items,
    extras: pl.DataFrame | None,
    names: Sequence[str],
    *,
    partial: bool,
) -> tuple[Items, pl.DataFrame]:
    """Columns, or SQL over them, with a row for each block of the items that are given back.

    Windows stay implicit, unless a value may differ between the windows of a block.
    """
    known = column_names(engine, items, extras)
    expressions = {n: _Expression(engine, extras, f"({n}\n)") for n in names if n not in known}
    if set(names) & set(frame_column_names(items)) or any(
        expression.differs_in_blocks(items) for expression in expressions.values()
    ):
        items = items.explicit()
    table = table_columns(engine, items, extras, [n for n in names if n in known])
    if not partial:
        require_fetched(engine, items, table)
    columns = table.to_dict()
    for name, expression in expressions.items():
        values = expression.values(items, partial=partial)
        if values.width != 1:
            raise UsageError(f"{name!r} gives {values.width} columns; name one")
        columns[name] = values.to_series()
    return items, pl.DataFrame({name: columns[name] for name in names})


@dataclass
class _Expression:
    engine: Engine
    extras: pl.DataFrame | None
    sql: str

    @cached_property
    def needs(self) -> "Needs":
        return self.engine.database.needs(f"select {self.sql} from items", "items")

    def differs_in_blocks(self, items: Items) -> bool:
        """Whether it may give unlike values to the implicit windows of one block."""
        if items.offsets is None:
            return False
        needs = self.needs
        uses_frames = any(map(needs.column, frame_column_names(items)))
        return uses_frames or needs.other_rows or self.engine.database.is_volatile(needs.functions)

    def values(self, items: Items, params: Params = None, *, partial: bool) -> pl.DataFrame:
        """A row a block. Only the columns that the SQL uses are read."""
        known = column_names(self.engine, items, self.extras)
        used = [name for name in known if name == "sample_id" or self.needs.column(name)]
        table = table_columns(self.engine, items, self.extras, used)
        if not partial:
            named = [n for n in used if self.needs.has_pattern or n.lower() in self.needs.names]
            require_fetched(self.engine, items, table[named])
        if items.kind == "frames":
            of_frames = ["time", *self.engine.snapshot.frame_columns]
            table = self._with_frames_columns(items, table, of_frames, partial=partial)
            known += of_frames
        query = f"select {self.sql} from items"
        if self.needs.may_reorder:
            if self.needs.has_pattern:  # it would match the row numbers too
                raise UsageError(
                    "a pattern of columns cannot go with a subquery or a window function here; "
                    "name the columns, or use lake.select() with tables={'items': sel}"
                )
            row = free_name("__row", [*known, *self.needs.names])
            query, table = f"{query} order by {quote(row)}", table.with_row_index(row)
        try:
            values = self.engine.sql(query, params, {"items": table}, partial=partial)
        except QueryError as error:
            # DuckDB would suggest only the few columns that it was lent.
            if absent := re.search(r'Referenced (?:column|table) "(.*)" not found', str(error)):
                message = f"the selection has no column {absent[1]!r}; it has: {', '.join(known)}"
                raise UsageError(message + self.engine.database.awaited_hint()) from error
            raise
        if len(values) != len(table):
            raise UsageError(
                "an expression must give one value an item; put an aggregate in a window, as in "
                "`mass > avg(mass) over ()`"
            )
        return values

    def _with_frames_columns(
        self, items: Items, table: pl.DataFrame, names: list[str], *, partial: bool
    ) -> pl.DataFrame:
        """Single frames also see their row of `frames`. A name that both have is the item's."""
        wanted = self.needs.names - {name.lower() for name in table.columns}
        if not (joined := [quote(name) for name in names if name.lower() in wanted]):
            return table
        query = f"""
            select {", ".join(f"frames.{name}" for name in joined)}
            from items left join frames using (sample_id, frame) order by items.position"""
        frames = table_columns(self.engine, items, None, ["sample_id", "frame"])
        lent = {"items": frames.with_row_index("position")}
        found = self.engine.sql(query, None, lent, partial=partial)
        if "frames" in wanted:  # as in `frames.time > 1`
            found = found.with_columns(found.to_struct("frames"))
        return table.hstack(found)
