"""Building a clip's record as a Python dict, from the small files that describe it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import pyarrow as pa

from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records.json_files import read_json
from cliplake.catalog.sources.records.table import Records
from cliplake.catalog.sqltext import free_name
from cliplake.errors import SourceError

T = TypeVar("T")
Row = dict[str, Any]


def read_object(files: Files, path: str, required: object = Row) -> Row:
    """A JSON object, whole, once it is known to fit the type `required`."""
    document: Row = read_json(files, path)
    require(document, required, files.describe(path))
    return document


def require(value: object, required: object, where: str) -> None:
    try:
        msgspec.convert(value, required)
    except msgspec.ValidationError as error:
        raise SourceError(f"{where}: {error}; correct it, or restore the original file") from error


def as_number(value: object, kind: type[T]) -> T | None:
    """A field that may be written as 3, 3.0 or "3"; None where it is no such number."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return None


def as_object(value: object) -> Row:
    """A part of a document that only describes a dataset; empty where it is not an object."""
    return value if isinstance(value, dict) else {}


def set_apart(fields: Mapping[str, T], ours: Collection[str]) -> dict[str, T]:
    """The fields of a source's JSON, renamed where the layout has a column of that name."""
    return {f"source_{name}" if name in ours else name: value for name, value in fields.items()}


def merged(own: Row, *others: Mapping[str, Any]) -> Row:
    """All the fields. One whose name is taken by another value becomes `source_<name>`."""
    row = dict(own)
    for other in others:
        for name, value in other.items():
            if name not in row:
                row[name] = value
            elif row[name] != value:
                row[free_name(name, row)] = value
    return row


def with_event_fields(records: Records, example: Row) -> Records:
    """Where nothing happened in any clip, `events` still has the columns of `example`."""
    table = records.table
    if "event_rows" not in table.column_names or "struct" in str(table["event_rows"].type):
        return records
    no_events = pa.nulls(len(table), pa.array([[example]]).type)
    place = table.column_names.index("event_rows")
    return replace(records, table=table.set_column(place, "event_rows", no_events))


def finished(records: Records, *, hidden: Iterable[str], notes: Iterable[str] = ()) -> Records:
    """With the layout's notes, and those of its columns that only the recipe needs."""
    present = tuple(name for name in hidden if name in records.table.column_names)
    return replace(records, hidden=present, notes=(*notes, *records.notes))
