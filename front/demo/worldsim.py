"""A generated dataset in the shape of worldsim v2: a ball whose colour gives its mass and speed."""

import os
from pathlib import Path

import numpy as np

from cliplake.demo.camera import Camera
from cliplake.demo.packing import json_bytes, write
from cliplake.demo.physics import FPS, HALF_WIDTH, Array, Balls, simulate, unit
from cliplake.demo.render import Bodies, floor_texture, render

_SPEED_TIMES_MASS = 0.022
_HOLDOUT = (0.85, 1.2)
_STATE_NAMES = ("ball_x", "ball_y", "ball_vx", "ball_vy", "paddle_x", "paddle_vx", "mass")
_RAMP = np.array([(250, 220, 60), (230, 60, 50), (130, 50, 200)])  # at masses 0.5, 1 and 2
_RADIUS, _PADDLE_HALF_WIDTH, _PADDLE_STEP = 0.1, 0.15, 0.03
_SIDE = 2 * HALF_WIDTH  # the simulator's floor, which is the unit square here
_EYE_HEIGHT = 40


def write_worldsim(
    folder: str | os.PathLike[str],
    *,
    train: int = 24,
    held_out: int = 8,
    steps: int = 40,
    size: int = 32,
    latents: bool = False,
    seed: int = 0,
) -> Path:
    """Splits train, val, probe and holdout. `latents` adds a random projection to probe."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    fov = 2 * np.arctan(HALF_WIDTH / _EYE_HEIGHT)
    camera = Camera.looking_at((0, -1e-3, _EYE_HEIGHT), (0, 0, 0), size=size, fov=fov)
    floor = floor_texture(seed, "flat", (16, 16, 24))
    for split in ("train", "val", "probe", "holdout"):
        count = train if split == "train" else held_out
        episodes = [
            _episode(rng, _mass(rng, inside=split == "holdout"), steps, camera, floor)
            for _ in range(count)
        ]
        arrays = {name: np.stack([one[name] for one in episodes]) for name in episodes[0]}
        if latents and split == "probe":
            pixels = arrays["frames"].reshape(count, steps + 1, -1) / 255
            arrays["mu"] = (pixels @ rng.normal(size=(pixels.shape[2], 8))).astype(np.float32)
            arrays["logvar"] = np.full_like(arrays["mu"], -4)
            write(folder / split / "latent_meta.json", json_bytes({"z_dim": 8}))
        (folder / split).mkdir(parents=True, exist_ok=True)
        for name, array in arrays.items():
            np.save(folder / split / f"{name}.npy", array)
        meta = {
            "version": "v2_mass_from_color",
            "episodes": count,
            "steps": steps,
            "res": size,
            "seed": seed,
            "policy": "sticky",
            "state_names": _STATE_NAMES,
            "action_names": ("left", "stay", "right"),
            "mass_from_color": True,
            "mass_holdout": None if split == "holdout" else _HOLDOUT,
            "mass_only": _HOLDOUT if split == "holdout" else None,
            "config": {"generator": "cliplake", "ball_radius": _RADIUS},
        }
        write(folder / split / "meta.json", json_bytes(meta))
    return folder


def _mass(rng: np.random.Generator, *, inside: bool) -> float:
    while True:
        mass = 2 ** rng.uniform(-1, 1)
        if (_HOLDOUT[0] <= mass <= _HOLDOUT[1]) == inside:
            return mass


def _episode(
    rng: np.random.Generator, mass: float, steps: int, camera: Camera, floor: Array
) -> dict[str, Array]:
    ball = Balls(
        position=rng.uniform(-0.35, 0.35, (1, 2)) * _SIDE,
        velocity=unit(rng.uniform(0, 2 * np.pi, 1)) * _SPEED_TIMES_MASS / mass * _SIDE * FPS,
        radius=np.array([_RADIUS * _SIDE]),
        mass=np.array([mass]),
    )
    rollout = simulate(ball, steps + 1)
    place = rollout.position[0, :, 0, :2] / _SIDE + 0.5
    velocity = rollout.velocity[0, :, 0, :2] / _SIDE / FPS

    actions = rng.integers(0, 3, steps // 4 + 1).repeat(4)[:steps]
    paddle = np.full(steps + 1, 0.5)
    for step, action in enumerate(actions):
        moved = paddle[step] + (action - 1) * _PADDLE_STEP
        paddle[step + 1] = np.clip(moved, _PADDLE_HALF_WIDTH, 1 - _PADDLE_HALF_WIDTH)
    # The paddle lies in the bottom wall, so the ball leaves both alike.
    bounce_x, bounce_y = (velocity[1:] != velocity[:-1]).T
    on_paddle = (place[1:, 1] < 0.5) & (np.abs(place[1:, 0] - paddle[1:]) < _PADDLE_HALF_WIDTH)

    colour = [np.interp(np.log2(mass), (-1, 0, 1), channel) for channel in _RAMP.T]
    paddle_position = np.outer(paddle - 0.5, (_SIDE, 0, 0)) - (0, 0.48 * _SIDE, 0)
    bodies = Bodies(
        position=np.stack([rollout.position[0, :, 0], paddle_position], axis=1),
        yaw=np.zeros((steps + 1, 2)),
        half_size=np.array([[_RADIUS] * 3, [_PADDLE_HALF_WIDTH, 0.03, 0.01]]) * _SIDE,
        is_box=np.array([False, True]),
        colour=np.array([colour, (90, 200, 230)], int),
    )
    paddle_velocity = np.diff(paddle, prepend=paddle[0])
    states = np.column_stack([place, velocity, paddle, paddle_velocity, np.full(steps + 1, mass)])
    return {
        "frames": render(bodies, camera, floor, look="flat").rgb,
        "states": states.astype(np.float32),
        "actions": actions.astype(np.int8),
        "events": (bounce_x + bounce_y * np.where(on_paddle, 4, 2)).astype(np.uint8),
    }
