"""The files of one Toy v2.1 clip or future bank, as a function of its manifest row."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from cliplake.demo.camera import Camera, room_camera
from cliplake.demo.packing import json_bytes, npz_bytes
from cliplake.demo.physics import FPS, Array, Balls, Rollouts, random_kicks, scatter, simulate
from cliplake.demo.render import (
    Bodies,
    Look,
    Render,
    ball_bodies,
    floor_texture,
    render,
    yaw_matrices,
)
from cliplake.demo.toy_plan import Row

# On the surface of a unit sphere and of a unit box alike.
_MATERIAL_POINTS = np.array([(0, 0, 1), (1, 0, 0), (0, 1, 0), (-1, 0, 0)])
_VIEW_TURNS = (-0.5, 0.5)


@dataclass(frozen=True, kw_only=True)
class Studio:
    seed: int
    size: int
    frames: int
    look: Look

    @property
    def observed_frames(self) -> int:
        return self.frames * 3 // 8

    def objects(self, row: Row) -> list[Row]:
        balls = self._balls(row)
        shape = "cuboid" if row["geometry"] == "rigid" else "sphere"
        return [
            {"object_id": k, "shape": shape, "mass": float(mass), "radius": float(radius)}
            for k, (mass, radius) in enumerate(zip(balls.mass, balls.radius, strict=True))
        ]

    def clip_files(self, row: Row) -> dict[str, bytes]:
        """Each file's bytes, by its kind."""
        balls, rollout = self._balls(row), self._roll(row, "primary", draws=1)
        bodies, camera = self._bodies(row, rollout.position[0]), self._camera(row)
        floor = self._floor(row)
        image = self._render(row, bodies, camera, floor)
        labels = range(1, row["n_objects"] + 1)
        visible = np.stack([(image.segmentation == k).sum((1, 2)) for k in labels], axis=1)
        files = {
            "rgb": npz_bytes(rgb=image.rgb, timestamps=np.arange(self.frames) / FPS),
            "state": npz_bytes(
                position=rollout.position[0].astype(np.float32),
                velocity=rollout.velocity[0].astype(np.float32),
                mass=balls.mass,
            ),
            "camera": npz_bytes(
                intrinsics=camera.intrinsics,
                extrinsics=np.broadcast_to(camera.extrinsics, (self.frames, 3, 4)),
            ),
            "segmentation": npz_bytes(segmentation=image.segmentation),
            "visibility": npz_bytes(visible_pixels=visible.astype(np.int32)),
            "events": npz_bytes(**rollout.collisions()),
            "metadata": json_bytes({"sample_id": row["sample_id"], "version": "2.1"}),
        }
        if row.get("renderer") == "enriched":
            offsets = bodies.half_size[:, None] * _MATERIAL_POINTS
            points = bodies.position[:, :, None] + offsets @ yaw_matrices(-bodies.yaw)
            points = points.reshape(self.frames, -1, 3)
            sides = [self._render(row, bodies, self._camera(row, t), floor) for t in _VIEW_TURNS]
            files |= {
                "depth": npz_bytes(depth=image.depth.astype(np.float16)),
                "points": npz_bytes(
                    points_3d=points.astype(np.float32),
                    points_2d=camera.project(points).astype(np.float32),
                    point_object=np.arange(row["n_objects"]).repeat(len(_MATERIAL_POINTS)),
                ),
                "multiview": npz_bytes(rgb=np.stack([view.rgb for view in (image, *sides)])),
            }
        return files

    def bank_files(self, row: Row, *, state_draws: int, rgb_draws: int) -> dict[str, bytes]:
        """Futures that continue the observed frames of the clip `row`."""
        cut = self.observed_frames
        rollout = self._roll(row, "reference", draws=max(state_draws, rgb_draws))
        files = {
            "state": npz_bytes(
                position=rollout.position[:state_draws, cut:].astype(np.float32),
                velocity=rollout.velocity[:state_draws, cut:].astype(np.float32),
            )
        }
        if rgb_draws:
            camera, floor = self._camera(row), self._floor(row)
            draws = [self._bodies(row, position) for position in rollout.position[:rgb_draws]]
            rgb = np.stack([self._render(row, bodies, camera, floor).rgb for bodies in draws])
            files["rgb"] = npz_bytes(rgb=rgb[:, cut:])
            files["observation"] = npz_bytes(rgb=rgb[0, :cut])
        return files

    def _seed(self, *names: str) -> int:
        return zlib.crc32(repr((self.seed, names)).encode())

    def _balls(self, row: Row) -> Balls:
        balls = scatter(np.random.default_rng(self._seed(row["family_id"])), row["n_objects"])
        rng = np.random.default_rng(self._seed(row["trajectory_id"]))
        if row.get("scene") == "static":
            return replace(balls, velocity=np.zeros_like(balls.velocity))
        if row["regime"] == "Dmass":
            return replace(balls, mass=rng.uniform(0.5, 2, len(balls.mass)).round(3))
        return balls

    def _roll(self, row: Row, purpose: str, *, draws: int) -> Rollouts:
        kicks = random_kicks(
            np.random.default_rng(self._seed(row["trajectory_id"], purpose)),
            draws=draws,
            frames=self.frames,
            balls=row["n_objects"],
            first_frame=self.observed_frames,
        )
        strength = row.get("strength", row["regime"] == "Spolicy")
        return simulate(self._balls(row), self.frames, kicks * strength)

    def _bodies(self, row: Row, position: Array) -> Bodies:
        radius, seed = self._balls(row).radius, self._seed(row["family_id"])
        bodies = ball_bodies(position, radius, seed=seed, boxes=row["geometry"] == "rigid")
        if row["appearance"] == "repeated":
            return replace(bodies, colour=bodies.colour[:1].repeat(len(radius), axis=0))
        return bodies

    def _camera(self, row: Row, turn: float = 0) -> Camera:
        azimuth = np.random.default_rng(self._seed(row["family_id"], "camera")).uniform(0, 6.28)
        sweep = 0 if row["camera"] == "static" else 1.8 if row["camera_ood"] else 0.7
        return room_camera(azimuth + turn, sweep=sweep, frames=self.frames, size=self.size)

    def _look(self, row: Row) -> Look:
        return self.look if row.get("renderer") == "enriched" else "flat"

    def _floor(self, row: Row) -> Array:
        plain = None if row.get("renderer") == "enriched" else (188, 188, 194)
        return floor_texture(self._seed(row["family_id"], "floor"), self._look(row), plain)

    def _render(self, row: Row, bodies: Bodies, camera: Camera, floor: Array) -> Render:
        seed = self._seed(row["family_id"], "noise")
        image = render(bodies, camera, floor, look=self._look(row), seed=seed)
        if row.get("panel"):
            panel = np.s_[:, :, self.size * 2 // 5 : self.size * 3 // 5]
            image.rgb[panel], image.depth[panel], image.segmentation[panel] = 60, 1, 0
        return image
