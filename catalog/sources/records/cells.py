"""The types of CSV columns, decided from every cell of every file."""

import ast
import json
import math
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.sources.records.table import Block, block_of_table, join_blocks
from cliplake.catalog.sources.records.values import EXACT_FLOAT, UnfitError, to_array
from cliplake.errors import SourceError

# In columns so named, 1.10 and 1e5 are labels.
_LABEL = re.compile(
    r"(^|_)(u?u?id|key|name|path|file|dir|folder|version|family|traj|trajectory|episode|clip"
    r"|sample|scene|split|hash|sha256|digest|commit)$"
)
_BLANKS = ("na", "n/a", "#n/a", "null", "none", "<na>", "\\n", "-")
_INTEGER = r"0|-?[1-9]\d*"
_POINT = r"[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?|nan|inf|infinity)"
_COMMA = _POINT.replace(r"\.", ",")
_GROUPED_POINT = rf"{_POINT}|-?[1-9]\d?\d?(,\d\d\d)+(\.\d+)?"
_GROUPED_COMMA = rf"{_COMMA}|-?[1-9]\d?\d?(\.\d\d\d)+(,\d+)?"
_COULD_BE_TYPED = r"^([-+.,\d\[{\x{2212}]|(true|false|nan|inf|infinity)$)"


@dataclass(frozen=True)
class Sheet:
    cells: pa.Table  # text, null where empty
    locate: Callable[[int], str]
    delimiter: str


def type_sheets(sheets: Sequence[Sheet], labels: Collection[str]) -> list[Block]:
    """A block for each sheet. Columns named in `labels` stay text unless plain integers."""
    whole = join_blocks([block_of_table(_renamed(s.cells, sheets[0]), s.locate) for s in sheets])
    labels = {name.lower() for name in labels}
    mark = _decimal_mark(whole.table, {sheet.delimiter for sheet in sheets})
    notes, columns = list(whole.notes), {}
    for name, cells in zip(whole.table.column_names, whole.table.columns, strict=True):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()
        is_label = name.lower() in labels or bool(_LABEL.search(words))
        columns[name] = _typed(cells, name, is_label, mark, whole.locate, notes)
    table, blocks, start = pa.table(columns), [], 0
    for sheet in sheets:
        block = block_of_table(table.slice(start, len(sheet.cells)), sheet.locate)
        blocks.append(replace(block, notes=tuple(notes)))
        start += block.size
    return blocks


def _decimal_mark(cells: pa.Table, delimiters: set[str]) -> str | None:
    """A comma where some column of a semicolon or tab file shows one."""
    for column in cells.slice(0, 1000).columns if delimiters != {","} else ():
        values = pc.unique(column).drop_null()
        values = _without_typography(values.filter(_is_value(values)))
        if _all(values, _GROUPED_COMMA) and pc.any(pc.match_substring(values, ",")).as_py():
            return "," if ";" in delimiters or not _could_be_grouped(values, ",") else None
    return None


def _could_be_grouped(cells: pa.Array, mark: str) -> bool:
    return _all(cells, rf"{_INTEGER}|-?[1-9]\d?\d?[{mark}]\d\d\d")


def _renamed(cells: pa.Table, first: Sheet) -> pa.Table:
    """With the first file's spelling of each header."""
    spelling = {name.lower(): name for name in first.cells.column_names}
    names = [spelling.get(name.lower(), name) for name in cells.column_names]
    return cells.rename_columns(names) if len(set(names)) == len(names) else cells


def _typed(
    cells: pa.ChunkedArray,
    name: str,
    is_label: bool,
    decimal_mark: str | None,
    locate: Callable[[int], str],
    notes: list[str],
) -> pa.Array:
    head = cells.slice(0, 200).drop_null()
    could_be_typed = pc.match_substring_regex(head, _COULD_BE_TYPED, ignore_case=True)
    if not pc.any(could_be_typed).as_py() and pc.any(_is_value(head)).as_py():
        return cells
    distinct = pc.unique(cells).drop_null()
    if not len(distinct):
        return pa.nulls(len(cells))
    if not is_label:
        distinct = distinct.filter(_is_value(distinct))
    if not len(distinct):
        return cells
    lower = pc.utf8_lower(distinct)
    if not is_label:
        lower = _without_typography(lower)

    def first(mask: pa.Array) -> str:
        value = distinct.filter(mask)[0]
        return f"{locate(pc.index(cells, value).as_py())}: {value.as_py()!r} in column {name!r}"

    mark = "." if decimal_mark == "," else ","
    if _all(lower, r"0|-?[1-9]\d{0,99}"):
        values = to_array(list(map(int, lower.to_pylist())), name, notes)
    elif is_label:
        return cells
    elif _all(lower, "true|false"):
        values = pc.equal(lower, "true")
    elif _could_be_grouped(lower, mark) and not _all(lower, _INTEGER):
        raise SourceError(
            f"{first(pc.match_substring(lower, mark))} may have a decimal mark or a thousands "
            "separator; save the file with decimal points and no separators"
        )
    elif _all(lower, _POINT):
        values = _floats(lower)
    elif _all(lower, _COMMA):
        values = _floats(pc.replace_substring(lower, ",", "."))
    elif _all(lower, _GROUPED_POINT):
        values = _floats(pc.replace_substring(lower, ",", ""))
    elif _all(lower, _GROUPED_COMMA):
        values = _floats(pc.replace_substring(pc.replace_substring(lower, ".", ""), ",", "."))
    elif _all(lower, r"(?s)\[.*\]|\{.*\}"):
        values = _nested(distinct.to_pylist(), name, notes)
    else:
        is_number = pc.match_substring_regex(lower, f"^({_POINT}|{_COMMA})$")
        if 0.5 < pc.mean(is_number).as_py() < 1:
            notes.append(f"{first(pc.invert(is_number))} is no number, so the column is text")
        return cells
    return cells if values is None else values.take(pc.index_in(cells, distinct))


def _without_typography(cells: pa.Array) -> pa.Array:
    """With plain minus signs, and without the spaces that group thousands."""
    cells = pc.replace_substring(cells, "\u2212", "-")
    spaces = r"[ \x{a0}\x{202f}]"
    is_grouped = pc.match_substring_regex(cells, rf"^-?[1-9]\d?\d?({spaces}\d\d\d)+([.,]\d+)?$")
    return pc.if_else(is_grouped, pc.replace_substring_regex(cells, spaces, ""), cells)


def _is_value(cells: pa.Array) -> pa.Array:
    return pc.invert(pc.is_in(pc.utf8_lower(cells), pa.array(_BLANKS)))


def _all(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py())


def _floats(cells: pa.Array) -> pa.Array | None:
    """None where a float would round an integer, or overflow."""
    values = pc.utf8_ltrim(cells, "+").cast(pa.float64())
    large = cells.filter(pc.greater_equal(pc.abs(values), float(EXACT_FLOAT))).to_pylist()
    overflows = any("inf" not in text and math.isinf(float(text)) for text in large)
    return None if overflows or any(text.lstrip("+-").isdigit() for text in large) else values


def _nested(cells: list[str], name: str, notes: list[str]) -> pa.Array | None:
    """Lists and objects, as JSON or as pandas prints them."""

    def parse(text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            return json.loads(json.dumps(ast.literal_eval(text)))

    # Python would join the items of NumPy's ['a' 'b'] into one.
    if any(re.search(r"'\s+'", text) for text in cells):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return to_array(list(map(parse, cells)), name, notes)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, UnfitError):
        return None
