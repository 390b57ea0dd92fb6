"""Writing filters and an order into the user's SQL, which is the explorer's only state of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import duckdb

from cliplake.catalog.sqltext import quote

# With one of these, a further condition would not simply narrow the result.
_CLOSING_WORDS = {
    *("union", "except", "intersect", "group", "having", "window", "qualify", "over"),
    *("limit", "offset", "fetch", "sample", "tablesample", "pivot", "unpivot"),
}
# Any other word after `clips` may be an alias.
_AFTER_A_TABLE = {"", ",", "select", "using", "on", "join", "inner", "left", "semi", "anti"}


class _Token(NamedTuple):
    word: str  # in lower case, with any quotes
    is_name: bool
    start: int  # in bytes
    depth: int  # of brackets and CASE


@dataclass(frozen=True)
class Clauses:
    """A query that has the columns of `clips` in reach, in the parts that the explorer changes."""

    head: str
    conditions: tuple[str, ...] = ()
    order: str = ""
    is_joined: bool = False  # other tables may then have columns of the same names

    def __str__(self) -> str:
        lines = [self.head]
        if self.conditions:
            lines.append("where " + "\n  and ".join(self.conditions))
        if self.order:
            lines.append(f"order by {self.order}")
        return "\n".join(lines)

    def name(self, column: str) -> str:
        """How this query refers to a column of `clips`."""
        return f"clips.{sql_name(column)}" if self.is_joined else sql_name(column)

    def conditions_on(self, column: str) -> tuple[str, ...]:
        return tuple(text for text in self.conditions if names_in(text) == {column.lower()})

    def with_condition(self, column: str, condition: str | None) -> Self:
        """In place of the conditions that concern this column alone."""
        old = self.conditions_on(column)
        at = self.conditions.index(old[0]) if old else len(self.conditions)
        kept = [text for text in self.conditions if text not in old]
        if condition:
            kept.insert(at, condition)
        return replace(self, conditions=tuple(kept))


def clauses_of(sql: str) -> Clauses | None:
    """None unless it is a plain SELECT from `clips`, alone or joined."""
    text, tokens = sql.encode(), _tokens(sql)
    end = next((token.start for token in tokens if token.word == ";"), len(text))
    top = [token for token in tokens if token.depth == 0 and token.start < end]
    words = [token.word for token in top]
    order = words.index("order") if "order" in words else len(top)
    where = words.index("where") if "where" in words else order
    head = ["", *words[:where], ""]
    if _CLOSING_WORDS & set(words) or not _reads_clips(head):
        return None
    starts = [*(token.start for token in top), end]

    def between(first: int, stop: int) -> str:
        return text[starts[first] : starts[stop]].decode().strip() if first < stop else ""

    conditions = [between(*pair) for pair in _conjuncts(words, where + 1, order)]
    if "or" in words[where:order]:
        either = between(where + 1, order)
        conditions = [f"({either}\n)" if "--" in either else f"({either})"]
    after_from = head[head.index("from") + 1 :]
    is_alone = after_from[:2] in (["clips", ""], ["clips", "select"])
    terms = between(order + 2, len(top))
    return Clauses(text[: starts[where]].decode().strip(), tuple(conditions), terms, not is_alone)


def joined_to_clips(sql: str, keys: Sequence[str], others: Sequence[str]) -> Clauses:
    """Any query as a table beside `clips`. It names items by `keys`, and has `others` besides."""
    tokens = _tokens(sql)
    end = next((token.start for token in tokens if token.word == ";"), None)
    inner, order = f"(\n{sql.encode()[:end].decode().strip()}\n)", ""
    columns = ["items.*"]
    if "sample_id" not in keys:
        columns = ["clips.sample_id", *(f"items.{sql_name(name)}" for name in others)]
    if any(token.word == "order" and token.depth == 0 for token in tokens):
        inner, order = f"(select *, row_number() over () as _rank from {inner})", "_rank"
    head = f"select {', '.join(columns)} from {inner} as items join clips using ({', '.join(keys)})"
    return Clauses(head, order=order, is_joined=True)


def sql_name(name: str) -> str:
    """Quoted only where it must be, since people read this SQL."""
    is_word = re.fullmatch("[a-z_][a-z0-9_]*", name)
    return name if is_word and duckdb.tokenize(name)[0][1].name == "identifier" else quote(name)


def names_in(expression: str) -> set[str]:
    """The columns that it mentions, in lower case."""
    tokens = _tokens(expression)
    following = [*(token.word for token in tokens[1:]), ""]
    return {
        token.word[1:-1].replace('""', '"') if token.word.startswith('"') else token.word
        for token, after in zip(tokens, following, strict=False)
        if token.is_name and after != "(" and (token.word, after) != ("clips", ".")
    }


def _reads_clips(head: list[str]) -> bool:
    if "from" not in head or "distinct" in head or ("with" in head and head[2] == "clips"):
        return False
    return any(
        word == "clips"
        and head[at - 1] in ("from", "join", ",")
        and head[at - 2] not in ("semi", "anti")
        and head[at + 1] in _AFTER_A_TABLE
        for at, word in enumerate(head)
    )


def _conjuncts(words: Sequence[str], first: int, stop: int) -> list[tuple[int, int]]:
    """Where each of the terms that AND joins begins and ends."""
    bounds, is_in_between = [], False
    for at in range(first, stop):
        if words[at] == "and" and not is_in_between:
            bounds.append((first, at))
            first = at + 1
        elif words[at] in ("and", "between"):
            is_in_between = words[at] == "between"
    return [*bounds, (first, stop)] if first < stop else bounds


def _tokens(sql: str) -> list[_Token]:
    text, found = sql.encode(), duckdb.tokenize(sql)
    stops = [*(start for start, _ in found[1:]), len(text)]
    tokens, depth = [], 0
    for (start, kind), stop in zip(found, stops, strict=False):
        word = text[start:stop].decode().strip().lower()
        if word in (")", "]", "}", "end"):
            depth -= 1
        if kind.name != "comment":
            tokens.append(_Token(word, kind.name == "identifier", start, depth))
        if word in ("(", "[", "{", "case"):
            depth += 1
    return tokens
