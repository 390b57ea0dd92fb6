"""What the read benchmarks read: sets of clips, all different, several times the CPU's caches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.demo import render_clip

FRAMES = 96
REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
Clips = Iterator[NDArray[Any]]


@dataclass(frozen=True)
class Content:
    clips: Callable[[], Clips]
    size_bytes: int = 200_000_000  # decoded; clips are taken until they reach it
    image_axes: tuple[int, ...] = (0, 1)  # of a frame
    needs: str = ""  # a folder of real data
    held_out: bool = False  # nothing in the writer or the reader is tuned to it

    @property
    def available(self) -> bool:
        return not self.needs or (REAL_DATA / self.needs).exists()


def _rendered(look: Any, camera: Any, size: int, stream: str = "rgb") -> Callable[[], Clips]:
    def clip(seed: int) -> NDArray[Any]:
        return getattr(
            render_clip(seed, size=size, frames=FRAMES, look=look, camera=camera), stream
        )

    # The codec choice was tuned on seeds under 100.
    return lambda: map(clip, count(1000))


def _cut(episode: NDArray[Any]) -> Clips:
    return (episode[at : at + FRAMES] for at in range(0, len(episode) - FRAMES + 1, FRAMES))


def _with_mirrors(clips: list[NDArray[Any]], height_axis: int) -> Clips:
    """There is too little of some real data, and mirror images are as hard to compress."""
    width_axis = height_axis + 1
    for axes in ((), (width_axis,), (height_axis,), (height_axis, width_axis)):
        yield from (np.flip(clip, axes) for clip in clips)


def _pybullet(stream: str) -> Clips:
    paths = sorted((REAL_DATA / "renders").glob("*.npz"))
    return _with_mirrors([np.load(path)[stream] for path in paths], 1)


def _metaworld() -> Clips:
    paths = sorted((REAL_DATA / "real/metaworld-npz").rglob("*.npz"))
    return _with_mirrors([np.load(path)["observation"][:FRAMES] for path in paths], 2)


def _pusht() -> Clips:
    import zarr

    images, ends = (
        zarr.open_array(REAL_DATA / "real/pusht.zarr" / name, mode="r")
        for name in ("data/img", "meta/episode_ends")
    )
    bounds = [0, *np.asarray(ends).tolist()]
    for start, stop in pairwise(bounds):
        yield from _cut(np.asarray(images[start:stop]))


def _video(folder: str) -> Clips:
    import av

    def frames(path: Path) -> NDArray[Any]:
        with av.open(path) as video:
            return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])

    paths = sorted((REAL_DATA / folder).rglob("*.mp4"))
    return chain.from_iterable(_cut(frames(path)) for path in paths)


def _states() -> Clips:
    """Positions and velocities of a random walk."""
    random = np.random.default_rng(0)
    while True:
        velocity = random.normal(0, 0.05, (FRAMES, 8)).cumsum(0)
        yield np.hstack([velocity.cumsum(0) / 24, velocity]).astype(np.float32)


def _latents() -> Clips:
    """An autoencoder's: Gaussian, in half precision, and each frame near the one before."""
    random = np.random.default_rng(0)
    while True:
        steps = random.normal(0, 0.1, (FRAMES, 4, 32, 32)).cumsum(0)
        yield (random.normal(0, 1, (4, 32, 32)) + steps).astype(np.float16)


def _fields() -> Clips:
    """A simulation's: travelling waves, smooth in space and time."""
    random = np.random.default_rng(0)
    time, y, x = np.ogrid[:FRAMES, :128, :128]
    while True:
        waves = random.normal(0, 0.08, (3, 3))
        yield sum(np.sin(a * time + b * y + c * x) for a, b, c in waves).astype(np.float32)


def _sprites() -> Clips:
    """An arcade game's: grey, with a few sprites that move over tiles."""
    random = np.random.default_rng(0)
    while True:
        tiles = random.choice(np.array([0, 0, 0, 87, 142], np.uint8), (12, 12))
        clip = np.tile(tiles.repeat(7, 0).repeat(7, 1), (FRAMES, 1, 1))
        for sprite in random.integers(0, 2, (6, 6, 6), np.uint8) * 236:
            path = (
                random.integers(78, size=2) + random.integers(-2, 3, (FRAMES, 2)).cumsum(0)
            ) % 78
            for frame, (top, left) in zip(clip, path, strict=True):
                frame[top : top + 6, left : left + 6] = sprite
        yield clip


_DROID = "real/lerobot-v3.0-droid"
_SMALLER = 130_000_000
CONTENTS = {
    "flat-static-256": Content(_rendered("flat", "static", 256)),
    "flat-moving-256": Content(_rendered("flat", "moving", 256)),
    "flat-moving-64": Content(_rendered("flat", "moving", 64)),
    "textured-static-256": Content(_rendered("textured", "static", 256)),
    "textured-moving-128": Content(_rendered("textured", "moving", 128)),
    "noisy-static-64": Content(_rendered("noisy", "static", 64), _SMALLER),
    "noisy-moving-256": Content(_rendered("noisy", "moving", 256), _SMALLER),
    "depth-128": Content(_rendered("flat", "moving", 128, "depth")),
    "segmentation-256": Content(_rendered("flat", "moving", 256, "segmentation")),
    "states": Content(_states, 100_000_000, image_axes=()),
    "pybullet-256": Content(partial(_pybullet, "rgb"), needs="renders"),
    "pusht-96": Content(_pusht, needs="real/pusht.zarr"),
    "metaworld-64": Content(_metaworld, image_axes=(1, 2), needs="real/metaworld-npz"),
    "video-256": Content(partial(_video, "real/lerobot-v2.0"), needs="real/lerobot-v2.0"),
    "latents-32": Content(_latents, _SMALLER, image_axes=(1, 2)),
    "pybullet-depth-256": Content(partial(_pybullet, "depth"), needs="renders"),
    "pybullet-masks-256": Content(partial(_pybullet, "seg"), needs="renders"),
    "fields-128": Content(_fields, _SMALLER, held_out=True),
    "sprites-84": Content(_sprites, _SMALLER, held_out=True),
    "droid-640": Content(partial(_video, _DROID), needs=_DROID, held_out=True),
}
