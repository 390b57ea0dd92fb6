"""Any dataset that lists its clips in JSONL, JSON, CSV or Parquet files."""

import re
from dataclasses import replace

import pyarrow as pa

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sources.arrays import kind_of, video
from cliplake.catalog.sources.expressions import core_expression, texts_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.manifest.clip_fields import LISTED_SPLIT
from cliplake.catalog.sources.guess.manifest.detection import draft_recipe, examine
from cliplake.catalog.sources.guess.splits import listed_splits, split_lists
from cliplake.catalog.sources.manifests import merge_repeats, with_documents, with_file_names
from cliplake.catalog.sources.records import Records, read_records
from cliplake.errors import RecipeError


def detect(files: Files) -> Recipe | None:
    found = examine(files)
    return draft_recipe(found) if found else None


def records(files: Files, recipe: Recipe) -> Records:
    clips = recipe.clips
    if not (clips.files or files.only):
        raise RecipeError('recipe [clips]: name the manifests, as in files = ["manifests/*.jsonl"]')
    naming = [clips.sample_id, clips.family_id, clips.trajectory_id, clips.split]
    naming += [*clips.documents.values(), *(stream.path for stream in recipe.streams.values())]
    words = re.findall(r"""'[^']*'|"([^"]*)"|(\w+)""", " ".join(filter(None, naming)))
    labels = [quoted or bare for quoted, bare in words]
    found = read_records(files, clips.files or [files.only], records=clips.records, labels=labels)
    if not len(found.table):
        return found
    found = with_documents(files, merge_repeats(with_file_names(found), clips), clips.documents)
    if LISTED_SPLIT in labels and LISTED_SPLIT not in found.table.column_names:
        found = _with_listed_splits(files, found, recipe)
    return _with_video_rates(files, found, recipe)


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
