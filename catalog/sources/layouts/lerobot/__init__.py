"""LeRobot v2.0, v2.1 and v3.0. Where metadata and files disagree, the files win, with a note."""

import re

from msgspec.structs import replace

from cliplake.catalog.recipe import Recipe, Stream
from cliplake.catalog.sources.arrays import Header, parquet, read_array
from cliplake.catalog.sources.arrays.video_rows import times_address
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.access import known, movie
from cliplake.catalog.sources.guess.pictures import is_colour, is_video, main_first
from cliplake.catalog.sources.layouts.lerobot.dataset import INFO, ROWS, Dataset, Episode, Span
from cliplake.catalog.sources.layouts.lerobot.rows import find_rows
from cliplake.catalog.sources.layouts.lerobot.videos import find_frames
from cliplake.catalog.sources.records import Records, from_rows, read_records
from cliplake.catalog.sources.records.rows import Row, as_number, as_object, finished
from cliplake.catalog.sources.usage import Usage
from cliplake.catalog.sqltext import quote
from cliplake.errors import SourceError
from cliplake.messages import first_few
from cliplake.storage.video.packets import DepthCodes

_KNOWN_TO_POLICIES = ("observation.state", "action")
_TIME, _TIMES_FIELD = "timestamp", f"{ROWS}:times"
# What LeRobot takes for the metres of the first and last code of depth, and the shift of its log.
_USUAL_DEPTHS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5}
_BOOKKEEPING = ("stats/", "data/", "videos/", "meta/", "dataset_from_index", "dataset_to_index")


def detect(files: Files) -> Recipe | None:
    if not Dataset.is_at(files, INFO):
        nested = (name for name in files.names() if name.endswith(f"/{INFO}"))
        if inner := [name[: -len(INFO)] for name in nested if Dataset.is_at(files, name)]:
            raise SourceError(
                f"{files.location}: holds LeRobot datasets further down ({first_few(inner)}); "
                "point at one of them"
            )
        return None
    dataset = Dataset(files)
    headers = _first_headers(dataset)
    pictures = [key for key in headers if dataset.feature(key).get("dtype") == "image"]
    pictures += [key for key, one in headers.items() if is_video(key, one)]
    # A camera that has files leads, and alone: `rgb` must not change camera from clip to clip.
    cameras = [key for key in dataset.cameras if dataset.video_files[key]] or dataset.cameras
    streams = {key: _camera(dataset, key) for key in dataset.cameras}
    for key, header in headers.items():
        streams[key] = _column(dataset, key, header, is_picture=key in pictures)
    colour = [key for key in (*cameras, *pictures) if is_colour(key) and not dataset.is_depth(key)]
    return Recipe(
        layout="lerobot",
        fps=dataset.fps,
        video=main_first(colour)[:1],
        timestamps=_TIME,
        streams=streams,
    )


def records(files: Files, recipe: Recipe) -> Records:
    dataset = Dataset(files)
    episodes = _episodes(dataset)
    find_rows(dataset, episodes)
    if not episodes:
        raise SourceError(f"{files.location}: this LeRobot dataset has no episodes; record some")
    ordered = [episodes[index] for index in sorted(episodes)]
    headers = _first_headers(dataset)
    with_times = set(dataset.data_files) if _TIME in headers else ()
    for episode in ordered:
        path, start, stop = episode.spans[ROWS]
        episode.times = times_address(path, _TIME, start, stop) if path in with_times else ""
    for camera in dataset.cameras:
        find_frames(dataset, camera, ordered)
    _check_features(dataset, headers)
    _check_totals(dataset, ordered)
    splits = _splits(dataset, ordered)
    tasks = _tasks(dataset)
    rows = [_row(dataset, episode, splits, tasks) for episode in ordered]
    if any(len(row["tasks"]) > 1 for row in rows):  # Then `task_index` tells each frame's task.
        numbers = {text: number for number, text in tasks.items()}
        for row in rows:
            row["task_indices"] = [numbers.get(text, -1) for text in row["tasks"]]
    origins = [files.describe(episode.spans[ROWS].path) for episode in ordered]
    hidden = (f"{part}:{field}" for part in (ROWS, *dataset.cameras) for field in Span._fields)
    return finished(from_rows(rows, origins), hidden=(*hidden, _TIMES_FIELD), notes=dataset.notes)


def used(files: Files, recipe: Recipe) -> Usage:
    dataset = Dataset(files)
    videos = (path for paths in dataset.video_files.values() for path in paths)
    lists = ("meta/episodes", "meta/episodes.jsonl", "meta/tasks.parquet", "meta/tasks.jsonl")
    # These only repeat what the rows hold, and `mean_std` and `quantiles` give the same.
    statistics = ("meta/stats.json", "meta/episodes_stats.jsonl")
    return Usage([INFO, *lists, *statistics, *dataset.data_files, *videos])


def _first_headers(dataset: Dataset) -> dict[str, Header]:
    if not dataset.data_files:
        raise SourceError(
            f"{dataset.files.location}: has LeRobot's meta folder but no Parquet files of frames; "
            "download its data folder too"
        )
    with parquet.open(dataset.files, dataset.data_files[0]) as table:
        return {key: one for key, one in table.headers().items() if key not in dataset.cameras}


def _stream(dataset: Dataset, part: str) -> Stream:
    return Stream(
        path=quote(f"{part}:path"),
        start=quote(f"{part}:start") if dataset.shares_files else None,
        stop=quote(f"{part}:stop") if dataset.shares_files else None,
        timed=True,
        optional=True,
    )


def _camera(dataset: Dataset, key: str) -> Stream:
    stream = replace(_stream(dataset, key), group=quote(_TIMES_FIELD))
    info = dataset.picture_info(key)
    if not dataset.is_depth(key):
        return movie(stream, key)
    # Before LeRobot coded depth in 12 bits, the mark was also put on plain pictures of it.
    if "video.depth_min" not in info and not str(info.get("video.pix_fmt")).endswith("12le"):
        return stream
    stated = {name: as_number(info.get(f"video.{name}"), float) for name in _USUAL_DEPTHS}
    near, far, shift = (_USUAL_DEPTHS[name] if x is None else x for name, x in stated.items())
    codes = DepthCodes(near, far, None if info.get("video.use_log") is False else shift)
    return replace(stream, role="depth", unit="mm", depth_codes=codes)


def _column(dataset: Dataset, key: str, header: Header, *, is_picture: bool) -> Stream:
    names = _component_names(dataset.feature(key), header)
    stream = replace(_stream(dataset, ROWS), key=key, columns=names)
    if dataset.is_depth(key):
        usual = "m" if header.dtype.kind == "f" else "mm"
        return replace(
            stream, role="depth", unit=str(dataset.picture_info(key).get("depth_unit") or usual)
        )
    if is_picture:
        return movie(stream, key)
    return known(stream) if key in _KNOWN_TO_POLICIES else stream


def _component_names(feature: Row, header: Header) -> tuple[str, ...]:
    names = feature.get("names")
    if isinstance(names, dict) and len(names) == 1:  # {"motors": [...]}
        (names,) = names.values()
    if not isinstance(names, list) or not all(isinstance(n, str) for n in names):
        return ()
    fits = header.shape[1:] == (len(names),) and len(set(names)) == len(names) > 1
    return tuple(names) if fits else ()


def _episodes(dataset: Dataset) -> dict[int, Episode]:
    files = dataset.files
    described: list[Row] = []
    for path in files.glob("meta/episodes/**/*.parquet"):
        described += parquet.read_rows(files, path, without=("stats/",))
    if not described and files.stat("meta/episodes.jsonl"):
        described = read_records(files, ["meta/episodes.jsonl"]).table.to_pylist()
    episodes: dict[int, Episode] = {}
    for fields in described:
        index = as_number(fields.get("episode_index"), int)
        if index is None or (index in episodes and episodes[index].fields != fields):
            raise SourceError(
                f"{files.describe('meta')}: episode_index {fields.get('episode_index')!r} is not "
                "a whole number, or two different episodes have it; correct the list of episodes"
            )
        episodes[index] = Episode(index, fields, as_number(fields.get("length"), int))
    return episodes


def _check_features(dataset: Dataset, headers: dict[str, Header]) -> None:
    with parquet.open(dataset.files, dataset.data_files[0]) as table:
        if unread := [name for name in table.column_names if name not in headers]:
            dataset.notes.append(
                f"The columns {first_few(unread)} have empty or unequal values, and are left out."
            )
        absent = [
            key for key in dataset.features if key not in (*table.column_names, *dataset.cameras)
        ]
    if absent:
        dataset.notes.append(f"{INFO} declares {first_few(absent)}, which the Parquet files lack.")
    for key, header in headers.items():
        dataset.check_shape(key, header.shape[1:])


def _check_totals(dataset: Dataset, episodes: list[Episode]) -> None:
    found = {
        "total_episodes": len(episodes),
        "total_frames": sum(episode.length or 0 for episode in episodes),
        "total_videos": sum(map(len, dataset.video_files.values())),
    }
    for name, count in found.items():
        if as_number(dataset.info.get(name, count), int) != count:
            dataset.notes.append(f"{INFO} says {name} is {dataset.info[name]}; there are {count}.")


def _splits(dataset: Dataset, episodes: list[Episode]) -> dict[str, range]:
    splits = {}
    for name, text in as_object(dataset.info.get("splits")).items():
        if not (bounds := re.fullmatch(r"\s*(\d*)\s*:\s*(\d*)\s*", str(text))):
            dataset.notes.append(f"{INFO}: split {name} is {text!r}, which is not start:stop.")
            continue
        end = episodes[-1].index + 1
        splits[name] = range(int(bounds[1] or 0), int(bounds[2] or end))
        if splits[name].stop > end:
            dataset.notes.append(f"{INFO}: split {name} is {text}, but the episodes end at {end}.")
    holders = {one.index: sum(one.index in held for held in splits.values()) for one in episodes}
    odd = [index for index, count in holders.items() if count != 1]
    dataset.note("are in no split or in several, so their split is NULL", odd if splits else [])
    return splits


def _tasks(dataset: Dataset) -> dict[int, str]:
    rows: list[Row] = []
    if dataset.files.stat("meta/tasks.parquet"):
        rows = parquet.read_rows(dataset.files, "meta/tasks.parquet")
    elif dataset.files.stat("meta/tasks.jsonl"):
        rows = read_records(dataset.files, ["meta/tasks.jsonl"]).table.to_pylist()
    # Most writers keep the text as an unnamed pandas index.
    texts = (row.get("task") or row.get("__index_level_0__") or "" for row in rows)
    return {row.get("task_index", -1): text for row, text in zip(rows, texts, strict=True)}


def _row(
    dataset: Dataset, episode: Episode, splits: dict[str, range], tasks: dict[int, str]
) -> Row:
    row = {key: value for key, value in episode.fields.items() if not key.startswith(_BOOKKEEPING)}
    named = row.get("tasks") or _tasks_of_rows(dataset, episode.spans[ROWS])
    named = named if isinstance(named, list) else [named]
    named = [tasks.get(one, str(one)) if isinstance(one, int) else str(one) for one in named]
    holders = [name for name, held in splits.items() if episode.index in held]
    row |= {
        "sample_id": f"episode_{episode.index:06d}",
        "episode_index": episode.index,
        "length": episode.length,
        "n_frames": episode.length,
        "tasks": named,
    }
    row.setdefault("task", named[0] if named else None)
    row.setdefault("split", holders[0] if len(holders) == 1 else None)
    row.setdefault("robot_type", dataset.info.get("robot_type"))
    for part, span in episode.spans.items():
        fields = Span._fields if dataset.shares_files else ("path",)
        row |= {f"{part}:{field}": getattr(span, field) for field in fields}
    return row | {_TIMES_FIELD: episode.times}


def _tasks_of_rows(dataset: Dataset, span: Span) -> list[int]:
    if dataset.files.remote or not dataset.files.stat(span.path):
        return []
    with parquet.open(dataset.files, span.path) as table:
        if "task_index" not in table.headers():
            return []
        column = read_array(table, "task_index", span.start, span.stop)
        return list(dict.fromkeys(column.ravel().tolist()))
