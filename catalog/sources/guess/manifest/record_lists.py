"""A first look at every file of a source that may hold records."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from cliplake.catalog.sources.arrays import kind_of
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
    for paths, pattern in _groups(files, names):
        path = paths[0]
        try:
            if format_by_name(path) == "json":
                document_count += 1
                if document_count > _MAX_DOCUMENTS:
                    continue
                is_records, key = _look_into(files, paths, found)
                if not is_records:
                    continue
            else:
                key = None
            table = peek_records(files, path, records=key).table
        except SourceError as error:
            if path == files.only or _seems_a_manifest(files, path):
                raise
            found.notes.append(f"Left out as unreadable: {error}.")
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
    groups: list[tuple[tuple[str, ...], str | None]] = []
    for pattern, paths in alike.items():
        if len(paths) <= _MANY_ALIKE or files.only in paths:
            groups += [((path,), None) for path in paths]
        else:
            is_exact = not files.only and len(files.glob(pattern)) == len(paths)
            groups.append((tuple(paths), pattern if is_exact else None))
    return sorted(groups, key=lambda group: group[0][0].count("/"))


def _look_into(files: Files, paths: Sequence[str], found: Findings) -> tuple[bool, str | None]:
    """Whether a JSON file holds records, and under which key."""
    document = peek_document(files, paths[0])
    if not isinstance(document, dict):
        return True, None
    words = set(words_of(paths[0]))
    lists = dict(_record_lists(document))
    if len(paths) == 1 and (lists or words & _SETTINGS_WORDS) and not words & BYSTANDER_WORDS:
        found.documents[paths[0]] = {k: v for k, v in document.items() if k not in lists}
    if lists:
        key = max(lists, key=lambda key: (_mentions_arrays(str(lists[key][0])), len(lists[key])))
        alike = [name for name in lists if _form(lists[name]) == _form(lists[key])]
        is_parted = all(isinstance(document.get(name), list) for name in alike)
        return True, "|".join(alike) if is_parted else key
    return bool(words & BANK_WORDS), None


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
