"""Which of a source's tables list clips, archive members or future banks, from their first rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from cliplake.catalog.containers import kind_of
from cliplake.catalog.files import Files
from cliplake.catalog.records import format_by_name, peek_document, peek_records
from cliplake.catalog.sources.manifest_fields import (
    BANK_WORDS,
    ID_WORDS,
    PATH_WORDS,
    Field,
    fields_of,
    words_of,
)
from cliplake.catalog.sources.streams import listed
from cliplake.errors import SourceError

MANIFEST_WORDS = {"manifest", "manifests", "clips", "episodes", "samples", "index", "metadata"}
_INDEX_WORDS = {"asset", "assets", "index", "contents", "members", "checksums", "inventory"}
_BYSTANDER_WORDS = {
    *("selection", "selected", "audit", "audits", "report", "reports", "gallery", "migration"),
    *("backup", "stale", "log", "logs", "errors", "failures", "coverage"),
}
_GROUPING_WORDS = {"cohort", "cohorts", "split", "splits"}
_SETTINGS_WORDS = {"release", "meta", "metadata", "info", "config", "dataset", "sampler", "schema"}
_FORMAT_ORDER = ("parquet", "lines", "json", "csv")
_MANY_ALIKE = 16
_MAX_DOCUMENTS = 200


@dataclass(frozen=True, eq=False)
class Listing:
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
class Survey:
    clips: list[Listing] = field(default_factory=list)
    index: list[Listing] = field(default_factory=list)
    banks: list[Listing] = field(default_factory=list)
    documents: dict[str, Any] = field(default_factory=dict)  # such as release.json, by path
    empty: list[str] = field(default_factory=list)  # meant as manifests, but with no records
    notes: list[str] = field(default_factory=list)


def patterns_of(listings: Sequence[Listing]) -> tuple[str, ...]:
    return tuple(p for one in listings for p in ([one.pattern] if one.pattern else one.paths))


def records_key(listings: Sequence[Listing]) -> str | None:
    return next((one.records for one in listings if one.records is not None), None)


def survey(files: Files, names: Sequence[str]) -> Survey:
    found = Survey()
    listings = list(_listings(files, names, found))
    kept = [one for one in listings if not one.words & _BYSTANDER_WORDS or files.only in one.paths]
    if not kept:  # what a downloader leaves of a dataset
        kept = [one for one in listings if one.paths[0].lower() == "selection.jsonl"]
    with_paths = [one for one in kept if one.path_fields]
    found.index = _index_among(with_paths)
    rest = [one for one in with_paths if one not in found.index]
    least = min(map(_bank_signs, rest), default=0)
    found.clips = [one for one in rest if _bank_signs(one) == least and least < 2]
    found.banks = [one for one in rest if one not in found.clips]
    if not found.clips:
        # The clips' files may be named by their ids, or the only list may give archives itself.
        by_id = [one for one in kept if not one.path_fields and _has_id(one)]
        named_so = [one for one in by_id if one.words & MANIFEST_WORDS]
        found.clips = named_so or by_id or found.index
        if found.clips is found.index and any(len(one.path_fields) > 1 for one in found.index):
            found.index = []
    if not found.clips:
        found.clips, found.banks = found.banks, []
    if files.only:
        found.clips = [one for one in listings if files.only in one.paths]
    elif found.clips:
        found.clips = _one_dataset(files, found.clips, kept)
    if found.empty and not found.clips:
        raise SourceError(f"{files.describe(found.empty[0])}: lists no clips; restore or remove it")
    found.notes += [f"Check: {path} has no records." for path in found.empty]
    used = [*found.clips, *found.index, *found.banks]
    if unused := patterns_of([one for one in listings if one not in used]):
        found.notes.append(f"Not taken for lists of clips, and left out: {listed(unused)}.")
    return found


def _listings(files: Files, names: Sequence[str], found: Survey) -> Iterator[Listing]:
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
            yield Listing(paths, pattern, key, fields_of(table))
        elif path == files.only or _seems_a_manifest(files, path, table.column_names):
            found.empty.append(path)
    if document_count > _MAX_DOCUMENTS:
        found.notes.append(f"Only the {_MAX_DOCUMENTS} outermost JSON documents were looked at.")


def _groups(files: Files, names: Sequence[str]) -> list[tuple[tuple[str, ...], str | None]]:
    """The files to look at, outermost first. Of many numbered alike, one speaks for all."""
    by_stem: dict[str, list[str]] = defaultdict(list)
    for name in names:
        if format_by_name(name) or (name == files.only and not kind_of(name) and _is_text(name)):
            by_stem[re.sub(r"\.\w+(\.gz)?$", "", name)].append(name)
    alike: dict[str, list[str]] = defaultdict(list)
    for copies in by_stem.values():
        tables = [name for name in copies if format_by_name(name) != "json"] or copies
        best = files.only if files.only in copies else min(tables, key=_format_rank)
        alike[re.sub(r"[^/]*\d[^/]*(?=/|\.[A-Za-z]+$)", "*", best)].append(best)
    groups: list[tuple[tuple[str, ...], str | None]] = []
    for pattern, paths in alike.items():
        if len(paths) <= _MANY_ALIKE or files.only in paths:
            groups += [((path,), None) for path in paths]
        else:
            is_exact = not files.only and len(files.glob(pattern)) == len(paths)
            groups.append((tuple(paths), pattern if is_exact else None))
    return sorted(groups, key=lambda group: group[0][0].count("/"))


def _is_text(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in ("", ".txt")


def _format_rank(name: str) -> int:
    return _FORMAT_ORDER.index(format_by_name(name) or "csv")


def _look_into(files: Files, paths: Sequence[str], found: Survey) -> tuple[bool, str | None]:
    """Whether a JSON file holds records, and under which key."""
    document = peek_document(files, paths[0])
    if not isinstance(document, dict):
        return True, None
    words = set(words_of(paths[0]))
    lists = dict(_record_lists(document))
    if len(paths) == 1 and (lists or words & _SETTINGS_WORDS) and not words & _BYSTANDER_WORDS:
        found.documents[paths[0]] = {k: v for k, v in document.items() if k not in lists}
    if lists:
        key = max(lists, key=lambda key: (_mentions_arrays(str(lists[key][0])), len(lists[key])))
        return True, key
    return bool(words & BANK_WORDS), None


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
    if words & _BYSTANDER_WORDS:
        return False
    is_named = words & (MANIFEST_WORDS | _INDEX_WORDS | BANK_WORDS)
    is_named |= PATH_WORDS & set(words_of(" ".join(header)))
    if format_by_name(path) == "json":
        is_named -= {"metadata"}
    with files.open(path) as file:
        return bool(is_named) or _mentions_arrays(file.read(4096).decode("latin-1"))


def _index_among(listings: Sequence[Listing]) -> list[Listing]:
    """An index has one file a row, with its archive or its hash."""

    def signs(one: Listing) -> tuple[bool, bool, int] | None:
        paths = list(filter(names_members, one.fields))
        has_archive = any(field.names_archives for field in one.fields)
        has_hash = any(field.is_sha256 for field in one.fields)
        is_named = bool(one.words & _INDEX_WORDS)
        endings = {PurePosixPath(field.texts[0]).suffix for field in paths}
        is_narrow = len(one.columns) <= 4
        if not 0 < len(paths) <= 2 or len(endings) > 1 or _bank_signs(one) > 2:
            return None
        if (has_archive and (has_hash or is_named or is_narrow)) or (has_hash and is_narrow):
            return has_archive, is_named, -len(one.columns)
        return None

    ranked = {one: rank for one in listings if (rank := signs(one))}
    best = max(ranked, key=ranked.__getitem__, default=None)
    return [
        one for one in ranked if best and _alike(one, best, 0.8) and one.records == best.records
    ]


def names_members(field: Field) -> bool:
    has_ending = all(re.search(r"/.*\.[A-Za-z]\w{1,5}$", text) for text in field.texts)
    return field.names_files or (bool(field.texts) and has_ending and not field.names_archives)


def _bank_signs(one: Listing) -> int:
    def marks(field: Field) -> set[str]:
        return field.words | set(words_of(field.texts[0]))

    words = BANK_WORDS | {"reference"}
    names = {field.name for field in one.fields}
    is_all_futures = all(marks(field) & words for field in one.path_fields)
    has_draws = any(field.words & {"draws", "futures"} for field in one.fields)
    has_own_id = bool(names & {"bank_id", "condition_id", "bank"})
    return bool(one.words & words) + is_all_futures + (has_draws or has_own_id)


def _has_id(one: Listing) -> bool:
    return any(map(may_name_clips, one.fields))


def may_name_clips(field: Field) -> bool:
    words = ID_WORDS | {"clip", "sample", "episode", "video", "scene", "sequence"}
    return field.is_label and bool(field.words & words)


def _one_dataset(files: Files, clips: list[Listing], kept: list[Listing]) -> list[Listing]:
    """The lists that resemble the main one, and plain lists of a cohort's or a split's ids."""

    def weight(one: Listing) -> tuple[int, int]:
        info = files.stat(one.paths[0])
        return len(one.path_fields) > 0, len(one.paths) * (info.size_bytes if info else 0)

    main = max(clips, key=weight)
    ids = {field.keys[0].lower() for field in main.fields if may_name_clips(field)}
    chosen = [
        one
        for one in kept
        if (one in clips and _alike(one, main, 0.3))
        or (not one.path_fields and one.words & _GROUPING_WORDS and one.columns <= ids)
    ]
    key = records_key([main, *chosen])
    return [one for one in chosen if one.records in (key, None)]


def _alike(one: Listing, other: Listing, share: float) -> bool:
    fewest = min(len(one.columns), len(other.columns))
    return len(one.columns & other.columns) >= share * fewest
