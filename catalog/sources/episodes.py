"""A bare folder of episodes: NPZ, NPY, HDF5 or video files, with no manifest.

Files that share a stem make one clip. Where files are named for what they hold
(`ep3/rgb.npy`, `ep3/actions.npy`), each folder makes one.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from msgspec.structs import replace

from cliplake.catalog.containers import SUFFIXES, open_container, video
from cliplake.catalog.files import Files
from cliplake.catalog.recipe import Recipe, Stream
from cliplake.catalog.records import Records, from_rows, read_json
from cliplake.catalog.sources import dreamer
from cliplake.catalog.sources.few import spread
from cliplake.catalog.sources.names import folder_of, is_one_clip_a_folder, split_of
from cliplake.catalog.sources.sidecars import set_apart
from cliplake.catalog.sources.streams import (
    every_array,
    is_colour,
    is_video,
    main_first,
    video_keys,
)
from cliplake.catalog.sqltext import quote
from cliplake.errors import SourceError

_KINDS = {
    ".npz": "arrays",
    ".npy": "array",
    **dict.fromkeys(SUFFIXES["hdf5"], "datasets"),
    **dict.fromkeys(SUFFIXES["video"], "video"),
}
_SIDECARS = (".json", "/meta.json", "/metadata.json")
_LOCAL_PROBES, _REMOTE_PROBES = 256, 8

Clip = dict[str, str]  # the path of each part of a clip


def detect(files: Files) -> Recipe | None:
    clips = _clips(files)
    if not clips:
        return None
    paths: dict[str, list[str]] = defaultdict(list)
    for clip in clips.values():
        for part, path in clip.items():
            paths[part].append(path)
    streams: dict[str, Stream] = {}
    videos: list[str] = []
    notes: list[str] = []
    for part, all_paths in paths.items():
        probes = _probes(all_paths, _REMOTE_PROBES if files.remote else _LOCAL_PROBES)
        drafted = _draft(files, part, probes, notes)
        videos += [name for name, stream in drafted.items() if stream.access == "student"]
        if twice := sorted(drafted.keys() & streams.keys()):
            raise SourceError(
                f"{files.describe(probes[0])}: another file of its clip also holds {twice[0]!r}; "
                "move one kind of file to another folder, or name the streams in a recipe"
            )
        streams |= drafted
    if files.remote or not any(_kind(held[0]) == "video" for held in paths.values()):
        notes.append("No frame rate was read from the files; set fps to give frames a time.")
    return Recipe(
        layout="episodes",
        video=main_first(videos),
        streams=streams,
        notes=tuple(notes),
    )


def records(files: Files, recipe: Recipe) -> Records:
    clips = _clips(files, recipe.clips.files)
    if not clips:
        raise SourceError(
            f"{files.location}: holds no {', '.join(_KINDS)} files; point at the episodes' folder"
        )
    dreamer.refuse_replay_chunks(files)
    has_splits = any(split_of(folder_of(sample_id)) for sample_id in clips)
    documents = {name for name in files.names() if name.endswith(".json")}
    rows: list[dict[str, Any]] = []
    for sample_id, clip in clips.items():
        folder, _, name = sample_id.rpartition("/")
        row: dict[str, Any] = {"sample_id": sample_id, "folder": folder, "name": name}
        if has_splits:
            row["split"] = split_of(folder)
        movie = next((path for path in clip.values() if _kind(path) == "video"), None)
        if movie and recipe.fps is None and not files.remote:
            with video.open(files, movie) as opened:
                row["fps"] = opened.fps
        for path in (sample_id + ending for ending in _SIDECARS):
            if path in documents and isinstance(fields := read_json(files, path), dict):
                row |= set_apart(fields, ("sample_id", "folder", "name"))
        rows.append(row | {_column(part): path for part, path in clip.items()})
    table = from_rows(rows, [files.describe(min(clip.values())) for clip in clips.values()])
    hidden = {_column(part) for clip in clips.values() for part in clip}
    return Records(table.table, table.locate, tuple(sorted(hidden)), table.notes)


def _kind(path: str) -> str | None:
    return _KINDS.get("." + path.rpartition(".")[2].lower())


def _column(part: str) -> str:
    return f"{part}_file"


def _clips(files: Files, patterns: Sequence[str] = ()) -> dict[str, Clip]:
    names = [name for pattern in patterns for name in files.glob(pattern)]
    paths = [name for name in dict.fromkeys(names if patterns else files.names()) if _kind(name)]
    stems = [path.rpartition(".")[0] for path in paths]
    by_folder = is_one_clip_a_folder(stems)
    clips: dict[str, Clip] = defaultdict(dict)
    for path, stem in zip(paths, stems, strict=True):
        folder, _, name = stem.rpartition("/")
        sample_id, part = (folder or "episode", name) if by_folder else (stem, str(_kind(path)))
        if clips[sample_id].setdefault(part, path) != path:
            raise SourceError(
                f"{files.describe(path)}: names the same clip and stream as "
                f"{clips[sample_id][part]}; remove or rename one of them"
            )
    return clips


def _probes(paths: Sequence[str], count: int) -> list[str]:
    """Files from all over the dataset: folders often differ in their keys."""
    one_a_folder = list({folder_of(path): path for path in paths}.values())
    return list(dict.fromkeys(spread(paths, count) + spread(one_a_folder, count)))


def _draft(files: Files, part: str, paths: Sequence[str], notes: list[str]) -> dict[str, Stream]:
    where = Stream(path=quote(_column(part)))
    if _kind(paths[0]) == "video":
        return {part: replace(where, access="student" if is_colour(part) else "oracle")}
    headers = []
    for path in paths:
        with open_container(files, path) as container:
            headers.append(container.headers())
    keys = {key for one in headers for key in one}
    # `np.savez(path, array)` calls its array arr_0, which says less than the file's name does.
    if keys == {""} or (len(keys) == 1 and part not in _KINDS.values()):
        key = min(keys)
        name = "" if part == "array" else part
        seen = any(is_video(name, header) for one in headers for header in one.values())
        return {part: replace(where, key=key or None, access="student" if seen else "oracle")}
    streams = every_array(where, video_keys(headers), f"all_{part}")
    for key in sorted(k for k in keys if any(k in h and len(h[k].shape) == 5 for h in headers)):
        notes.append(
            f"Check: {key} has five axes, and its first is taken for time. If it holds views "
            "first, give it a stream with time_axis = 1; if clips, save one clip a file."
        )
    with_actions = [path for path, one in zip(paths, headers, strict=True) if "action" in one]
    if with_actions and PurePosixPath(paths[0]).suffix.lower() == ".npz":
        is_late, note = dreamer.actions_come_late(files, with_actions)
        notes += [note] if note else []
        if is_late:
            streams["action"] = replace(where, key="action", first_frame=-1, optional=True)
    return streams
