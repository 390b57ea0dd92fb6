"""Kubric's output: one folder a scene, with numbered images, metadata.json and events.json."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec

from cliplake.catalog.recipe import Clips, Recipe, Role, Stream
from cliplake.catalog.sources.file_names import chosen_names, folder_name, folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.paths import join
from cliplake.catalog.sources.guess import access
from cliplake.catalog.sources.guess.names import has_manifest, split_of, splits_of
from cliplake.catalog.sources.guess.splits import listed_splits, split_lists
from cliplake.catalog.sources.records import Records, read_json
from cliplake.catalog.sources.records.rows import (
    Row,
    finished,
    merged,
    read_object,
    with_event_fields,
)
from cliplake.catalog.sources.records.table import block_of_rows, join_blocks
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.sources.usage import Usage
from cliplake.catalog.sqltext import quote
from cliplake.errors import SourceError
from cliplake.messages import first_few

_IMAGE = re.compile(r"(?:(.*)/)?([^/]+)_[0-9]{5}(\.png|\.tiff?)")
_VIDEOS = ("rgba", "rgb")
_SIDECARS = ("metadata.json", "data_ranges.json", "events.json")
_TRACKS = {
    "instances": (
        *("positions", "quaternions", "velocities", "angular_velocities"),
        *("image_positions", "bboxes_3d", "visibility"),
    ),
    "camera": ("positions", "quaternions"),
}
_VALUE_AXES = {"bboxes_3d": ("corner", "value"), "visibility": ()}
_FLOW_UNIT = "0 to 65535 over data_ranges, in pixels down and right"
_MEANINGS: dict[str, tuple[Role, str | None]] = {
    "depth": ("depth", "scene units from the camera's centre"),
    "segmentation": ("labels", None),
    "forward_flow": ("flow", _FLOW_UNIT),
    "backward_flow": ("flow", _FLOW_UNIT),
    "normal": ("data", "0 to 65535 for -1 to 1"),
    "object_coordinates": ("data", "0 to 65535 for 0 to 1"),
    "uv": ("data", "0 to 65535 for 0 to 1"),
}
_PROBES = 8
_Whole = Annotated[float, msgspec.Meta(multiple_of=1)]

Layers = dict[tuple[str, str], list[str]]  # a scene's images, by layer and suffix


class _Numbers(TypedDict, total=False):
    frame_start: _Whole
    num_frames: _Whole
    frame_rate: float | None


class _Metadata(TypedDict, total=False):
    flags: _Numbers
    metadata: _Numbers
    camera: Row
    instances: list[Row]


class _Collision(TypedDict):
    instances: tuple[int, int]
    frame: float


class _Events(TypedDict):
    collisions: NotRequired[list[_Collision]]


def detect(files: Files) -> Recipe | None:
    scenes = _scenes(files)
    if not scenes:
        return None
    present = {name: _holding(files, scenes, name) for name in _SIDECARS}
    documents = [
        read_json(files, join(folder, "metadata.json"))
        for folder in spread(present["metadata.json"], _PROBES)
    ]
    is_described = any(isinstance(one, dict) and one.keys() & _TRACKS.keys() for one in documents)
    if not (is_described or present["data_ranges.json"]) and has_manifest(files):
        return None
    layers = dict.fromkeys(name for scene in scenes.values() for name in _sequences(scene))
    streams = {name: _layer(name) for name in layers}
    videos = tuple(name for name in _VIDEOS if name in layers)
    streams |= {name: access.seen(streams[name]) for name in videos}
    in_metadata = partial(Stream, path="metadata_file", optional=True)
    if documents:
        for key in _TRACKS["instances"]:
            axes = ("time", "object", *_VALUE_AXES.get(key, ("value",)))
            streams[key] = in_metadata(key=f"instances/{key}", time_axis=1, role="data", axes=axes)
        for key in _TRACKS["camera"]:
            streams[f"camera_{key}"] = in_metadata(key=f"camera/{key}", role="camera", timed=True)
        for key in ("K", "R"):
            streams[key] = in_metadata(key=f"camera/{key}", role="camera", timed=False)
    return Recipe(
        layout="kubric",
        video=videos,
        clips=Clips(
            objects="object_rows" if documents else None,
            events="event_rows" if present["events.json"] else None,
        ),
        streams=streams,
    )


def _layer(name: str) -> Stream:
    role, unit = _MEANINGS.get(name, (None, None))
    return Stream(path=quote(f"{name}_files"), timed=True, role=role, unit=unit)


def records(files: Files, recipe: Recipe) -> Records:
    scenes = _scenes(files)
    layers = dict.fromkeys(name for scene in scenes.values() for name in _sequences(scene))
    hidden = ["metadata_file", "object_rows", "event_rows", *(f"{name}_files" for name in layers)]
    chosen = set(map(folder_of, chosen_names(files, recipe)))
    scenes = {folder: scene for folder, scene in scenes.items() if folder in chosen}
    # A worker writes metadata.json after its images. Some workers never write one.
    complete = _holding(files, scenes, "metadata.json") or list(scenes)
    notes: list[str] = []
    if unfinished := sorted(scenes.keys() - complete):
        notes.append(f"left out as unfinished, having no metadata.json: {first_few(unfinished)}")
    named = listed_splits(
        files, split_lists(files), [[folder_name(files, folder)] for folder in complete], notes
    )
    splits = dict(zip(complete, named, strict=True))
    by_folder = dict(zip(complete, splits_of(list(map(folder_of, complete))), strict=True))

    def read(folder: str) -> list[Row]:
        row = dict.fromkeys(hidden) | _scene(files, folder, scenes[folder])
        return [row | {"split": splits[folder] or row["split"] or by_folder[folder]}]

    def locate(folder: str, _: int) -> str:
        return files.describe(folder)

    # A scene has thousands of contacts, so each is typed, and let go, before the next is read.
    blocks = [block_of_rows(read(f), partial(locate, f), partial(read, f)) for f in complete]
    (example,) = _events([{"instances": [0, 0], "frame": 0, "force": 0.0}], 0, 1)
    return finished(with_event_fields(join_blocks(blocks), example), hidden=hidden, notes=notes)


def used(files: Files, recipe: Recipe) -> Usage:
    chosen, paths = set(map(folder_of, chosen_names(files, recipe))), split_lists(files)
    read = {stream.path.strip('"').removesuffix("_files") for stream in recipe.streams.values()}
    for folder, scene in _scenes(files).items():
        if folder in chosen:
            paths += [join(folder, name) for name in _SIDECARS]
            paths += [p for layer, held in _sequences(scene).items() if layer in read for p in held]
    return Usage(paths)


def _scenes(files: Files) -> dict[str, Layers]:
    folders: dict[str, Layers] = defaultdict(lambda: defaultdict(list))
    for image in filter(None, map(_IMAGE.fullmatch, files.names())):
        folders[image[1] or ""][image[2], image[3]].append(image[0])
    return {f: held for f, held in folders.items() if any(name in _VIDEOS for name, _ in held)}


def _holding(files: Files, scenes: dict[str, Layers], name: str) -> list[str]:
    folders = set(map(folder_of, files.glob(f"**/{name}")))
    return [folder for folder in scenes if folder in folders]


def _sequences(scene: Layers) -> dict[str, list[str]]:
    """Each stream's images. Where a layer comes in two formats, the TIFF keeps its name."""
    named: dict[str, list[str]] = {}
    for layer, suffix in sorted(scene, key=lambda key: key[1] == ".png"):
        named[f"{layer}_{suffix[1:]}" if layer in named else layer] = scene[layer, suffix]
    return named


def _scene(files: Files, folder: str, layers: Layers) -> Row:
    metadata_path, ranges_path, events_path = (join(folder, name) for name in _SIDECARS)
    row: Row = {"sample_id": folder_name(files, folder), "split": split_of(folder)}
    document: Row = {}
    if files.stat(metadata_path):
        document, row["metadata_file"] = read_object(files, metadata_path, _Metadata), metadata_path
    flags, summary = document.get("flags", {}), document.get("metadata", {})
    row["fps"] = summary.get("frame_rate", flags.get("frame_rate"))

    sequences = _sequences(layers)
    n_frames = row["n_frames"] = int(summary.get("num_frames", max(map(len, sequences.values()))))
    for name, paths in sequences.items():
        stem, _, numbered = paths[-1].rpartition("_")
        # The leading zero keeps depth_preview_00000.png out of depth's sequence.
        lead = "0" if numbered.startswith("0") else ""
        pattern = row[f"{name}_files"] = f"{stem}_{lead}*.{numbered.partition('.')[2]}"
        if len(paths) != n_frames:
            raise SourceError(
                f"{files.describe(pattern)}: {len(paths)} images, but the scene has {n_frames} "
                "frames; restore or render the scene again, or move it away"
            )
    if "instances" in document:
        row["object_rows"] = [
            merged({"object_id": index, "segmentation_id": index + 1}, _fixed(one, "instances"))
            for index, one in enumerate(document.pop("instances"))
        ]
        row["n_objects"] = len(row["object_rows"])
    if "camera" in document:
        document["camera"] = _fixed(document["camera"], "camera")
    if files.stat(ranges_path):
        row["data_ranges"] = read_object(files, ranges_path)
    if files.stat(events_path):
        collisions = read_object(files, events_path, _Events).get("collisions", [])
        row["event_rows"] = list(_events(collisions, int(flags.get("frame_start", 1)), n_frames))
    return merged(row, document)


def _fixed(fields: Row, section: str) -> Row:
    """Without the per-frame fields, which are streams."""
    return {name: value for name, value in fields.items() if name not in _TRACKS[section]}


def _events(collisions: list[Row], frame_start: int, n_frames: int) -> Iterator[Row]:
    """Contacts count from simulation frame 0, while image 0 shows frame `frame_start`."""
    last_contact: dict[frozenset[Any], float] = {}
    for contact in sorted(collisions, key=lambda contact: contact["frame"]):
        time, pair = contact["frame"], frozenset(contact["instances"])
        is_filmed = 0 <= time - frame_start < n_frames
        own = {
            "frame": math.floor(time) - frame_start if is_filmed else None,
            "source_frame": float(time),
            "object_a": contact["instances"][0],
            "object_b": contact["instances"][1],
            "is_onset": time - last_contact.get(pair, -math.inf) > 1,
        }
        last_contact[pair] = time
        yield {name: value for name, value in contact.items() if name != "frame"} | own
