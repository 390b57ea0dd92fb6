"""Generated scenes in the shape of Kubric's output: four balls that wait, then collide."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cliplake.demo.camera import Camera, room_camera
from cliplake.demo.packing import json_bytes, write
from cliplake.demo.physics import FPS, WALL, Array, Balls, Rollouts, scatter, simulate
from cliplake.demo.render import ball_bodies, floor_texture, render
from cliplake.errors import import_extra

_BALLS = 4
_FRAME_START = 1  # the simulation frame that image 0 shows
_PALETTE = np.random.default_rng(0).integers(0, 256, 3 * 256).tolist()
_TO_BLENDER = np.diag([1, -1, -1])  # Blender's cameras look along -z, with y up


def write_kubric(
    folder: str | os.PathLike[str],
    *,
    scenes: int = 4,
    size: int = 32,
    frames: int = 96,
    seed: int = 0,
) -> Path:
    """The balls rest for the first quarter of the frames. Needs the `images` extra."""
    folder = Path(folder)
    for scene in range(scenes):
        _write_scene(folder / f"scene_{scene:04}", seed * scenes + scene, size, frames)
    return folder


def _write_scene(folder: Path, seed: int, size: int, frames: int) -> None:
    rng, still = np.random.default_rng(seed), frames // 4
    balls = scatter(rng, _BALLS)
    rollout = simulate(balls, frames - still + 1)
    moment = np.maximum(np.arange(frames) - still + 1, 0)
    position = rollout.position[0, moment]
    velocity = rollout.velocity[0, moment] * (moment > 0)[:, None, None]
    camera = room_camera(rng.uniform(0, 2 * np.pi), sweep=0, frames=frames, size=size)
    bodies = ball_bodies(position, balls.radius, seed=seed)
    image = render(bodies, camera, floor_texture(seed, "flat"), look="textured")

    visibility = np.stack([(image.segmentation == k + 1).sum((1, 2)) for k in range(_BALLS)])
    order = np.argsort(-visibility.sum(1), kind="stable")
    rank = np.append(np.argsort(order), WALL)
    pixels = camera.project(position)
    shift = np.diff(pixels, axis=0, append=pixels[-1:])[..., ::-1]  # rows, then columns
    shift = np.pad(shift, ((0, 0), (1, 0), (0, 0)))  # the background stands still
    flow = shift[np.arange(frames)[:, None, None], image.segmentation]
    low, high = flow.min(), flow.max()
    scaled = ((flow - low) * 65535 / ((high - low) or 1)).astype(np.uint16)
    x, y = camera.slopes()
    distance = image.depth * np.sqrt(1 + x**2 + y[:, None] ** 2)
    segmentation = np.append(0, rank[:-1] + 1).astype(np.uint8)[image.segmentation]

    png_encode = import_extra("imagecodecs", extra="images").png_encode
    for frame in range(frames):
        for name, layer, fill in (("rgba", image.rgb, 255), ("forward_flow", scaled, 0)):
            padded = np.pad(layer[frame], ((0, 0), (0, 0), (0, 1)), constant_values=fill)
            write(folder / f"{name}_{frame:05}.png", png_encode(padded))
        Image.fromarray(distance[frame]).save(folder / f"depth_{frame:05}.tiff")
        mask = Image.fromarray(segmentation[frame])
        mask.putpalette(_PALETTE)
        mask.save(folder / f"segmentation_{frame:05}.png")

    instances = [
        {
            "asset_id": "sphere",
            "size": balls.radius[k],
            "mass": balls.mass[k],
            "friction": 0.0,
            "restitution": 1.0,
            "color": bodies.colour[k] / 255,
            "positions": position[:, k],
            "quaternions": np.tile((1.0, 0, 0, 0), (frames, 1)),
            "velocities": velocity[:, k],
            "angular_velocities": np.zeros((frames, 3)),
            "image_positions": pixels[:, k] / size,
            "visibility": visibility[k],
        }
        for k in order
    ]
    collisions = _collisions(balls, rollout, rank, first_frame=still - 1 + _FRAME_START)
    metadata = {
        "flags": {"frame_start": _FRAME_START, "frame_end": frames, "generator": "cliplake"},
        "metadata": {
            "resolution": (size, size),
            "frame_rate": FPS,
            "num_frames": frames,
            "num_instances": _BALLS,
            "seed": seed,
        },
        "camera": _camera_record(camera, frames),
        "instances": instances,
    }
    write(folder / "data_ranges.json", json_bytes({"forward_flow": {"min": low, "max": high}}))
    write(folder / "events.json", json_bytes({"collisions": collisions}))
    write(folder / "metadata.json", json_bytes(metadata))


def _collisions(
    balls: Balls, rollout: Rollouts, rank: Array, *, first_frame: int
) -> list[dict[str, Any]]:
    """Two substeps for each collision, between the last frame before it and the first after."""
    rows = []
    for frame, a, b, impulse in zip(*rollout.collisions().values(), strict=True):
        normal = np.diff(rollout.velocity[0, frame - 1 : frame + 1, a], axis=0)[0]
        normal /= np.linalg.norm(normal)
        contact = {
            "instances": (rank[a], rank[b]),
            "force": impulse * FPS * 5,
            "position": rollout.position[0, frame - 1, a] - balls.radius[a] * normal,
            "contact_normal": normal,
        }
        rows += [contact | {"frame": first_frame + frame - early} for early in (0.7, 0.6)]
    return rows


def _camera_record(camera: Camera, frames: int) -> dict[str, Any]:
    to_world = np.eye(4)
    to_world[:3, :3], to_world[:3, 3] = camera.rotation[0].T @ _TO_BLENDER, camera.eye[0]
    tilt = np.arccos(to_world[2, 2]) / 2
    turn = np.arctan2(to_world[1, 0], to_world[0, 0]) / 2
    quaternion = np.outer((np.cos(turn), np.sin(turn)), (np.cos(tilt), np.sin(tilt)))
    focal = camera.focal / camera.width
    return {
        "focal_length": 32 * focal,
        "sensor_width": 32,
        "field_of_view": 2 * np.arctan(0.5 / focal),
        "positions": np.tile(camera.eye, (frames, 1)),
        "quaternions": np.tile(quaternion.ravel()[[0, 1, 3, 2]], (frames, 1)),
        "K": [[focal, 0, -0.5], [0, -focal, -0.5], [0, 0, -1]],
        "R": to_world,
    }
