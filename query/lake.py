"""A lake: SQL over its tables, and selections of its clips."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.tables.catalog import Catalog
from cliplake.errors import UsageError
from cliplake.query.arguments import Location, Names, Params, Tables, local_path, plain_params
from cliplake.query.arrays.lookup import stream_names
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items
from cliplake.query.select.resolve import ADDRESS_COLUMNS, GROUPS, Provenance, resolve
from cliplake.query.select.selected import Selected
from cliplake.query.selection import Selection
from cliplake.query.sql.views import table_names

if TYPE_CHECKING:
    from cliplake.query.analysis.audit.audit import Audit


class Lake:
    """One snapshot of a lake. It moves on only with commits made through it or its selections."""

    def __init__(self, catalog: Catalog, *, is_pinned: bool = False) -> None:
        self._engine = Engine(catalog)
        self._is_pinned = is_pinned

    @property
    def location(self) -> str:
        return self._engine.catalog.store.location

    @property
    def snapshot(self) -> int:
        return self._engine.snapshot.number

    @property
    def recipe(self) -> Recipe:
        return self._engine.snapshot.recipe

    @property
    def tables(self) -> list[str]:
        return table_names(self._engine.catalog)

    @property
    def streams(self) -> list[str]:
        return stream_names(self._engine)

    def sql(
        self, query: str, params: Params = None, tables: Tables = None, *, partial: bool = False
    ) -> pl.DataFrame:
        """Run a DuckDB query. `tables` lends it DataFrames, or selections, by name.

        `partial` lets it read `frames` although some clips are not fetched.
        """
        return self._engine.sql(query, params, _lent(tables), partial=partial)

    def select(
        self,
        sql: str | None = None,
        params: Params = None,
        tables: Tables = None,
        *,
        partial: bool = False,
        duplicates: Literal["error", "keep"] = "error",
    ) -> Selection:
        """The items that a query's result names, or without a query, every clip."""
        engine = self._engine
        if sql is None:
            items = Items.whole_clips(engine.live_keys, engine.n_frames[engine.live_keys])
            return Selection(Selected(engine, items, Provenance()), self)
        params = plain_params(params)
        result, is_ordered = engine.database.run(
            sql, params, _lent(tables), partial=partial, tie_breakers=(*ADDRESS_COLUMNS, *GROUPS)
        )
        items, provenance = resolve(engine, result, is_ordered=is_ordered, duplicates=duplicates)
        return Selection(Selected(engine, items, replace(provenance, sql=sql, params=params)), self)

    def load_selection(self, path: Location) -> Selection:
        """The items of a `selection.jsonl`, in its order."""
        from cliplake.query.export.selection_file import read_selection

        return Selection(
            Selected(self._engine, *read_selection(self._engine, local_path(path))), self
        )

    def audit(
        self,
        holdout: Names = (),
        invariants: Names = (),
        *,
        read_arrays: bool = True,
    ) -> "Audit":
        """Check the experiment: leaks between splits, holdouts, matched physics, cameras."""
        from cliplake.query.analysis.audit.audit import audit

        return audit(self._engine, holdout, invariants, read_arrays=read_arrays)

    def add_columns(self, columns: Any, *, overwrite: bool = False) -> "Lake":
        """Add a DataFrame's columns to `clips`, by its sample_id, trajectory_id or family_id."""
        from cliplake.query.derived.add_columns import add_columns

        catalog = add_columns(self._engine, columns, overwrite=overwrite)
        self._follow(catalog)
        return Lake(catalog) if self._is_pinned else self

    def __repr__(self) -> str:
        from cliplake.query.display.summaries import lake_summary

        return lake_summary(self._engine).text()

    def _repr_html_(self) -> str:
        from cliplake.query.display.summaries import lake_summary

        return lake_summary(self._engine).html()

    def _follow(self, catalog: Catalog) -> Engine:
        """The engine for a snapshot that was just committed."""
        if catalog.snapshot.number == self.snapshot:
            return self._engine
        engine = Engine(catalog)
        if not self._is_pinned:
            self._engine = engine
        return engine


def _lent(tables: Tables) -> Tables:
    if tables is not None and not (
        isinstance(tables, Mapping) and all(isinstance(name, str) for name in tables)
    ):
        raise UsageError('tables must be a dict by name, as in tables={"scores": scores}')
    return {n: t.table if isinstance(t, Selection) else t for n, t in (tables or {}).items()}
