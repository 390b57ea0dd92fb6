"""The times of a video's frames, and pairing those frames with the rows of a table."""

import re
from functools import lru_cache

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cliplake.catalog.sources.files import FileInfo, Files, explained
from cliplake.errors import RecipeError, SourceError

Seconds = NDArray[np.float64]
_ADDRESS = re.compile(r"(.+)#(.+)\[(\d*):(\d*)\]")
# As shares of the time between two frames.
_NEAR, _SAME_BEAT = 0.4, 0.25


def are_uneven(times: Seconds, tick_s: float) -> bool:
    """Whether frames come at a rate that varies by more than the rounding of their times."""
    steps = np.rint(np.diff(times) / (tick_s or 1))
    rounding = 1 if steps.min(initial=np.inf) >= 4 else 0
    return len(steps) > 1 and bool(np.ptp(steps) > rounding)


def times_address(path: str, column: str, start: int | None, stop: int | None) -> str:
    """A video stream's `group`: the rows of a Parquet file that say when its frames are."""
    return f"{path}#{column}[{start or ''}:{'' if stop is None else stop}]"


def read_times(files: Files, address: str) -> Seconds:
    parts = _ADDRESS.fullmatch(address)
    if not parts:
        raise RecipeError(
            f"the `group` of a video is {address!r}; remove it, or name the times of the video's "
            "rows, as in data.parquet#timestamp[100:200]"
        )
    path, column, start, stop = parts.groups()
    return _column(files, path, files.stat(path), column)[
        int(start or 0) : int(stop) if stop else None
    ]


@lru_cache(maxsize=4)  # The clips of one table follow each other.
def _column(files: Files, path: str, version: FileInfo | None, column: str) -> Seconds:
    with files.open(path) as file, explained(files, path):
        values = pq.ParquetFile(file).read([column], use_threads=False)[column].to_numpy()
        return np.array(values.tolist() if values.dtype == object else values, np.float64).ravel()


def frames_of_rows(
    frames: Seconds, rows: Seconds, where: str, *, may_be_cut: bool
) -> NDArray[np.int64]:
    """Which frames a clip has, given their times and its rows', both from its first frame.

    Row r belongs with the r-th of them. The video may end before the rows or, if no frame is left
    out, after them.
    """
    everything = np.arange(len(frames))
    has_times = len(rows) and np.isfinite(rows).all() and (len(rows) == 1 or np.ptp(rows) > 0)
    if not (has_times and len(frames)) or _keep_the_same_beat(frames, rows):
        return everything
    periods = [np.median(np.diff(times)) for times in (frames, rows) if len(times) > 1]
    near_s = _NEAR * min(periods, default=1e-3)
    nearest = np.searchsorted((frames[1:] + frames[:-1]) / 2, rows)
    is_paired = (np.abs(frames[nearest] - rows) <= near_s) & (np.diff(nearest, prepend=-1) > 0)
    count = max(1, int(np.sum(rows <= frames[-1] + near_s)))
    if not is_paired[:count].all():
        row = int(np.argmin(is_paired))
        raise SourceError(
            f"{where}: has no frame of its own for row {row}, at {rows[row]:.4g} s; the nearest is "
            f"at {frames[nearest[row]]:.4g} s. Correct the rows' times or, to pair rows and frames "
            "in their order, remove the stream's `group` from the recipe"
        )
    if count < len(rows) and may_be_cut:
        raise SourceError(
            f"{where}: ends after {count} of the clip's {len(rows)} rows, and was never closed; "
            "it was probably cut off in a download or copy, so fetch it again"
        )
    return everything if nearest[count - 1] == count - 1 else nearest[:count]


def _keep_the_same_beat(frames: Seconds, rows: Seconds) -> bool:
    """Whether there is a frame for each row, and only their clocks differ in origin or in rate.

    Simulators stamp a row after its step, recorders use the time of day, and encoders are told the
    wrong rate.
    """
    if len(frames) != len(rows) or len(rows) == 1:
        return len(frames) == len(rows)
    frame_beats, row_beats = ((t - t[0]) / np.ptp(t) * (len(t) - 1) for t in (frames, rows))
    row_period = np.ptp(rows) / (len(rows) - 1)
    starts_within = (1 + _SAME_BEAT) * row_period < rows[0] <= frames[-1]
    return not starts_within and bool(np.abs(frame_beats - row_beats).max() <= _SAME_BEAT)
