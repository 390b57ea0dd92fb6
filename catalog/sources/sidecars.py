"""Reading the small files that describe a clip into its record."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cliplake.catalog.containers import Container
from cliplake.catalog.files import Files
from cliplake.catalog.mapping import free_name
from cliplake.catalog.recipe import Recipe
from cliplake.catalog.records import Records, read_json
from cliplake.errors import SourceError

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


def read_array(container: Container, key: str = "") -> NDArray[Any]:
    blocks = list(container.read(key))
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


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


def chosen_names(files: Files, recipe: Recipe) -> list[str]:
    """The files that the recipe's `files` match; without any, all of them."""
    return [name for pattern in recipe.clips.files or ["**"] for name in files.glob(pattern)]


def has_manifest(files: Files) -> bool:
    return any(name.endswith((".jsonl", ".csv", ".parquet")) for name in files.names())


def folder_name(files: Files, folder: str) -> str:
    """A folder's path, or for the source's top folder, its own name."""
    return folder or PurePosixPath(files.location).name


def with_event_fields(records: Records, example: Row) -> Records:
    """Where nothing happened in any clip, `events` still has the columns of `example`."""
    table = records.table
    if "event_rows" not in table.column_names or "struct" in str(table["event_rows"].type):
        return records
    no_events = pa.nulls(len(table), pa.array([[example]]).type)
    place = table.column_names.index("event_rows")
    return replace(records, table=table.set_column(place, "event_rows", no_events))


def finished(records: Records, *, hidden: Iterable[str], notes: Iterable[str] = ()) -> Records:
    return replace(records, hidden=tuple(hidden), notes=(*notes, *records.notes))
