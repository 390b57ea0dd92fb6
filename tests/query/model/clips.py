"""The model's clips, and the sources that hold them.

The unnamed source has NPZ files and banks. `cam` has MP4 files, and its banks and actions are on
other clocks. `lab` is a lake. Recorded clips have no source.
"""

import json
from dataclasses import dataclass, replace

import numpy as np

import cliplake
from tests.catalog.sources.layouts.fixtures import decode_video, drifting, write_video
from tests.sources import RECIPE, write_manifest

FPS = 30
BANK_FAMILIES = ("f0", "f2", "f3")
WORDS = {name: {"timestamps": "imu_time"} for name in ("imu", "imu_time")}
_RECIPE = f"""{RECIPE}
[streams.imu]
path = "path"
timestamps = "imu_time"

[streams.imu_time]
path = "path"
timestamps = "imu_time"

[[futures]]
files = ["banks.jsonl"]
bank_id = "bank"
applies_to = "clip.family_id = bank.bank and clip.split <> 'val'"
streams.state = {{ path = "bank || '.npy'" }}
"""
_CAM_RECIPE = (
    _RECIPE.replace('path = "path"\nkey = "rgb"', "path = \"id || '.mp4'\"")
    .replace("[[futures]]", '[streams.action]\npath = "path"\nfirst_frame = 1\n[[futures]]')
    .replace("streams.state = {", "streams.state = { first_frame = 2,")
)


@dataclass(frozen=True)
class Clip:
    source: str  # "", "cam", "lab" or "recorded"
    columns: dict
    arrays: dict
    is_fetched: bool = True

    @property
    def length(self):
        return len(self.arrays["speed"])

    @property
    def has_length(self):
        return self.is_fetched or self.source == "lab"

    def is_version(self, other):
        return other is not None and self.arrays["rgb"] is other.arrays["rgb"]

    def with_arrays(self, arrays):
        return replace(self, arrays=self.arrays | arrays)

    def with_columns(self, columns):
        return replace(self, columns=self.columns | columns)


def prefix(source):
    return f"{source}/" if source in ("cam", "lab") else ""


def new_clip(source, number, version=0):
    random = np.random.default_rng([len(source), number, version])
    length = 6 + (number + version) % 4
    columns = {
        "family_id": f"{prefix(source)}f{number // 2 % 4}",
        "split": "test" if number % 3 == 2 else "train",
        "mass": 0.5 * (1 + number % 4),
    }
    arrays = {
        "rgb": random.integers(0, 256, (length, 6, 5, 3), np.uint8),
        "speed": random.random(length, np.float32),
        "action": random.integers(0, 9, (length - 1, 2)),
        "state": random.random((length + 1, 1 + number % 2, 2)),
        "lens": random.random((3, 3)),
        "imu": random.random((2 * length + 3, 3)),
        "imu_time": (0.13 + 0.4 * np.arange(2 * length + 3)) / FPS,
    }
    if number % 2:  # the others go by their fps
        arrays["timestamps"] = (np.arange(length) + 0.2 * (np.arange(length) % 2)) / FPS
    return Clip(source, columns, arrays)


def bank(source, family):
    number = int(family[1:])
    return np.random.default_rng([len(source), number]).random((2 + number % 2, 4, 2, 2))


def bank_of(clip):
    family = clip.columns["family_id"].removeprefix(prefix(clip.source))
    has_one = clip.source in ("", "cam") and family in BANK_FAMILIES
    return bank(clip.source, family) if has_one and clip.columns["split"] != "val" else None


def record(location, name, clip):
    family = clip.columns["family_id"].removeprefix(prefix(clip.source))
    with cliplake.writer(location, fps=FPS, streams=WORDS) as writer:
        writer.add(clip.arrays, sample_id=name, **clip.columns | {"family_id": family})


class Source:
    """`clips` has what it holds now, by the lake's ids."""

    def __init__(self, folder, name):
        self.folder, self.name, self.clips = folder / f"source-{name}", name, {}

    def put(self, number, version=0):
        own_id, clip = f"c{number}", new_clip(self.name, number, version)
        if self.name == "lab":
            record(self.folder, own_id, clip)
        else:
            self.folder.mkdir(exist_ok=True)
            arrays = dict(clip.arrays)
            if self.name == "cam":
                frames = drifting(len(arrays.pop("rgb")), [number, version], size=16)
                path = write_video(self.folder / f"{own_id}.mp4", frames, fps=FPS)
                clip = clip.with_arrays({"rgb": decode_video(path)})
            np.savez(self.folder / f"{own_id}.npz", **arrays)
        self.clips[prefix(self.name) + own_id] = clip

    def remove(self, name):
        del self.clips[name]
        own_id = name.removeprefix(prefix(self.name))
        if self.name == "lab":
            lake = cliplake.open(self.folder)
            lake.drop(lake.select("select ? as sample_id", [own_id]))
        for path in self.folder.glob(f"{own_id}.*"):
            path.unlink()

    def ingest(self, lake, **options):
        if self.name == "lab":
            return cliplake.ingest(self.folder, lake, name="lab", **options)
        rows = []
        for name, clip in self.clips.items():
            own_id = name.removeprefix(prefix(self.name))
            family = clip.columns["family_id"].removeprefix(prefix(self.name))
            fields = {column: clip.columns[column] for column in ("split", "mass")}
            rows.append({"id": own_id, "path": f"{own_id}.npz", "family": family} | fields)
        write_manifest(self.folder, rows)
        lines = (json.dumps({"bank": family}) + "\n" for family in BANK_FAMILIES)
        (self.folder / "banks.jsonl").write_text("".join(lines))
        for family in BANK_FAMILIES:
            np.save(self.folder / f"{family}.npy", bank(self.name, family))
        if self.name == "cam":
            return cliplake.ingest(self.folder, lake, _CAM_RECIPE, name="cam", **options)
        return cliplake.ingest(self.folder, lake, _RECIPE, **options)
