"""Writes `format-2.tar.xz`: a lake of release 0.2.0 with every kind of stream, and its sources.

It has been run once. The tests take their answers from the formulas here, and from the sources:

    python -m tests.end_to_end.released.format_2
"""

import io
import json
import tarfile
import tempfile
from pathlib import Path

import av
import h5py
import numpy as np
from PIL import Image

import cliplake
from tests.end_to_end.released import steps

FRAMES = 12
RECIPE = """
fps = 10
observed_frames = 8
factors = ["split"]
timestamps = "times"

[clips]
files = ["manifest.jsonl"]
objects = "things"

[streams.touch]
path = "path"
timestamps = "touch_times"
unit = "N"

[streams.arrays]
path = "path"
key = "*"

[[futures]]
files = ["manifest.jsonl"]
bank_id = "'bank of ' || sample_id"
applies_to = "clip.sample_id = bank.sample_id"
streams.position = { path = "'bank.npy'" }
"""


def values(number, *shape, dtype="f4"):
    return (np.arange(np.prod(shape)).reshape(shape) % 97 + number).astype(dtype)


def arrays(number):
    return {
        "rgb": values(number, FRAMES, 40, 40, 3, dtype="u1"),
        "depth": values(number, FRAMES, 16, 16),
        "seg": values(number, FRAMES, 16, 16, dtype="i2"),
        "flow": values(number, FRAMES, 16, 16, 2, dtype="f2"),
        "action": values(number, FRAMES - 1, 2),
        "position": values(number, FRAMES + 1, 2, 3, dtype=">f8"),
        "times": np.arange(FRAMES) / 8,
        "touch": values(number, 4 * FRAMES, 2),
        "touch_times": np.arange(4 * FRAMES) / 32,
        "intrinsics": values(number, 3, 3),
        "task": np.array(f"task {number}"),
    }


def write_sources(folder):
    for name in ("plain", "videos", "pictures"):
        (folder / name).mkdir()
    rows = [
        {"sample_id": f"c{n}", "split": "train", "path": f"c{n}.npz", "things": [{"size": n}]}
        for n in range(4)
    ]
    (folder / "plain/manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    np.save(folder / "plain/bank.npy", values(0, 5, 4, 2, 3))
    for number in range(4):
        np.savez_compressed(folder / f"plain/c{number}.npz", **arrays(number))
    frames = arrays(0)["rgb"]
    with av.open(folder / "videos/v.mp4", "w") as media:
        stream = media.add_stream("h264", rate=10, width=40, height=40)
        for frame in frames:
            media.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        media.mux(stream.encode())
    with h5py.File(folder / "pictures/p.hdf5", "w") as file:
        rows = file.create_dataset("rgb", (FRAMES,), h5py.vlen_dtype(np.uint8))
        for number, frame in enumerate(frames):
            Image.fromarray(frame).save(content := io.BytesIO(), "JPEG")
            rows[number] = np.frombuffer(content.getvalue(), np.uint8)


def write_lake(folder):
    path = folder / "lake"
    clips = cliplake.ingest(folder / "plain", path, RECIPE).tag("as ingested").select()[:2]
    axes = ("draw", "time", "object", "value")
    clips = clips.add_stream("forecast", values(1, 2, 3, 4, 2, 3), first_frame=8, axes=axes)
    clips = clips.add_stream("latent", values(2, 2, 3, 2), every=4)
    clips.windows(4, stride=8, pad=(1, 0)).add_stream("rollout", values(3, 4, 4, 2)).save("windows")
    lake = clips.lake
    lake.select("select 'c0' as sample_id, 5 as frame").add_stream("verdict", [[7, 8]])
    lake.select()[1].update(split="test", note="corrected")
    lake.drop(lake.select()[3])
    cliplake.ingest(folder / "videos", path, name="videos")
    cliplake.ingest(folder / "pictures", path, name="pictures")
    with cliplake.writer(path) as writer:
        writer.add({name: arrays(9)[name] for name in ("rgb", "action")}, sample_id="recorded")
    cliplake.open(path).select().export(folder / "selection.jsonl")


if __name__ == "__main__":
    assert cliplake.__version__ == "0.2.0"
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(Path(__file__).with_name("format-2.tar.xz"), "w:xz") as archive,
    ):
        write_sources(folder := Path(scratch).resolve())
        write_lake(folder)
        steps.move_source(folder / "lake", folder, steps.NOWHERE)
        archive.add(folder, ".", filter=steps.anonymous)
