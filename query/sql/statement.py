"""Reading a user's SQL: whether it only reads, what it names, and whether it has an order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb
import msgspec

from cliplake.errors import QueryError

Node = dict[str, Any]
_EXPLAIN = re.compile(r"\s*explain\s+(analy[sz]e\s+)?", re.IGNORECASE)
# These run SQL that is given as text, out of sight of the check below.
_HIDDEN_SQL = {"query", "json_execute_serialized_sql"}
_OF_EVERY_NODE = ("class", "type", "query_location")
_WRITES = {"copy", "insert", "update", "delete", "merge"}


@dataclass(frozen=True)
class Statement:
    text: str
    names: frozenset[str]  # every word and identifier, in lower case
    tree: Node | None  # None for EXPLAIN and PIVOT, which DuckDB does not serialise

    def reads_table(self, table: str) -> bool:
        """Whether it may read the table's rows, as `describe` does not."""
        if "query_table" in self.names and table in self.text.lower():
            return True
        if self.tree is None:
            return table in self.names
        nodes = _nodes(self.tree, stop_at=None if "summarize" in self.names else "show_type")
        return any(node.get("table_name", "").lower() == table for node in nodes)

    def may_name(self, column: str) -> bool:
        """Whether it may pick the column out: by name, pattern or position, or as in `c['x']`."""
        if self.names & {column.lower(), "columns", "#"}:
            return True
        return bool(self.names & {"[", "struct_extract"}) and column.lower() in self.text.lower()

    def names_database_of(self, table: str) -> bool:
        """Whether it has `memory.main.frames` or `memory.frames`, say, perhaps as text."""
        return bool(re.search(rf"\bmemory\W+(main\W+)?{table}\b", self.text, re.IGNORECASE))

    def copies_rows_of(self, table: str) -> bool:
        """Whether it is `select * from table ...`, whose columns are that table's, unchanged."""
        query = self.tree["statements"][0]["node"] if self.tree else {}
        source, (star, *others) = query.get("from_table", {}), query.get("select_list") or [{}]
        changes = [value for key, value in star.items() if not key.startswith(_OF_EVERY_NODE)]
        return (
            source.get("table_name", "").lower() == table
            and not (source.get("schema_name") or source.get("column_name_alias") or others)
            and "with" not in self.names
            and star.get("class") == "STAR"
            and not any(changes)
        )

    @property
    def orders(self) -> list[Node]:
        """The terms of the outermost ORDER BY."""
        modifiers = self.tree["statements"][0]["node"].get("modifiers", []) if self.tree else []
        return next((m["orders"] for m in modifiers if m["type"] == "ORDER_MODIFIER"), [])


@dataclass(frozen=True)
class Needs:
    """What the expressions of `select ... from table` need of that table."""

    names: frozenset[str]  # of columns, in lower case
    functions: frozenset[str]
    has_pattern: bool  # a star, `columns(...)`, `#2`, or the whole row
    other_rows: bool  # a window function, or a subquery on the table
    may_reorder: bool  # a window function, or any subquery

    def column(self, name: str) -> bool:
        return self.has_pattern or self.other_rows or name.lower() in self.names


def needs_of(statement: Statement, table: str) -> Needs:
    query = statement.tree["statements"][0]["node"] if statement.tree else {}
    if (expressions := query.get("select_list")) is None:
        raise QueryError(f"{statement.text!r} does not hold one plain expression; simplify it")
    nodes, outermost = list(_nodes(expressions)), list(_nodes(expressions, stop_at="select_list"))
    references = [[name.lower() for name in node.get("column_names", ())] for node in nodes]
    classes = {node.get("class") for node in outermost}
    rereads = any(node.get("table_name", "").lower() == table for node in nodes)
    return Needs(
        names=frozenset(name for reference in references for name in reference),
        functions=frozenset(node["function_name"] for node in nodes if "function_name" in node),
        has_pattern=bool(classes & {"STAR", "POSITIONAL_REFERENCE"}) or [table] in references,
        other_rows=rereads or "WINDOW" in classes,
        may_reorder=bool(classes & {"WINDOW", "SUBQUERY"}),
    )


def parse(connection: duckdb.DuckDBPyConnection, text: str) -> Statement:
    if not isinstance(text, str):
        raise QueryError(f"a query is SQL text, not {type(text).__name__}")
    if re.search("[\ud800-\udfff]", text):  # how Python passes on a command line's bad bytes
        raise QueryError("the query is not valid UTF-8; check the terminal's encoding")
    explain = _EXPLAIN.match(text)
    statements = connection.extract_statements(text[explain.end() :] if explain else text)
    kinds = [statement.type.name for statement in statements]
    words = _words(text)
    hides_a_write = any(
        (word in _HIDDEN_SQL and after == "(")
        or (word == "(" and after in _WRITES and before in ("as", "materialized"))
        for before, word, after in zip(["", *words], words, words[1:], strict=False)
    )
    if kinds not in (["SELECT"], ["MULTI"]) or hides_a_write:
        raise QueryError(
            "a query must be one SELECT statement, since it cannot change the lake or write files; "
            "to bring in other data, lend a DataFrame with `tables=`"
        )
    names = frozenset(words)
    if kinds == ["MULTI"]:
        # A PIVOT expands to several statements. As a subquery, it can be nothing but a query.
        return Statement(f"from ({statements[0].query.rstrip().rstrip(';')}\n)", names, None)
    tree = msgspec.json.decode(_call(connection, "json_serialize_sql", text))
    return Statement(text, names, None if tree["error"] else tree)


def with_tie_breakers(
    connection: duckdb.DuckDBPyConnection, statement: Statement, positions: list[int]
) -> str:
    """DuckDB's sort is not stable, so ties are settled by these columns, counted from 1."""
    if not positions or statement.orders[0]["expression"]["class"] == "STAR":
        return statement.text
    by_position = parse(connection, f"select 1 order by {', '.join(map(str, positions))}")
    extended = parse(connection, statement.text)
    extended.orders.extend(by_position.orders)
    return _call(connection, "json_deserialize_sql", msgspec.json.encode(extended.tree).decode())


def _call(connection: duckdb.DuckDBPyConnection, function: str, text: str) -> str:
    return str(connection.execute(f"select {function}(?)", [text]).fetchall()[0][0])


def _words(text: str) -> list[str]:
    """The tokens, in lower case and unquoted, without comments and string constants."""
    encoded, tokens = text.encode(), duckdb.tokenize(text)
    ends = [start for start, _ in tokens[1:]] + [len(encoded)]
    words = []
    for (start, kind), end in zip(tokens, ends, strict=False):
        if kind.name not in ("comment", "string_const"):
            word = encoded[start:end].decode().strip().lower()
            words.append(word[1:-1].replace('""', '"') if word.startswith('"') else word)
    return words


def _nodes(tree: Any, stop_at: str | None = None) -> Iterator[Node]:
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += node
        elif isinstance(node, dict) and stop_at not in node:
            yield node
            stack += node.values()
