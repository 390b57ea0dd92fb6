"""The inputs of the video benchmark, made once from the real files in ../shared/data."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np

import cliplake

CACHE = Path(tempfile.gettempdir(), "cliplake-bench", "video")
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
CAMERAS = [f"observation.images.{name}" for name in ("left", "right", "wrist")]
_REAL = {
    "H.264 256×256, a keyframe in 250": "lerobot-v2.0/videos/*/*/*.mp4",
    "H.264 320×192, one a clip": "episode-json-views/videos/*/*/*.mp4",
    "H.264 640×360, one in 250": "lerobot-v3.0-droid/videos/*/*/*.mp4",
}
# The real 640×360 video again: as LeRobot encodes by default, and in two other usual ways.
AV1 = "AV1 640×360, one in 2"
_ENCODED = {
    AV1: ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
    "MPEG-4 640×360, one in 12": ("mpeg4", {"g": "12", "b": "1500k"}),
    "HEVC 640×360, one in 30, open": ("libx265", {"preset": "ultrafast", "g": "30"}),
}
VIDEOS = [*_REAL, *_ENCODED]


def made(name: str, make: Callable[[Path], object]) -> Path:
    if not (path := CACHE / name).exists():
        shutil.rmtree(draft := CACHE / f"{name}.draft", ignore_errors=True)
        draft.mkdir(parents=True)
        make(draft)
        draft.rename(path)
    return path


def video_folder(name: str) -> Path:
    def make(folder: Path) -> None:
        if name in _REAL:
            for number, path in enumerate(sorted((SHARED / "real").glob(_REAL[name]))):
                shutil.copy(path, folder / f"clip{number:02d}.mp4")
            return
        codec, options = _ENCODED[name]
        with av.open(folder / "clip00.mp4", "w") as media:
            stream = media.add_stream(codec, 15, options, height=360, width=640)
            for number, frame in enumerate(frames_of(video_folder(VIDEOS[2]) / "clip00.mp4")):
                frame.pts, frame.time_base, frame.pict_type = number, 1 / stream.average_rate, 0
                media.mux(stream.encode(frame))
            media.mux(stream.encode())

    return made(f"videos-{VIDEOS.index(name)}", make)


def frames_of(path: Path) -> Iterator[av.VideoFrame]:
    with av.open(path) as media:
        yield from media.decode(video=0)


def lake_of(source: Path) -> cliplake.Lake:
    return cliplake.open(made(f"{source.name}-lake", lambda lake: cliplake.ingest(source, lake)))


def robot_dataset(episodes: int, frames: int) -> Path:
    """LeRobot v3 with three AV1 cameras. Each camera of each episode has its own copy of a cut."""

    def make(folder: Path) -> None:
        rng = np.random.default_rng(0)
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(shutil.copytree(video_folder(AV1), Path(scratch, "source")))
            np.save(source / "action.npy", rng.normal(size=(722, 7)).astype(np.float32))
            starts = 2 * rng.integers((722 - frames) // 2, size=(episodes, 3))
            rows = [{"sample_id": f"e{n}", "cuts": cuts.tolist()} for n, cuts in enumerate(starts)]
            (source / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
            paths = dict.fromkeys(CAMERAS, "'clip00.mp4'") | {"action": "'action.npy'"}
            streams = {
                name: {"path": path, "start": f"cuts[{n % 3 + 1}]", "timed": True}
                | {"stop": f"cuts[{n % 3 + 1}] + {frames}"}
                for n, (name, path) in enumerate(paths.items())
            }
            recipe = {"fps": 15, "clips": {"files": ["clips.jsonl"]}, "streams": streams}
            lake = cliplake.ingest(source, Path(scratch, "lake"), recipe)
            lake.select("select sample_id, 'tidy up' as task from clips").export(
                folder, to="lerobot"
            )

    return made(f"robot-{episodes}x{frames}", make)


def with_copies(lake: cliplake.Lake) -> dict[int, list[str]]:
    """Store each camera at 224×224 and at 128×128, unless that is done. Gives the copies' names."""
    clips, sources, names = lake.select(), CAMERAS, {}
    for side in (224, 128):
        names[side] = [f"small_{side}_{number}" for number in range(len(CAMERAS))]
        for source, name in zip(sources, names[side], strict=True):
            if name not in clips.streams:
                clips = clips.add_stream(name, clips[source].resize(side, side), access="student")
        sources = names[side]  # so that the video is decoded only once
    return names


def plain_frames(name: str) -> Path:
    """The same frames as `clips/*.npy`, and in `frames.h5` with LZ4HC and a frame a chunk."""

    def make(folder: Path) -> None:
        import h5py
        import hdf5plugin

        if name == "camera":
            frames = frames_of(video_folder(VIDEOS[2]) / "clip00.mp4")
            clips = np.stack([f.to_ndarray(format="rgb24") for f in frames])[:384]
        else:
            renders = [np.load(path)["rgb"] for path in sorted(SHARED.glob("renders/*.npz"))]
            clips = np.concatenate([np.roll(renders, 7 * n, 3) for n in range(3)])
        clips = clips.reshape(-1, 96, *clips.shape[-3:])
        (folder / "clips").mkdir()
        for number, clip in enumerate(clips):
            np.save(folder / f"clips/clip{number:02d}.npy", clip)
        cliplake.ingest(folder / "clips", folder / "lake")
        shutil.rmtree(folder / "clips")
        with h5py.File(folder / "frames.h5", "w") as file:
            codec = hdf5plugin.Blosc("lz4hc", 5, hdf5plugin.Blosc.NOSHUFFLE)
            file.create_dataset("rgb", data=clips, chunks=(1, 1, *clips.shape[2:]), **codec)

    return made(f"plain-{name}", make)
