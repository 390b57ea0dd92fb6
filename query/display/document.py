"""A short description that prints as plain text or as HTML. Every value in it is text."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from typing import NamedTuple

_MOST_CELL_CHARACTERS = 48
_MOST_LINE_CHARACTERS = 600
_MOST_GRID_ROWS = 40


class Balance(NamedTuple):
    name: str
    shares: Sequence[tuple[object, int]]  # the commonest values, and how often each occurs
    total: int
    other_values: int

    def text(self) -> str:
        parts = [f"{plain(label, 36)} ({number:,})" for label, number in self.shares]
        return ", ".join([*parts, f"{self.other_values:,} more"] if self.other_values else parts)

    def html(self) -> str:
        bar = "".join(
            f'<i style="width:{100 * number / self.total:.1f}%"></i>' for _, number in self.shares
        )
        return f'<span class="bar">{bar}</span>{escape(self.text())}'


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    total: int  # `rows` may be only the first

    def cells(self) -> list[list[str]]:
        rows = [self.header, *self.rows[:_MOST_GRID_ROWS]]
        return [[plain(cell, _MOST_CELL_CHARACTERS) for cell in row] for row in rows]

    def footer(self) -> str:
        hidden = self.total - min(len(self.rows), _MOST_GRID_ROWS)
        return f"… {hidden:,} more" if hidden else ""


@dataclass(frozen=True)
class Summary:
    kind: str
    headline: str
    facts: Sequence[tuple[str, str]] = ()
    balances: Sequence[Balance] = ()
    grid: Grid | None = None
    notes: Sequence[str] = ()

    def text(self) -> str:
        lines = [f"{self.kind}: {plain(self.headline)}"]
        pairs = [(name, plain(value)) for name, value in self.facts]
        pairs += [(plain(b.name, _MOST_CELL_CHARACTERS), b.text()) for b in self.balances]
        lines += _aligned(pairs)
        if self.grid and self.grid.rows:
            lines += ["", *_aligned(self.grid.cells()), *_aligned([[self.grid.footer()]])]
        lines += [f"  note: {plain(note)}" for note in self.notes]
        return "\n".join(lines).rstrip()

    def html(self) -> str:
        pairs = [(name, escape(plain(value))) for name, value in self.facts]
        pairs += [(escape(plain(b.name, _MOST_CELL_CHARACTERS)), b.html()) for b in self.balances]
        terms = "".join(f"<dt>{name}</dt><dd>{value}</dd>" for name, value in pairs)
        body = f"<p><b>{self.kind}</b> {escape(plain(self.headline))}</p><dl>{terms}</dl>"
        if self.grid and self.grid.rows:
            header, *rows = self.grid.cells()
            table = _html_row("th", header) + "".join(_html_row("td", row) for row in rows)
            body += f'<table>{table}</table><p class="dim">{escape(self.grid.footer())}</p>'
        body += "".join(f'<p class="note">{escape(plain(note))}</p>' for note in self.notes)
        return styled(body)


def styled(body: str) -> str:
    """The ignore classes keep a notebook's MathJax from typesetting text between dollar signs."""
    classes = "cliplake tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{asset("style.css")}</style>{body}</div>'


def asset(name: str) -> str:
    return files("cliplake.query.display").joinpath(name).read_text(encoding="utf-8")


def plain(value: object, most: int = _MOST_LINE_CHARACTERS) -> str:
    """One bounded line, in which control characters are spelled out and so steer no terminal."""
    text = "null" if value is None else str(value)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"
    return "".join(
        repr(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )


def value_text(value: object, most: int) -> str:
    """A value as people read it: six digits of a float, and lists and structs without quotes."""
    if isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, float):
        value = f"{value:.6g}"
    elif isinstance(value, list):
        value = f"[{', '.join(value_text(part, most) for part in value[:most])}]"
    elif isinstance(value, dict):
        value = f"{{{', '.join(f'{key}: {value_text(v, most)}' for key, v in value.items())}}}"
    return plain(value, most)


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows]


def _html_row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
