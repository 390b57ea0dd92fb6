"""Reprojecting stored 3D points through stored cameras, in each convention that is known."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from cliplake.catalog.recipe import Quantity
from cliplake.query.analysis.audit.checks import (
    READS_ARRAYS,
    Check,
    clip_array,
    findings_of,
    gap,
    holders,
    streams_of,
    unfetched_note,
)
from cliplake.query.analysis.columns import Floats, groups_of
from cliplake.query.arrays.batches import read_batches
from cliplake.query.arrays.lookup import unfetched_keys
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers

REPROJECTION = pl.Schema({"sample_id": pl.String, "mean_px": pl.Float64, "max_px": pl.Float64})
# Stored points may count from a pixel's corner or its centre, which are 0.71 apart.
TOLERANCE_PX = 1.0
_CUBE_FRAMES = 3


class _Convention(NamedTuple):
    quantities: tuple[Quantity, ...]  # of the arguments of `errors`
    errors: Callable[..., Floats]  # from the engine, a clip's key and its arrays, in pixels


def reprojection_check(engine: Engine, *, read_arrays: bool) -> tuple[Check, pl.DataFrame]:
    """The check, and the errors of each clip that it reached."""
    table = pl.DataFrame(schema=REPROJECTION)
    found = {each: [streams_of(engine, q) for q in each.quantities] for each in _CONVENTIONS}
    usable = {each: [names[0] for names in named] for each, named in found.items() if all(named)}
    if not usable:
        detail = "the lake has no 3D points with cameras and image points"
        return Check("reprojection", detail + unfetched_note(engine)), table
    if not read_arrays:
        return Check("reprojection", READS_ARRAYS), table
    errors: dict[int, tuple[float, float]] = {}
    for convention, streams in usable.items():  # sources may differ in theirs
        keys = np.setdiff1d(holders(engine, *streams), np.fromiter(errors, int))
        errors |= _clip_errors(engine, keys, streams, convention)
    rows = [(str(engine.sample_ids[key]), *errors[key]) for key in sorted(errors)]
    table = pl.DataFrame(rows, REPROJECTION, orient="row")
    points = [streams[0] for streams in usable.values()]
    origins = {origin for name in points for origin in engine.snapshot.streams[name].origins}
    due = [unfetched_keys(engine, origins), *(holders(engine, name) for name in points)]
    left = len(np.unique(np.concatenate(due))) - len(rows)
    detail = f"{' and '.join(points)} reproject within {TOLERANCE_PX:g} px"
    if rows:
        mean, worst = table.select(pl.mean("mean_px"), pl.max("max_px")).row(0)
        detail += f" (mean {mean:.2g} px, worst {worst:.2g} px)"
    detail += gap(left, "with unfetched or misshapen arrays, or no point in view")
    findings = findings_of(
        (clip, f"off by up to {worst:.3g} px, and {mean:.3g} px on average", [clip])
        for clip, mean, worst in rows
        if worst > TOLERANCE_PX
    )
    return Check("reprojection", detail, len(rows), left, findings), table


def _clip_errors(
    engine: Engine, keys: Integers, streams: list[str], convention: _Convention
) -> dict[int, tuple[float, float]]:
    """The mean and the worst error, by key."""
    found = {}
    for at in groups_of(*(engine.index(stream).form[keys] for stream in streams)):
        alike = keys[at]
        for first, batches in read_batches([clip_array(engine, alike, s) for s in streams]):
            for key, *arrays in zip(alike[first:].tolist(), *batches, strict=False):
                try:
                    with np.errstate(all="ignore"):
                        errors = convention.errors(engine, key, *(a.astype(float) for a in arrays))
                except _Misfit:
                    continue
                if errors.size:
                    errors = np.where(np.isnan(errors), np.inf, errors)
                    found[key] = float(errors.mean()), float(errors.max())
    return found


class _Misfit(Exception):
    """A clip's arrays do not have the shapes that the convention needs."""


def _project(points: Floats, intrinsics: Floats, extrinsics: Floats) -> Floats:
    """World points (T, ..., 3) as image points (T, n, 2). A matrix is fixed, or one a frame."""
    if not (
        points.ndim > 1
        and points.shape[-1] == 3
        and intrinsics.shape[-2:] == (3, 3)
        and extrinsics.shape[-2:] in ((3, 4), (4, 4))
        and {intrinsics.shape[:-2], extrinsics.shape[:-2]} <= {(), (1,), points.shape[:1]}
    ):
        raise _Misfit
    matrix = (intrinsics @ extrinsics[..., :3, :]).swapaxes(-1, -2)
    flat = points.reshape(len(points), math.prod(points.shape[1:-1]), 3)
    seen: Floats = flat @ matrix[..., :3, :] + matrix[..., 3:, :]
    return seen[..., :2] / seen[..., 2:]


def _distances(projected: Floats, stored: Floats, size: Floats) -> Floats:
    """Only for stored points inside the image: the rest are often placeholders."""
    if stored.shape[-1:] != (2,) or stored.size != projected.size:
        raise _Misfit
    stored = stored.reshape(projected.shape)
    inside, squares = (stored > 0) & (stored < size), (projected - stored) ** 2
    distances: Floats = np.sqrt(squares[..., 0] + squares[..., 1])
    return distances[inside[..., 0] & inside[..., 1]]


def _image_size(engine: Engine, key: int) -> Floats | None:
    """Width and height."""
    index = engine.index("rgb")
    if index.form[key] < 0 or not index.record.is_picture:
        return None
    sizes = dict(zip(index.record.axes, index.forms[index.form[key]].shape, strict=False))
    return np.array([sizes["x"], sizes["y"]], np.float64)


def _opencv(
    engine: Engine, key: int, points: Floats, pixels: Floats, intrinsics: Floats, extrinsics: Floats
) -> Floats:
    projected, size = _project(points, intrinsics, extrinsics), _image_size(engine, key)
    if size is None:
        size = 2 * intrinsics[..., :2, 2].reshape(-1, 1, 2)
    return _distances(projected, pixels, size)


def _kubric(
    engine: Engine,
    key: int,
    points: Floats,
    places: Floats,
    lens: Floats,
    eye: Floats,
    turn: Floats,
) -> Floats:
    """The image is a unit square, and a camera's pose is a position and a wxyz quaternion."""
    size = _image_size(engine, key)
    if size is None or (eye.shape, turn.shape) != ((len(points), 3), (len(points), 4)):
        raise _Misfit
    turn = turn / np.linalg.norm(turn, axis=1, keepdims=True)
    w, axis = turn[:, :1, None], turn[:, None, 1:]
    twist = 2 * np.cross(axis, np.eye(3))
    to_camera = np.eye(3) + w * twist + np.cross(axis, twist)  # row i is the camera's axis i
    extrinsics = np.concatenate([to_camera, -to_camera @ eye[..., None]], axis=-1)
    return _distances(_project(points, lens, extrinsics) * size, places * size, size)


def _pickcube(
    engine: Engine, key: int, cube: Floats, shown: Floats, intrinsics: Floats, extrinsics: Floats
) -> Floats:
    """No image points are stored, so the error is how far red pixels lie outside the cube.

    The arm can hide any part of the cube, which only takes red pixels away.
    """
    if _image_size(engine, key) is None or cube.ndim != 2 or shown.shape != cube.shape[:1]:
        raise _Misfit
    centres = _project(cube[:, :3], intrinsics, extrinsics)[:, 0]
    depths = (cube[:, :3] * extrinsics[..., 2, :3]).sum(-1) + extrinsics[..., 2, 3]
    # At rest on the table, the cube's centre is half a side high.
    radii = math.sqrt(3) * cube[:, 2].min(initial=np.inf) * intrinsics[..., 0, 0] / depths
    frames = np.argsort(-shown, kind="stable")[:_CUBE_FRAMES]
    frames = frames[shown[frames] > 0]
    video = clip_array(engine, np.array([key]), "rgb")[0]
    images = video[frames].read()
    if engine.index("rgb").record.axes != ("time", "y", "x", "channel") or images.shape[-1] < 3:
        raise _Misfit
    errors = []
    are_red = images[..., 0] > 3 * np.maximum(images[..., 1], images[..., 2], dtype=np.float32) + 30
    for is_red, frame in zip(are_red, frames, strict=True):
        rows, columns = np.divmod(np.flatnonzero(is_red), is_red.shape[1])
        red = np.column_stack([columns, rows]) + 0.5
        if len(red):
            reach = np.quantile(np.linalg.norm(red - centres[frame], axis=1), 0.95)
            errors.append(max(reach - radii[frame], 0))
    return np.array(errors, float)


_CONVENTIONS = (
    _Convention(("points_3d", "points_2d", "intrinsics", "extrinsics"), _opencv),
    _Convention(
        ("positions", "image_positions", "intrinsics", "camera_positions", "camera_quaternions"),
        _kubric,
    ),
    _Convention(("cube", "cube_frac", "intrinsics", "extrinsics"), _pickcube),
)
