"""Many frames as one PNG or JPEG, from which the player cuts them again."""

import math
from base64 import b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO

import numpy as np
from PIL import Image

from cliplake.query.display.colours import Pixels

_MOST_LOSSLESS_PIXELS = 3_000_000
# JPEG's quality (none: PNG), and by how much to shrink. The first that fits is used.
_ENCODINGS = ((None, 1), (90, 1), (80, 1), (60, 1), (40, 1), (60, 2), (50, 4), (40, 8), (30, 16))
_BLOCK_PX = 16  # JPEG's colours bleed within a block, so frames start on its boundaries


def sprite(frames: Pixels, quality: int | None, shrink: int = 1) -> bytes:
    """Frames in a grid, by rows. Without a quality, it is a PNG."""
    frames = frames[:, ::shrink, ::shrink]
    columns = math.isqrt(len(frames))
    padding = [
        (0, -len(frames) % columns),
        *((0, -n % _BLOCK_PX) for n in frames.shape[1:3]),
        (0, 0),
    ]
    if any(after for _, after in padding):
        frames = np.pad(frames, padding, "edge")
    _, height, width, _ = frames.shape
    grid = frames.reshape(-1, columns, height, width, 3).swapaxes(1, 2)
    image, file = Image.fromarray(grid.reshape(-1, columns * width, 3)), BytesIO()
    if quality:
        image.save(file, "JPEG", quality=quality, subsampling=0 if quality >= 90 else 2)
    else:
        image.save(file, "PNG", compress_level=3)
    return file.getvalue()


def data_addresses(clips: Sequence[Pixels], most_bytes: int) -> tuple[list[str], int]:
    """Each clip as the data address of one sprite, and by how much the frames were shrunk."""
    pixel_count = sum(clip.size for clip in clips) // 3
    encodings = _ENCODINGS[1:] if pixel_count > _MOST_LOSSLESS_PIXELS else _ENCODINGS
    # A trial on a few frames spares most attempts that would not fit.
    trial = [clip[len(clip) // 8 :: len(clip) // 4] for clip in clips if len(clip) >= 32]
    trial_share = sum(clip.size for clip in trial) / max(1, 3 * pixel_count)
    with ThreadPoolExecutor(4) as pool:
        for quality, shrink in encodings:
            encode = partial(sprite, quality=quality, shrink=shrink)
            if shrink < 8 and sum(map(len, pool.map(encode, trial))) > most_bytes * trial_share:
                continue
            files = list(pool.map(encode, clips))
            if sum(map(len, files)) <= most_bytes:
                break
    kind = "jpeg" if quality else "png"
    return [f"data:image/{kind};base64,{b64encode(file).decode()}" for file in files], shrink
