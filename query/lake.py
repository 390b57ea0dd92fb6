"""A lake: SQL over its tables, and selections of its clips."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import open_catalog, open_earlier_catalog, require_same_lake
from cliplake.catalog.tables.schemas import SAVED
from cliplake.catalog.tables.snapshot import RECORDED
from cliplake.errors import UsageError
from cliplake.query.arguments import (
    Location,
    Names,
    Params,
    Tables,
    as_names,
    as_snapshot,
    local_path,
    plain_params,
)
from cliplake.query.arrays.lookup import stream_names
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items
from cliplake.query.select.resolve import ADDRESS_COLUMNS, GROUPS, Provenance, resolve
from cliplake.query.select.selected import Selected
from cliplake.query.selection import Selection, selected_of
from cliplake.query.sql.views import table_names

if TYPE_CHECKING:
    from cliplake.explorer.server import Explorer
    from cliplake.query.analysis.audit.audit import Audit


class Lake:
    """One snapshot of a lake. It moves on only with commits made through it or its selections."""

    def __init__(self, catalog: Catalog, *, is_pinned: bool = False) -> None:
        self._engine = Engine(catalog)
        self._is_pinned = is_pinned

    @property
    def location(self) -> str:
        """The folder or URL of the lake."""
        return self._engine.catalog.store.location

    @property
    def snapshot(self) -> int:
        """The number of the snapshot that this object reads."""
        return self._engine.snapshot.number

    @property
    def recipe(self) -> Recipe:
        """How the first source was read, with the streams, banks and factors of the others."""
        return self._engine.snapshot.recipe

    @property
    def tables(self) -> list[str]:
        """The names of the tables that SQL can query."""
        return table_names(self._engine.catalog)

    @property
    def streams(self) -> list[str]:
        """The names of the streams. The table `streams` has the record of each."""
        return stream_names(self._engine)

    @property
    def sources(self) -> list[str]:
        """The names of the sources. The one that was ingested without a name is `""`."""
        return [name for name in self._engine.snapshot.sources if name != RECORDED]

    @property
    def saved(self) -> list[str]:
        """The names of the saved selections."""
        return [table.removeprefix(SAVED) for table in self._engine.catalog.tables_under(SAVED)]

    @property
    def tags(self) -> dict[str, int]:
        """Each tag, and the snapshot that it names, as the lake now has them."""
        return dict(self._latest().snapshot.tags)

    def sql(
        self, query: str, params: Params = None, tables: Tables = None, *, partial: bool = False
    ) -> pl.DataFrame:
        """Run one DuckDB `SELECT` over the lake's tables.

        Parameters
        ----------
        query
            The SQL. It cannot write, or read anything outside the lake.
        params
            Values to bind: a list for `?`, or a dict for `$name`. NumPy values, Series and sets
            work too.
        tables
            DataFrames, Arrow tables or selections that the query may use, by name.
        partial
            Let the query read `frames`, or a column that comes with a fetch, although some clips
            are not fetched.

        Returns
        -------
        polars.DataFrame
            The result.

        Examples
        --------
        >>> lake.sql("select max(frame) from frames where time < ?", [100]).item()
        95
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
        """Select the clips, ranges or single frames that a query's result names.

        Parameters
        ----------
        sql
            A query whose result has `sample_id`, with `start` and `stop` (and `step`) for ranges,
            or with `frame` for single frames. A result with only `trajectory_id`, `family_id` or
            `cell_id` gives those groups' clips. Without a query, every clip is selected.
        params, tables, partial
            As for `sql`.
        duplicates
            Whether an item that is named twice is an `"error"`, or something to `"keep"`.

        Returns
        -------
        Selection
            The items, in the order of the outermost `ORDER BY`, or else in catalog order.

        Examples
        --------
        >>> ranges = lake.select("select sample_id, 36 as start, 44 as stop from clips limit 3")
        >>> ranges.kind, ranges["rgb"].shape[:2]
        ('ranges', (3, 8))
        """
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
        """Load the items of a `selection.jsonl`.

        Parameters
        ----------
        path
            A file that `Selection.export` wrote, or any JSON lines with a `sample_id` each.

        Returns
        -------
        Selection
            The items in the file's order, with the lake's present columns and those that the query
            made.

        Examples
        --------
        >>> len(lake.load_selection(sel[:3].export("selection.jsonl")))
        3
        """
        from cliplake.query.export.selection_file import read_selection

        return Selection(
            Selected(self._engine, *read_selection(self._engine, local_path(path))), self
        )

    def explore(self, *, edit: bool = False, port: int = 0, proxy: str | None = None) -> "Explorer":
        """Start the explorer, a web page on which to choose clips by eye. A notebook shows it.

        It needs the extra `explore`.

        Parameters
        ----------
        edit
            Allow changes. Each is a snapshot, which this lake follows.
        port
            The port on loopback; by default, a free one.
        proxy
            The address at which a proxy, such as Jupyter's, shows that port. `{port}` in it
            stands for the port.

        Returns
        -------
        Explorer
            The running server, with its `address`.

        Examples
        --------
        >>> explorer = lake.explore()
        >>> explorer
        Explorer: http://127.0.0.1:...
        >>> explorer.close()
        """
        from cliplake.explorer.server import Explorer

        return Explorer(lambda: self, edit=edit, port=port, proxy=proxy)

    def audit(
        self,
        holdout: Names = (),
        invariants: Names = (),
        *,
        read_arrays: bool = True,
        skip: Names = (),
    ) -> "Audit":
        """Check for leaks between splits, faulty values, and data that contradicts its design.

        Parameters
        ----------
        holdout : str or list of str
            SQL conditions that no training clip may meet.
        invariants : str or list of str
            SQL conditions that must always hold, or queries for the `sample_id` of clips at fault.
        read_arrays : bool
            Whether to run the checks that read arrays.
        skip : str or list of str
            Checks to leave out, such as `finite` for data that is padded with NaN.

        Returns
        -------
        Audit

        Examples
        --------
        >>> lake.audit(holdout="camera_ood", invariants="n_objects between 3 and 5").ok
        True
        """
        from cliplake.query.analysis.audit.audit import audit

        return audit(self._engine, holdout, invariants, read_arrays=read_arrays, skip=skip)

    def add_columns(self, columns: Any, *, overwrite: bool = False) -> "Lake":
        """Add metrics or labels to `clips`.

        Parameters
        ----------
        columns
            A DataFrame or a dict of columns. Rows are matched by the first of `sample_id`,
            `trajectory_id`, `family_id` and `cell_id` that it has, and other clips get NULL.
        overwrite
            Replace values that were added before.

        Returns
        -------
        Lake
            The lake at its new snapshot.

        Examples
        --------
        >>> lake = lake.add_columns({"sample_id": sel.table["sample_id"][:2], "loss": [0.1, 0.7]})
        >>> len(lake.select("from clips where loss > 0.5"))
        1
        """
        from cliplake.query.derived.add_columns import add_columns

        return self._after(add_columns(self._engine, columns, overwrite=overwrite))

    def drop(
        self,
        selection: Selection | None = None,
        *,
        streams: Names = (),
        columns: Names = (),
        saved: Names = (),
    ) -> "Lake":
        """Remove clips, streams, columns or saved selections, from the next snapshot on.

        A later ingest does not bring them back. Earlier snapshots keep them until `gc` expires
        those, which is also when the room is freed.

        Parameters
        ----------
        selection
            Whole clips to drop.
        streams, columns, saved
            In place of clips: what to drop from the whole lake.

        Returns
        -------
        Lake
            The lake at its new snapshot.

        Examples
        --------
        >>> lake = lake.drop(sel).drop(streams="depth")
        >>> len(lake.select("from clips where split = 'train'")), "depth" in lake.streams
        (0, False)
        """
        from cliplake.query.derived.changes import drop

        clips = None if selection is None else selected_of(selection)
        return self._after(drop(self._engine, clips, *map(as_names, (streams, columns, saved))))

    def log(self) -> pl.DataFrame:
        """List the snapshots that the lake keeps, oldest first.

        Returns
        -------
        polars.DataFrame
            `snapshot`, `time`, `action`, the number of `clips`, how many the commit `added`,
            `changed`, `moved` and `dropped`, and `tags`.

        Examples
        --------
        >>> _ = sel.update(checked=True)
        >>> lake.log()["action"].to_list()
        ['ingest', 'update checked']
        """
        from cliplake.catalog.upkeep.history import log

        return log(self._latest())

    def diff(self, before: int | str, after: int | str | None = None) -> pl.DataFrame:
        """List the clips that differ between two snapshots.

        Parameters
        ----------
        before, after
            A number or a tag each. `after` is this lake's snapshot by default.

        Returns
        -------
        polars.DataFrame
            `sample_id`, `change` (`added`, `dropped` or `changed`), and for a changed clip the
            `columns` and `streams` that differ.

        Examples
        --------
        >>> _ = sel[:1].update(checked=True)
        >>> lake.diff(1).select("change", "columns").rows()
        [('changed', ['checked'])]
        """
        from cliplake.catalog.upkeep.history import diff

        catalog = self._engine.catalog
        earlier = open_earlier_catalog(catalog.store, as_snapshot(before))
        if after is not None:
            catalog = open_earlier_catalog(catalog.store, as_snapshot(after))
        return diff(earlier, catalog)

    def restore(self, snapshot: int | str) -> "Lake":
        """Make a new snapshot with the content of an earlier one. Nothing is deleted.

        Parameters
        ----------
        snapshot
            Its number or tag.

        Returns
        -------
        Lake
            The lake at its new snapshot.

        Examples
        --------
        >>> lake.drop(sel).restore(1).diff(1).is_empty()
        True
        """
        from cliplake.catalog.upkeep.history import restore

        return self._after(restore(self._engine.catalog.store, as_snapshot(snapshot)))

    def tag(self, name: str) -> "Lake":
        """Name this snapshot, so that `open` takes the name and `gc` spares it.

        Parameters
        ----------
        name
            Any text but a number.

        Returns
        -------
        Lake
            The lake at the next snapshot, which records the tag.

        Examples
        --------
        >>> lake = lake.tag("paper")
        >>> cliplake.open(lake.location, snapshot="paper").snapshot
        1
        """
        from cliplake.catalog.upkeep.history import tag

        require_same_lake(self._engine.catalog)
        return self._after(tag(self._engine.catalog.store, name, self.snapshot))

    def untag(self, name: str) -> "Lake":
        """Remove a tag. Its snapshot is then kept only as any other is.

        Parameters
        ----------
        name
            The tag.

        Returns
        -------
        Lake
            The lake at its new snapshot.

        Examples
        --------
        >>> lake.tag("draft").untag("draft").tags
        {}
        """
        from cliplake.catalog.upkeep.history import untag

        return self._after(untag(self._engine.catalog.store, name))

    def __repr__(self) -> str:
        from cliplake.query.display.summaries import lake_summary

        return lake_summary(self._engine).text()

    def _repr_html_(self) -> str:
        from cliplake.query.display.summaries import lake_summary

        return lake_summary(self._engine).html()

    def _latest(self) -> Catalog:
        return open_catalog(self._engine.catalog.store)

    def _after(self, catalog: Catalog) -> "Lake":
        self._follow(catalog)
        return Lake(catalog) if self._is_pinned else self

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
