"""A generated dataset in the shape of PickCube-AVM: a gripper lifts, misses or drops a cube."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from cliplake.demo.camera import Camera, orbit
from cliplake.demo.packing import json_bytes, npz_bytes, write
from cliplake.demo.physics import Array
from cliplake.demo.render import Bodies, floor_texture, render

_HALF_SIDE, _GOAL_LIFT, _REACH = 0.045, 0.15, 0.25
_TARGET = (0, 0, 0.08)
# By kind: the fractions of the clip at which the gripper's distance and the cube's lift are given.
_SCRIPTS = {
    "success": ((0, 0.45, 0.55, 1), (1, 0, 0, 0), (0, 0, 0, 1)),
    "recovery": ((0, 0.2, 0.45, 0.55, 0.75, 1), (1, 0, 0, 0.7, 0, 0), (0, 0, 0.7, 0, 0, 1)),
    "failure_missed": ((0, 0.5, 1), (1, 0.3, 0.9), (0, 0, 0)),
    "failure_dropped": ((0, 0.35, 0.65, 0.75, 1), (1, 0, 0, 0.5, 0.8), (0, 0, 0.6, 0, 0)),
}
# Name, group, azimuth and elevation in degrees, distance, and field of view in degrees.
_BATTERY = (
    ("canonical", "canonical", 0, 42, 0.65, 50),
    ("id_random_00", "id_random", 40, 30, 0.7, 45),
    ("ood_pose_00", "ood_pose", 110, 15, 0.65, 50),
    ("ood_fov_00", "ood_fov", -30, 35, 0.65, 80),
    ("occlusion_00", "occlusion", 146, 14, 0.65, 50),
)


def write_pickcube(
    folder: str | os.PathLike[str],
    *,
    trajs: int = 6,
    sampled_views: int = 2,
    size: int = 32,
    frames: int = 32,
    seed: int = 0,
) -> Path:
    """Each traj succeeds once and goes wrong once. A third each are train, val and test."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    floor = floor_texture(seed, "flat", (186, 150, 108))
    battery = [_camera_record(*camera) for camera in _BATTERY]
    index = []
    for number in range(trajs):
        traj, split = f"traj_{number}", ("train", "val", "test")[number * 3 // trajs]
        start = np.append(rng.uniform(-0.06, 0.06, 2), _HALF_SIDE)
        cameras = battery
        if split == "train":
            poses = rng.uniform((-60, 20, 0.5, 40), (60, 55, 0.85, 60), (sampled_views, 4)).tolist()
            cameras = [_camera_record(f"train_{k:02}", "train", *p) for k, p in enumerate(poses)]
        for kind in ("success", list(_SCRIPTS)[1 + number % 3]):
            states = _states(kind, start, frames, pace=rng.uniform(0.8, 1.25))
            for camera in cameras:
                rgb, meta = _film(states, camera, floor, size)
                path = f"clips/{traj}__{kind}__{camera['name']}.npz"
                text = json_bytes(meta | {"kind": kind}).decode()
                write(folder / path, npz_bytes(frames=rgb, meta=text))
                record = {"path": path, "traj": traj, "kind": kind, "cam": camera["name"]}
                record |= {"group": camera["group"], "split": split}
                record["mean_cube_frac"] = meta["cube_frac"].mean()
                record["progress_range"] = [meta["progress"].min(), meta["progress"].max()]
                index.append(record)
    write(folder / "index.json", json_bytes({"index": index, "battery": battery}))
    return folder


def _camera_record(
    name: str, group: str, az: float, el: float, radius: float, fov_degrees: float
) -> dict[str, Any]:
    fov = float(np.radians(fov_degrees))
    return {"name": name, "group": group, "az": az, "el": el, "radius": radius, "fov": fov}


def _states(kind: str, start: Array, frames: int, *, pace: float) -> dict[str, Array]:
    times, distances, lifts = _SCRIPTS[kind]
    time = np.linspace(0, 1, frames) ** pace
    distance, lift = np.interp(time, times, distances), np.interp(time, times, lifts)
    cube = start + np.outer(lift, (0, 0, _GOAL_LIFT))
    return {
        "tcp": cube + np.outer(distance * _REACH, (-0.6, 0, 0.8)),
        "cube": cube,
        "d": distance * _REACH,
        "lift": lift * _GOAL_LIFT,
        "src_frame": np.arange(frames) * 2,
    }


def _film(
    states: dict[str, Array], pose: dict[str, Any], floor: Array, size: int
) -> tuple[Array, dict[str, Any]]:
    eye = _TARGET + orbit(np.radians(pose["az"]), np.radians(pose["el"]), pose["radius"])
    camera = Camera.looking_at(eye, _TARGET, size=size, fov=pose["fov"])
    frames = len(states["cube"])
    hand, base = np.add(states["tcp"], (0, 0, 0.07)), np.tile((-0.3, 0.12, 0.11), (frames, 1))
    bodies = Bodies(
        position=np.stack([states["cube"], hand, base], axis=1),
        yaw=np.zeros((frames, 3)),
        half_size=np.array([[_HALF_SIDE] * 3, [0.035] * 3, [0.05, 0.05, 0.11]]),
        is_box=np.array([True, False, True]),
        colour=np.array([(220, 40, 36), (240, 240, 240), (150, 156, 168)]),
    )
    image = render(bodies, camera, floor, look="flat")
    reached = 0.45 * (1 - states["d"] / _REACH)
    lifted = np.interp(states["lift"], (0, 0.02, _GOAL_LIFT), (0, 0.2, 0.55))
    return image.rgb, {
        "progress": (reached + lifted).round(6),
        "cube_frac": (image.segmentation == 1).mean((1, 2)),
        "arm_frac": (image.segmentation > 1).mean((1, 2)),
        "res": size,
        "prompt": "pick up the cube",
        "cam_params": {
            "intrinsic_cv": camera.intrinsics,
            "extrinsic_cv": camera.extrinsics[0],
            "eye": eye,
            "target": _TARGET,
            "fov": pose["fov"],
        },
        "states": [{name: states[name][frame] for name in states} for frame in range(frames)],
    }
