"""Pinhole cameras, in OpenCV's axes: x right, y down, z forward. The world's z is up."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cliplake.demo.physics import Array, unit


@dataclass(frozen=True)
class Camera:
    """Pixel (row, column) covers x in [column, column + 1) and y in [row, row + 1)."""

    height: int
    width: int
    focal: float  # in pixels
    eye: Array  # (poses, 3): one pose, or one a frame
    rotation: Array  # (poses, 3, 3), world to camera, with no roll

    @classmethod
    def looking_at(
        cls, eye: ArrayLike, target: ArrayLike, *, size: int | tuple[int, int], fov: float = 0.8
    ) -> Self:
        """`size` is a side or (height, width); `fov` is vertical, in radians."""
        height, width = (size, size) if isinstance(size, int) else size
        eye = np.atleast_2d(np.asarray(eye, float))
        forward = np.asarray(target) - eye
        right = np.cross(forward, (0, 0, 1))
        axes = np.stack([right, np.cross(forward, right), forward], axis=1)
        axes /= np.linalg.norm(axes, axis=-1, keepdims=True)
        return cls(height, width, float(height / 2 / np.tan(fov / 2)), eye, axes)

    @property
    def intrinsics(self) -> Array:
        focal = self.focal
        return np.array([[focal, 0, self.width / 2], [0, focal, self.height / 2], [0, 0, 1]])

    @property
    def extrinsics(self) -> Array:
        """(poses, 3, 4), world to camera."""
        return np.concatenate([self.rotation, -self.rotation @ self.eye[..., None]], axis=-1)

    def slopes(self) -> tuple[Array, Array]:
        """x / z of each column's rays, and y / z of each row's."""
        x, y = ((np.arange(n) + 0.5 - n / 2) / self.focal for n in (self.width, self.height))
        return x.astype(np.float32), y.astype(np.float32)

    def view(self, points: Array) -> Array:
        """World points (frames, n, 3) in the camera's axes."""
        return np.asarray((points - self.eye[:, None]) @ self.rotation.swapaxes(1, 2))

    def project(self, points: Array) -> Array:
        """World points (frames, n, 3) as pixel (x, y)."""
        seen = self.view(points) @ self.intrinsics.T
        return np.asarray(seen[..., :2] / seen[..., 2:])


def orbit(azimuth: ArrayLike, elevation: ArrayLike, distance: float) -> Array:
    """Points around the origin; angles are in radians."""
    azimuth, elevation = np.broadcast_arrays(azimuth, elevation)
    level = np.cos(elevation)[..., None] * unit(azimuth)
    return np.asarray(distance * np.concatenate([level, np.sin(elevation)[..., None]], axis=-1))


def room_camera(
    azimuth: float, *, sweep: float, frames: int, size: int | tuple[int, int]
) -> Camera:
    """A view of the whole floor that circles it by `sweep` radians; 0 stands still."""
    turn = np.linspace(0, sweep, frames if sweep else 1)
    return Camera.looking_at(orbit(azimuth + turn, 0.85 + 0.1 * turn, 4.9), (0, 0, 0), size=size)
