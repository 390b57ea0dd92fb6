"""Any dataset that lists its clips in JSONL, JSON, CSV or Parquet files."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.catalog.recipe import EVERY_KEY, AssetIndex, Recipe
from cliplake.catalog.sources.arrays import kind_of, video
from cliplake.catalog.sources.asset_index import open_index
from cliplake.catalog.sources.expressions import (
    core_expression,
    path_column,
    slices,
    spans_records,
    texts_of,
)
from cliplake.catalog.sources.files import Files, limits
from cliplake.catalog.sources.guess.left_out import by_pattern
from cliplake.catalog.sources.guess.manifest.clip_fields import LISTED_SPLIT
from cliplake.catalog.sources.guess.manifest.detection import draft_recipe, examine
from cliplake.catalog.sources.guess.manifest.record_lists import settings_files
from cliplake.catalog.sources.guess.splits import listed_splits, split_lists
from cliplake.catalog.sources.manifests import merge_repeats, with_documents, with_file_names
from cliplake.catalog.sources.records import Records, peek_document, read_records
from cliplake.catalog.sources.records.rows import as_object
from cliplake.catalog.sources.usage import Usage, toml_lines
from cliplake.catalog.sqltext import literal
from cliplake.catalog.tasks import run_tasks
from cliplake.errors import RecipeError
from cliplake.messages import first_few

_MOST_UNREAD_SEEN = 5000


def detect(files: Files) -> Recipe | None:
    found = examine(files)
    return draft_recipe(found) if found else None


def records(files: Files, recipe: Recipe) -> Records:
    clips = recipe.clips
    naming = [clips.sample_id, clips.family_id, clips.trajectory_id, clips.split]
    naming += [*clips.documents.values(), *(stream.path for stream in recipe.streams.values())]
    words = re.findall(r"""'[^']*'|"([^"]*)"|(\w+)""", " ".join(filter(None, naming)))
    labels = [quoted or bare for quoted, bare in words]
    found = read_records(files, _patterns(files, recipe), records=clips.records, labels=labels)
    if not len(found.table):
        return found
    found = with_documents(files, merge_repeats(with_file_names(found), clips), clips.documents)
    if LISTED_SPLIT in labels and LISTED_SPLIT not in found.table.column_names:
        found = _with_listed_splits(files, found, recipe)
    # A document that is one record may hold long arrays, which streams take.
    taken = [s.key for s in recipe.streams.values() if s.path == "manifest_file" and not s.group]
    found = replace(found, hidden=(*found.hidden, *filter(None, taken)))
    return _with_video_rates(files, found, recipe)


def used(files: Files, recipe: Recipe) -> Usage:
    clips, index = recipe.clips, recipe.asset_index
    patterns = _patterns(files, recipe)

    def outline() -> pa.Table:
        found = read_records(files, patterns, records=clips.records, keep=True)
        return with_file_names(found).table

    paths = list(patterns)
    if LISTED_SPLIT in (clips.split or ""):
        paths += split_lists(files)
    if recipe.fps or recipe.observed_frames or recipe.sampler.weights or clips.n_frames:
        paths += settings_files(files.names())
    named, notes = [], list(_unread_keys(files, recipe))
    for futures in recipe.futures:
        banks = read_records(files, futures.files, records=futures.records, keep=True).table
        paths += futures.files
        named += [(banks, s.path) for s in futures.streams.values()]
    if index is None:
        return Usage([*paths, *(p for one in _paths(named) for p in one if p)], notes, outline)
    table = outline()
    named += [(table, sql) for sql in dict.fromkeys(s.path for s in recipe.streams.values())]
    named += [(table, sql) for sql in clips.documents.values()]
    held, in_index = _in_index(files, index, _paths(named))
    return Usage([*paths, *index.files, *held], [*notes, *in_index])


def _unread_keys(files: Files, recipe: Recipe) -> Iterator[str]:
    """The other lists of a JSON manifest."""
    key, path = recipe.clips.records, _patterns(files, recipe)[0]
    info = files.stat(path) if key and not files.remote else None
    if info and info.size_bytes <= limits.MAX_JSON_BYTES:
        read = {*re.split(r"[|.]", str(key)), key, *(s.records for s in recipe.sidecars.values())}
        document = as_object(peek_document(files, path))
        if others := [
            k for k in document if k not in read and isinstance(document[k], list | dict)
        ]:
            lines = toml_lines("sidecars", others[0], path=literal(path), records=others[0])
            yield f"{first_few(others)} in {path}: of no one clip. To read the first, add:\n{lines}"


def _patterns(files: Files, recipe: Recipe) -> tuple[str, ...]:
    if not (recipe.clips.files or files.only):
        raise RecipeError('recipe [clips]: name the manifests, as in files = ["manifests/*.jsonl"]')
    return recipe.clips.files or (files.only,)


def _paths(named: Iterable[tuple[pa.Table, str]]) -> Iterator[pl.Series]:
    """A slice of one expression at a time, as there may be many millions in all."""
    for table, sql in named:
        with suppress(RecipeError):  # the ingest reports it
            for part in [table] if spans_records(sql) else slices(table):
                yield pl.Series(path_column("streams", part, sql)).drop_nulls()


def _in_index(
    files: Files, index: AssetIndex, named: Iterable[pl.Series]
) -> tuple[list[str], list[str]]:
    """The source's files that hold what the recipe names, and a note on the other members."""
    lookup, loose = open_index(files, index), pl.Series(files.names(), dtype=pl.String)
    held, is_unread = list(lookup.archives()), np.ones(lookup.size, bool)
    for paths, (_, listed) in run_tasks(lookup.matches, named, None):
        held += paths.filter(paths.is_in(loose.implode())).to_list()
        is_unread[listed] = False
    numbers = np.flatnonzero(is_unread)
    if not len(numbers):
        return held, []
    unread = lookup.paths(numbers[:_MOST_UNREAD_SEEN]).fill_null("").to_pylist()
    patterns = first_few(list(by_pattern(unread)), 3)
    lines = toml_lines("streams", "more", path=literal(unread[0]), key=EVERY_KEY, optional=True)
    return held, [
        f"{len(numbers):,} files of the asset index ({patterns}): no stream reads them. If they "
        f"are parts of clips, add this, with SQL that gives each clip's path:\n{lines}"
    ]


def _with_listed_splits(files: Files, found: Records, recipe: Recipe) -> Records:
    naming = [recipe.clips.sample_id, *dict.fromkeys(one.path for one in recipe.streams.values())]
    names = zip(*(texts_of(found.table, "clips", sql) for sql in naming), strict=True)
    notes = list(found.notes)
    lists = split_lists(files, dict(found.counts))
    splits = listed_splits(files, lists, [list(filter(None, own)) for own in names], notes)
    column = pa.array(splits, pa.string())
    table = found.table.append_column(LISTED_SPLIT, column)
    return replace(found, table=table, hidden=(*found.hidden, LISTED_SPLIT), notes=tuple(notes))


def _with_video_rates(files: Files, found: Records, recipe: Recipe) -> Records:
    """Where nothing states a frame rate, each clip has that of its local video file."""
    main = recipe.streams.get((*recipe.video, "rgb")[0])
    is_stated = recipe.fps or core_expression(recipe, found.table, "fps")
    if is_stated or main is None or main.archive or files.remote:
        return found
    paths = texts_of(found.table, "streams", main.path)
    movies = (path for path in dict.fromkeys(paths) if path and kind_of(path) == "video")
    rates = {path: video.frame_rate(files, path) for path in movies if files.stat(path)}
    if not rates:
        return found
    column = pa.array([rates.get(path or "") for path in paths], pa.float64())
    return replace(found, table=found.table.append_column("fps", column))
