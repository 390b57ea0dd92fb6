"""The records of the manifests that a recipe names."""

import re
from dataclasses import replace

import pyarrow as pa

from cliplake.catalog.containers import kind_of, video
from cliplake.catalog.files import Files, explained
from cliplake.catalog.mapping import cast, core_expression, evaluate
from cliplake.catalog.recipe import Recipe
from cliplake.catalog.records import Records, read_records
from cliplake.catalog.sources.manifest.repeats import merge_repeats, with_file_names
from cliplake.errors import RecipeError


def records(files: Files, recipe: Recipe) -> Records:
    clips = recipe.clips
    patterns = clips.files or [files.only] * bool(files.only)
    if not patterns:
        raise RecipeError('recipe [clips]: name the manifests, as in files = ["manifests/*.jsonl"]')
    naming = [clips.sample_id, clips.family_id, clips.trajectory_id, clips.split]
    naming += [stream.path for stream in recipe.streams.values()]
    words = re.findall(r"""'[^']*'|"([^"]*)"|(\w+)""", " ".join(filter(None, naming)))
    labels = [quoted or bare for quoted, bare in words]
    found = read_records(files, patterns, records=clips.records, labels=labels)
    return _with_video_rates(files, merge_repeats(with_file_names(found), clips), recipe)


def _with_video_rates(files: Files, found: Records, recipe: Recipe) -> Records:
    """Where nothing states a frame rate, each clip has that of its local video file."""
    main = recipe.streams.get((*recipe.video, "rgb")[0])
    is_stated = recipe.fps or core_expression(recipe, found.table, "fps")
    if is_stated or main is None or main.archive or files.remote or not len(found.table):
        return found
    paths = evaluate("streams", found.table, {"path": cast(main.path)})[0].to_pylist()
    rates = {}
    for path in dict.fromkeys(filter(None, paths)):
        if kind_of(path) == "video" and files.stat(path):
            with explained(files, path), video.open(files, path) as opened:
                rates[path] = opened.fps
    if not rates:
        return found
    column = pa.array([rates.get(path) for path in paths], pa.float64())
    return replace(found, table=found.table.append_column("fps", column))
