"""Small datasets with manifests."""

import json

import numpy as np


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def pixels(number, frames=6):
    return np.random.default_rng(number).integers(0, 256, (frames, 8, 8, 3), np.uint8)


def write_clip(path, number, **others):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, rgb=pixels(number), **others)
