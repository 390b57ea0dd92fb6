"""SQL over one snapshot."""

import re
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import cast

import duckdb
import polars as pl
import pyarrow as pa

from cliplake.catalog.sqltext import connect, passing_ctrl_c, require_unforked
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.frames import frames_are_complete
from cliplake.errors import NotFetchedError, QueryError
from cliplake.query.arguments import Params, Tables
from cliplake.query.sql.statement import Statement, parse, with_tie_breakers
from cliplake.query.sql.views import Views, table_names

_BATCH_ROWS = 50_000
_LISTS_TABLES = {"show", "information_schema", "duckdb_views", "duckdb_columns", "query_table"}


class Database:
    """A read-only DuckDB whose views are a snapshot's tables. Threads may share it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._connection = connect(catalog.store.local_root / "tables")
        self._views = Views(self._connection, catalog)
        self._lock = threading.Lock()

    def run(
        self,
        query: str,
        params: Params = None,
        tables: Tables = None,
        *,
        partial: bool = False,
        tie_breakers: Sequence[str] = (),
    ) -> tuple[pl.DataFrame, bool]:
        """The result, and whether the query ordered it."""
        with self._relation(query, params, tables, partial, tie_breakers) as (relation, is_ordered):
            return _data_frame(relation.to_arrow_table(), relation.types), is_ordered

    def batches(self, query: str, *, partial: bool = False) -> Generator[pl.DataFrame, None, None]:
        """The result in pieces, at least one, each worked out when it is asked for."""
        with self._relation(query, None, None, partial, ()) as (relation, _):
            types, reader = relation.types, relation.to_arrow_reader(_BATCH_ROWS)
            try:
                # `pa.table` and `empty_table` would import pandas.
                tables = (pa.Table.from_batches([rows]) for rows in reader)
                first = next(tables, None) or pa.Table.from_batches([], reader.schema)
                yield from (_data_frame(table, types) for table in chain([first], tables))
            except OSError as error:  # how Arrow passes on an error of DuckDB's
                raise duckdb.Error(str(error)) from error

    @contextmanager
    def _relation(
        self, query: str, params: Params, tables: Tables, partial: bool, tie_breakers: Sequence[str]
    ) -> Iterator[tuple[duckdb.DuckDBPyRelation, bool]]:
        with self._cursor() as cursor:
            statement = parse(cursor, query)
            self._create_views(statement.names)
            for name, table in (tables or {}).items():
                cursor.register(name, table)
            if not partial and "frames" not in (tables or ()):
                self._require_frames(statement)
            try:
                relation = cursor.sql(statement.text, params=params)
                if statement.orders and tie_breakers:
                    names = [name.lower() for name in relation.columns]
                    positions = [names.index(name) + 1 for name in tie_breakers if name in names]
                    text = with_tie_breakers(cursor, statement, positions)
                    relation = cursor.sql(text, params=params)
                yield relation, bool(statement.orders)
            except (duckdb.BinderException, duckdb.CatalogException) as error:
                self._explain_absence(statement, error)
                raise

    @contextmanager
    def _cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        require_unforked()
        with self._lock:
            cursor = self._connection.cursor()
        try:
            with passing_ctrl_c(), cursor:
                yield cursor
        except duckdb.PermissionException as error:
            raise QueryError(
                f"{error}\nA query reads only the lake; lend other data with `tables=`"
            ) from error
        except duckdb.Error as error:
            listed = ", ".join(table_names(self._catalog))
            raise QueryError(
                f"{error}\nCorrect the query. Tables: {listed}; `describe clips` lists columns"
            ) from error

    def _create_views(self, words: frozenset[str]) -> None:
        """A view costs a look at its files, so each waits until a query may need it."""
        with self._lock:
            for table in (*table_names(self._catalog), "saved"):
                if table in words or words & _LISTS_TABLES:
                    self._views.create(table)

    def _require_frames(self, statement: Statement) -> None:
        """Tables that are derived from arrays must not answer for the fetched clips alone."""
        snapshot = self._catalog.snapshot
        if not snapshot.unfetched or statement.names & {"describe", "show"}:
            return
        for origin, stream in snapshot.recipe.streams.items():
            if (
                stream.table
                and origin in snapshot.unfetched
                and statement.reads_table(stream.table)
            ):
                raise self._not_fetched(f"`{stream.table}`", origin)
        if not statement.reads_table("frames"):
            return
        every_column = statement.reads_every_column("frames")
        for name, column in snapshot.frame_columns.items():
            waiting = snapshot.streams[column.stream].origins & set(snapshot.unfetched)
            gives_time = column.stream in snapshot.clocks and "time" in statement.names
            is_used = every_column or gives_time or name.lower() in statement.names
            if is_used and waiting:
                raise self._not_fetched(f"the frames column {name!r}", min(waiting))
        if not frames_are_complete(self._catalog):
            raise self._not_fetched(
                "`frames`", max(snapshot.unfetched, key=snapshot.unfetched.__getitem__)
            )

    def _not_fetched(self, what: str, origin: str) -> NotFetchedError:
        return NotFetchedError(
            f"{what} is incomplete: {self._catalog.snapshot.unfetched[origin]:,} clips have not "
            f"fetched {origin!r}. Run lake.select().fetch([{origin!r}]) or `cliplake fetch "
            f"{self._catalog.store.location} selection.jsonl`, or pass partial=True (--partial) "
            "to query only what is fetched"
        )

    def _explain_absence(self, statement: Statement, error: duckdb.Error) -> None:
        snapshot = self._catalog.snapshot
        if "not found" not in str(error) and "does not have" not in str(error):
            return
        quoted = {name.lower() for name in re.findall(r'"([^"]+)"', str(error).split("\n")[0])}
        for column, family in snapshot.varying_columns.items():
            if column.lower() in quoted and statement.reads_table("families"):
                raise QueryError(
                    f"{column!r} varies within families (in family {family!r}, for one), so "
                    "`families` does not have it; select distinct family_id from clips instead"
                ) from error
        if snapshot.unfetched and statement.reads_table("frames"):
            origin = min(quoted & set(snapshot.unfetched) or snapshot.unfetched)
            raise self._not_fetched(f"{error}\n`frames`", origin) from error


def _data_frame(table: pa.Table, sql_types: Sequence[object]) -> pl.DataFrame:
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column, sql_type in zip(table.column_names, table, sql_types, strict=True):
        if isinstance(column.type, pa.OpaqueType):
            raise QueryError(f"a DataFrame cannot hold {sql_type}; cast {name!r} to VARCHAR")
        if pa.types.is_interval(column.type):
            # Polars has no months, so a month is 30 days, as in DuckDB's own comparisons.
            spans = [
                span and (span.months * 30 + span.days) * 86_400_000_000 + span.nanoseconds // 1000
                for span in column.to_pylist()
            ]
            column = pa.array(spans, pa.duration("us"))
        elif str(sql_type) == "HUGEINT":
            # Every sum of integers has this type, and nearly all fit in 64 bits.
            narrow = pl.Series(column).cast(pl.Int64, strict=False)
            column = narrow.to_arrow() if narrow.null_count() == column.null_count else column
        while name in columns:
            name += "_1"
        columns[name] = column
    try:
        return cast(pl.DataFrame, pl.from_arrow(pa.table(columns), rechunk=False))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        types = ", ".join(dict.fromkeys(map(str, sql_types)))
        raise QueryError(f"a DataFrame cannot hold one of {types}; cast it to VARCHAR") from error
