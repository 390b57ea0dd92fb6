"""A small source of noise, and the values that a lake of it must give."""

import numpy as np

CLIPS, FRAMES = 6, 24


def videos(seed=0, clips=CLIPS):
    return np.random.default_rng(seed).integers(256, size=(clips, FRAMES, 48, 48, 3), dtype="u1")


def write_source(folder, seed=0, clips=CLIPS):
    folder.mkdir(parents=True, exist_ok=True)
    for number, rgb in enumerate(videos(seed, clips)):
        np.savez(folder / f"clip_{number:02}.npz", rgb=rgb)
    return folder


def shards(folder):
    return sorted(folder.glob("arrays/*/c.*"))


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
