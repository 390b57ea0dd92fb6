"""PickCube-AVM: index.json, and one NPZ a clip with its labels and camera as JSON text."""

import re
from typing import Any, TypedDict

from msgspec.structs import replace

from cliplake.catalog.recipe import EVERY_KEY, Clips, Recipe, Stream
from cliplake.catalog.sources.arrays import read_headers
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess import access
from cliplake.catalog.sources.records import Records, from_rows, peek_document, read_json
from cliplake.catalog.sources.records.rows import Row, finished, merged, require
from cliplake.catalog.sources.usage import Usage
from cliplake.errors import SourceError

_INDEX = "index.json"
_SAMPLE_ID = r"regexp_replace(replace(path, '\', '/'), '^(\./)?(clips/)?|\.npz$', '', 'g')"
_NAMINGS = (
    re.compile(r"(?:.*/)?(?P<traj>[^/]+)__(?P<kind>[^/]+)__(?P<cam>[^/]+)\.npz"),
    re.compile(
        r"(?:.*/)??(?:(?P<task>[^/]+)/)?(?P<kind>[^/]+)/(?P<traj>[^/]+)__(?P<cam>[^/]+)\.npz"
    ),
)
_PER_FRAME = (
    *("progress", "cube_frac", "arm_frac"),
    *(f"states/{name}" for name in ("tcp", "cube", "d", "lift", "src_frame")),
)
_CAMERA = ("intrinsic_cv", "extrinsic_cv", "eye", "target", "fov")


class _Clip(TypedDict):
    path: str
    traj: str | int
    kind: str
    cam: str | int


class _Camera(TypedDict):
    name: str | int


def detect(files: Files) -> Recipe | None:
    if _has_index(files):
        clips = _listed_clips(peek_document(files, _INDEX))
    else:
        clips = _named_clips(files)
        if clips and not {"frames", "meta"} <= read_headers(files, clips[0]["path"]).keys():
            return None
    if not clips:
        return None
    fields = [clip for clip in clips if isinstance(clip, dict)]
    # `group` is a keyword of SQL.
    columns = {"camera_group": '"group"'} if any("group" in clip for clip in fields) else {}
    has_tasks = len({str(clip.get("task")) for clip in fields}) > 1
    family = "concat_ws('/', task, traj)" if has_tasks else "traj"
    streams = {"frames": access.seen(Stream(path="path", key="frames"))}
    for key in (*_PER_FRAME, *(f"cam_params/{name}" for name in _CAMERA)):
        timed = True if key in _PER_FRAME else None
        # One key is required, so that a `meta` that is not JSON cannot pass for an empty one.
        optional = key != "cam_params/extrinsic_cv"
        stream = Stream(path="path", group="'meta'", key=key, timed=timed, optional=optional)
        streams[key.rpartition("/")[2]] = replace(stream, role="data" if timed else "camera")
    streams["other_meta"] = Stream(path="path", group="'meta'", key=EVERY_KEY)
    return Recipe(
        layout="pickcube",
        factors=("kind", *columns),
        video=("frames",),
        clips=Clips(
            sample_id=_SAMPLE_ID,
            family_id=family,
            trajectory_id=f"concat({family}, '/', kind)",
            columns=columns,
        ),
        streams=streams,
        notes=(
            "`split` tells the camera regime (train: sampled poses; val, test: the battery).",
            "The files state no frame rate; set fps to give frames a time.",
        ),
    )


def records(files: Files, recipe: Recipe) -> Records:
    if not _has_index(files):
        clips = _named_clips(files)
        note = f"without {_INDEX}, only the file names describe the clips: no group, split or pose"
        origins = [files.describe(clip["path"]) for clip in clips]
        return finished(from_rows(clips, origins), hidden=(), notes=[note])
    document, where = read_json(files, _INDEX), files.describe(_INDEX)
    clips = _listed_clips(document)
    require(clips, list[_Clip], f"{where}, clips")
    battery = _battery(document, where)
    rows = [merged(clip, battery.get(str(clip["cam"]), {})) for clip in clips]
    return from_rows(rows, [f"{where}, record {number + 1}" for number in range(len(rows))])


def used(files: Files, recipe: Recipe) -> Usage:
    return Usage([_INDEX], records=lambda: records(files, recipe).table)


def _has_index(files: Files) -> bool:
    return files.only in ("", _INDEX) and files.stat(_INDEX) is not None


def _listed_clips(document: Any) -> list[Row]:
    for value in document.values() if isinstance(document, dict) else [document]:
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict) and first.keys() >= _Clip.__required_keys__:
            return list(value)
    return []


def _named_clips(files: Files) -> list[Row]:
    """Records from the files' names alone, provided that every NPZ file is so named."""
    clips = []
    for path in files.glob("**/*.npz"):
        found = next(filter(None, (naming.fullmatch(path) for naming in _NAMINGS)), None)
        if found is None:
            return []
        clips.append({"path": path} | found.groupdict())
    return clips


def _battery(document: Any, where: str) -> dict[str, Row]:
    """The fixed cameras by name. Sampled cameras are usually not among them."""
    cameras = document.get("battery") or [] if isinstance(document, dict) else []
    require(cameras, list[_Camera] | dict[str, Row], f"{where}, battery")
    if isinstance(cameras, dict):
        return cameras
    battery: dict[str, Row] = {}
    for camera in cameras:
        pose = {field: value for field, value in camera.items() if field != "name"}
        if battery.setdefault(str(camera["name"]), pose) != pose:
            raise SourceError(
                f"{where}: the battery has two different cameras named {camera['name']!r}; "
                "remove or rename one"
            )
    return battery
