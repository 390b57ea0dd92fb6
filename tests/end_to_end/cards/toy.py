"""Independent readers for the generated Toy v2.1, its recipe, and a second vocabulary."""

import io
import json
import tarfile
from hashlib import sha256

import numpy as np

from cliplake.demo.packing import tar_bytes, write

TOY_RECIPE = """
fps = 24
observed_frames = 36
factors = ["split", "geometry", "regime", "camera", "appearance", "panel"]

[clips]
files = ["manifests/*.jsonl"]
objects = "objects"

[asset_index]
files = ["asset_index.jsonl"]
member = "member"
sha256 = "sha256"
archive_sha256 = "archive_sha256"
size_bytes = "size_bytes"

[streams]
rgb = { path = "rgb_path", access = "student" }
timestamps = { path = "rgb_path", access = "student" }
views = { path = "multiview_path", key = "rgb", time_axis = 1, access = "teacher" }
state = { path = "state_path", key = "*" }
camera = { path = "camera_path", key = "*" }
points = { path = "points_path", key = "*" }
depth = { path = "depth_path" }
segmentation = { path = "segmentation_path" }
visible_pixels = { path = "visibility_path" }
events = { path = "events_path", key = "*", table = "events" }

[[futures]]
files = ["references/banks.jsonl"]
bank_id = "bank_id"
applies_to = "clip.sample_id = bank.sample_id"
streams.rgb = { path = "rgb_path" }
streams.position = { path = "state_path" }
streams.velocity = { path = "state_path" }

[[futures]]
files = ["references/legacy.jsonl"]
bank_id = "bank_id"
applies_to = "clip.trajectory_id = bank.trajectory_id"
streams.position = { path = "state_path" }
streams.velocity = { path = "state_path" }

[sampler]
levels = ["family_id", "regime", "cell_id", "trajectory_id"]

[sampler.weights]
enriched = 0.50
tracking_cross = 0.15
stochastic_strength = 0.15
legacy_core = 0.15
history = 0.05
"""

OTHER_FIELDS = {
    "sample_id": "clip_uid",
    "family_id": "physical_family",
    "trajectory_id": "rollout_id",
    "split": "partition",
    "cohorts": "memberships",
    "camera": "camera_motion",
    "bank_id": "condition_id",
    "path": "logical_name",
    "archive": "shard",
    "member": "entry",
    "sha256": "digest",
    "archive_sha256": "shard_digest",
    "size_bytes": "nbytes",
}
OTHER_FILES = {
    "manifests/core.jsonl": "v2.1/lists/preserved.jsonl",
    "manifests/extension.jsonl": "v2.1/lists/new.jsonl",
    "references/legacy.jsonl": "v2.1/evaluator/old_futures.jsonl",
    "references/banks.jsonl": "v2.1/evaluator/futures.jsonl",
    "asset_index.jsonl": "v2.1/contents.jsonl",
}
OTHER_KINDS = {"rgb": "video", "state": "physics", "multiview": "views", "segmentation": "masks"}


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def toy_rows(folder):
    """Every manifest row, by sample_id, in manifest order."""
    paths = sorted(folder.glob("manifests/*.jsonl"))
    return {row["sample_id"]: row for path in paths for row in read_jsonl(path)}


def toy_members(folder):
    """The live bytes of every path, found with tarfile alone."""
    members = {}
    for path in folder.glob("archives/*.tar"):
        with tarfile.open(path) as archive:
            for member in archive:
                members[f"archives/{path.name}", member.name] = archive.extractfile(member).read()
    index = read_jsonl(folder / "asset_index.jsonl")
    return {row["path"]: members[row["archive"], row["member"]] for row in index}


def toy_arrays(folder):
    """A function from a manifest's path to that NPZ file's arrays."""
    members = toy_members(folder)
    return lambda path: dict(np.load(io.BytesIO(members[path])))


def rewrite_toy(source, target):
    """The same data under other field and file names, with its paths nested in `files`."""
    shards = {}
    for path in source.glob("archives/*.tar"):
        with tarfile.open(path) as archive:
            packed = tar_bytes((_entry(m.name), archive.extractfile(m).read()) for m in archive)
        name = f"v2.1/shards/{path.name}"
        write(target / name, packed)
        shards[f"archives/{path.name}"] = name, sha256(packed).hexdigest()

    def rewrite(row):
        if "archive" in row:
            row["archive"], row["archive_sha256"] = shards[row["archive"]]
            row["path"], row["member"] = _other_path(row["path"]), _entry(row["member"])
        kinds = [name.removesuffix("_path") for name in row if name.endswith("_path")]
        if kinds:
            row["files"] = {OTHER_KINDS.get(k, k): _other_path(row.pop(f"{k}_path")) for k in kinds}
        return json.dumps({OTHER_FIELDS.get(name, name): value for name, value in row.items()})

    for old, new in OTHER_FILES.items():
        write(target / new, "\n".join(map(rewrite, read_jsonl(source / old))).encode())
    write(target / "v2.1/release.json", (source / "release.json").read_bytes())
    return target


def _other_path(path):
    folder, name = path.rsplit("/", 1)
    kind, suffix = name.split(".")
    return f"data/{folder}/{OTHER_KINDS.get(kind, kind)}.{suffix}"


def _entry(path):
    return _other_path(path).removeprefix("data/")
