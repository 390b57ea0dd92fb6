"""From items and positions within them to the rows of stored arrays, and so to values."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.tables.stream_index import StreamIndex
from cliplake.errors import IndexingError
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
    row_axes: int  # how many of an item's leading axes run over stored rows: two in a bank
    # Items differ in dtype or shape where there is more than one view: which view each block has.
    view_numbers: Integers | None

    @property
    def by_frame(self) -> bool:
        return self.index.timed and self.items.kind != "clips"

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
        index, items = self.index, self.items
        blocks = items.blocks_of(positions)
        key = items.key[blocks]
        if self.by_frame:
            frames = (
                items.starts_of(positions, blocks)[:, None] + items.step[blocks, None] * offsets
            )
            real = frames
            if items.low is not None and items.high is not None:
                real = frames.clip(items.low[blocks, None], items.high[blocks, None])
            if self.name == IS_PAD:
                return np.not_equal(real, frames, out=out)
            offsets = real - index.first_frame
            # As unsigned numbers, rows before the first are past the last too.
            outside = offsets.view(np.uint64) >= index.rows.view(np.uint64)[key, None]
            if outside.any():
                offsets = self._padded_into_stream(key, offsets, outside & (real == frames))
        rows = index.start[key, None] + offsets
        return index.reader.read(index.array[key], rows, within=within, out=out)

    def _padded_into_stream(
        self, key: Integers, offsets: Integers, is_lacking: NDArray[np.bool_]
    ) -> Integers:
        """Padding repeats a stream's nearest row. A real frame without a row is an error."""
        rows, first = self.index.rows[key, None], self.index.first_frame
        if len(lacking := np.argwhere(is_lacking | (rows == 0))):
            item, column = lacking[0]
            raise IndexingError(
                f"clip {str(self.names[int(key[item])])!r} has no {self.name!r} at frame "
                f"{offsets[item, column] + first}: the stream covers frames {first} to "
                f"{first + rows[item, 0] - 1}; slice that frame off, or use having({self.name!r})"
            )
        return offsets.clip(0, rows - 1)
