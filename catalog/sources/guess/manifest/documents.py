"""The JSON files that describe one clip each, such as a metadata.json in its folder."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from cliplake.catalog.sources.guess.manifest.paths import Location, Places
from cliplake.catalog.sources.guess.manifest.streams import (
    has_own_folder,
    holds_arrays,
    is_description,
    stream_name,
)
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sqltext import literal
from cliplake.messages import first_few

_FOLDER_DOCUMENTS = ("metadata", "meta", "info", "config")  # in a clip's own folder
_MOST_REMOTE_CLIPS = 1000  # each document costs a request


def draft_documents(
    places: Places,
    table: pa.Table,
    locations: Sequence[Location],
    *,
    is_packed: bool,
    notes: Notes,
) -> tuple[dict[str, str], dict[str, str]]:
    """The path of each by its name: of those read with the catalog, and those left for a fetch."""
    found = [one for one in locations if is_description(one)]
    if not found and not is_packed:
        known = {path for one in locations for path in one.examples}
        known |= set(table["manifest_file"].unique().to_pylist())
        found = list(_beside(places, next(filter(holds_arrays, locations)), known))
    labels = first_few([one.label for one in found])
    # The catalog is made without opening archives, and without a request for each clip.
    if found and (is_packed or (places.files.remote and len(table) > _MOST_REMOTE_CLIPS)):
        notes.append(f"The fields in {labels} become columns as each clip is fetched.")
        return {}, {stream_name(one): one.sql for one in found}
    documents: dict[str, str] = {}
    for one in found:
        name = stream_name(one)
        while name in (*map(str.lower, table.column_names), *documents):
            name += "_json"
        documents[name] = one.sql
        notes.append(f"The JSON in files such as {one.examples[0]} is the column {name}.")
    return documents, {}


def _beside(places: Places, main: Location, known: set[str]) -> Iterator[Location]:
    """Those that no record names: in a clip's own folder, or named after its file."""
    changes = [("metadata", r"\.\w+$", ".json")]
    if has_own_folder(main):
        changes += [(name, r"[^/\\]+$", f"{name}.json") for name in _FOLDER_DOCUMENTS]
    for label, old, new in changes:
        paths = (re.sub(old, new, path) for path in main.examples)
        held = tuple(path for path in paths if path not in known and places.is_loose(path))
        if 2 * len(held) > len(main.examples):
            sql = f"regexp_replace({main.sql}, {literal(old)}, {literal(new)})"
            yield Location(main.field, sql, held, label)
