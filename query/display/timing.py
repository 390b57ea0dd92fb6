"""Where the rows of one item's stream lie along the item, so that streams play in step."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.items import Integers, Items


class Timing(NamedTuple):
    """Positions count the item's frames from 0. A row lasts until the next, or until `end`."""

    positions: NDArray[np.float64]  # in ascending order
    rows: Integers  # the row at each position
    frames: Integers | None  # the clip's frame at each position, if the stream is timed
    end: int | None  # None for a still, which never ends

    def at(self, positions: Integers | int) -> Integers:
        """Which entry shows at each position; -1 before the first."""
        return np.asarray(self.positions.searchsorted(positions, "right") - 1)

    def has_ended(self, position: int) -> bool:
        return self.end is not None and position >= self.end

    def seen_at(self, steps: Integers) -> "Timing":
        """Only the entries that show at one of these positions."""
        kept = np.unique(self.at(steps).clip(0))
        frames = None if self.frames is None else self.frames[kept]
        return Timing(self.positions[kept], self.rows[kept], frames, self.end)

    def captions(self) -> list[str]:
        if self.frames is not None:
            return [f"frame {frame}" for frame in self.frames.tolist()]
        return [""] if self.end is None else [f"step {row}" for row in self.rows.tolist()]


def timing_of(array: StreamArray, item: Items | None) -> Timing:
    """`array` is a stream of one item. Without the item, its rows just follow each other."""
    has_time = "time" in array.axes
    rows = np.arange(array.shape[array.axes.index("time")] or 0 if has_time else 1)
    frames = array.frames()
    if frames is None or item is None or np.array_equal(frames, item.frames_of(0)):
        return Timing(rows.astype(float), rows, frames, len(rows) if has_time else None)
    if not has_time:
        return Timing(np.zeros(1), rows, frames, None)
    step = int(item.step[0])
    positions = (frames - item.start[0]) / step
    rows = np.argsort(positions, kind="stable")
    positions = positions[rows]
    end = math.ceil(positions[-1] + max(1, array.record.every / abs(step)))
    if positions[-1] < item.count[0]:  # only a future goes on after its item
        end = min(end, int(item.count[0]))
    # Several samples of a fast sensor belong to one frame, and share its time evenly.
    _, first, which, counts = np.unique_all(positions)
    positions += (np.arange(len(rows)) - first[which]) / counts[which] / abs(step)
    return Timing(positions, rows, frames[rows], end)


def span_of(timings: list[Timing]) -> range:
    """The positions from the first row that any of them has in the item, to the last end."""
    moving = [timing for timing in timings if timing.end is not None]
    first = max(0, math.ceil(min((timing.positions[0] for timing in moving), default=0)))
    return range(first, max([first + 1, *(timing.end or 0 for timing in moving)]))
