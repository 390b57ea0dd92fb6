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
_WRITES = {"copy", "insert", "update", "delete", "merge"}


@dataclass(frozen=True)
class Statement:
    text: str
    names: frozenset[str]  # every word and identifier, in lower case
    tree: Node | None  # None for EXPLAIN and PIVOT, which DuckDB does not serialise

    def reads_table(self, table: str) -> bool:
        if self.tree is None:
            return table in self.names
        return any(node.get("table_name", "").lower() == table for node in _nodes(self.tree))

    def reads_every_column(self, table: str) -> bool:
        """Whether a star, or a pattern of columns, is applied to the table itself."""
        if self.tree is None:
            return table in self.names
        return any(
            any(column.get("class") == "STAR" for column in _nodes(node["select_list"]))
            and any(
                source.get("table_name", "").lower() == table
                for source in _nodes(node.get("from_table"), stop_at="select_list")
            )
            for node in _nodes(self.tree)
            if "select_list" in node
        )

    @property
    def orders(self) -> list[Node]:
        """The terms of the outermost ORDER BY."""
        modifiers = self.tree["statements"][0]["node"].get("modifiers", []) if self.tree else []
        return next((m["orders"] for m in modifiers if m["type"] == "ORDER_MODIFIER"), [])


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
