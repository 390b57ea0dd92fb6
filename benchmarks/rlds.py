"""Ingesting RLDS, against a bare read of its records.

python -m benchmarks.rlds [--quick] [FOLDER ...]
"""

import io
import json
import multiprocessing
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
from benchmarks.timing import compare, verdict
from cliplake.catalog.sources.arrays.tf_example import Example, RecordFile
from cliplake.demo import render_clip

STEPS, SHARDS, CAMERAS = 96, 4, ("image", "wrist_image")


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


def read_records(folder: Path, use: Callable[[bytes], object]) -> None:
    """On one thread, with both CRCs checked."""
    for path in folder.rglob("*.tfrecord*"):
        with path.open("rb") as file:
            records, number = RecordFile(file, path.stat().st_size, str(path)), 0
            while not number or not records.is_last(number - 1):
                use(records.read(number))
                number += 1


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


def measure(name: str, folder: Path, repeats: int) -> None:
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        peak = pool.apply(ingest, (folder,))
    calls = {
        "ingest": partial(ingest, folder),
        "read": partial(read_records, folder, len),
        "decode": partial(read_records, folder, decode),
    }
    times = compare(calls, repeats=repeats)
    megabytes = sum(path.stat().st_size for path in folder.rglob("*.tfrecord*")) / 1e6
    rates = {call: megabytes / time_s for call, time_s in times.items()}
    shares = [rates["ingest"] / rates[call] for call in ("read", "decode")]
    cells = (f"{share:.0%}, {verdict(share >= 0.7)}" for share in shares)
    row(name, f"{megabytes:.0f}", f"{rates['ingest']:.0f}", *cells, f"{peak / 1e6:.0f} MB")


def main(arguments: list[str]) -> None:
    is_quick = "--quick" in arguments
    header("frames", "MB", "MB/s", "of a bare read", "of a read that decodes", "peak memory")
    for folder in (folders := [name for name in arguments if name != "--quick"]):
        measure(Path(folder).name, Path(folder), 1)
    for kind in () if folders else ("JPEG", "PNG"):
        with tempfile.TemporaryDirectory() as scratch:
            write_dataset(Path(scratch), kind, 100_000_000 if is_quick else 1_000_000_000)
            measure(kind, Path(scratch), 1 if is_quick else 3)


if __name__ == "__main__":
    main(sys.argv[1:])
