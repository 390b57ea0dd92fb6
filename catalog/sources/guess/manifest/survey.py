"""Which of a source's tables list clips, archive members or future banks, from their first rows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.manifest.fields import BANK_WORDS, ID_WORDS, Field, words_of
from cliplake.catalog.sources.guess.manifest.record_lists import (
    BYSTANDER_WORDS,
    INDEX_WORDS,
    MANIFEST_WORDS,
    Findings,
    RecordList,
    look_at,
    records_key,
)
from cliplake.catalog.sources.records import format_by_name
from cliplake.errors import SourceError

_GROUPING_WORDS = {"cohort", "cohorts", "split", "splits"}
_FUTURE_WORDS = BANK_WORDS | {"reference"}
_FORMAT_ORDER = ("parquet", "lines", "json", "csv")


def survey(files: Files, names: Sequence[str]) -> Findings:
    found = look_at(files, names)
    lists = _one_format_each(found.lists, files.only)
    kept = [one for one in lists if not one.words & BYSTANDER_WORDS or files.only in one.paths]
    if not kept:  # what a downloader leaves of a dataset
        kept = [one for one in lists if one.paths[0].lower() == "selection.jsonl"]
    index = _index_among([one for one in kept if one.path_fields])
    rest = [one for one in kept if one.path_fields and one not in index]
    # A list with no paths may name its clips' files by their ids.
    by_id = [one for one in kept if not one.path_fields and any(map(may_name_clips, one.fields))]
    named_so = [one for one in by_id if one.words & MANIFEST_WORDS]
    clips = _clips_among(rest)
    if not clips or (named_so and _bank_signs(clips[0])):
        clips = named_so or by_id or index or rest
    if clips is index and any(len(one.path_fields) > 1 for one in index):
        index = []  # a manifest that gives each clip's archive itself
    banks = [one for one in rest if one not in clips]
    if files.only:
        clips = [one for one in lists if files.only in one.paths]
    elif clips:
        clips = _one_dataset(files, clips, kept)
    if found.empty and not clips:
        raise SourceError(f"{files.describe(found.empty[0])}: lists no clips; restore or remove it")

    notes = found.notes
    notes.checks += [f"{path} has no records." for path in found.empty]
    return replace(found, clips=clips, index=index, banks=banks)


def _one_format_each(lists: Sequence[RecordList], only: str) -> list[RecordList]:
    """Of a table that is saved in several formats, the one that keeps types best."""
    best: dict[tuple[str, frozenset[str]], RecordList] = {}
    for one in sorted(lists, key=lambda one: (only not in one.paths, _format_rank(one))):
        paths = frozenset(field.name for field in one.path_fields)
        best.setdefault((re.sub(r"\.\w+(\.gz)?$", "", one.paths[0]), paths), one)
    chosen = set(best.values())
    return [one for one in lists if one in chosen]


def _format_rank(one: RecordList) -> int:
    return _FORMAT_ORDER.index(format_by_name(one.paths[0]) or "csv")


def _clips_among(lists: Sequence[RecordList]) -> list[RecordList]:
    """The lists that look least like banks, and those that have nearly all of their fields."""
    least = min(map(_bank_signs, lists), default=0)
    plain = [one for one in lists if _bank_signs(one) == least < 2]
    return [one for one in lists if any(_resembles(one, other) for other in plain)]


def _resembles(one: RecordList, other: RecordList) -> bool:
    has_its_fields = len(one.columns & other.columns) >= 0.8 * len(other.columns)
    return has_its_fields and _names_only_futures(one) == _names_only_futures(other)


def _index_among(lists: Sequence[RecordList]) -> list[RecordList]:
    """An index has one file a row, with its archive or its hash."""

    def signs(one: RecordList) -> tuple[bool, bool, int] | None:
        paths = list(filter(names_members, one.fields))
        has_archive = any(field.names_archives for field in one.fields)
        has_hash = any(field.is_sha256 for field in one.fields)
        is_named = bool(one.words & INDEX_WORDS)
        endings = {PurePosixPath(field.texts[0]).suffix for field in paths}
        is_narrow = len(one.columns) <= 4
        if not 0 < len(paths) <= 2 or len(endings) > 1 or _bank_signs(one) > 2:
            return None
        if (has_archive and (has_hash or is_named or is_narrow)) or (has_hash and is_narrow):
            return has_archive, is_named, -len(one.columns)
        return None

    ranked = {one: rank for one in lists if (rank := signs(one))}
    best = max(ranked, key=ranked.__getitem__, default=None)
    return [
        one for one in ranked if best and _alike(one, best, 0.8) and one.records == best.records
    ]


def names_members(field: Field) -> bool:
    has_ending = all(re.search(r"/.*\.[A-Za-z]\w{1,5}$", text) for text in field.texts)
    return field.names_files or (bool(field.texts) and has_ending and not field.names_archives)


def _bank_signs(one: RecordList) -> int:
    has_draws = any(field.words & {"draws", "futures"} for field in one.fields)
    has_own_id = any(field.name in ("bank_id", "condition_id", "bank") for field in one.fields)
    return bool(one.words & _FUTURE_WORDS) + _names_only_futures(one) + (has_draws or has_own_id)


def _names_only_futures(one: RecordList) -> bool:
    return all(
        {*field.words, *words_of(field.texts[0])} & _FUTURE_WORDS for field in one.path_fields
    )


def may_name_clips(field: Field) -> bool:
    words = ID_WORDS | {"clip", "sample", "episode", "video", "scene", "sequence"}
    return field.is_label and bool(field.words & words)


def _one_dataset(files: Files, clips: list[RecordList], kept: list[RecordList]) -> list[RecordList]:
    """The lists that resemble the main one, and plain lists of a cohort's or a split's ids."""

    def weight(one: RecordList) -> tuple[int, int]:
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


def _alike(one: RecordList, other: RecordList, share: float) -> bool:
    fewest = min(len(one.columns), len(other.columns))
    return len(one.columns & other.columns) >= share * fewest
