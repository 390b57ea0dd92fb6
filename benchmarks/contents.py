"""What the read benchmarks read: sets of clips, all different, several times the CPU's caches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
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


def _pybullet() -> Clips:
    paths = sorted((REAL_DATA / "renders").glob("*.npz"))
    return _with_mirrors([np.load(path)["rgb"] for path in paths], 1)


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


def _video() -> Clips:
    import av

    def frames(path: Path) -> NDArray[Any]:
        with av.open(path) as video:
            return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])

    paths = sorted((REAL_DATA / "real/lerobot-v2.0").rglob("*.mp4"))
    return chain.from_iterable(_cut(frames(path)) for path in paths)


def _states() -> Clips:
    """Positions and velocities of a random walk."""
    random = np.random.default_rng(0)
    while True:
        velocity = random.normal(0, 0.05, (FRAMES, 8)).cumsum(0)
        yield np.hstack([velocity.cumsum(0) / 24, velocity]).astype(np.float32)


CONTENTS = {
    "flat-static-256": Content(_rendered("flat", "static", 256)),
    "flat-moving-256": Content(_rendered("flat", "moving", 256)),
    "flat-moving-64": Content(_rendered("flat", "moving", 64)),
    "textured-static-256": Content(_rendered("textured", "static", 256)),
    "textured-moving-128": Content(_rendered("textured", "moving", 128)),
    "noisy-static-64": Content(_rendered("noisy", "static", 64), 130_000_000),
    "noisy-moving-256": Content(_rendered("noisy", "moving", 256), 130_000_000),
    "depth-128": Content(_rendered("flat", "moving", 128, "depth")),
    "segmentation-256": Content(_rendered("flat", "moving", 256, "segmentation")),
    "states": Content(_states, 100_000_000, image_axes=()),
    "pybullet-256": Content(_pybullet, needs="renders"),
    "pusht-96": Content(_pusht, needs="real/pusht.zarr"),
    "metaworld-64": Content(_metaworld, image_axes=(1, 2), needs="real/metaworld-npz"),
    "video-256": Content(_video, needs="real/lerobot-v2.0"),
}
