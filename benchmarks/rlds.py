"""Ingesting RLDS, against a bare read of its records, and against a copy of them.

python -m benchmarks.rlds [--quick] [FOLDER ...]
"""

import io
import json
import multiprocessing
import os
import struct
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import google_crc32c
import numpy as np
from PIL import Image

import cliplake
from benchmarks.printing import header, peak_memory_bytes, row
from benchmarks.timing import compare, seconds, verdict
from cliplake.catalog.sources.arrays.tf_example import Example, RecordFile
from cliplake.demo import render_clip

STEPS, SHARDS, CAMERAS = 96, 4, ("image", "wrist_image")
SIZES_BYTES = {"JPEG": 1_000_000_000, "PNG": 200_000_000}  # PNG frames are decoded


def field(number: int, content: bytes) -> bytes:
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2, *length, size]) + content


def framed(content: bytes) -> bytes:
    def crc(part: bytes) -> bytes:
        value = google_crc32c.value(part)
        return struct.pack("<I", ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    size = struct.pack("<Q", len(content))
    return size + crc(size) + content + crc(content)


def image_file(frame: np.ndarray, kind: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, kind, quality=95, compress_level=1)
    return file.getvalue()


def write_dataset(folder: Path, kind: str, size_bytes: int) -> None:
    """Two 256×256 cameras, states, actions and an instruction, as in most of Open X-Embodiment."""
    frames = render_clip(1000, size=256, frames=STEPS, look="noisy", camera="moving").rgb
    files = [field(1, image_file(frame, kind)) for frame in frames]
    random = np.random.default_rng(0)

    def episode() -> bytes:
        lists = {}
        for name in CAMERAS:
            lists[name] = field(1, b"".join(files[at] for at in random.permutation(STEPS)))
        for name in ("state", "action"):
            lists[name] = field(2, field(1, random.random((STEPS, 7), np.float32).tobytes()))
        lists["language_instruction"] = field(1, field(1, b"put the cup on the plate") * STEPS)
        entries = (field(1, f"steps/{k}".encode()) + field(2, v) for k, v in lists.items())
        return framed(field(1, b"".join(field(1, entry) for entry in entries)))

    def node(kind: str, **content: object) -> dict[str, object]:
        return {"type": kind, "content": content}

    picture = node("Image", shape=[256, 256, 3], dtype="uint8")
    vector = node("Tensor", shape=[7], dtype="float32")
    step = dict.fromkeys(CAMERAS, picture) | dict.fromkeys(("state", "action"), vector)
    steps = node("Dataset", feature=node("FeaturesDict", **step, language_instruction=node("Text")))
    (folder / "features.json").write_text(json.dumps(node("FeaturesDict", steps=steps)))
    count = max(1, size_bytes // SHARDS // len(episode()))
    info = {"name": "made", "splits": [{"name": "train", "shardLengths": [count] * SHARDS}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    for shard in range(SHARDS):
        with (folder / f"made-train.tfrecord-{shard:05}-of-{SHARDS:05}").open("wb") as file:
            file.writelines(episode() for _ in range(count))


def shard_paths(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.tfrecord*"))


def read_records(paths: list[Path], use: Callable[[bytes], object]) -> None:
    """On one thread, with both CRCs checked."""
    for path in paths:
        with path.open("rb") as file:
            records, number = RecordFile(file, path.stat().st_size, str(path)), 0
            while not number or not records.is_last(number - 1):
                use(records.read(number))
                number += 1


def copy_records(paths: list[Path]) -> None:
    """The least that any ingest does: it also writes the bytes, and waits for the disk."""
    with tempfile.TemporaryFile() as file:
        read_records(paths, file.write)
        file.flush()
        os.fsync(file.fileno())


def decode(content: bytes) -> None:
    example = Example(content)
    for key in example.keys():  # noqa: SIM118
        if "image" in key and key.startswith("steps/"):
            for blob in example.blobs(key):
                np.asarray(Image.open(io.BytesIO(blob)))


def ingest(folder: Path) -> int:
    with tempfile.TemporaryDirectory() as lake:
        cliplake.ingest(folder, lake)
    return peak_memory_bytes()


def megabytes(paths: list[Path]) -> float:
    return sum(path.stat().st_size for path in paths) / 1e6


def measure(name: str, folder: Path, repeats: int) -> None:
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        peak = pool.apply(ingest, (folder,))
    paths = shard_paths(folder)
    calls = {
        "ingest": partial(ingest, folder),
        "read": partial(read_records, paths, len),
        "copy": partial(copy_records, paths),
    }
    rates = {call: megabytes(paths) / s for call, s in compare(calls, repeats=repeats).items()}
    # Decoding is slow, so one shard stands for all.
    rates["decode"] = megabytes(paths[:1]) / seconds(partial(read_records, paths[:1], decode))
    ours = rates.pop("ingest")
    cells = [f"{ours / rate:.0%} of {rate:,.0f}" for rate in rates.values()]
    cells[0] += f", {verdict(ours >= 0.7 * rates['read'])}"
    row(name, f"{megabytes(paths):.0f}", f"{ours:.0f}", *cells, f"{peak / 1e6:.0f} MB")


def main(arguments: list[str]) -> None:
    is_quick = "--quick" in arguments
    floors = ("a bare read", "a read and a write", "a read that decodes")
    header("frames", "MB", "MB/s", *floors, "peak memory")
    folders = [Path(name) for name in arguments if name != "--quick"]
    for folder in folders:
        measure(folder.name, folder, 3)
    if folders:
        return
    for kind, size_bytes in SIZES_BYTES.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_dataset(Path(scratch), kind, size_bytes // 5 if is_quick else size_bytes)
            measure(kind, Path(scratch), 1 if is_quick else 3)


if __name__ == "__main__":
    main(sys.argv[1:])
