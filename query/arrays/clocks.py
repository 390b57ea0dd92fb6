"""Which rows of a timed stream an item has, by the stream's clock."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.tables.stream_index import StreamIndex
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import NotFetchedError, ShapeError
from cliplake.query.select.items import Integers, Items, offsets_of

Floats = NDArray[np.float64]
SECONDS_IN = {"ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_CLIPS_A_READ = 1024
# Times that are meant to be equal differ by rounding. This share of an interval is no difference.
_TOLERANCE = 0.01


def time_lengths(index: StreamIndex) -> Integers:
    """By key: how long a timed stream's time axis is."""
    if index.record.time_axis != 1:
        return index.rows
    return np.array([*(form.shape[1] for form in index.forms), 0])[index.form]


def ticks_of(items: Items, record: StreamRecord) -> Items:
    """For each row that an item has, a frame that the row covers.

    A stream with a row for `every` few frames gives each row once: those whose frames lie in
    the item. Windows stay implicit wherever those of one block have as many rows.
    """
    first, every = record.first_frame, record.every
    if every == 1 or items.kind == "frames":
        return items
    if items.stride is not None:
        is_even = (items.count * items.step % every == 0) | (items.stride % every == 0)
        if not (is_even | (np.abs(items.step) >= every)).all():
            items = items.explicit()
    pace, last = np.abs(items.step), items.start + (items.count - 1) * items.step
    low, high = np.minimum(items.start, last), np.maximum(items.start, last)
    count = (high - first) // every - (low - pace - first) // every
    is_finer = pace < every  # otherwise each frame has a row of its own
    return replace(
        items,
        start=np.where(is_finer & (items.step > 0), items.start - pace + every, items.start),
        step=np.where(is_finer, np.sign(items.step) * every, items.step),
        count=np.where(is_finer, count, items.count),
    )


@dataclass(frozen=True)
class OwnTimes:
    """The times of a stream's rows, and of its clips' frames. It reads them when asked."""

    stream: str
    times: StreamIndex
    clocks: tuple[StreamIndex, ...]  # a clip that has none of these goes by its fps
    fps: Floats
    n_frames: Integers
    sample_ids: Any
    unfetched: tuple[str, ...]  # clocks that some clips still have only in their source
    is_waiting: NDArray[np.bool_]  # by key: whether it is such a clip

    def rows_of(self, items: Items, lengths: Integers) -> Items:
        """The rows in each range's span of time, or the latest at each single frame."""
        items = items.explicit()
        low, high = items.extent()
        first, stop = np.zeros((2, len(items)), np.int64)
        for at, times, starts, slack in self._by_clip(items.key, lengths):
            starts = np.append(starts, np.inf)
            begin = starts[np.minimum(low[at], len(starts) - 2)]
            if items.kind == "frames":
                stop[at] = times.searchsorted(begin + slack, "right")
                first[at] = stop[at] - 1
            else:
                end = starts[np.minimum(high[at] + 1, len(starts) - 1)]
                first[at], stop[at] = times.searchsorted([begin - slack, end - slack])
        start = np.where(items.step > 0, first, stop - 1)
        return Items(items.kind, items.key, start, np.sign(items.step), stop - first, items.row)

    def frames_of(self, keys: Integers, rows: Integers, lengths: Integers) -> Integers:
        """The frame during which each of an item's rows falls, or else the nearest frame."""
        frames = np.zeros(rows.shape, np.int64)
        for at, times, starts, slack in self._by_clip(keys, lengths):
            if len(times):
                taken = times[rows[at].clip(0, len(times) - 1)]
                frames[at] = (starts[:-1].searchsorted(taken + slack, "right") - 1).clip(0)
        return frames

    def _by_clip(
        self, keys: Integers, lengths: Integers
    ) -> Iterator[tuple[Integers, Floats, Floats, float]]:
        """Each clip's places among the keys, its rows' times, its frames' bounds, and the slack."""
        order = keys.argsort(kind="stable")
        clips, firsts = np.unique(keys[order], return_index=True)
        places = np.split(order, firsts[1:])
        for first in range(0, len(clips), _CLIPS_A_READ):
            part = clips[first : first + _CLIPS_A_READ]
            own, stamps = _seconds(self.times, part), dict[int, Floats]()
            for clock in self.clocks:
                stamps |= _seconds(clock, part)
            for key, at in zip(part.tolist(), places[first:], strict=False):
                yield at, *self._checked(key, own.get(key), stamps.get(key), int(lengths[key]))

    def _checked(
        self, key: int, times: Floats | None, starts: Floats | None, length: int
    ) -> tuple[Floats, Floats, float]:
        def fault(what: str) -> ShapeError:
            return ShapeError(
                f"clip {str(self.sample_ids[key])!r}: the rows of {self.stream!r} cannot be "
                f"matched with frames, since {what}; read whole clips, or correct the data"
            )

        if times is None or (starts is None and self.is_waiting[key]):
            needed = [self.times.name, *self.unfetched]
            raise NotFetchedError(
                f"clip {str(self.sample_ids[key])!r} lacks the times that place {self.stream!r}; "
                f"use sel.fetch({needed}), or narrow the selection with having({needed[0]!r})"
            )
        if starts is None:
            starts = np.arange(self.n_frames[key]) / self.fps[key]
        if not len(starts) or np.isnan(starts).any():
            raise fault("its frames have neither timestamps nor an fps")
        if len(times) != length:
            raise fault(f"{self.times.name!r} has {len(times)} times for {length} rows")
        gaps, frame_gaps = np.diff(times), np.diff(starts)
        if np.isnan(times).any() or (gaps < 0).any() or (frame_gaps < 0).any():
            raise fault("its times are not all numbers, in rising order")
        # The last frame lasts as long as the one before it.
        starts = np.append(starts, starts[-1] + (frame_gaps[-1] if len(frame_gaps) else np.inf))
        if length > 1 and (times[0] > starts[-1] or times[-1] < starts[0]):
            raise fault(
                f"its times run from {times[0]:g} to {times[-1]:g}, and the frames' from "
                f"{starts[0]:g} to {starts[-2]:g}"
            )
        usual = [(v[-1] - v[0]) / (len(v) - 1) for v in (times, starts[:-1]) if len(v) > 1]
        return times, starts, _TOLERANCE * min(usual, default=0.0)


def _seconds(index: StreamIndex, keys: Integers) -> dict[int, Floats]:
    """A stream of times, for each of these clips that has it."""
    found: dict[int, Floats] = {}
    keys = keys[index.form[keys] >= 0]
    row_forms = [(form.dtype, form.shape[1:]) for form in index.forms]
    kinds = np.array([row_forms.index(row_form) for row_form in row_forms], int)[index.form[keys]]
    for kind in np.unique(kinds):
        alike = keys[kinds == kind]
        counts = index.rows[alike]
        ends = offsets_of(counts)
        rows = np.arange(ends[-1]) + np.repeat(index.start[alike] - ends[:-1], counts)
        values = np.empty(0)
        if len(rows):
            values = index.reader.read(np.repeat(index.array[alike], counts), rows[:, None])
        seconds = values.reshape(-1).astype(np.float64) * SECONDS_IN.get(index.record.unit or "", 1)
        found |= zip(alike.tolist(), np.split(seconds, ends[1:-1]), strict=True)
    return found
