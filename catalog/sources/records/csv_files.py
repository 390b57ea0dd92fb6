"""Delimited text as spreadsheets and scripts save it, read as cells of text."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records.cells import Sheet
from cliplake.catalog.sources.records.json_files import at_lines
from cliplake.catalog.sources.records.text import MAX_LINE_BYTES, open_text, too_long
from cliplake.catalog.sources.records.values import MAX_FIELDS
from cliplake.errors import SourceError

_DELIMITERS = "\t;,|"
_FILE = re.compile(r".+\.(np[yz]|mp4|h5|png|jpg)", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_UNIT = (
    r"([kmcu\u00b5]?([smgnjwva]|hz|pa|rad)|n[sm]|deg|px|min|h|k|rpm|%|\u00b0[cf]?"
    r"|((kilo|centi|milli)?(sec|second|meter|metre|gram)|degree|radian|pixel|frame|step)s?)"
    r"(\^?-?[\d\u00b2\u00b3])?"
)
_UNITS = re.compile(rf"(?!n/a)(1/)?{_UNIT}([*/. \u00b7]{_UNIT})*", re.IGNORECASE)
_LEADING_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d")
_HEAD_LINES = 60
_BATCH_ROWS = 2000


def read_sheet(files: Files, path: str, *, max_rows: int | None = None) -> Sheet:
    where = files.describe(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    with open_text(files, path) as file:
        lines = _lines(file, where)
        head = list(islice(lines, _HEAD_LINES))
        delimiter, skipped = _find_header(head)
        rows = _rows(chain(head[skipped:], lines), delimiter, where, skipped)
        line, header = next(rows, (1, []))
        names = _names(header, f"{where}:{line}")
        numbers, batches = array("q"), []
        body = islice(rows, max_rows)
        while batch := list(islice(body, _BATCH_ROWS)):
            cells = []
            for line, row in batch:
                if row != header:  # files joined end to end repeat it
                    numbers.append(line)
                    fits = len(row) == len(names)
                    cells.append(row if fits else _fitted(row, len(names), f"{where}:{line}"))
            if cells:
                batches.append([_cells(column) for column in zip(*cells, strict=True)])
    columns = {}
    for at, name in enumerate(names):
        column = pa.chunked_array([batch[at] for batch in batches], pa.string())
        if name or column.null_count < len(column):
            columns[name or f"column_{at + 1}"] = column
    table = _without_total(pa.table(columns))
    first = int(_starts_with_units(table))
    return Sheet(table[first:], at_lines(where, numbers[first:]), delimiter)


def _starts_with_units(cells: pa.Table) -> bool:
    """Whether the first row holds only dashes, or units such as `m/s` that stand above numbers."""
    if len(cells) < 2:
        return False
    first, second = (list(row.values()) for row in cells[:2].to_pylist())
    filled = [at for at, cell in enumerate(first) if (cell or "").strip("[]()-\u2013")]
    if not filled:  # a dash stands for no unit
        return True
    are_units = all(_UNITS.fullmatch(first[at].strip("[]()")) for at in filled)
    below = [second[at] for at in filled if second[at]]
    return are_units and bool(below) and all(map(_LEADING_NUMBER.match, below))


def _without_total(cells: pa.Table) -> pa.Table:
    """A spreadsheet's last row may sum the others: the word `Total`, and otherwise numbers."""
    last = [cell for row in cells[-1:].to_pylist() for cell in row.values()]
    texts = [cell.lower() for cell in last if cell and not _NUMBER.fullmatch(cell)]
    return cells[:-1] if texts in (["total"], ["sum"]) and None in last else cells


def _lines(file: TextIO, where: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), ""), 1):
        if len(line) > MAX_LINE_BYTES:
            raise too_long(f"{where}:{number}")
        yield line


def _rows(
    lines: Iterable[str], delimiter: str, where: str, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise SourceError(
            f"{where}:{line}: malformed CSV ({error}); close the quote, or double a quote "
            "that is part of a cell"
        ) from error


def _find_header(head: list[str]) -> tuple[str, int]:
    """The delimiter, and how many lines of title or comment stand above the header."""
    best, found = 0.0, (",", 0)
    for delimiter in _DELIMITERS:
        reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
        rows: list[tuple[int, list[str], list[int]]] = []
        line = 0
        for row in reader:
            filled = [at for at, cell in enumerate(row, 1) if cell.strip()]
            if filled and not (row[0].startswith(("# ", "sep=")) and not rows):
                rows.append((line, row, filled))
            line = reader.line_num
        if not rows:
            continue
        # A title fills few cells, even where a spreadsheet pads it with delimiters.
        width = Counter(filled[-1] for _, _, filled in reversed(rows)).most_common(1)[0][0]
        for at, (line, row, filled) in enumerate(rows):
            if filled[-1] >= width and 2 * len(filled) >= width and len(filled) > 1:
                even = sum(len(other) == len(row) for _, other, _ in rows[at:]) / len(rows)
                is_data = any(_NUMBER.fullmatch(cell) or _FILE.fullmatch(cell) for cell in row)
                if even > best:  # a header that is short of a name is still the header
                    best, found = even, (delimiter, rows[at - 1][0] if is_data and at else line)
                break
    return found


def _names(header: list[str], where: str) -> list[str]:
    names = [name.strip() for name in header]
    if file := next((name for name in names if _FILE.fullmatch(name) and "/" in name), None):
        raise SourceError(f"{where}: {file!r} is no column name; add a header row above it")
    if len(names) > MAX_FIELDS:
        raise SourceError(f"{where}: more than {MAX_FIELDS:,} columns; keep arrays in NPZ files")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise SourceError(f"{where}: two columns are headed {repeated[0]!r}; rename one")
    return names


def _fitted(row: list[str], width: int, where: str) -> list[str]:
    if len(row) < width or "".join(row[width:]).strip():
        raise SourceError(
            f"{where}: {len(row)} cells under a header of {width}; give each row every column, "
            "quote cells that hold the delimiter, and remove notes below the table"
        )
    return row[:width]


def _cells(column: tuple[str, ...]) -> pa.Array:
    cells = pc.utf8_trim_whitespace(pa.array(column, pa.string()))
    return pc.if_else(pc.equal(cells, ""), None, cells)
