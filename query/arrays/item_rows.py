"""From items and positions within them to the rows of stored arrays, and so to values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.tables.stream_index import StreamIndex
from cliplake.errors import DamageError, IndexingError
from cliplake.query.arrays.clocks import OwnTimes, time_lengths
from cliplake.query.arrays.indexing import Positions, as_array
from cliplake.query.select.items import Integers, Items

IS_PAD = "is_pad"


class View(NamedTuple):
    """What is left of an item of one dtype and shape, after indexing."""

    dtype: np.dtype[Any]
    full_shape: tuple[int, ...]
    axes: tuple[Positions, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([len(axis) for axis in self.axes if not isinstance(axis, int)])


@dataclass(frozen=True)
class StreamItems:
    """One stream over some items. `items.key` is a key of `index`, and of `names`."""

    name: str
    index: StreamIndex
    items: Items
    names: Any  # a list or an Arrow array of ids
    # Where items take a part of the time axis: the same blocks, with a tick for each row taken.
    # Tick t stands for row `(t - first_frame) // every`.
    ticks: Items | None = None
    own_times: OwnTimes | None = None
    row_axes: int = 1  # how many of an item's leading axes run over stored rows: two with draws
    # Items differ in dtype or shape where there is more than one view: which view each block has.
    view_numbers: Integers | None = None

    @property
    def by_frame(self) -> bool:
        return self.ticks is not None

    @cached_property
    def lengths(self) -> Integers:
        return time_lengths(self.index)

    def name_of(self, position: int) -> str:
        return str(self.names[int(self.items.key[self.items.blocks_of(np.array([position]))[0]])])

    def only(self, positions: Integers) -> "StreamItems":
        """Just these items, with an index of just their clips."""
        items, index, numbers = self.items.take(positions), self.index, self.view_numbers
        keys, slots = np.unique(items.key, return_inverse=True)
        columns = {name: getattr(index, name)[keys] for name in ("form", "array", "start", "rows")}
        return replace(
            self,
            index=replace(index, **columns),
            items=replace(items, key=slots),
            ticks=None if self.ticks is None else replace(self.ticks.take(positions), key=slots),
            names=[str(self.names[key]) for key in keys.tolist()],
            view_numbers=None if numbers is None else numbers[self.items.blocks_of(positions)],
        )

    def row_offsets(self, view: View) -> Integers:
        """The rows that a view takes, counted within its item."""
        if not self.row_axes or not view.axes:
            return np.zeros(1, np.int64)
        offsets = as_array(view.axes[0])
        if self.row_axes == 2:
            offsets = (offsets[:, None] * view.full_shape[1] + as_array(view.axes[1])).reshape(-1)
        return offsets

    def read_into(self, out: NDArray[Any], positions: Integers, rows: Integers, view: View) -> None:
        within = view.axes[self.row_axes :]
        row_shape = [len(axis) for axis in within if not isinstance(axis, int)]
        self.read(positions, rows, within, out.reshape(len(positions), -1, *row_shape))

    def read(
        self,
        positions: Integers,
        offsets: Integers,
        within: tuple[Positions, ...],
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """(items, rows, ...) for items that share a dtype and a row shape."""
        index, blocks = self.index, self.items.blocks_of(positions)
        key = self.items.key[blocks]
        rows: Integers = index.start[key, None]
        if self.ticks is not None:
            if self.row_axes == 2:
                count = self.ticks.count[blocks, None]
                rows, offsets = rows + offsets // count * self.lengths[key, None], offsets % count
            wanted, offsets = self._time_rows(positions, blocks, offsets)
            if self.name == IS_PAD:
                return np.not_equal(wanted, offsets, out=out)
            # As unsigned numbers, rows before the first are past the last too.
            outside = offsets.view(np.uint64) >= self.lengths.view(np.uint64)[key, None]
            if outside.any():
                offsets = self._padded_into_stream(key, offsets, outside & (wanted == offsets))
        rows = rows + offsets
        try:
            return index.reader.read(index.array[key], rows, within=within, out=out)
        except DamageError:
            self._name_damaged_clip(key, rows, within)
            raise

    def has_rows(self, positions: Integers, times: Integers) -> NDArray[np.bool_]:
        """Whether the stream has a row at these places on the items' time axes."""
        blocks = self.items.blocks_of(positions)
        rows = self._time_rows(positions, blocks, times)[1]
        return (rows >= 0) & (rows < self.lengths[self.items.key[blocks], None])

    def frames_at(self, positions: Integers, times: Integers, *, past_edges: bool) -> Integers:
        """The frame that each of these places on the items' time axes belongs to.

        Padding has the frame that it repeats or, if `past_edges`, counts on beyond that.
        """
        record, items, blocks = self.index.record, self.items, self.items.blocks_of(positions)
        rows = np.broadcast_to(times, (len(positions), len(times)))
        if self.ticks is not None:
            wanted, real = self._time_rows(positions, blocks, times)
            rows = wanted if past_edges else real
        if self.own_times is not None:
            return self.own_times.frames_of(items.key[blocks], rows, self.lengths)
        places = record.first_frame + rows * record.every
        if not record.per_item:
            return places
        frames = items.start[blocks, None] + items.step[blocks, None] * places
        if items.low is None or items.high is None or past_edges:
            return frames
        real = frames.clip(items.low[blocks, None], items.high[blocks, None])
        return np.where((places >= 0) & (places < items.count[blocks, None]), real, frames)

    def _time_rows(
        self, positions: Integers, blocks: Integers, times: Integers
    ) -> tuple[Integers, Integers]:
        """Rows on the stored time axis: as the items count them, and with padding at the edge."""
        ticks, first, every = self.ticks, self.index.record.first_frame, self.index.record.every
        assert ticks is not None
        starts = ticks.starts_of(positions, blocks)
        wanted = (starts - first if first else starts)[:, None] + ticks.step[blocks, None] * times
        if every > 1:
            wanted //= every
        if ticks.low is None or ticks.high is None:
            return wanted, wanted
        low, high = ((edge[blocks, None] - first) // every for edge in (ticks.low, ticks.high))
        return wanted, wanted.clip(low, high)

    def _padded_into_stream(
        self, key: Integers, offsets: Integers, is_lacking: NDArray[np.bool_]
    ) -> Integers:
        """Padding repeats a stream's nearest row. A real frame without a row is an error."""
        rows, record = self.lengths[key, None], self.index.record
        if len(lacking := np.argwhere(is_lacking | (rows == 0))):
            item, column = lacking[0]
            first, every = record.first_frame, record.every
            where = (
                f"at frame {first + offsets[item, column] * every}: the stream covers frames "
                f"{first} to {first + rows[item, 0] * every - 1}"
            )
            raise IndexingError(
                f"clip {str(self.names[int(key[item])])!r} has no {self.name!r} "
                f"{'as early as that frame' if record.timestamps else where}; slice that frame "
                f"off, or use having({self.name!r})"
            )
        return offsets.clip(0, rows - 1)

    def _name_damaged_clip(
        self, key: Integers, rows: Integers, within: tuple[Positions, ...]
    ) -> None:
        """Storage knows no clips, so the items are read again, one at a time."""
        for item in range(len(key)):
            one = slice(item, item + 1)
            try:
                self.index.reader.read(self.index.array[key[one]], rows[one], within=within)
            except DamageError as error:
                clip = str(self.names[int(key[item])])
                raise DamageError(f"clip {clip!r}, stream {self.name!r}: {error}") from None
