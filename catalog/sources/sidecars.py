"""A recipe's `sidecars`: JSON, text and tables whose values join the clips' records."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.recipe import EVERY_KEY, Recipe, Sidecar
from cliplake.catalog.sources.arrays.json import arrays_of
from cliplake.catalog.sources.arrays.sequence import read_documents
from cliplake.catalog.sources.expressions import texts_of
from cliplake.catalog.sources.file_names import ClipFinder, slashed
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.records import Records, from_rows
from cliplake.catalog.sources.records.documents import read_document, records_in, under
from cliplake.catalog.sources.records.rows import Row, merged
from cliplake.catalog.sqltext import free_name
from cliplake.errors import RecipeError, SourceError
from cliplake.messages import first_few
from cliplake.storage.stores.overlap import side_by_side

# What a clip's own file says of these is better than what its folder or its video suggests.
_OVERRIDING = {"split": pa.string(), "fps": pa.float64()}
_REQUESTS_AT_ONCE = 16


def group_field(name: str) -> str:
    """The field that tells a stream which of a shared file's records are the clip's."""
    return f"{name}_group"


def with_sidecars(files: Files, found: Records, recipe: Recipe) -> Records:
    if not (recipe.sidecars and len(found.table)):
        return found
    rows: list[Row] = [{} for _ in range(len(found.table))]
    notes: list[str] = []
    for name, sidecar in recipe.sidecars.items():
        paths = [
            slashed(path or "") for path in texts_of(found.table, f"sidecars.{name}", sidecar.path)
        ]
        taken = {one.key or "" for one in recipe.streams.values() if one.path == sidecar.path}
        if sidecar.by:
            fields = _shared(files, name, sidecar, taken, paths, _names(found, recipe), notes)
        else:
            fields = _own(files, name, sidecar, taken, paths, notes)
        if sidecar.index and not sidecar.by:
            numbers = texts_of(found.table, f"sidecars.{name}", sidecar.index)
            fields = [_numbered(*one, name, sidecar) for one in zip(fields, numbers, strict=True)]
        rows = [merged(row, more) for row, more in zip(rows, fields, strict=True)]
    if not any(rows):
        return replace(found, notes=(*found.notes, *notes))
    typed, table = from_rows(rows, [found.locate(at) for at in range(len(rows))]), found.table
    for name, column in zip(typed.table.column_names, typed.table.columns, strict=True):
        if name in _OVERRIDING and name in table.column_names and not getattr(recipe.clips, name):
            with suppress(pa.ArrowException):
                both = [one.cast(_OVERRIDING[name]) for one in (column, table[name])]
                table = table.set_column(table.column_names.index(name), name, pc.coalesce(*both))
                continue
        table = table.append_column(free_name(name, table.column_names), column)
    hidden = (*found.hidden, *map(group_field, recipe.sidecars))
    return replace(found, table=table, hidden=hidden, notes=(*found.notes, *typed.notes, *notes))


def _own(
    files: Files, name: str, sidecar: Sidecar, taken: set[str], paths: list[str], notes: list[str]
) -> list[Row]:
    def read(path: str) -> Row | None:
        if not (files.stat(path) or ("*" in path and files.glob(path))):
            return None
        value = under(read_documents(files, path), sidecar.records)
        if sidecar.index:
            return {name: value}
        return _fields(value, name, sidecar, taken, files.describe(path))

    named = list(dict.fromkeys(filter(None, paths)))
    threads = _REQUESTS_AT_ONCE if files.remote else 1
    held = dict(zip(named, side_by_side(read, named, threads), strict=True))
    if absent := [path for path in named if held[path] is None]:
        notes.append(
            f"The fields of {name} are NULL where its file is absent: {first_few(absent)}."
        )
    return [held.get(path) or {} for path in paths]


def _numbered(fields: Row, number: str | None, name: str, sidecar: Sidecar) -> Row:
    """One clip's item of the list that `fields` has under the sidecar's name."""
    if not fields or number is None:
        return {}
    items = fields[name]
    if not (isinstance(items, list) and number.isdecimal() and int(number) < len(items)):
        raise RecipeError(
            f"recipe [sidecars.{name}]: its file has no list with an item {number}; check that "
            "the file has a row for each clip, and that `index` counts from 0"
        )
    return _fields(items[int(number)], name, sidecar, set(), name)


def _shared(
    files: Files,
    name: str,
    sidecar: Sidecar,
    taken: set[str],
    paths: list[str],
    clips: Sequence[Collection[str]],
    notes: list[str],
) -> list[Row]:
    rows: list[Row] = [{} for _ in clips]
    for path in dict.fromkeys(filter(None, paths)):
        where, by = files.describe(path), str(sidecar.by)
        records = records_in(read_document(files, path), sidecar.records)
        if records and not any(by in record for record in records):
            raise RecipeError(
                f"recipe [sidecars.{name}]: the records of {where} have no field {by!r}; set `by` "
                f"to one of {first_few(list(records[0]), 12)}"
            )
        by_value = defaultdict(list)
        for record in records:
            by_value[str(record.get(by))].append({k: v for k, v in record.items() if k != by})
        finder = ClipFinder(
            [names if at == path else () for names, at in zip(clips, paths, strict=True)]
        )
        unknown = []
        for value, own in by_value.items():
            fitting = finder.find(value, path)
            if len(fitting) > 1 or (fitting and rows[min(fitting)]):
                raise SourceError(
                    f"{where}: {value} is not the only name of just one clip (it fits "
                    f"{first_few(list(fitting.values()))}); give each clip's whole path"
                )
            if fitting:
                group = {group_field(name): f"[{sidecar.records or ''}:{by}={value}]"}
                rows[min(fitting)] = _fields(own, name, sidecar, taken, where) | group
            else:
                unknown.append(value)
        if unknown:
            notes.append(f"{path} names {first_few(unknown)}, which the source does not hold.")
    return rows


def _names(found: Records, recipe: Recipe) -> list[list[str]]:
    """Each clip's id, and the paths of its files."""
    shared = {one.path for one in recipe.sidecars.values() if one.by}
    paths = (one.path for one in recipe.streams.values() if one.path not in shared)
    columns = []
    for sql in dict.fromkeys([recipe.clips.sample_id, *paths]):
        with suppress(RecipeError):  # it uses a field that a sidecar has yet to give
            columns.append(texts_of(found.table, "sidecars", sql))
    return [list(filter(None, names)) for names in zip(*columns, strict=True)]


def _fields(value: Any, name: str, sidecar: Sidecar, taken: set[str], where: str) -> Row:
    """What a document adds to a record: all but the arrays that streams take."""
    if taken:
        # A list that is no array in this file, such as a ragged one, stays.
        lists = {key for key, array in arrays_of(value, where).items() if array.ndim}
        value = _without(value, "", lists if EVERY_KEY in taken else lists & taken)
    is_one_record = isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict)
    if is_one_record and not sidecar.rows:
        value = value[0]
    field = sidecar.field or name
    if not isinstance(value, dict):
        return {} if value is None else {field: value}
    return {field if key == "value" and sidecar.by else key: one for key, one in value.items()}


def _without(value: Any, key: str, taken: set[str]) -> Any:
    """None where nothing is left."""
    if key in taken:
        return None
    if not any(one.startswith(f"{key}/".lstrip("/")) for one in taken):
        return value
    if isinstance(value, list):
        items = list(map(partial(_without, key=key, taken=taken), value))
        return items if any(item is not None for item in items) else None
    return dict(_kept(value, key, taken)) or None


def _kept(fields: Row, key: str, taken: set[str]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        left = _without(value, join(key, name), taken)
        if left is not None or (value is None and join(key, name) not in taken):
            yield name, left
