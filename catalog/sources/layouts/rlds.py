"""TFDS folders of TFRecord shards, a clip a record: RLDS, Open X-Embodiment and Kubric's MOVi.

The JSON files list the shards and the features, so no shard is opened before a fetch.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, Clips, Recipe, Stream
from cliplake.catalog.sources.arrays.tfds_folder import (
    FEATURES,
    INFO,
    Feature,
    Shard,
    read_features,
    read_info,
    shards,
)
from cliplake.catalog.sources.arrays.tfrecord import FIRST_TEXTS, SIZES_SUFFIX, STEPS
from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.paths import join, pattern_regex
from cliplake.catalog.sources.guess import access
from cliplake.catalog.sources.guess.pictures import is_colour, main_first
from cliplake.catalog.sources.records import Records
from cliplake.catalog.sources.usage import Usage
from cliplake.errors import SourceError
from cliplake.messages import first_few

_MOST_VALUES_IN_A_COLUMN = 8
_MOVI_KEYS = {"video", "instances/positions", "events/collisions/frame"}
_MOVI_NOTE = (
    "MOVi keeps depth and flow as uint16. A value v stands for low + v / 65535 * (high - low), "
    "with the two ends in the columns depth_range, forward_flow_range and backward_flow_range."
)

_in_record = partial(Stream, path="shard", group="record")


def is_at_top(files: Files) -> bool:
    """This needs no listing of files, which a web server does not give."""
    is_meant = files.only in ("", INFO, FEATURES) or ".tfrecord" in files.only
    return is_meant and bool(files.stat(FEATURES) and files.stat(INFO))


def detect(files: Files) -> Recipe | None:
    folders = _folders(files)
    if not folders:
        return None
    datasets = [read_features(files, folder) for folder in folders]
    streams: dict[str, Stream] = {}
    for features in datasets:
        streams |= _streams(features)
    if len(datasets) > 1:
        streams = {name: replace(stream, optional=True) for name, stream in streams.items()}
    every_feature = {key: feature for features in datasets for key, feature in features.items()}

    notes = ["TFDS states no frame rate; set fps to give frames a time."]
    if _MOVI_KEYS.issubset(every_feature):
        notes.append(_MOVI_NOTE)
    for key, path in _label_files(files, folders).items():
        names = files.read(path).decode(errors="replace").splitlines()
        notes.append(f"{key} counts from 0 through these names: {first_few(names, 20)}.")
    cameras = [name for name, stream in streams.items() if stream.role == "video"]
    return Recipe(
        layout="rlds",
        # With one dataset, `rgb` must not change camera from clip to clip.
        video=main_first(cameras)[: 1 if len(datasets) == 1 else None],
        clips=Clips(files=(files.only,) if ".tfrecord" in files.only else ()),
        streams=streams,
        questions=tuple(_doubled_datasets(files, folders)),
        checks=tuple(_absent_shards(files, folders)),
        notes=tuple(notes),
    )


def records(files: Files, recipe: Recipe) -> Records:
    folders = _folders(files)
    if not folders:
        raise SourceError(f"{files.location}: has no {INFO} and {FEATURES}; point at their folder")
    parts = []
    for folder in folders:
        info, firsts = read_info(files, folder), Counter[str]()
        video = read_features(files, folder).get("video")
        n_frames = video.lengths[0] if video and video.lengths else None
        for shard in shards(info, folder):
            if _is_chosen(shard, recipe):
                parts.append(_episodes(info.name, shard, firsts[shard.split], n_frames))
            firsts[shard.split] += shard.record_count
    if not parts:
        raise SourceError(
            f"{files.location}: {INFO} lists no shard that the recipe's `files` match"
        )
    table = pa.concat_tables(parts).combine_chunks()
    if table["n_frames"].null_count:
        table = table.drop_columns("n_frames")

    def locate(row: int) -> str:
        return f"{files.describe(table['shard'][row].as_py())}, record {table['record'][row]}"

    return Records(table, locate, hidden=("shard", "record"))


def used(files: Files, recipe: Recipe) -> Usage:
    folders = _folders(files)
    paths, notes = list(_label_files(files, folders).values()), []
    for folder in folders:
        listed = shards(read_info(files, folder), folder)
        paths += [shard.path for shard in listed if _is_chosen(shard, recipe)]
        paths += [join(folder, INFO), join(folder, FEATURES)]
        for key, feature in read_features(files, folder).items():
            if not feature.is_readable:
                notes.append(f"{key} in each record: this kind of feature is not read")
    return Usage(paths, notes)


def _is_chosen(shard: Shard, recipe: Recipe) -> bool:
    return any(pattern_regex(one).fullmatch(shard.path) for one in recipe.clips.files or ("**",))


def _label_files(files: Files, folders: list[str]) -> dict[str, str]:
    """The file with the names of each feature whose numbers stand for classes."""
    paths = {
        key: join(folder, f"{key.replace('/', '-')}.labels.txt")
        for folder in folders
        for key, feature in read_features(files, folder).items()
        if feature.is_label
    }
    return {key: path for key, path in paths.items() if files.stat(path)}


def _folders(files: Files) -> list[str]:
    if is_at_top(files):
        return [""]
    beside = (folder_of(name) for name in files.names() if name.endswith(f"/{FEATURES}"))
    return [folder for folder in beside if files.stat(join(folder, INFO))]


def _episodes(dataset: str, shard: Shard, first: int, n_frames: int | None) -> pa.Table:
    """An episode's index is its place in its split, as in TFDS's `train[5:6]`."""
    count = shard.record_count
    indexes = range(first, first + count)
    return pa.table(
        {
            "sample_id": pa.array([f"{dataset}/{shard.split}/{n}" for n in indexes], pa.string()),
            "split": pa.repeat(shard.split, count),
            "n_frames": pa.repeat(pa.scalar(n_frames, pa.int64()), count),
            "dataset": pa.repeat(dataset, count),
            "episode_index": np.arange(first, first + count),
            "shard_index": np.full(count, shard.position),
            "shard": pa.repeat(shard.path, count),
            "record": np.arange(count),
        }
    )


def _streams(features: dict[str, Feature]) -> dict[str, Stream]:
    is_movi = _MOVI_KEYS.issubset(features)
    leaves = Counter(key.removeprefix(STEPS).rpartition("/")[2] for key in features)
    streams: dict[str, Stream] = {}
    for key, feature in features.items():
        if not feature.is_readable:
            continue
        name, stream = key.removeprefix(STEPS), _in_record(key=key, optional=feature.optional)
        if key.startswith(STEPS) or (feature.encoding == "image" and feature.lengths):
            stream = replace(stream, timed=True)
        elif _is_field(feature):
            leaf = key.rpartition("/")[2]
            name = leaf if leaves[leaf] == 1 else key.replace("/", "_")
            stream = replace(stream, table="clips")
        elif is_movi:
            name, stream = _in_movi(key, feature, stream, features["video"].lengths[0])
        if _is_camera(name, feature):
            stream = access.seen(stream)
        elif name.partition("/")[0] == "action":
            stream = access.known(replace(stream, role="action"))
        elif name == "observation/state":
            stream = access.known(stream)
        streams[name if name not in streams else key] = stream
        if feature.is_ragged:
            streams[name + SIZES_SUFFIX] = replace(stream, key=key + SIZES_SUFFIX)
        if stream.timed and feature.encoding == "text":
            group = f"record || '/{FIRST_TEXTS}'"
            streams[FIRST_TEXTS] = _in_record(key=EVERY_KEY, group=group, table="clips")
    return streams


def _is_field(feature: Feature) -> bool:
    """Whether a feature is one value an episode, or a few."""
    if feature.lengths or feature.encoding == "image" or None in feature.shape:
        return False
    return math.prod(filter(None, feature.shape)) <= _MOST_VALUES_IN_A_COLUMN


def _is_camera(name: str, feature: Feature) -> bool:
    is_picture = feature.dtype == "uint8" and len(feature.shape) == 3 and feature.shape[2] == 3
    return is_picture and len(feature.lengths) == 1 and is_colour(name)


def _in_movi(
    key: str, feature: Feature, stream: Stream, n_frames: int | None
) -> tuple[str, Stream]:
    """Named and arranged as the `kubric` layout does."""
    section, _, name = key.partition("/")
    has_time = feature.shape[:1] == (n_frames,)
    if section == "events":
        return name, replace(stream, table="events")
    if section == "camera":
        return f"camera_{name}", replace(stream, timed=has_time)
    if section != "instances":
        return key, replace(stream, timed=feature.lengths == (n_frames,))
    if feature.is_ragged:
        return name, replace(stream, timed=False)
    if has_time and name != "color":
        return name, replace(stream, time_axis=1)
    return name, replace(stream, table="objects")


def _absent_shards(files: Files, folders: list[str]) -> Iterator[str]:
    if files.remote or files.only:
        return
    listed = [
        shard.path for folder in folders for shard in shards(read_info(files, folder), folder)
    ]
    present = [path for path in listed if files.stat(path)]
    if 0 < len(present) < len(listed):
        yield (
            f"Only {len(present):,} of the {len(listed):,} shards are here. To leave out the "
            f'others, name these in [clips], as in files = ["{present[0]}"].'
        )


def _doubled_datasets(files: Files, folders: list[str]) -> Iterator[str]:
    """Two versions or sizes of a dataset hold the same episodes."""
    by_name: dict[str, list[str]] = {}
    for folder in folders:
        by_name.setdefault(read_info(files, folder).name, []).append(folder)
    for name, versions in by_name.items():
        if len(versions) > 1:
            yield (
                f"It holds several versions of {name} ({first_few(versions)}). Point at one, or "
                f'choose it in [clips] with files = ["{versions[-1]}/*"].'
            )
