"""A generated dataset in the shape of Toy-v0: one cuboid that slides and turns."""

import gzip
import os
from pathlib import Path

import numpy as np

from cliplake.demo.camera import Camera
from cliplake.demo.packing import json_bytes, npz_bytes, tar_bytes, write
from cliplake.demo.physics import Array, unit
from cliplake.demo.render import Bodies, floor_texture, render

_FPS = 12
_DIMENSIONS = (1.0, 0.6, 0.3)
_EYE, _TARGET = (0, -5.5, 3.025), (0, 0, 0.15)
_COLOURS = {
    "red": (214, 48, 40),
    "blue": (44, 96, 214),
    "green": (40, 160, 84),
    "light_gray": (200, 200, 200),
    "dark_gray": (90, 90, 96),
}
_APPEARANCES = [
    (body, ground) for ground in ("light_gray", "dark_gray") for body in ("red", "blue", "green")
]


def write_toy_v0(
    folder: str | os.PathLike[str],
    *,
    train: int = 24,
    held_out: int = 4,
    size: int = 32,
    frames: int = 32,
    seed: int = 0,
) -> Path:
    """Each other split has `held_out` trajectories; the last renders each in six ways."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    camera = Camera.looking_at(_EYE, _TARGET, size=size, fov=2 * np.arctan(18 / 55))
    floors = {ground: floor_texture(0, "flat", _COLOURS[ground]) for _, ground in _APPEARANCES[::3]}
    config = {"generator": "cliplake", "resolution": size, "frames": frames, "fps": _FPS}
    paired, rerendered = "eval_same_current_diff_dynamics", "eval_same_physics_diff_appearance"
    for split in ("train", "val", "eval_iid", paired, rerendered):
        members, episodes = [], list[dict[str, str]]()
        for trajectory in range(train if split == "train" else held_out):
            if split != paired or trajectory % 2 == 0:
                start, yaw = rng.uniform(-0.6, 0.6, 2), rng.uniform(-np.pi, np.pi)
            states = _slide(rng, start, yaw, frames)
            for body, ground in _APPEARANCES[: 6 if split == rerendered else 1]:
                cuboid = Bodies(
                    position=states["position"][:, None],
                    yaw=states["yaw"][:, None],
                    half_size=np.array([_DIMENSIONS]) / 2,
                    is_box=np.array([True]),
                    colour=np.array([_COLOURS[body]]),
                )
                image = render(cuboid, camera, floors[ground], look="flat")
                metadata = {
                    "physics": {"dimensions": _DIMENSIONS, "yaw": yaw},
                    "appearance": {"object_color": body, "ground_color": ground},
                    "camera": {"location": _EYE, "look_at": _TARGET, "focal_length_mm": 55},
                }
                path = f"{split}/episode_{len(episodes):05}"
                episodes.append({"path": path})
                members += [
                    (f"{path}/rgb.npz", npz_bytes(rgb=image.rgb)),
                    (f"{path}/segmentation.npz", npz_bytes(mask=image.segmentation)),
                    (f"{path}/states.npz", npz_bytes(**states)),
                    (f"{path}/metadata.json", json_bytes(metadata)),
                    (f"{path}/config.json", json_bytes(config)),
                ]
        write(folder / f"data/{split}.tar.gz", gzip.compress(tar_bytes(members), 1, mtime=0))
        write(folder / f"splits/{split}.json", json_bytes({"episodes": episodes}))
    return folder


def _slide(rng: np.random.Generator, start: Array, yaw: float, frames: int) -> dict[str, Array]:
    time = np.arange(frames) / _FPS
    velocity = np.append(rng.uniform(0.15, 0.4) * unit(np.array(rng.uniform(0, 2 * np.pi))), 0)
    yaw_rate = np.radians(rng.uniform(5, 60)) * rng.choice((-1, 1))
    yaws = yaw + yaw_rate * time
    states = {
        "position": np.append(start, _DIMENSIONS[2] / 2) + time[:, None] * velocity,
        "quaternion": np.stack([np.cos(yaws / 2), 0 * yaws, 0 * yaws, np.sin(yaws / 2)], axis=1),
        "yaw": yaws,
        "linear_velocity": np.tile(velocity, (frames, 1)),
        "angular_velocity": np.tile((0, 0, yaw_rate), (frames, 1)),
        "timestamps": time,
        "delta_t": np.array(1 / _FPS),
    }
    return {name: array.astype(np.float32) for name, array in states.items()}
