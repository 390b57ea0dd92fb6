"""The public tables, as SQL over the stored ones."""

from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import polars as pl

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.sqltext import free_name, literal, quote
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import (
    cell_sql,
    clip_columns,
    column_names,
    edited_columns,
)
from cliplake.catalog.tables.groups import GROUP_TABLES, group_sql
from cliplake.catalog.tables.schemas import FRAME_VALUES, SAVED

if TYPE_CHECKING:
    import duckdb

_NO_PLACEMENTS = """(
    select 0 as key, '' as id, '' as item, '' as origin, '' as stream, '' as "array",
        0::bigint as start, 0::bigint as stop, 0::bigint as length, '' as dtype,
        []::bigint[] as shape, '' as digest
    limit 0)"""
_NO_SOURCES = """(
    select 0 as key, '' as id, '' as origin, '' as path, '' as archive, false as missing limit 0)"""
_STREAMS: dict[str, Any] = {
    "stream": pl.String,
    "role": pl.String,
    "axes": pl.List(pl.String),
    "access": pl.String,
    "timed": pl.Boolean,
    "first_frame": pl.Int64,
    "every": pl.Int64,
    "timestamps": pl.String,
    "unit": pl.String,
    "quantity": pl.String,
    "continues": pl.String,
    "guessed": pl.List(pl.String),
    "shape": pl.List(pl.Int64),
    "dtypes": pl.List(pl.String),
    "derived": pl.Boolean,
    "per_item": pl.Boolean,
    "count": pl.Int64,
}


def table_names(catalog: Catalog) -> list[str]:
    promised = {stream.table for stream in catalog.snapshot.recipe.streams.values()}
    listed = [name for name in ("objects", "events") if catalog.files(name) or name in promised]
    return ["clips", "families", "cells", "frames", "assets", *listed, "futures", "streams"]


class Views:
    """Makes the views of one snapshot in a connection, each once."""

    def __init__(self, connection: "duckdb.DuckDBPyConnection", catalog: Catalog) -> None:
        self._connection, self._catalog = connection, catalog
        self._made: set[str] = set()

    def create(self, table: str) -> None:
        """One of `table_names`, or the schema `saved`."""
        if table in self._made:
            return
        if table == "saved":
            self._connection.execute("create schema if not exists saved")
            for stored in self._catalog.tables_under(SAVED):
                name, rows = quote(stored.removeprefix(SAVED)), f"from {self._stored(stored)}"
                self._connection.execute(
                    f"create or replace view saved.{name} as {self._live(rows)}"
                )
        else:
            self._connection.execute(f"create view {table} as {self._sql(table)}")
        self._made.add(table)

    def _sql(self, table: str) -> str:
        catalog = self._catalog
        if table == "clips":
            return self._clips()
        if table == "streams":
            return f"from {self._lent('streams', _stream_rows(catalog))}"
        if table in GROUP_TABLES:
            if catalog.files(table):
                return f"from {self._stored(table)}"
            self.create("clips")
            return group_sql(catalog, table)
        if table == "assets":
            return self._live(self._assets())
        if not catalog.files(table):
            others = {
                "frames": ", 0::bigint as frame, 0::double as time",
                "futures": ", '' as bank_id, '' as stream, 0::bigint as n_draws",
            }
            return f"select '' as sample_id {others.get(table, '')} limit 0"
        if table == "futures":
            return self._live(self._futures())
        return self._live(self._frames() if table == "frames" else f"from {self._stored(table)}")

    def _clips(self) -> str:
        """Edits are joined by position, which keeps the rows in order and costs almost nothing."""
        catalog, stored = self._catalog, self._stored("clips")
        edited = edited_columns(catalog)
        if not (edited or catalog.files("dropped")):
            return f"from {stored}"
        is_live = np.ones(catalog.row_count("clips"), bool)
        is_live[catalog.dropped()["key"].to_numpy()] = False
        flag = pl.Series(free_name("is_live", column_names(catalog)), is_live)
        overlaid = clip_columns(catalog, [name for name in edited if name != "cell_id"])
        edits = self._lent("edits", pl.DataFrame([flag, *overlaid]))
        columns = {
            name: f"{'edits' if name in overlaid else 'stored'}.{quote(name)}"
            for name in column_names(catalog)
        }
        if "cell_id" in edited:  # as an expression, it costs only the queries that use it
            columns["cell_id"] = f"{cell_sql(catalog.snapshot.recipe.factors, columns)} as cell_id"
        return f"""
            select {", ".join(columns.values())}
            from {stored} as stored positional join {edits} as edits where edits.{flag.name}"""

    def _frames(self) -> str:
        """DuckDB leaves out each of these joins where a query does not use its column."""
        columns, joins = ["stored.*"], []
        for number, (name, column) in enumerate(self._catalog.snapshot.frame_columns.items()):
            if not column.is_apart:
                continue
            if not self._catalog.files(table := FRAME_VALUES + column.stream):
                columns.append(f"null as {quote(name)}")
                continue
            columns.append(f"added_{number}.by_frame[stored.frame + 1] as {quote(name)}")
            joins.append(f"""
                left join (
                    select sample_id, first(by_frame) as by_frame from {self._stored(table)}
                    group by sample_id
                ) as added_{number} on added_{number}.sample_id = stored.sample_id""")
        return (
            f"select {', '.join(columns)} from {self._stored('frames')} as stored {''.join(joins)}"
        )

    def _assets(self) -> str:
        # An item's label is start:step:count:kind, and then the bounds of any padding.
        start, step, count, low, high = (
            f"try_cast(split_part(placed.item, ':', {field}) as bigint)"
            for field in (1, 2, 3, 5, 6)
        )
        is_frame = "ends_with(placed.item, ':frame')"
        return f"""
            select coalesce(placed.id, listed.id) as sample_id,
                coalesce(placed.stream, listed.origin) as stream, placed.shape, placed.dtype,
                coalesce(listed.archive || ':', '') || listed.path as source,
                case when placed."array" is not null then 'ready'
                    when listed.missing then 'missing' else 'unfetched' end as status,
                placed."array" as zarr_path, placed.start as zarr_start, placed.stop as zarr_stop,
                placed.digest,
                if({is_frame}, null, {start}) as start,
                if({is_frame}, null, {start} + {step} * ({count} - 1) + sign({step})) as stop,
                if({is_frame}, null, {step}) as step,
                if({low} is null, null, [{low}, {high}]) as pad_bounds,
                if({is_frame}, {start}, null) as frame
            from {self._stored("sources", _NO_SOURCES)} as listed
            full join {self._stored("placements", _NO_PLACEMENTS)} as placed using (key, origin)
            where not starts_with(origin, {literal(FUTURES_PREFIX)})
                and (placed.key is null or placed."array" is not null)"""

    def _futures(self) -> str:
        records = self._catalog.snapshot.streams.items()
        drawn = ", ".join(literal(name) for name, record in records if record.axes[:1] != ("time",))
        return f"""
            select link.sample_id, link.bank_id,
                coalesce(placed.stream[{len(FUTURES_PREFIX) + 1}:], link.stream) as stream,
                if(list_contains([{drawn}], placed.stream), placed.length, null) as n_draws
            from {self._stored("futures")} as link
            left join {self._stored("placements", _NO_PLACEMENTS)} as placed
                on placed.key = link.bank_key and placed.origin = link.origin
            where placed.key is null or placed."array" is not null"""

    def _live(self, rows: str) -> str:
        """Without the rows that dropped clips have left behind."""
        if self._catalog.dropped()["is_purged"].all():
            return rows
        hidden = f"select sample_id from {self._stored('dropped')} where not is_purged"
        return f"from ({rows}) where sample_id not in ({hidden})"

    def _stored(self, table: str, otherwise: str = "") -> str:
        return self._catalog.sql_source(table) if self._catalog.files(table) else otherwise

    def _lent(self, name: str, rows: pl.DataFrame) -> str:
        """A view of the rows where they lie. Unlike a registered one, all cursors can see it."""
        with self._connection.cursor() as cursor:
            cursor.execute("create schema if not exists internal; use internal")
            cursor.from_arrow(rows.to_arrow()).create_view(name)
        return f"internal.{name}"


def _stream_rows(catalog: Catalog) -> pl.DataFrame:
    rows = [
        msgspec.structs.asdict(record)
        | {"stream": name, "dtypes": [str(np.dtype(dtype)) for dtype in record.dtypes]}
        for name, record in catalog.snapshot.streams.items()
    ]
    return pl.DataFrame(rows, schema=_STREAMS)
