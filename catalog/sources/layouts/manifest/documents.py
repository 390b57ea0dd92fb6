"""The JSON files that describe one clip each, such as a metadata.json in its folder."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.layouts.manifest.fields import texts_of
from cliplake.catalog.sources.layouts.manifest.paths import Location, Places
from cliplake.catalog.sources.layouts.manifest.streams import (
    has_own_folder,
    holds_arrays,
    is_description,
    stream_name,
)
from cliplake.catalog.sources.layouts.sidecars import FOLDER_DOCUMENTS
from cliplake.catalog.sources.records import Records, from_rows, read_json
from cliplake.catalog.sqltext import literal
from cliplake.errors import RecipeError
from cliplake.messages import first_few

_MOST_REMOTE_CLIPS = 1000  # each document costs a request


def draft_documents(
    places: Places,
    table: pa.Table,
    locations: Sequence[Location],
    *,
    is_packed: bool,
    notes: list[str],
) -> dict[str, str]:
    """The path of each, by the name of its field. The catalog is made without opening archives."""
    found = [one for one in locations if is_description(one)]
    if not found and not is_packed:
        known = {path for one in locations for path in one.examples}
        known |= set(table["manifest_file"].unique().to_pylist())
        found = list(_beside(places, next(filter(holds_arrays, locations)), known))
    labels = first_few([one.label for one in found])
    if found and is_packed:
        notes.append(
            f"The JSON of {labels} lies in archives, so its fields are not columns; "
            'a stream with key = "*" would store them.'
        )
        return {}
    if found and places.files.remote and len(table) > _MOST_REMOTE_CLIPS:
        notes.append(
            f"Check: the JSON of {labels} takes a request for each clip, so it is left out; to "
            f"read it, put metadata = {json.dumps(found[0].sql)} under [clips.documents]."
        )
        return {}
    documents: dict[str, str] = {}
    for one in found:
        name = stream_name(one)
        while name in (*map(str.lower, table.column_names), *documents):
            name += "_json"
        documents[name] = one.sql
        notes.append(f"The JSON in files such as {one.examples[0]} is the column {name}.")
    return documents


def _beside(places: Places, main: Location, known: set[str]) -> Iterator[Location]:
    """Those that no record names: in a clip's own folder, or named after its file."""
    changes = [("metadata", r"\.\w+$", ".json")]
    if has_own_folder(main):
        changes += [(name, r"[^/\\]+$", f"{name}.json") for name in FOLDER_DOCUMENTS]
    for label, old, new in changes:
        paths = (re.sub(old, new, path) for path in main.examples)
        held = tuple(path for path in paths if path not in known and places.is_loose(path))
        if 2 * len(held) > len(main.examples):
            sql = f"regexp_replace({main.sql}, {literal(old)}, {literal(new)})"
            yield Location(main.field, sql, held, label)


def with_documents(files: Files, found: Records, documents: Mapping[str, str]) -> Records:
    """A further field for each of the records' JSON files, such as a metadata.json."""
    for name, sql in documents.items():
        if name.lower() in map(str.lower, found.table.column_names):
            raise RecipeError(
                f"recipe [clips.documents]: the records have a field {name!r}; rename it"
            )
        paths = texts_of(found.table, f"clips.documents.{name}", sql)
        named = dict.fromkeys(filter(None, paths))
        held = {path: read_json(files, path) for path in named if files.stat(path)}
        absent = [path for path in named if path not in held]
        notes = [f"{name} is NULL where its file is absent: {first_few(absent)}."] * bool(absent)
        rows = [{name: held.get(path or "")} for path in paths]
        typed = from_rows(rows, [files.describe(path or "") for path in paths])
        table = found.table.append_column(name, typed.table[0])
        found = replace(found, table=table, notes=(*found.notes, *typed.notes, *notes))
    return found
