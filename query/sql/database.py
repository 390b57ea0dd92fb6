"""SQL over one snapshot."""

import re
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from weakref import WeakValueDictionary

import duckdb
import polars as pl
import pyarrow as pa

from cliplake.catalog.sqltext import connect, literal, passing_ctrl_c, quote, require_unforked
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.frames import frames_are_complete
from cliplake.catalog.tables.groups import GROUP_TABLES
from cliplake.errors import NotFetchedError, QueryError
from cliplake.query.arguments import Params, Tables
from cliplake.query.sql.origins import possible_origins
from cliplake.query.sql.results import data_frame
from cliplake.query.sql.statement import Needs, Statement, needs_of, parse, with_tie_breakers
from cliplake.query.sql.views import Views, table_names

_BATCH_ROWS = 50_000
_NOT_FETCHED = "[not fetched] "
_LISTS_TABLES = {"show", "information_schema", "duckdb_views", "duckdb_columns", "query_table"}


class Database:
    """A read-only DuckDB whose views are a snapshot's tables. Threads may share it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._connection = connect(catalog.store.local_root / "tables")
        self._views = Views(self._connection, catalog)
        self._lock = threading.Lock()
        self._cursors = WeakValueDictionary[int, duckdb.DuckDBPyConnection]()  # by thread

    def run(
        self,
        query: str,
        params: Params = None,
        tables: Tables = None,
        *,
        partial: bool = False,
        tie_breakers: Sequence[str] = (),
    ) -> tuple[pl.DataFrame, bool]:
        """The result, and whether the query ordered it.

        `tie_breakers` are for a result that is to name items, which needs no copy of `clips`.
        """
        with self._relation(query, params, tables, partial, tie_breakers) as (relation, is_ordered):
            return data_frame(relation.to_arrow_table(), relation.types), is_ordered

    def batches(self, query: str, *, partial: bool = False) -> Generator[pl.DataFrame, None, None]:
        """The result in pieces, at least one, each worked out when it is asked for."""
        with self._relation(query, None, None, partial, ()) as (relation, _):
            types, reader = relation.types, relation.to_arrow_reader(_BATCH_ROWS)
            try:
                # `pa.table` and `empty_table` would import pandas.
                tables = (pa.Table.from_batches([rows]) for rows in reader)
                first = next(tables, None) or pa.Table.from_batches([], reader.schema)
                yield from (data_frame(table, types) for table in chain([first], tables))
            except OSError as error:  # how Arrow passes on an error of DuckDB's
                raise duckdb.Error(str(error)) from error

    def needs(self, query: str, table: str) -> Needs:
        with self._cursor() as cursor:
            return needs_of(parse(cursor, query), table)

    def is_volatile(self, functions: frozenset[str]) -> bool:
        """Whether any of them, as `random` does, may answer the same arguments differently."""
        return bool(functions) and not functions.isdisjoint(self._volatile_functions)

    @cached_property
    def _volatile_functions(self) -> set[str]:
        query = "select function_name from duckdb_functions() where stability = 'VOLATILE'"
        with self._cursor() as cursor:
            return {name for (name,) in cursor.sql(query).fetchall()}

    def awaited_hint(self) -> str:
        """To end a message about an unknown column, which the lake may yet get."""
        origins = self._catalog.snapshot.awaited_origins
        return f". More columns may come with sel.fetch({origins[:1]})" if origins else ""

    def interrupt(self, thread: int) -> None:
        """Make the query that a thread is running, if any, fail with a QueryError."""
        with self._lock, suppress(duckdb.ConnectionException):  # it may just have ended
            if cursor := self._cursors.get(thread):
                cursor.interrupt()

    @contextmanager
    def _relation(
        self, query: str, params: Params, tables: Tables, partial: bool, tie_breakers: Sequence[str]
    ) -> Iterator[tuple[duckdb.DuckDBPyRelation, bool]]:
        with self._cursor() as cursor:
            statement = parse(cursor, query)
            self._create_views(statement.names)
            for name, table in (tables or {}).items():
                cursor.register(name, table)
            if not partial and self._catalog.snapshot.unfetched:
                lent = {name.lower() for name in tables or ()}
                self._require_fetched(cursor, statement, lent)
                self._require_fetched_columns(cursor, statement, lent)
            try:
                relation = cursor.sql(statement.text, params=params)
                if statement.orders and tie_breakers:
                    names = [name.lower() for name in relation.columns]
                    positions = [names.index(name) + 1 for name in tie_breakers if name in names]
                    text = with_tie_breakers(cursor, statement, positions)
                    relation = cursor.sql(text, params=params)
                is_lent = any(name.lower() == "clips" for name in tables or ())
                if tie_breakers and not is_lent and statement.copies_rows_of("clips"):
                    relation = relation.select("sample_id")
                yield relation, bool(statement.orders)
            except (duckdb.BinderException, duckdb.CatalogException) as error:
                self._explain_absence(statement, error)
                raise

    @contextmanager
    def _cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        require_unforked()
        with self._lock:
            cursor = self._cursors[threading.get_ident()] = self._connection.cursor()
        try:
            with passing_ctrl_c(), cursor:
                yield cursor
        except duckdb.PermissionException as error:
            raise QueryError(
                f"{error}\nA query reads only the lake; lend other data with `tables=`"
            ) from error
        except duckdb.Error as error:
            if _NOT_FETCHED in (message := str(error).split("\n")[0]):
                raise NotFetchedError(message.partition(_NOT_FETCHED)[2]) from None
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

    def _require_fetched(
        self, cursor: duckdb.DuckDBPyConnection, statement: Statement, lent: set[str]
    ) -> None:
        """Tables that are derived from arrays must not answer for the fetched clips alone."""
        snapshot = self._catalog.snapshot
        for origin in snapshot.unfetched.keys() & snapshot.recipe.streams:
            table = snapshot.recipe.streams[origin].table
            if table and table not in ("clips", *lent) and statement.reads_table(table):
                raise self._not_fetched(f"`{table}`", origin)
        if "frames" in lent or not statement.reads_table("frames"):
            return
        if not frames_are_complete(self._catalog):
            most = max(snapshot.unfetched, key=snapshot.unfetched.__getitem__)
            raise self._not_fetched("`frames`", most)
        failures = {}
        for name, column in snapshot.frame_columns.items():
            if waiting := possible_origins(snapshot, column.stream) & set(snapshot.unfetched):
                failures[name] = self._not_fetched(f"the frames column {name!r}", min(waiting))
                if column.stream in snapshot.clocks:
                    failures["time"] = failures[name]
        _fail_on_reading(cursor, statement, "frames", failures)

    def _require_fetched_columns(
        self, cursor: duckdb.DuckDBPyConnection, statement: Statement, lent: set[str]
    ) -> None:
        """Nor must a column that comes with a fetch, if the query names it. `*` shows its NULLs."""
        snapshot = self._catalog.snapshot
        if not (origins := snapshot.awaited_origins):
            return
        failures = {
            name: self._not_fetched(f"the column {name!r}", origins[0])
            for name in snapshot.fetched_columns.values()
            if statement.may_name(name)
        }
        for table in ("clips", *GROUP_TABLES):
            if failures and table not in lent and statement.reads_table(table):
                own = cursor.table(table).columns
                its_failures = {name: failures[name] for name in own if name in failures}
                _fail_on_reading(cursor, statement, table, its_failures)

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
        is_of_a_column = isinstance(error, duckdb.BinderException)
        if is_of_a_column and statement.reads_table("clips") and (hint := self.awaited_hint()):
            raise QueryError(f"{error}\nCorrect the query{hint}") from error


def _fail_on_reading(
    cursor: duckdb.DuckDBPyConnection,
    statement: Statement,
    table: str,
    failures: dict[str, NotFetchedError],
) -> None:
    """SQL has many ways to reach a column. This view fails on whichever of them is taken."""
    if not failures:
        return
    if statement.names_database_of(table):  # such a name goes past a temporary view
        raise next(iter(failures.values()))
    columns = [
        f"cast_to_type(error({literal(_NOT_FETCHED + str(error))}), {quote(name)}) as {quote(name)}"
        for name, error in failures.items()
    ]
    cursor.execute(
        f"create temp view {table} as select * replace ({', '.join(columns)}) "
        f"from memory.main.{table}"
    )
