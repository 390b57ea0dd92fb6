"""A first look at every file of a source that may hold records."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.manifest.fields import (
    BANK_WORDS,
    PATH_WORDS,
    Field,
    fields_of,
    words_of,
)
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.records import format_by_name, peek_document, peek_records
from cliplake.catalog.sources.records.documents import is_columns, lists_in
from cliplake.errors import SourceError

MANIFEST_WORDS = {"manifest", "manifests", "clips", "episodes", "samples", "index", "metadata"}
INDEX_WORDS = {"asset", "assets", "index", "contents", "members", "checksums", "inventory"}
BYSTANDER_WORDS = {
    *("selection", "selected", "audit", "audits", "report", "reports", "gallery", "migration"),
    *("backup", "stale", "log", "logs", "errors", "failures", "coverage"),
}
_SETTINGS_WORDS = {"release", "meta", "metadata", "info", "config", "dataset", "sampler", "schema"}
_MANY_ALIKE = 16
_MAX_DOCUMENTS = 200


@dataclass(frozen=True, eq=False)
class RecordList:
    """One file of records, or many that are named alike."""

    paths: tuple[str, ...]
    pattern: str | None  # matches just these paths
    records: str | None
    fields: list[Field]

    @property
    def words(self) -> set[str]:
        return set(words_of(self.paths[0]))

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(field.keys[0].lower() for field in self.fields)

    @property
    def path_fields(self) -> list[Field]:
        return [field for field in self.fields if field.names_files or field.may_name_folders]


@dataclass
class Findings:
    lists: list[RecordList] = field(default_factory=list)
    documents: dict[str, Any] = field(default_factory=dict)  # such as release.json, by path
    empty: list[str] = field(default_factory=list)  # meant as manifests, but with no records
    notes: Notes = field(default_factory=Notes)
    # What `survey` takes each of the lists for.
    clips: Sequence[RecordList] = ()
    index: Sequence[RecordList] = ()
    banks: Sequence[RecordList] = ()


def patterns_of(lists: Sequence[RecordList]) -> tuple[str, ...]:
    return tuple(p for one in lists for p in ([one.pattern] if one.pattern else one.paths))


def records_key(lists: Sequence[RecordList]) -> str | None:
    return next((one.records for one in lists if one.records is not None), None)


def look_at(files: Files, names: Sequence[str]) -> Findings:
    found = Findings()
    document_count = 0
    groups = _groups(files, names)
    places = Counter(_place(path) for paths, _ in groups for path in paths[:2])
    for paths, pattern in groups:
        path = paths[0]
        try:
            if format_by_name(path) == "json":
                document_count += 1
                if document_count > _MAX_DOCUMENTS:
                    continue
                is_records, key = _look_into(files, paths, found, places[_place(path)] > 1)
                if not is_records:
                    continue
            else:
                key = None
            table = peek_records(files, path, records=key).table
        except SourceError as error:
            if path == files.only or _seems_a_manifest(files, path):
                raise
            found.notes.append(f"Unreadable: {error}.")
            continue
        if len(table):
            found.lists.append(RecordList(paths, pattern, key, fields_of(table)))
        elif path == files.only or _seems_a_manifest(files, path, table.column_names):
            found.empty.append(path)
    if document_count > _MAX_DOCUMENTS:
        found.notes.append(f"Only the {_MAX_DOCUMENTS} outermost JSON documents were looked at.")
    return found


def _groups(files: Files, names: Sequence[str]) -> list[tuple[tuple[str, ...], str | None]]:
    """The files to look at, outermost first. Of many numbered alike, one speaks for all."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name in names:
        is_text = name == files.only and PurePosixPath(name).suffix.lower() in ("", ".txt")
        if is_text or format_by_name(name):
            alike[re.sub(r"[^/]*\d[^/]*(?=/|\.[A-Za-z]+$)", "*", name)].append(name)
    # Many JSON files in one folder describe a clip each, whatever their names.
    beside = Counter(folder_of(pattern) for pattern in alike if pattern.endswith(".json"))
    for pattern in [one for one in alike if one.endswith(".json") and folder_of(one)]:
        if beside[folder_of(pattern)] > _MANY_ALIKE:
            paths = alike.pop(pattern)
            alike[f"{folder_of(pattern)}/*.json"] += paths
    groups: list[tuple[tuple[str, ...], str | None]] = []
    for pattern, paths in alike.items():
        if len(paths) <= _MANY_ALIKE or files.only in paths:
            groups += [((path,), None) for path in paths]
        else:
            is_exact = not files.only and len(files.glob(pattern)) == len(paths)
            groups.append((tuple(paths), pattern if is_exact else None))
    return sorted(groups, key=lambda group: group[0][0].count("/"))


def _look_into(
    files: Files, paths: Sequence[str], found: Findings, has_siblings: bool
) -> tuple[bool, str | None]:
    """Whether a JSON file holds records, and under which key."""
    document = peek_document(files, paths[0])
    if not isinstance(document, dict):
        return True, None
    if is_columns(document):  # it describes the clips of a bare folder
        return False, None
    words = set(words_of(paths[0]))
    lists = dict(_record_lists(document))
    is_settings = words & _SETTINGS_WORDS and not re.search(r"\d.*/", paths[0])
    if not is_settings and _describes_one_clip(document, lists, has_siblings=has_siblings):
        return True, None
    if len(paths) == 1 and (lists or words & _SETTINGS_WORDS) and not words & BYSTANDER_WORDS:
        found.documents[paths[0]] = {k: v for k, v in document.items() if k not in lists}
    if lists:
        key = max(lists, key=lambda key: (_mentions_arrays(str(lists[key][0])), len(lists[key])))
        alike = [name for name in lists if _form(lists[name]) == _form(lists[key])]
        is_parted = all(isinstance(document.get(name), list) for name in alike)
        return True, "|".join(alike) if is_parted else key
    return bool(words & BANK_WORDS), None


def _place(path: str) -> str:
    return re.sub(r"[^/]*\d[^/]*/", "*/", path.rpartition("/")[0] + "/") + path.rpartition(".")[2]


def _describes_one_clip(
    document: dict[str, Any], lists: dict[str, list[Any]], *, has_siblings: bool
) -> bool:
    """Whether the document is itself a record, whose lists of files are its cameras."""
    if "" in lists or any(
        len(records) > 8 and _mentions_arrays(str(records[0])) for records in lists.values()
    ):
        return False
    if not any(_mentions_arrays(str(value)[:4096]) for value in document.values()):
        return False
    steps = [items for _, items in lists_in(document) if len(items) > 4]
    if any(isinstance(items[0], list) for items in steps):
        return True
    naming = [key for key, records in lists.items() if _mentions_arrays(str(records[0]))]
    single = [key for key, value in document.items() if isinstance(value, str | int)]
    has_id = any(
        re.search(r"^id$|(episode|traj\w*|clip|scene)_?(id|index|name)", k, re.I) for k in single
    )
    are_cameras = all(re.search(r"cam|view", f"{key} {lists[key][0]}", re.I) for key in naming)
    return has_siblings and (
        has_id or (are_cameras and all(len(lists[key]) <= 4 for key in naming))
    )


def settings_files(names: Sequence[str]) -> list[str]:
    """The few JSON files that are named like a release's settings."""
    named = [
        n
        for n in names
        if n.endswith(".json") and _SETTINGS_WORDS & set(words_of(n.rpartition("/")[2]))
    ]
    return named if len(named) <= _MANY_ALIKE else []


def _form(records: list[Any]) -> frozenset[str]:
    """Equal for lists that are parts of one, such as "train" and "test"."""
    first = records[0]
    if not isinstance(first, dict):
        return frozenset([str(kind_of(first))])
    naming = [name for name, value in first.items() if _mentions_arrays(str(value))]
    return frozenset(naming or first)


def _record_lists(document: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for key, value in (("", document), *document.items()):
        if isinstance(value, list) and value and isinstance(value[0], dict | str):
            if isinstance(value[0], dict) or kind_of(value[0]):
                yield key, value
        elif isinstance(value, dict) and len(value) > 1:
            records = list(value.values())
            first = f"{next(iter(value))!r} {records[0]}"
            if all(isinstance(record, dict) for record in records) and _mentions_arrays(first):
                yield key, records


def _mentions_arrays(text: str) -> bool:
    return any(kind_of(word) not in (None, "json") for word in re.findall(r"\.\w+", text[:4096]))


def _seems_a_manifest(files: Files, path: str, header: Sequence[str] = ()) -> bool:
    """Whether leaving out a file that is empty or does not parse could lose clips."""
    words = set(words_of(path))
    if words & BYSTANDER_WORDS:
        return False
    is_named = words & (MANIFEST_WORDS | INDEX_WORDS | BANK_WORDS)
    is_named |= PATH_WORDS & set(words_of(" ".join(header)))
    if format_by_name(path) == "json":
        is_named -= {"metadata"}
    with files.open(path) as file:
        return bool(is_named) or _mentions_arrays(file.read(4096).decode("latin-1"))
