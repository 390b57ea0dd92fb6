"""What a table and an item's arrays should be, in plain NumPy and Polars."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tests.query.model.clips import FPS, bank_of

BANK = "futures/state"
# (first_frame, every) of each stream that counts frames.
CLOCKS = dict.fromkeys(("rgb", "speed", "action", "state", "doubled"), (0, 1))
CLOCKS |= {"slow": (1, 2), "pred": (3, 1)}
STREAMS = (*CLOCKS, "lens", "imu", BANK)
SCHEMA = {"sample_id": str, "family_id": str, "split": str, "mass": float, "n_frames": int}
SCHEMA |= {"grade": int}


class Item(NamedTuple):
    clip: str
    frames: tuple = ()  # of a range or a single frame, with padding at the edge
    is_pad: tuple = ()
    step: int = 1


def plain_range(clip, frames):
    return Item(clip, tuple(frames), (False,) * len(frames), frames.step)


def rows_of(table):
    """The rows of one of the lake's tables, which may not have `grade`."""
    return table.select(name if name in table else pl.lit(None) for name in SCHEMA).rows()


def table_of(clips, ids):
    rows = [
        clips[name].columns
        | {"sample_id": name, "n_frames": clips[name].length if clips[name].has_length else None}
        for name in ids
    ]
    return pl.DataFrame(rows, SCHEMA)


def expected_array(clips, kind, item, stream):
    """None where the item has no such stream, or a frame of it has no row."""
    clip = clips[item.clip]
    array = bank_of(clip) if stream == BANK else clip.arrays.get(stream)
    if array is None or kind == "clips" or stream in ("lens", BANK):
        return array
    rows = _rows_in_time(clip, kind, item) if stream == "imu" else _rows(clip, kind, item, stream)
    time_axis = int(stream == "pred")
    if not all(0 <= row < array.shape[time_axis] for row in rows):
        return None
    return array.take(rows[0] if kind == "frames" else np.array(rows, int), time_axis)


def _rows(clip, kind, item, stream):
    first, every = (1, 1) if (clip.source, stream) == ("cam", "action") else CLOCKS[stream]
    frames = item.frames
    if kind == "ranges" and abs(item.step) < every:
        frames = [frame for frame in frames if (frame - first) % every == 0]
    return [(frame - first) // every for frame in frames]


def _rows_in_time(clip, kind, item):
    times = clip.arrays["imu_time"]
    starts = clip.arrays.get("timestamps", np.arange(clip.length) / FPS)
    starts = [*starts, 2 * starts[-1] - starts[-2]]
    if kind == "frames":
        return [np.count_nonzero(times <= starts[item.frames[0]]) - 1]
    is_within = (times >= starts[min(item.frames)]) & (times < starts[max(item.frames) + 1])
    return np.flatnonzero(is_within)[:: np.sign(item.step)]
