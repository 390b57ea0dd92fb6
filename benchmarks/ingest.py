"""Each importer against its floor, and its peak memory.

    python -m benchmarks.ingest [FORMAT ...] [--clips N] [--folder DIR] [--quick]

The floor decodes the same files with the format's own library and compresses them with the codec
and chunking that ingest chose, in a warm process for each core. It hashes, catalogs and writes
nothing. Ingest is the public call, into a new lake, in a process of its own.
"""

import argparse
import io
import os
import shutil
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import zarr
from numpy.typing import NDArray
from PIL import Image

import cliplake
from benchmarks.printing import header, peak_memory_bytes, row
from benchmarks.timing import compare, duration, verdict
from cliplake.catalog.tables.commit import latest_catalog
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.storage.rows import RowType
from cliplake.storage.stores.locations import open_store
from cliplake.storage.write.encoding import Encoder, Encoding
from tests.catalog.sources.layouts.fixtures import FRONT, encode_image, write_lerobot_v3, write_tar

FRAMES, SIDE = 96, 256
CLIPS_A_FILE = 8
MEMORY_BYTES = 1.5e9
Clips = Iterator[NDArray[np.uint8]]


def render(seed: int) -> NDArray[np.uint8]:
    """Textured boxes that slide over a flat floor, seen by a camera that pans."""
    random = np.random.default_rng(seed)
    floor = random.integers(60, 200, (12, 12, 3), np.uint8).repeat(32, 0).repeat(32, 1)
    boxes = random.integers(0, 256, (4, 20, 20, 3), np.uint8).repeat(2, 1).repeat(2, 2)
    paths = np.linspace(*random.integers(0, SIDE - 40, (2, 4, 2)), FRAMES).astype(int)
    frames = np.stack([floor[step // 2 :, step:][:SIDE, :SIDE] for step in range(FRAMES)])
    for frame, corners in zip(frames, paths, strict=True):
        for box, (top, left) in zip(boxes, corners, strict=True):
            frame[top : top + 40, left : left + 40] = box
    return frames


def actions(seed: int, rows: int = FRAMES) -> NDArray[np.float32]:
    return np.random.default_rng(seed).random((rows, 7), np.float32)


def write_npz(root: Path, count: int) -> None:
    for clip in range(count):
        np.savez_compressed(root / f"{clip}.npz", rgb=render(clip), action=actions(clip))


def decode_npz(root: Path, clips: range) -> Clips:
    for clip in clips:
        with np.load(root / f"{clip}.npz") as arrays:
            yield arrays["rgb"]


def write_zarr(root: Path, count: int) -> None:
    group = zarr.open_group(root, mode="w", zarr_format=2)
    shape = (count * FRAMES, SIDE, SIDE, 3)
    codec = {"id": "blosc", "cname": "zstd", "clevel": 5, "shuffle": 2}
    images = group.create_array(
        "data/img", shape=shape, dtype="u1", chunks=(10, *shape[1:]), compressors=codec
    )
    for clip in range(count):
        images[clip * FRAMES : (clip + 1) * FRAMES] = render(clip)
    group.create_array("data/action", data=actions(0, shape[0]))
    group.create_array("meta/episode_ends", data=FRAMES * np.arange(1, count + 1))


def decode_zarr(root: Path, clips: range) -> Clips:
    images = zarr.open_array(root / "data/img", mode="r")
    for clip in clips:
        yield np.asarray(images[clip * FRAMES : (clip + 1) * FRAMES])


def write_lerobot(root: Path, count: int) -> None:
    def frames(total: int, file: int) -> NDArray[np.uint8]:
        return np.concatenate([render(file * CLIPS_A_FILE + n) for n in range(total // FRAMES)])

    options = {"g": "2", "crf": "30", "preset": "veryfast"}  # LeRobot's keyframe interval
    write_lerobot_v3(root, [FRAMES] * count, per_file=CLIPS_A_FILE, frames=frames, options=options)


def decode_lerobot(root: Path, clips: range) -> Clips:
    name = f"chunk-000/file-{clips.start // CLIPS_A_FILE:03d}"
    pq.read_table(root / f"data/{name}.parquet")
    convert = av.video.reformatter.VideoReformatter()
    with av.open(str(root / f"videos/{FRONT}/{name}.mp4")) as media:
        media.streams.video[0].codec_context.thread_count = 1
        decoded = media.decode(video=0)
        for _ in clips:
            clip = np.empty((FRAMES, SIDE, SIDE, 3), np.uint8)
            for target, frame in zip(clip, decoded, strict=False):
                target[...] = convert.reformat(frame, format="rgb24", threads=1).to_ndarray()
            yield clip


def write_hdf5(root: Path, count: int) -> None:
    with h5py.File(root / "demos.hdf5", "w") as file:
        for clip in range(count):
            demo = file.create_group(f"data/demo_{clip}")
            demo.create_dataset("obs/rgb", data=render(clip), compression="gzip")
            demo["actions"] = actions(clip)


def decode_hdf5(root: Path, clips: range) -> Clips:
    with h5py.File(root / "demos.hdf5") as file:
        for clip in clips:
            yield file[f"data/demo_{clip}/obs/rgb"][()]


def write_webdataset(root: Path, count: int) -> None:
    for first in range(0, count, CLIPS_A_FILE):
        members = {}
        for clip in range(first, first + CLIPS_A_FILE):
            members[f"{clip}.cls"] = b"1"
            for step, frame in enumerate(render(clip)):
                members[f"{clip}.{step:03d}.jpg"] = encode_image(frame, "JPEG")
        write_tar(root / f"{first}.tar", members)


def decode_webdataset(root: Path, clips: range) -> Clips:
    frames = []
    with tarfile.open(root / f"{clips.start}.tar") as archive:
        for member in archive:
            if member.name.endswith(".jpg") and (file := archive.extractfile(member)):
                frames.append(np.asarray(Image.open(io.BytesIO(file.read()))))
            if len(frames) == FRAMES:
                yield np.stack(frames)
                frames = []


class Format(NamedTuple):
    label: str
    write: Callable[[Path, int], None]
    decode: Callable[[Path, range], Clips]
    clips: int  # enough for several seconds of work
    target: float = 0.7


FORMATS = {
    "npz": Format("NPZ episodes", write_npz, decode_npz, 256, 0.8),
    "zarr": Format("Zarr replay buffer", write_zarr, decode_zarr, 256),
    "lerobot": Format("LeRobot v3.0, H.264", write_lerobot, decode_lerobot, 64),
    "hdf5": Format("robomimic HDF5, gzip", write_hdf5, decode_hdf5, 64),
    "webdataset": Format("WebDataset, JPEG frames", write_webdataset, decode_webdataset, 64),
}


def ingest(source: Path, lake: Path) -> None:
    # Video that stays compressed is timed in `benchmarks.video`.
    cliplake.ingest(source, lake, decode=True)


def check(name: str, source: Path, lake: Path) -> Encoding:
    """Compare the first clips with the format's own library, and give the commonest encoding."""
    videos = cliplake.open(lake).select()["rgb"]
    for clip, expected in enumerate(FORMATS[name].decode(source, range(CLIPS_A_FILE))):
        if not np.array_equal(videos[clip].read(), expected):
            raise AssertionError(f"{name}: clip {clip} differs from the source")
    rows: Counter[Encoding] = Counter()
    for array in stored_arrays(latest_catalog(open_store(lake))):
        if len(array.row_shape) == 3:
            rows[Encoding(array.codec, array.level, array.chunk_rows)] += array.rows
    return rows.most_common(1)[0][0]


def floor(name: str, source: Path, clips: range, encoding: Encoding) -> None:
    encoder = Encoder()
    for clip in FORMATS[name].decode(source, clips):
        rows, row_type = clip.reshape(FRAMES, -1), RowType(clip.dtype, clip.shape[1:])
        encoder.encode(rows, encoding, row_type)


def measure(name: str, folder: Path, scratch: Path, count: int, repeats: int) -> list[Any]:
    source, spawn = folder / f"{name}-{count}", get_context("spawn")
    lakes = (scratch / f"{name}-{number}.lake" for number in range(repeats + 2))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(cores, spawn) as bare:
        if not source.exists():
            (draft := scratch / name).mkdir()
            bare.submit(FORMATS[name].write, draft, count).result()
            shutil.move(draft, source)
        ours.submit(ingest, source, first := next(lakes)).result()
        encoding = bare.submit(check, name, source, first).result()

        def run_floor() -> None:
            parts = [range(at, at + CLIPS_A_FILE) for at in range(0, count, CLIPS_A_FILE)]
            for future in [bare.submit(floor, name, source, part, encoding) for part in parts]:
                future.result()

        calls = {
            "ours": lambda: ours.submit(ingest, source, next(lakes)).result(),
            "floor": run_floor,
        }
        times = compare(calls, repeats=repeats)
        peak = ours.submit(peak_memory_bytes).result()
    for lake in scratch.glob("*.lake"):
        shutil.rmtree(lake)
    share, target = times["floor"] / times["ours"], FORMATS[name].target
    return [
        FORMATS[name].label,
        count,
        f"{count * FRAMES / times['ours']:,.0f}",
        duration(times["ours"]),
        duration(times["floor"]),
        f"{share:.0%} (target {target:.0%}: {verdict(share >= target)})",
        f"{peak / 1e6:,.0f} MB (target 1,500: {verdict(peak <= MEMORY_BYTES)})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"any of {', '.join(FORMATS)} (default: all)")
    parser.add_argument("--clips", type=int, default=0, help=f"a multiple of {CLIPS_A_FILE}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the sources here, for the next run")
    parser.add_argument("--quick", action="store_true", help="one file's worth of clips, once")
    options = parser.parse_args()
    if options.quick:
        options.clips, options.repeats = CLIPS_A_FILE, 1
    if set(options.formats) - set(FORMATS) or options.clips % CLIPS_A_FILE:
        parser.error("unknown format, or a count of clips that does not fill whole files")
    print(f"Ingest of clips of {FRAMES} frames, {SIDE}×{SIDE}")
    header("source", "clips", "frames/s", "ingest", "floor", "speed, of the floor's", "peak memory")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.formats or FORMATS:
            count = options.clips or FORMATS[name].clips
            row(*measure(name, folder, Path(scratch), count, options.repeats))


if __name__ == "__main__":
    main()
