"""HDF5 files of many episodes: robomimic and Isaac Lab, ManiSkill, Minari, stable-worldmodel."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, LEFT_OUT, Recipe, Stream
from cliplake.catalog.sources.arrays import Header, hdf5, kind_of, read_array
from cliplake.catalog.sources.arrays.episodes import EPISODE_WORD
from cliplake.catalog.sources.file_names import chosen_names, folder_of
from cliplake.catalog.sources.files import Files, natural_key
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.guess import access
from cliplake.catalog.sources.guess.access import every_array
from cliplake.catalog.sources.guess.names import split_of, splits_of
from cliplake.catalog.sources.guess.part_names import SIDES
from cliplake.catalog.sources.guess.pictures import video_keys
from cliplake.catalog.sources.keys import Shapes
from cliplake.catalog.sources.records import Records, from_rows, read_json
from cliplake.catalog.sources.records.rows import Row, as_number, as_object, finished
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sources.usage import Usage, toml_lines
from cliplake.catalog.sqltext import literal
from cliplake.errors import SourceError
from cliplake.messages import first_few

_PROBED_FILES, _PROBED_EPISODES = 32, 4
_EPISODE_WORDS = rf"(?i)(?:{EPISODE_WORD}[_-]?)?"
_EPISODE_TABLE = ("ep_len", "ep_offset")
_MINARI = "main_data.hdf5"
_SHARED_KEYS = ("source_type", "source_desc", "dataset_id", "algorithm_name")  # of a file's JSON
_NO_COLUMNS = ("env_args", "total", "num_demos")  # robomimic's, which other columns give
_LONGEST_ATTRIBUTE = 1024
_HIDDEN = ("h5_file", "h5_group", "first_row", "end_row")


@dataclass
class _File:
    files: Files
    path: str
    h5: hdf5.Hdf5
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(f"{self.files.describe(self.path)}: {text}")

    def numbered(self, group: str, prefix: str) -> list[str]:
        names = (name for name in self.h5.children(group) if re.fullmatch(rf"{prefix}\d+", name))
        return sorted(names, key=natural_key)

    def sidecar(self, path: str) -> Row:
        document = read_json(self.files, path) if self.files.stat(path) else None
        if not isinstance(document, dict):
            self.note(f"{path} is absent or holds no object, so clips have none of its fields.")
            return {}
        return document

    def episode(self, group: str) -> Row:
        """The fields of an episode that has a group to itself."""
        frame_count = _frame_count(self.h5.headers(group))
        if not frame_count:
            self.note(f"{group} holds no steps, and is left out.")
        name = group.rpartition("/")[2]
        # robomimic's model_file is a whole MuJoCo scene, tens of kilobytes for each episode.
        own = self.h5.attributes(group, skip=("model_file",))
        return {**own, "episode": name, "h5_group": group, "n_frames": frame_count}


_Reader = Callable[[_File, list[str]], Iterator[Row]]


def detect(files: Files) -> Recipe | None:
    headers: list[Mapping[str, Header]] = []
    flat: set[bool] = set()
    for path in spread(_paths(files.names()), _PROBED_FILES):
        with hdf5.open(files, path) as h5:
            if found := _arrangement(_File(files, path, h5)):
                reader, groups = found
                flat.add(reader is _flat)
                headers += [h5.headers(group) for group in spread(groups, _PROBED_EPISODES)]
    if not headers:
        return None
    if len(flat) > 1:
        raise SourceError(
            f"{files.location}: some HDF5 files have a group for each episode and others are "
            "flat; ingest each kind from a folder of its own"
        )
    videos = video_keys(headers)
    if True in flat:
        rows = Stream(path="h5_file", start="first_row", stop="end_row", timed=True, optional=True)
        streams = {key: replace(rows, key=key) for one in headers for key in _step_keys(one)}
        streams |= {key: access.seen(streams[key]) for key in videos if key in streams}
    else:
        where = Stream(path="h5_file", group="h5_group")
        streams = every_array(where, videos, (key for one in headers for key in one))
    return Recipe(layout="hdf5", video=videos, streams=streams)


def records(files: Files, recipe: Recipe) -> Records:
    paths = _paths(chosen_names(files, recipe))
    rows: list[Row] = []
    notes: list[str] = []
    outside: dict[str, _Outside] = {}
    folders = splits_of(list(map(folder_of, paths)))
    for path, in_folder in zip(paths, folders, strict=True):
        with hdf5.open(files, path) as h5:
            file = _File(files, path, h5, notes)
            if not (found := _arrangement(file)):
                file.note("holds no episodes in a known layout, and is left out.")
                continue
            (reader, groups), stem = found, path.rpartition(".")[0]
            outside |= _outside(file, groups, recipe) | outside
            shared = _shared_attributes(file, groups)
            for row in (shared | row for row in reader(file, groups) if row["n_frames"]):
                sample_id = f"{stem}/{row['episode']}" if len(paths) > 1 else row["episode"]
                if split := split_of(stem) or in_folder:
                    row["split"] = row.get("split") or split
                rows.append({**row, "sample_id": sample_id, "file": path, "h5_file": path})
    if not rows:
        raise SourceError(f"{files.location}: no HDF5 file holds an episode; check the recording")
    # `used` tells of the first file's.
    later = {key: one for key, one in outside.items() if one.path != paths[0]}
    notes[:0] = (LEFT_OUT + note for note in _outside_notes(later))
    origins = [files.describe(row["file"]) for row in rows]
    return finished(from_rows(rows, origins), hidden=_HIDDEN, notes=notes)


def used(files: Files, recipe: Recipe) -> Usage:
    paths = _paths(chosen_names(files, recipe))
    notes: list[str] = []
    rows, has_json = [], files.remote
    for path in spread(paths, _PROBED_EPISODES)[: 1 if files.remote else None]:
        with hdf5.open(files, path) as h5:
            file = _File(files, path, h5)
            reader, groups = _arrangement(file) or (None, [])
            has_json |= reader is _maniskill
            rows += [{"h5_file": path, "h5_group": one} for one in spread(groups, _PROBED_EPISODES)]
            if path == paths[0] and groups:
                notes += _outside_notes(_outside(file, groups, recipe))
                notes += _unread_json(file, recipe)
    described = [_json_of(path) for path in paths if has_json or path.endswith(_MINARI)]
    outline = pa.Table.from_pylist(rows)
    return Usage([*paths, *described], notes, (lambda: outline) if rows else None)


def keys_in_records(shapes: Shapes) -> list[str]:
    """An episode's attributes, and the arrays of a flat file that have a value an episode."""
    single = [key for key, shape in shapes.items() if shape and shape == shapes.get("ep_len")]
    return single + [key for key in shapes if key.startswith("@")]


class _Outside(NamedTuple):
    """A key that no episode holds, or an attribute that is no column."""

    path: str
    kind: Literal["group", "dataset", "attribute"]


def _parents(groups: list[str]) -> list[str]:
    return list(dict.fromkeys(["", folder_of(groups[0])]))


def _shared_attributes(file: _File, groups: list[str]) -> Row:
    """The file's own, such as its task, which hold for each of its episodes."""
    row: Row = {}
    for parent in _parents(groups):
        row |= file.h5.attributes(parent, skip=_NO_COLUMNS)
    return {name: value for name, value in row.items() if len(str(value)) <= _LONGEST_ATTRIBUTE}


def _outside(file: _File, groups: list[str], recipe: Recipe) -> dict[str, _Outside]:
    parents, found = _parents(groups), {}
    taken = {*groups, *parents, "mask"}
    taken |= {(text or "").strip("'") for s in recipe.streams.values() for text in (s.key, s.group)}
    around = {join(parent, name) for parent in parents for name in file.h5.children(parent)}
    for key in sorted(around - taken) if groups[0] else ():  # a flat file is all one group
        found[key] = _Outside(file.path, "group" if file.h5.children(key) else "dataset")
    columns = _shared_attributes(file, groups)
    for parent in parents:
        for name in file.h5.attributes(parent):
            if name not in columns and name not in _NO_COLUMNS:
                found[f"{parent}@{name}"] = _Outside(file.path, "attribute")
    if "model_file" in file.h5.attributes(groups[0]):
        found["@model_file"] = _Outside(file.path, "attribute")
    return found


def _outside_notes(outside: Mapping[str, _Outside]) -> Iterator[str]:
    attributes = [key for key, one in outside.items() if one.kind == "attribute"]
    if others := [key for key in outside if key not in attributes]:
        key, (path, kind) = others[0], outside[others[0]]
        keys = {"group": literal(key), "key": EVERY_KEY} if kind == "group" else {"key": key}
        lines = toml_lines("streams", key, path="h5_file", **keys, optional=True)
        yield (
            f"{first_few(others)} in {path}: outside every episode. To give the first to each "
            f"clip, add:\n{lines}"
        )
    if attributes:
        path = outside[attributes[0]].path
        yield f"{first_few(attributes)} in {path}: attributes too long for a column."


def _unread_json(file: _File, recipe: Recipe) -> Iterator[str]:
    path = _json_of(file.path)
    read = {"episodes", *_SHARED_KEYS, *(one.records for one in recipe.sidecars.values())}
    is_read = file.path.endswith(_MINARI) or file.numbered("", "traj_")
    if is_read and (keys := [key for key in file.sidecar(path) if key not in read]):
        lines = toml_lines("sidecars", keys[0], path=literal(path), records=keys[0])
        yield f"{first_few(keys)} in {path}: of no one clip. To read the first, add:\n{lines}"


def _json_of(path: str) -> str:
    if path.endswith(_MINARI):
        return join(folder_of(path), "metadata.json")
    return path.rpartition(".")[0] + ".json"


def _paths(names: Iterable[str]) -> list[str]:
    return [name for name in names if kind_of(name) == "hdf5"]


def _arrangement(file: _File) -> tuple[_Reader, list[str]] | None:
    """The reader that suits the file, and the groups that hold its episodes."""
    if demos := file.numbered("data", "demo_"):
        return _robomimic, [f"data/{name}" for name in demos]
    if trajectories := file.numbered("", "traj_"):
        return _maniskill, trajectories
    if set(_EPISODE_TABLE) <= set(file.h5.children()):
        return _flat, [""]
    for parent in ("", "data", "episodes"):
        if names := file.numbered(parent, _EPISODE_WORDS):
            groups = [join(parent, name) for name in names]
            headers = file.h5.headers(groups[0])
            # Bare numbers may count time steps, whose groups hold single pictures.
            is_episode = video_keys([headers]) if names[0].isdigit() else headers.keys() - {""}
            return (_plain, groups) if is_episode else None
    for parent in ("data", "episodes", ""):
        groups = [join(parent, name) for name in file.h5.children(parent)]
        if len(groups) > 1 and _are_episodes(file, spread(groups, _PROBED_EPISODES)):
            return _plain, groups
    return None


def _are_episodes(file: _File, groups: list[str]) -> bool:
    """Of groups with any names but cameras' or arms': each has actions, and a video or a length of
    its own. The agents of one episode have equally many actions."""
    for group in groups:
        has_actions = {"action", "actions"}.intersection(file.h5.children(group))
        if not has_actions or SIDES.cut(group.rpartition("/")[2])[1]:
            return False
    held = [file.h5.headers(group) for group in groups]
    return all(video_keys([one]) for one in held) or len(set(map(_frame_count, held))) > 1


def _frame_count(headers: Mapping[str, Header]) -> int:
    """The rows of the observations, which are one more than the actions' in some layouts."""
    lengths = {key: header.shape[0] for key, header in headers.items() if header.shape}
    if not lengths:
        return 0
    steps = lengths.get("actions", Counter(lengths.values()).most_common(1)[0][0])
    observed = (rows for key, rows in lengths.items() if key.startswith(("obs", "env_states")))
    return steps + (steps > 0 and steps + 1 in observed)


def _robomimic(file: _File, groups: list[str]) -> Iterator[Row]:
    environment: Any = None
    with suppress(ValueError):
        environment = json.loads(str(file.h5.attributes("data").get("env_args")))
    settings = as_object(as_object(environment).get("env_kwargs"))
    shared: Row = {
        "env_name": as_object(environment).get("env_name"),
        "fps": as_number(settings.get("control_freq"), float),
    }
    masks: dict[str, list[str]] = defaultdict(list)
    for mask in file.h5.children("mask"):
        for name in dict.fromkeys(read_array(file.h5, f"mask/{mask}").ravel().tolist()):
            masks[str(name)].append(mask)
    if absent := sorted(masks.keys() - set(file.h5.children("data")), key=natural_key):
        file.note(f"masks name {first_few(absent)}, which the file does not hold.")
    miscounted, in_two_splits = [], []
    for group in groups:
        row = {key: value for key, value in shared.items() if value} | file.episode(group)
        if row.get("num_samples", row["n_frames"]) != row["n_frames"]:
            miscounted.append(row["episode"])
        if masks:
            row["cohorts"] = masks[row["episode"]]
            splits = [mask for mask in row["cohorts"] if split_of(mask)]
            row["split"] = splits[0] if len(splits) == 1 else None
            if len(splits) > 1:
                in_two_splits.append(row["episode"])
        yield row
    if miscounted:
        file.note(f"num_samples differs from the rows of {first_few(miscounted)}; the rows count.")
    if in_two_splits:
        file.note(f"the masks put {first_few(in_two_splits)} in two splits, so split is NULL.")


def _maniskill(file: _File, groups: list[str]) -> Iterator[Row]:
    document = file.sidecar(_json_of(file.path))
    episodes = document.get("episodes")
    entries = filter(None, map(as_object, episodes if isinstance(episodes, list) else ()))
    described = {f"traj_{as_number(one.get('episode_id'), int)}": one for one in entries}
    if absent := sorted(described.keys() - set(groups), key=natural_key):
        file.note(f"its JSON describes {first_few(absent)}, which the file does not hold.")
    if document and (unknown := [group for group in groups if group not in described]):
        file.note(f"its JSON does not describe {first_few(unknown)}.")
    shared: Row = {key: document[key] for key in _SHARED_KEYS if key in document}
    if env_id := as_object(document.get("env_info")).get("env_id"):
        shared["env_id"] = env_id
    for group in groups:
        yield shared | described.get(group, {}) | file.episode(group)


def _plain(file: _File, groups: list[str]) -> Iterator[Row]:
    """Numbered groups, as Minari and many simulators write them."""
    shared: Row = {}
    if file.path.endswith(_MINARI):
        document = file.sidecar(_json_of(file.path))
        shared = {key: document[key] for key in _SHARED_KEYS if key in document}
        if (total := document.get("total_episodes", len(groups))) != len(groups):
            file.note(f"metadata.json counts {total} episodes, and the file holds {len(groups)}.")
    for group in groups:
        yield shared | file.episode(group)


def _step_keys(headers: Mapping[str, Header]) -> list[str]:
    """The arrays of a flat file that have a row for each step."""
    lengths = {key: one.shape[0] for key, one in headers.items() if one.shape}
    episode_count = lengths.get("ep_len", 0)
    steps = {key: rows for key, rows in lengths.items() if key not in _EPISODE_TABLE}
    longest = max(steps.values(), default=0)
    return [key for key, rows in steps.items() if rows > episode_count or rows == longest]


def _flat(file: _File, groups: list[str]) -> Iterator[Row]:
    lengths, offsets = (read_array(file.h5, key).ravel() for key in _EPISODE_TABLE)
    where = file.files.describe(file.path)
    is_whole = lengths.dtype.kind in "iu" and offsets.dtype.kind in "iu"
    if not is_whole or len(lengths) != len(offsets) or (lengths < 0).any() or (offsets < 0).any():
        raise SourceError(
            f"{where}: ep_len and ep_offset must each hold one count for each episode; "
            "write the file again"
        )
    headers = file.h5.headers()
    step_keys = _step_keys(headers)
    end = int((offsets + lengths).max(initial=0))
    for key in step_keys:
        if headers[key].shape[0] < end:
            raise SourceError(
                f"{where}: {key} has {headers[key].shape[0]} rows, but the episodes end at {end}; "
                "the recording probably stopped early, so write the file again"
            )
    others = [key for key in headers if key not in (*step_keys, *_EPISODE_TABLE)]
    fitting = [key for key in others if headers[key].shape == lengths.shape]
    columns = {key: read_array(file.h5, key).tolist() for key in fitting}
    for index, (first, length) in enumerate(zip(offsets.tolist(), lengths.tolist(), strict=True)):
        own = {key: values[index] for key, values in columns.items()}
        rows = {"first_row": first, "end_row": first + length, "n_frames": length}
        yield {**own, "episode": f"episode_{index}", **rows}
