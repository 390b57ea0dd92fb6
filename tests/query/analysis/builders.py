"""A small experiment that is clean until a test plants a fault in it."""

import json
from hashlib import sha256

import numpy as np

import cliplake

FRAMES, OBSERVED, SIZE = 8, 3, 16
INTRINSICS = np.array([[10.0, 0, 8], [0, 10, 8], [0, 0, 1]])


def experiment():
    """{sample_id: fields and arrays}: four families, two a split, each under two cameras."""
    random, clips = np.random.default_rng(0), {}
    for family in range(4):
        position = random.uniform(-1, 1, (FRAMES, 2, 3))
        for camera, shift in (("static", 0), ("moving", 0.1)):
            extrinsics = np.tile(np.eye(4)[:3], (FRAMES, 1, 1))
            extrinsics[:, 0, 3], extrinsics[:, 2, 3] = shift * np.arange(FRAMES), 5
            seen = position + extrinsics[:, None, :, 3]
            clips[f"f{family}_{camera}"] = {
                "family_id": f"f{family}",
                "trajectory_id": f"t{family}",
                "split": "train" if family < 2 else "test",
                "camera": camera,
                "mass": 1.0 + family,
                "rgb": random.integers(0, 256, (FRAMES, SIZE, SIZE, 3), np.uint8),
                "position": position.copy(),
                "speed": np.full(FRAMES, 0.022 / (1 + family)),
                "points_3d": position.copy(),
                "points_2d": 10 * seen[..., :2] / seen[..., 2:] + 8,
                "intrinsics": INTRINSICS.copy(),
                "extrinsics": extrinsics,
            }
    return clips


def build(
    folder,
    clips=None,
    *,
    streams=(),
    bank=None,
    applies_to="clip.sample_id = 'f2_moving'",
    **options,
):
    """Ingest the clips, and one bank with the arrays `bank`."""
    source, rows, index = folder / "source", [], []
    source.mkdir(parents=True)
    for number, (sample_id, clip) in enumerate((clips or experiment()).items()):
        arrays = {name: value for name, value in clip.items() if isinstance(value, np.ndarray)}
        fields = {name: value for name, value in clip.items() if name not in arrays}
        np.save(video := source / f"{number}.npy", arrays.pop("rgb"))
        np.savez(source / f"{number}.npz", **arrays)
        rows.append({"sample_id": sample_id, "file": str(number), **fields})
        index.append({"path": video.name, "sha256": sha256(video.read_bytes()).hexdigest()})
    for name, records in (("clips", rows), ("index", index), ("banks", [{"id": "bank"}])):
        (source / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    recipe = {
        "observed_frames": OBSERVED,
        "factors": ["split", "camera"],
        "clips": {"files": ["clips.jsonl"]},
        "asset_index": {"files": ["index.jsonl"], "archive": "null", "sha256": "sha256"},
        "streams": {
            "rgb": {"path": "file || '.npy'", "access": "student"},
            "state": {"path": "file || '.npz'", "key": "*"},
        },
    }
    recipe["streams"].update(streams)
    if bank:
        np.savez(source / "bank.npz", **bank)
        streams = {name: {"path": "'bank.npz'", "key": name} for name in bank}
        recipe["futures"] = [
            {
                "files": ["banks.jsonl"],
                "bank_id": "id",
                "applies_to": applies_to,
                "streams": streams,
            }
        ]
    return cliplake.ingest(source, folder / "lake", recipe, **options)
