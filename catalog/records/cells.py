"""The types of CSV columns, decided from every cell of every file."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.records.table import Block, block_of_table, join_blocks
from cliplake.catalog.records.values import EXACT_FLOAT, UnfitError, to_array
from cliplake.errors import SourceError

# In columns so named, 1.10 and 1e5 are labels.
_LABEL = re.compile(
    r"(^|_)(u?u?id|key|name|path|file|dir|folder|version|family|traj|trajectory|episode|clip"
    r"|sample|scene|split|hash|sha256|digest|commit)$"
)
_BLANKS = pa.array(["na", "n/a", "#n/a", "null", "none", "<na>", "\\n", "-"])
_INTEGER = r"0|-?[1-9]\d*"
_POINT = r"[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?|nan|inf|infinity)"
_COMMA = _POINT.replace(r"\.", ",")
_GROUPED = r"-?[1-9]\d?\d?{0}\d\d\d"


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
        if _all(values, _COMMA) and not _all(values, _INTEGER):
            return "," if ";" in delimiters or not _could_be_grouped(values, ",") else None
    return None


def _could_be_grouped(cells: pa.Array, mark: str) -> bool:
    return _all(cells, f"{_INTEGER}|{_GROUPED.format(re.escape(mark))}")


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
    distinct = pc.unique(cells.slice(0, 200)).drop_null()
    could_be_typed = r"[-+.,\d].*|[\[{].*|true|false|nan|inf|infinity"
    if not _all(pc.utf8_lower(distinct).filter(_is_value(distinct)), could_be_typed):
        return cells
    distinct = pc.unique(cells).drop_null()
    if not len(distinct):
        return pa.nulls(len(cells))
    if not is_label:
        distinct = distinct.filter(_is_value(distinct))
    lower = pc.utf8_lower(distinct)

    def ambiguous(mark: str) -> SourceError:
        value = distinct.filter(pc.match_substring(distinct, mark))[0]
        return SourceError(
            f"{locate(pc.index(cells, value).as_py())}: {value.as_py()!r} in column {name!r} "
            "may have a decimal mark or a thousands separator; save the file with decimal "
            "points and no separators"
        )

    if not len(distinct):
        return cells
    if _all(lower, _INTEGER) and _all(lower, ".{1,100}"):
        values = to_array(list(map(int, distinct.to_pylist())), name, notes)
    elif is_label:
        return cells
    elif _all(lower, "true|false"):
        values = pc.equal(lower, "true")
    elif _all(lower, _POINT):
        if decimal_mark == "," and _could_be_grouped(lower, "."):
            raise ambiguous(".")
        values = _floats(lower)
    elif _all(lower, _COMMA):
        if decimal_mark != "," and _could_be_grouped(lower, ","):
            raise ambiguous(",")
        values = _floats(pc.replace_substring(lower, ",", "."))
    elif _all(lower, rf"{_POINT}|-?[1-9]\d?\d?(,\d\d\d)+(\.\d+)?"):
        values = _floats(pc.replace_substring(lower, ",", ""))
    elif _all(lower, rf"{_COMMA}|-?[1-9]\d?\d?(\.\d\d\d)+(,\d+)?"):
        values = _floats(pc.replace_substring(pc.replace_substring(lower, ".", ""), ",", "."))
    elif _all(lower, r"(?s)\[.*\]|\{.*\}"):
        values = _nested(distinct.to_pylist(), name, notes)
    else:
        return cells
    return cells if values is None else values.take(pc.index_in(cells, distinct))


def _is_value(cells: pa.Array) -> pa.Array:
    return pc.invert(pc.is_in(pc.utf8_lower(cells), _BLANKS))


def _all(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py())


def _floats(cells: pa.Array) -> pa.Array | None:
    """None where a float would round an integer, or overflow."""
    values = pc.utf8_ltrim(cells, "+").cast(pa.float64())
    large = cells.filter(pc.greater_equal(pc.abs(values), float(EXACT_FLOAT))).to_pylist()
    if any(
        text.lstrip("+-").isdigit() or ("inf" not in text and abs(float(text)) == float("inf"))
        for text in large
    ):
        return None
    return values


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
