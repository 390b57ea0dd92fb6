"""worldsim: one folder a split, with all its episodes stacked in NPY files."""

import re
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any, NamedTuple, TypedDict

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cliplake.catalog.recipe import Clips, Recipe, Stream
from cliplake.catalog.sources.arrays import open_container, read_array, read_headers
from cliplake.catalog.sources.file_names import chosen_names, folder_name, folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.guess import access
from cliplake.catalog.sources.records import Records, from_rows, read_json
from cliplake.catalog.sources.records.rows import (
    Row,
    finished,
    merged,
    read_object,
    with_event_fields,
)
from cliplake.catalog.sources.usage import Usage
from cliplake.catalog.sqltext import quote
from cliplake.errors import SourceError

_MOTION = ["ball_x", "ball_y", "ball_vx", "ball_vy", "paddle_x", "paddle_vx"]
_EVENT_BITS = ("wall_x", "wall_y", "paddle", "hidden", "gravity_flip")
_PER_STEP = ("actions", "events")
_LATENT = re.compile(r"(mu|logvar)(?![a-z])")


class _Meta(TypedDict, total=False):
    state_names: list[str]


class _Split(NamedTuple):
    rows: list[Row]
    constants: dict[str, NDArray[Any] | None]  # by state name; None where it varies in an episode
    notes: list[str]


def detect(files: Files) -> Recipe | None:
    folders = _folders(files)
    if not any(_is_split(files, folder, arrays) for folder, arrays in folders.items()):
        return None
    names = dict.fromkeys(name for arrays in folders.values() for name in arrays)
    return Recipe(
        layout="worldsim",
        factors=("folder",),
        video=("frames",),
        clips=Clips(events="event_rows" if "events" in names else None),
        streams={name: _stream(name) for name in names},
        notes=(
            "Action t leads from frame t; event t belongs to frame t + 1.",
            "The files state no frame rate; set fps to give frames a time.",
        ),
    )


def _stream(name: str) -> Stream:
    stream = Stream(path=quote(f"{name}_file"), index="episode")
    timed = replace(stream, timed=True, role="data")
    special = {
        "frames": access.seen(timed),
        "states": replace(timed, columns="state_names"),
        "actions": access.known(replace(timed, role="action")),
        "events": replace(timed, first_frame=1),
    }
    return special.get(name, timed if _LATENT.match(name) else stream)


def records(files: Files, recipe: Recipe) -> Records:
    folders = _folders(files)
    hidden = {"event_rows", *(f"{name}_file" for arrays in folders.values() for name in arrays)}
    chosen = set(map(folder_of, chosen_names(files, recipe)))
    folders = {folder: arrays for folder, arrays in folders.items() if folder in chosen}
    splits = {folder: _split(files, folder, arrays) for folder, arrays in folders.items()}
    varying = {n for split in splits.values() for n, v in split.constants.items() if v is None}
    rows, origins = [], []
    for folder, split in splits.items():
        lifted = {n: v for n, v in split.constants.items() if v is not None and n not in varying}
        for episode, row in enumerate(split.rows):
            own = {name: values[episode].item() for name, values in lifted.items()}
            rows.append(dict.fromkeys(sorted(hidden)) | merged(own, row))
            origins.append(f"{files.describe(folder)}, episode {episode}")
    notes = [note for split in splits.values() for note in split.notes]
    found = with_event_fields(from_rows(rows, origins), {"frame": 0, "kind": ""})
    return finished(found, hidden=hidden, notes=notes)


def used(files: Files, recipe: Recipe) -> Usage:
    chosen = set(map(folder_of, chosen_names(files, recipe))) & _folders(files).keys()
    read = (stream.path.strip('"').removesuffix("_file") for stream in recipe.streams.values())
    own = ["meta.json", "latent_meta*.json", "states.npy", *(f"{name}.npy" for name in read)]
    return Usage([join(folder, name) for folder in chosen for name in own])


def _folders(files: Files) -> dict[str, dict[str, str]]:
    """The paths of the arrays, by name, in each folder that has frames or actions."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for path in files.glob("**/*.npy"):
        folders[folder_of(path)][path.rpartition("/")[2].removesuffix(".npy")] = path
    return {folder: held for folder, held in folders.items() if held.keys() & {"frames", "actions"}}


def _is_split(files: Files, folder: str, arrays: dict[str, str]) -> bool:
    is_marked = "events" in arrays or files.stat(join(folder, "meta.json"))
    if not (is_marked and arrays.keys() >= {"frames", "states"}):
        return False
    return len(read_headers(files, arrays["frames"])[""].shape) == 5


def _load(files: Files, path: str) -> NDArray[Any]:
    with open_container(files, path) as container:
        return read_array(container)


def _unfinished(files: Files, folder: str, sign: str) -> SourceError:
    return SourceError(
        f"{files.describe(folder)}: {sign}, so its collection was probably interrupted, leaving "
        "zeros in its arrays; collect it again, move it away, or list the finished folders as "
        '`files = ["train/meta.json"]` in the recipe'
    )


def _fitting(
    files: Files, arrays: dict[str, str], states_shape: tuple[int, ...]
) -> tuple[dict[str, str], list[str]]:
    """The arrays that belong to these episodes, and a note on each other one."""
    episodes, n_frames, _ = states_shape
    fitting, notes = {}, []
    for name, path in arrays.items():
        is_collected = name in ("frames", *_PER_STEP)
        has_time = is_collected or _LATENT.match(name)
        expected = (episodes, n_frames - (name in _PER_STEP)) if has_time else (episodes,)
        shape = read_headers(files, path)[""].shape
        misfit = f"has shape {shape}, but states.npy calls for one that starts {expected}"
        if shape[: len(expected)] == expected:
            fitting[name] = path
        elif is_collected:
            raise SourceError(f"{files.describe(path)}: {misfit}; collect the split again")
        else:
            notes.append(f"{path} is left out: it {misfit}")
    return fitting, notes


def _split(files: Files, folder: str, arrays: dict[str, str]) -> _Split:
    meta_path = join(folder, "meta.json")
    if not files.stat(meta_path):
        raise _unfinished(files, folder, "it has no meta.json, which is written last")
    meta = read_object(files, meta_path, _Meta)
    states = _load(files, join(folder, "states.npy"))
    names = meta.setdefault("state_names", _MOTION)
    if states.shape[2:] != (len(names),):
        raise SourceError(
            f"{files.describe(meta_path)}: state_names gives {len(names)} columns, but states.npy "
            f"has shape {states.shape}; restore the meta.json that was written with it"
        )
    episodes, n_frames, _ = states.shape
    arrays, notes = _fitting(files, {"frames": join(folder, "frames.npy")} | arrays, states.shape)
    if states.any() and not states[-1].any():
        raise _unfinished(files, folder, "its last episode's states are all zero")

    label = folder_name(files, folder)
    latents = files.glob(join(folder, "latent_meta*.json"))
    meta = merged(meta, {PurePosixPath(path).stem: read_json(files, path) for path in latents})
    shared = {"split": PurePosixPath(label).name, "folder": label, "n_frames": n_frames}
    shared |= {f"{name}_file": path for name, path in arrays.items()}
    rows = [
        merged({"sample_id": f"{label}/{episode}", "episode": episode, **shared}, meta)
        for episode in range(episodes)
    ]
    if "events" in arrays:
        for row, flags in zip(rows, _load(files, arrays["events"]), strict=True):
            row["event_rows"] = _event_rows(flags)
    constants = {
        name: column[:, 0] if (column == column[:, :1]).all() else None
        for name, column in zip(names, np.moveaxis(states, 2, 0), strict=True)
        if name not in _MOTION
    }
    return _Split(rows, constants, notes)


def _event_rows(flags: NDArray[Any]) -> list[Row]:
    bits = np.unpackbits(flags.astype(np.uint8)[:, None], axis=1, bitorder="little")
    return [
        {"frame": step + 1, "kind": _EVENT_BITS[bit] if bit < len(_EVENT_BITS) else f"bit_{bit}"}
        for step, bit in np.argwhere(bits).tolist()
    ]
