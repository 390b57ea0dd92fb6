"""Reprojecting stored 3D points through stored cameras, in each convention that is known."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from cliplake.query.analysis.audit.checks import (
    FETCH_IT,
    Check,
    clip_array,
    findings_of,
    gap,
    holders,
    same_forms,
)
from cliplake.query.analysis.columns import Floats
from cliplake.query.arrays.batches import read_batches
from cliplake.query.arrays.lookup import unfetched_keys
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers

REPROJECTION = pl.Schema({"sample_id": pl.String, "mean_px": pl.Float64, "max_px": pl.Float64})
# Stored points may count from a pixel's corner or its centre, which are 0.71 apart.
TOLERANCE_PX = 1.0
_CUBE_FRAMES = 3
_INTRINSICS = ("intrinsics", "intrinsic", "intrinsic_cv", "camera_intrinsics", "K")
_EXTRINSICS = ("extrinsics", "extrinsic", "extrinsic_cv", "world_to_camera", "w2c")


class _Convention(NamedTuple):
    streams: tuple[tuple[str, ...], ...]  # each argument of `errors`, by the names it may have
    errors: Callable[..., Floats]  # from the engine, a clip's key and its arrays, in pixels


def reprojection_check(engine: Engine, *, read_arrays: bool) -> tuple[Check, pl.DataFrame]:
    """The check, and the errors of each clip that it reached."""
    snapshot, table = engine.snapshot, pl.DataFrame(schema=REPROJECTION)
    for convention in _CONVENTIONS:
        streams = [
            next((n for n in names if n in snapshot.streams), "") for names in convention.streams
        ]
        if all(streams):
            break
    else:
        doubt = f", though some files are unfetched; {FETCH_IT}" if snapshot.unfetched else ""
        detail = f"the lake has no 3D points with cameras and image points under known names{doubt}"
        return Check("reprojection", detail), table
    if not read_arrays:
        return Check("reprojection", "not checked: it reads arrays"), table
    rows = list(_clip_errors(engine, holders(engine, *streams), streams, convention))
    table = pl.DataFrame(rows, REPROJECTION, orient="row")
    waiting = unfetched_keys(engine, {snapshot.streams[streams[0]].origin})
    left = len(np.union1d(holders(engine, streams[0]), waiting)) - len(rows)
    detail = f"{streams[0]} reproject within {TOLERANCE_PX:g} px"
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
) -> Iterator[tuple[str, float, float]]:
    found = {}
    for at in same_forms(*(engine.index(stream).form[keys] for stream in streams)):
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
    return ((str(engine.sample_ids[key]), *found[key]) for key in sorted(found))


class _Misfit(Exception):
    """A clip's arrays do not have the shapes that their names suggest."""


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
    if index.form[key] < 0 or len(shape := index.forms[index.form[key]].shape) != 4:
        return None
    return np.array([shape[2], shape[1]], np.float64)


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
    images = clip_array(engine, np.array([key]), "rgb")[0][frames].read()
    if images.shape[-1] < 3:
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
    _Convention(
        (
            ("points_3d", "points3d", "tracks_3d", "points_world"),
            ("points_2d", "points2d", "tracks_2d", "points_uv"),
            _INTRINSICS,
            _EXTRINSICS,
        ),
        _opencv,
    ),
    _Convention(
        (
            ("positions",),
            ("image_positions",),
            ("K",),
            ("camera_positions",),
            ("camera_quaternions",),
        ),
        _kubric,
    ),
    _Convention((("cube",), ("cube_frac",), ("intrinsic_cv",), ("extrinsic_cv",)), _pickcube),
)
