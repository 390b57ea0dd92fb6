"""One stream of some items, to be read by frame number, wherever its rows are stored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import ShapeError, UsageError
from cliplake.query.analysis.kernels import Values
from cliplake.query.arrays.item_rows import View
from cliplake.query.arrays.lookup import holds_stream, stream_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.items import Integers, Items, offsets_of
from cliplake.query.select.selected import Selected


@dataclass(frozen=True)
class Track:
    """The arrays are by item. Row r of an item belongs to its clip's frame `first + r * stride`."""

    selected: Selected
    array: StreamArray  # of the items that have the stream, whole
    is_by_item: bool  # stored for ranges or frames, and not for clips
    place: Integers  # in `array`
    form: Integers  # equal for items of one dtype and shape; -1 for those that lack the stream
    first: Integers
    stride: Integers

    @property
    def name(self) -> str:
        return self.array.name

    @property
    def record(self) -> StreamRecord:
        return self.array.record

    @property
    def frame_axes(self) -> tuple[str, ...]:
        return self.record.axes[self._leading_axes :]

    @cached_property
    def length(self) -> Integers:
        return self._sizes(self.record.time_axis)

    @cached_property
    def draw_count(self) -> Integers:
        return self._sizes(0 if self.record.time_axis == 1 else None)

    def dtype(self, item: int) -> np.dtype[Any]:
        return self._view(item).dtype

    def frame_shape(self, item: int) -> tuple[int, ...]:
        return self._view(item).shape[self._leading_axes :]

    def require_frames(self) -> None:
        record = self.record
        if not record.timed or record.timestamps or "draw" in self.frame_axes:
            item = int(np.argmax(self.form >= 0))
            raise ShapeError(
                f"{self.name!r} has the shape {self._view(item).shape} and the axes {record.axes}, "
                "and its rows belong to no frames; store it with first_frame=, and if it is "
                'sampled, with axes=("draw", "time", ...)'
            )

    def rows_at(self, items: Integers, frames: Integers) -> Integers:
        return (frames - self.first[items]) // self.stride[items]

    def covers(self, items: Integers, frames: Integers) -> NDArray[np.bool_]:
        rows, rest = np.divmod(frames - self.first[items], self.stride[items])
        return np.asarray((rest == 0) & (rows >= 0) & (rows < self.length[items]))

    def read(self, items: Integers, frames: Integers) -> Values:
        """(items, draws, frames, ...) for items of one form. What has no frames gives just one."""
        if not self.record.timed:
            return self.array[self.place[items]].read()[:, None, None]
        if not (is_covered := self.covers(items[:, None], frames)).all():
            at, column = np.argwhere(~is_covered)[0]
            raise ShapeError(
                f"{self.name_clip(items[at])}: frame {frames[at, column]} is needed, but "
                f"{self.describe(items[at])}"
            )
        draws = np.arange(self.draw_count[items[0]])[:, None] * self.length[items[0]]
        rows = draws + self.rows_at(items[:, None], frames)[:, None]
        within = self._view(items[0]).axes[self._leading_axes :]
        values = self.array.parts[0].read(self.place[items], rows.reshape(len(items), -1), within)
        return values.reshape(*rows.shape, *self.frame_shape(items[0]))

    def name_clip(self, item: int) -> str:
        return f"clip {str(self.selected.engine.sample_ids[self.selected.items.key[item]])!r}"

    def describe(self, item: int) -> str:
        text = f"{self.name!r} has the shape {self._view(item).shape}, the axes {self.record.axes}"
        if not self.record.timed:
            return text
        first, stride = self.first[item], self.stride[item]
        apart = "" if stride == 1 else f" in steps of {stride}"
        return f"{text} and frames {first} to {first + stride * (self.length[item] - 1)}{apart}"

    @property
    def _leading_axes(self) -> int:
        return 0 if self.record.time_axis is None else self.record.time_axis + 1

    def _view(self, item: int) -> View:
        return self.array.parts[2][int(self.form[item])]

    def _sizes(self, axis: int | None) -> Integers:
        views = self.array.parts[2]
        sizes = np.zeros(max(views) + 2, np.int64)  # the last is that of the form -1
        for form, view in views.items():
            sizes[form] = 1 if axis is None else view.shape[axis]
        return sizes[self.form]


def track_of(selected: Selected, name: str, *, may_lack: bool = False) -> Track:
    """`selected` is explicit. If it `may_lack` the stream, some items still have to have it."""
    engine, items = selected.engine, selected.items
    if not isinstance(name, str):
        raise UsageError(
            f"expected a stream's name, not {name!r:.80}; store arrays with add_stream"
        )
    is_by_item = name in engine.snapshot.streams and engine.snapshot.streams[name].per_item
    if not is_by_item:
        items = Items.whole_clips(items.key, engine.n_frames[items.key])
    holds = holds_stream(engine, items, name) if may_lack else np.ones(len(items), bool)
    array = stream_array(engine, items.take_blocks(holds) if holds.any() else items, name)
    form, numbers = np.full(len(items), -1), array.parts[0].view_numbers
    form[holds] = 0 if numbers is None else numbers
    first = items.start + items.step * array.record.first_frame
    stride = items.step * array.record.every
    return Track(
        selected, array, is_by_item, offsets_of(holds.astype(int))[:-1], form, first, stride
    )
