"""Small sources whose values say which clip and frame they belong to."""

import json

import numpy as np

RECIPE = """
fps = 30
factors = ["split", "mass"]

[clips]
files = ["manifest.jsonl"]
sample_id = "id"
family_id = "family"

[streams.rgb]
path = "path"
key = "rgb"
access = "student"

[streams.arrays]
path = "path"
key = "*"
"""


def clip_arrays(number, n_frames=12, n_objects=3):
    rng = np.random.default_rng(number)
    rgb = rng.integers(0, 256, (n_frames, 6, 5, 3), np.uint8)
    rgb[:, 0, 0, 0], rgb[:, 0, 0, 1] = number, np.arange(n_frames)
    return {
        "rgb": rgb,
        "speed": (100 * number + np.arange(n_frames)).astype(np.float32),
        "position": rng.normal(size=(n_frames, n_objects, 2)),
        "action": rng.integers(0, 9, (n_frames - 1, 2), np.int8),
        "lens": rng.normal(size=(3, 3)),
        "gravity": np.array(9.8 + number),
    }


def write_source(folder, clips):
    """Clips `c0`, `c1`, ..., two a family, from a dict of arrays each."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, arrays in enumerate(clips):
        if not (path := folder / f"c{number}.npz").exists():
            np.savez_compressed(path, **arrays)
        rows.append(
            {
                "id": f"c{number}",
                "family": f"f{number // 2}",
                "split": "train" if number < 4 else "test",
                "mass": 0.5 * (1 + number % 2),
                "path": path.name,
            }
        )
    write_manifest(folder, rows)
    return folder


def write_manifest(folder, rows):
    (folder / "manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_lines(path):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in path.read_text().splitlines()]
