"""The small files beside clips, as Python values: JSON, tables and text."""

import math
import re
from collections.abc import Iterator
from typing import Any

from cliplake.catalog.sources.files import Files, limits
from cliplake.catalog.sources.records.json_files import SeveralDocumentsError, read_json
from cliplake.catalog.sources.records.reading import format_by_name, read_records
from cliplake.catalog.sources.records.table import Row
from cliplake.catalog.sources.records.text import open_text
from cliplake.errors import SourceError

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".txt")
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_FRACTION = re.compile(r"-?\d+[.,]\d+")
_BLANK = re.compile(r"|na|#?n/a|null|none|#\w+[/0]*[!?]", re.IGNORECASE)  # or a formula's error
_NUMBER = re.compile(r"[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)


def is_document(path: str) -> bool:
    return path.lower().endswith(SUFFIXES) and ".zarr/" not in path


def read_document(files: Files, path: str, *, as_arrays: bool = False) -> Any:
    """A table gives a list of records, bare numbers a list of rows, and other text a string.

    `as_arrays` refuses a stray word among a column's numbers, which would make them all text.
    """
    kind = format_by_name(path)
    if kind == "json":
        try:
            return read_json(files, path)
        except SeveralDocumentsError:
            pass  # JSON Lines under the other suffix
    elif kind in ("csv", None):
        with open_text(files, path) as file:
            lines = file.read(limits.MAX_JSON_BYTES + 1)
        remedy = "save the arrays as NPZ"
        limits.check_limit(files.describe(path), "bytes", len(lines), limits.MAX_JSON_BYTES, remedy)
        if (numbers := _numbers(lines.splitlines(), files.describe(path))) is not None:
            return numbers
        if kind is None:
            return "\n".join(lines.splitlines()).strip()
    found = read_records(files, [path])
    if kind != "csv":
        return found.table.to_pylist()
    if number := next(
        (name for name in found.table.column_names if _FRACTION.fullmatch(name)), None
    ):
        raise SourceError(
            f"{files.describe(path)}: {number!r} is no column name, and not every cell is a "
            "number; add a header row, or correct the cells"
        )
    if as_arrays and found.notes:
        raise SourceError(f"{found.notes[0]}; correct it, or leave the cell empty")
    return found.table.to_pylist()


def _numbers(lines: list[str], where: str) -> Any:
    """Rows of numbers with no header, as `np.savetxt` writes them; None for anything else."""
    rows: list[list[float]] = []
    for number, line in enumerate(lines, 1):
        # Between semicolons or tabs, a comma is a decimal mark.
        mark = next((mark for mark in ";\t," if mark in line), None)
        cells = [cell.strip(' "').replace(",", ".") for cell in line.split(mark)]
        is_comment = line.startswith("#") and not _BLANK.fullmatch(cells[0])
        if is_comment or not any(cells):
            continue
        cells = ["nan" if _BLANK.fullmatch(one) else one.replace("\u2212", "-") for one in cells]
        if not all(map(_NUMBER.fullmatch, cells)):
            return None
        if rows and len(cells) != len(rows[0]):
            raise SourceError(
                f"{where}:{number}: {len(cells)} numbers, but the first row has {len(rows[0])}; "
                "give each row every column"
            )
        rows.append([int(cell) if _WHOLE.fullmatch(cell) else float(cell) for cell in cells])
    filled = [at for row in rows for at, cell in enumerate(row) if not math.isnan(cell)]
    if not filled:
        return None
    if all(line.endswith((",", ";", "\t")) for line in lines if line):
        width = max(filled) + 1
        rows = [row[:width] for row in rows]
    # pandas heads the columns of a bare array 0, 1, 2, and may put its index before them.
    start = int(math.isnan(rows[0][0]) and [row[0] for row in rows[1:3]] == [0, 1])
    counts_columns = repr(rows[0][start:]) == repr(list(range(len(rows[0]) - start)))
    if counts_columns and len(rows) > 1 and (start or all(type(c) is float for c in rows[1])):
        rows = [row[start:] for row in rows[1:]]
    values = [row[0] if len(row) == 1 else row for row in rows]
    return values[0] if len(values) == 1 else values


def under(document: Any, key: str | None) -> Any:
    """The value of a key, with dots for nested ones; None where there is none."""
    if not key:
        return document
    for step in [key] if isinstance(document, dict) and key in document else key.split("."):
        document = document.get(step) if isinstance(document, dict) else None
    return document


def records_in(document: Any, key: str | None = None) -> list[Row]:
    """The records under `key`, or of the whole document. None are there in any other form than:

    a list; an object of equally long lists, a list a field; or an object of records or values by
    their names, which become the field `key`. A bare value is the field `value`.
    """
    document = under(document, key)
    if isinstance(document, str):
        lines = (re.split(r"\s*[,;:|]\s*|\s+", line, maxsplit=1) for line in document.splitlines())
        return [dict(zip(("key", "value"), cells, strict=False)) for cells in lines if cells[0]]
    if isinstance(document, list):
        return list(map(_as_record, document))
    if not isinstance(document, dict):
        return []
    if is_columns(document):
        return [
            dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)
        ]
    return [_as_record(value) | {"key": name} for name, value in document.items()]


def is_columns(document: Row) -> bool:
    """Whether an object has a list for each field, one of them of file names."""
    values = list(document.values())
    if not all(
        isinstance(value, list) and value and not isinstance(value[0], dict) for value in values
    ):
        return False
    are_files = [bool(re.search(r"\.[a-z]\w{1,3}$", str(value[0]))) for value in values]
    return len(set(map(len, values))) == 1 and any(are_files) and not all(are_files)


def _as_record(value: Any) -> Row:
    return value if isinstance(value, dict) else {"value": value}


def lists_in(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """The outermost lists of a document, each with the keys that lead to it."""
    if isinstance(value, list):
        yield keys, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from lists_in(inner, (*keys, key))
