"""Balls that roll on a square floor, and bounce elastically off its walls and each other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FPS = 24
HALF_WIDTH = 1.5
WALL = -1
_KICK_FRAMES = 12


@dataclass(frozen=True)
class Balls:
    position: Array  # (balls, 2)
    velocity: Array  # (balls, 2), a second
    radius: Array
    mass: Array


@dataclass(frozen=True)
class Rollouts:
    position: Array  # (draws, frames, balls, 3)
    velocity: Array
    impulse: Array  # (draws, frames, balls, 1 + balls): from the walls, then from each ball

    def collisions(self) -> dict[str, Array]:
        """The first draw's collisions, each on the first frame that shows its effect."""
        frame, ball, column = np.nonzero(self.impulse[0])
        other = column + WALL
        once = (other == WALL) | (ball < other)
        return {
            "frame": frame[once],
            "object_a": ball[once],
            "object_b": other[once],
            "impulse": self.impulse[0, frame, ball, column][once],
        }


def scatter(rng: np.random.Generator, count: int) -> Balls:
    """Up to six balls on a ring, aimed roughly at its centre so that they meet."""
    angle = rng.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(count) / count
    aim = angle + np.pi + rng.normal(0, 0.35, count)
    return Balls(
        position=rng.uniform(0.8, 1.15, (count, 1)) * unit(angle),
        velocity=rng.uniform(0.7, 1.6, (count, 1)) * unit(aim),
        radius=rng.uniform(0.22, 0.32, count),
        mass=rng.uniform(0.5, 2, count).round(3),
    )


def unit(angle: Array) -> Array:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def random_kicks(
    rng: np.random.Generator, *, draws: int, frames: int, balls: int, first_frame: int
) -> Array:
    """Piecewise constant changes of velocity, (draws, frames, balls, 2), from `first_frame`."""
    pieces = rng.normal(0, 2 / FPS, (draws, frames // _KICK_FRAMES + 1, balls, 2))
    kicks = pieces.repeat(_KICK_FRAMES, axis=1)[:, :frames]
    kicks[:, :first_frame] = 0
    return kicks


def simulate(balls: Balls, frames: int, kicks: Array | None = None) -> Rollouts:
    """One rollout for each draw of `kicks`, or a single one with none."""
    count = len(balls.mass)
    if kicks is None:
        kicks = np.zeros((1, frames, count, 2))
    position = np.zeros((len(kicks), frames, count, 3))
    velocity = np.zeros_like(position)
    impulse = np.zeros((len(kicks), frames, count, 1 + count))
    position[..., 2] = balls.radius
    position[:, 0, :, :2], velocity[:, 0, :, :2] = balls.position, balls.velocity

    mass = balls.mass[:, None]
    reduced_mass = mass * mass.T / (mass + mass.T)
    # Spheres that rest on one floor touch at this squared horizontal distance.
    touching = 4 * np.outer(balls.radius, balls.radius)
    reach = HALF_WIDTH - balls.radius[:, None]
    for frame in range(1, frames):
        place = position[:, frame - 1, :, :2]
        speed = velocity[:, frame - 1, :, :2] + kicks[:, frame]
        ahead = place + speed / FPS
        gap = ahead[:, :, None] - ahead[:, None]
        distance2 = (gap * gap).sum(-1)
        # One pair at a time, which conserves energy when three balls meet.
        for draw, a, b in zip(*np.nonzero(np.triu(distance2 < touching, 1)), strict=True):
            normal = place[draw, a] - place[draw, b]
            normal /= np.hypot(*normal)
            push = 2 * reduced_mass[a, b] * (speed[draw, b] - speed[draw, a]) @ normal
            if push > 0:
                speed[draw, a] += push * normal / mass[a]
                speed[draw, b] -= push * normal / mass[b]
                impulse[draw, frame, a, 1 + b] = impulse[draw, frame, b, 1 + a] = push
        bounce = (np.abs(place + speed / FPS) > reach) & (place * speed > 0)
        impulse[:, frame, :, 0] = (2 * mass * np.abs(speed) * bounce).sum(-1)
        speed[bounce] *= -1
        position[:, frame, :, :2], velocity[:, frame, :, :2] = place + speed / FPS, speed
    return Rollouts(position, velocity, impulse)
