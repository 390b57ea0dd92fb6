"""A ray caster for spheres and boxes on a floor."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from cliplake.demo.camera import Camera, room_camera
from cliplake.demo.physics import HALF_WIDTH, Array, scatter, simulate
from cliplake.errors import UsageError

Look = Literal["flat", "textured", "noisy"]
Motion = Literal["static", "moving"]
FAR = 100.0
_TEXELS = 1024
_TEXELS_A_METRE = 96
_PALETTE = np.array(
    [(226, 68, 58), (48, 118, 222), (246, 190, 44), (52, 172, 96), (160, 84, 204), (240, 130, 48)]
)


@dataclass(frozen=True)
class Bodies:
    position: Array  # (frames, bodies, 3)
    yaw: Array  # (frames, bodies)
    half_size: Array  # (bodies, 3); a sphere's radius three times
    is_box: Array
    colour: Array  # (bodies, 3)


@dataclass(frozen=True)
class Render:
    rgb: Array  # (frames, height, width, 3) uint8
    depth: Array  # (frames, height, width) float32, along the camera's axis; the sky is FAR
    segmentation: Array  # (frames, height, width) uint8; body k is k + 1


def ball_bodies(position: Array, radius: Array, *, seed: int, boxes: bool = False) -> Bodies:
    """Simulated balls as spheres, or as the spinning boxes that fit inside their outlines."""
    count = len(radius)
    rolled = np.linalg.norm(np.diff(position, axis=0, prepend=position[:1]), axis=-1).cumsum(0)
    return Bodies(
        position=position,
        yaw=np.arange(count) + rolled,
        half_size=radius[:, None] * ((0.8, 0.6, 1) if boxes else (1, 1, 1)),
        is_box=np.full(count, boxes),
        colour=np.random.default_rng(seed).permutation(_PALETTE)[:count],
    )


def floor_texture(seed: int, look: Look, colour: tuple[int, ...] | None = None) -> Array:
    """Tiles centred on the origin and darker beyond the walls, or one plain `colour`."""
    if colour is not None:
        return np.full((_TEXELS, _TEXELS, 3), colour, np.uint8)
    rng = np.random.default_rng(seed)
    metres = (np.arange(_TEXELS) - _TEXELS // 2 + 0.5) / _TEXELS_A_METRE
    inside, odd = np.abs(metres) < HALF_WIDTH, np.floor(metres * 2) % 2 == 1
    tone = (inside[:, None] & inside) * np.uint8(70) + (odd[:, None] ^ odd) * np.uint8(16)
    if look != "flat":
        grain = rng.integers(0, 28, (_TEXELS // 4, _TEXELS // 4), dtype=np.uint8)
        tone += grain.repeat(4, axis=0).repeat(4, axis=1)
    shades = (np.arange(128)[:, None] + rng.integers(85, 125, 3)).astype(np.uint8)
    return np.asarray(shades.take(tone, axis=0))


def render(bodies: Bodies, camera: Camera, floor: Array, *, look: Look, seed: int = 0) -> Render:
    """`seed` draws the sensor noise of the noisy look."""
    frames, count, _ = bodies.position.shape
    rgb, depth = _draw_floor(camera, floor)
    if len(rgb) != frames:
        rgb = rgb.repeat(frames, axis=0)
    depth = np.broadcast_to(depth, rgb.shape[:3]).copy()
    image = Render(rgb, depth, np.zeros(depth.shape, np.uint8))
    for body in range(count):
        _draw_body(image, bodies, body, camera, shaded=look != "flat")
    if look == "noisy":
        words = np.random.default_rng(seed).bit_generator.random_raw(rgb.size // 8 + 1)
        np.minimum(rgb, 248, out=rgb)
        rgb += words.view(np.uint8)[: rgb.size].reshape(rgb.shape) & 7
    return image


def render_clip(
    seed: int,
    *,
    size: int | tuple[int, int] = 256,
    frames: int = 96,
    look: Look = "textured",
    camera: Motion = "static",
) -> Render:
    """Three to five colliding balls. The seed alone fixes their motion."""
    if look not in get_args(Look) or camera not in get_args(Motion):
        raise UsageError(
            f"look={look!r}, camera={camera!r}: choose from {get_args(Look)} and {get_args(Motion)}"
        )
    rng = np.random.default_rng(seed)
    balls = scatter(rng, 3 + seed % 3)
    bodies = ball_bodies(simulate(balls, frames).position[0], balls.radius, seed=seed)
    sweep = 0.7 if camera == "moving" else 0
    lens = room_camera(rng.uniform(0, 2 * np.pi), sweep=sweep, frames=frames, size=size)
    return render(bodies, lens, floor_texture(seed, look), look=look, seed=seed)


def _draw_floor(camera: Camera, texture: Array) -> tuple[Array, Array]:
    x, y = camera.slopes()
    right, down, forward = camera.rotation.astype(np.float32).swapaxes(0, 1)
    eye = camera.eye.astype(np.float32)
    # With no roll, a row of pixels meets the floor along a line, all at one depth.
    ray = forward[:, None] + y[:, None] * down[:, None]
    depth = eye[:, 2:] / np.maximum(-ray[..., 2], eye[:, 2:] / FAR)
    middle = (eye[:, None] + depth[..., None] * ray) * _TEXELS_A_METRE + _TEXELS * 64.5
    across = depth[..., None] * right[:, None] * _TEXELS_A_METRE
    rgb = np.empty((len(eye), camera.height, camera.width, 3), np.uint8)
    texels = texture.reshape(-1, 3)
    for pose, image in enumerate(rgb):
        column, row = (
            (middle[pose, :, axis, None] + across[pose, :, axis, None] * x).astype(np.int32)
            & (_TEXELS - 1)
            for axis in (0, 1)
        )
        texels.take(row * _TEXELS + column, axis=0, out=image, mode="clip")
    sky = depth >= FAR * 0.999
    rgb[sky], depth[sky] = (200, 216, 232), FAR
    return rgb, depth[..., None]


def _patch(centre: Array, z: Array, radius: float, camera: Camera, pixels: int) -> Array:
    """For each frame, equally many pixel indices on one axis that cover a bounding sphere."""
    near, far = np.maximum(z - radius, 1e-3), np.maximum(z + radius, 1e-3)
    slopes = np.array([(centre + side) / at for side in (-radius, radius) for at in (near, far)])
    edges = np.clip(slopes * camera.focal + pixels / 2, 0, pixels)
    low, high = edges.min(0).astype(int), np.ceil(edges.max(0)).astype(int)
    length = (high - low).max()
    return np.asarray(np.minimum(low, pixels - length)[:, None] + np.arange(length))


def _draw_body(image: Render, bodies: Bodies, body: int, camera: Camera, *, shaded: bool) -> None:
    centre, is_box = bodies.position[:, body], bodies.is_box[body]
    half = bodies.half_size[body].astype(np.float32)
    radius = float(np.linalg.norm(half) if is_box else half[0])
    seen = camera.view(centre[:, None])[:, 0]
    columns = _patch(seen[:, 0], seen[:, 2], radius, camera, camera.width)
    rows = _patch(seen[:, 1], seen[:, 2], radius, camera, camera.height)

    to_body = yaw_matrices(-bodies.yaw[:, body])
    origin = (to_body @ (camera.eye - centre)[..., None])[..., 0].T.astype(np.float32)
    basis = (to_body @ camera.rotation.swapaxes(1, 2)).astype(np.float32).transpose(2, 1, 0)
    x, y = camera.slopes()
    right, down, forward = basis[..., None, None]
    ray = right * x[columns][:, None] + (down * y[rows][..., None] + forward)  # (3, frames, h, w)
    depth = (_box_depth if is_box else _sphere_depth)(origin[..., None, None], ray, half)

    frame = np.arange(len(centre))[:, None, None]
    pixel = (frame * camera.height + rows[..., None]) * camera.width + columns[:, None]
    hit = np.flatnonzero((depth > 0) & (depth < image.depth.take(pixel)))
    pixel, depth = pixel.take(hit), depth.take(hit)
    start = origin.take(hit // max(1, ray[0, 0].size), axis=1)
    spot = (start + depth * ray.reshape(3, -1).take(hit, axis=1)) / half[:, None]
    if is_box:
        light = np.array([0.62, 0.8, 1.0])[np.abs(spot).argmax(0)]
        light[(spot[0] > 0.55) & (spot[2] > 0.999)] = 0.3  # a marker, so that yaw is visible
    else:
        light = 0.68 + 0.32 * spot[2] if shaded else np.ones(len(hit))
    shades = (np.arange(256)[:, None] * bodies.colour[body] // 255).astype(np.uint8)
    image.rgb.reshape(-1, 3)[pixel] = shades.take((light * 255).astype(np.uint8), axis=0)
    image.depth.put(pixel, depth)
    image.segmentation.put(pixel, body + 1)


def _sphere_depth(origin: Array, ray: Array, half: Array) -> Array:
    a, b = (ray * ray).sum(0), (origin * ray).sum(0)
    square = b * b - a * ((origin * origin).sum(0) - half[0] ** 2)
    return np.where(square > 0, (-b - np.sqrt(np.abs(square))) / a, 0)


def _box_depth(origin: Array, ray: Array, half: Array) -> Array:
    inverse = 1 / np.where(ray == 0, 1e-9, ray)
    middle, reach = -origin * inverse, half[:, None, None, None] * np.abs(inverse)
    enter = (middle - reach).max(0)
    return np.where(enter < (middle + reach).min(0), enter, 0)


def yaw_matrices(yaw: Array) -> Array:
    """Rotations about z, of shape (*yaw.shape, 3, 3)."""
    cos, sin, zero = np.cos(yaw), np.sin(yaw), np.zeros_like(yaw)
    entries = [cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1]
    return np.stack(entries, axis=-1).reshape(*yaw.shape, 3, 3)
