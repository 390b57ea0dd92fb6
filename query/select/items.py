"""What a selection holds: integer clip keys, and frames of each. Plain NumPy data."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cliplake.query.memory import require_memory

Kind = Literal["clips", "ranges", "frames"]
Integers = NDArray[np.integer[Any]]
UNKNOWN = -1  # the length of a clip whose arrays are not fetched
_LISTED_ITEM_BYTES = 48


def repeated(value: int, count: int) -> Integers:
    """An array of one value, which takes no memory."""
    return np.broadcast_to(np.int64(value), count)


def require_room_for(count: int) -> None:
    """Call before listing so many items."""
    remedy = "narrow the clips before taking windows, or take those with a stride"
    require_memory(count * _LISTED_ITEM_BYTES, f"listing {count:,} windows", remedy)


def first_true(mask: ArrayLike) -> int | None:
    return next(map(int, np.flatnonzero(mask)), None)


@dataclass(frozen=True)
class Items:
    """Parallel arrays with an entry for each block, which is normally one item.

    An item covers the frames `start + step * arange(count)`. Windows stay implicit: block b
    then stands for items `offsets[b]` to `offsets[b + 1]`, whose starts are `stride[b]` apart.
    """

    kind: Kind
    key: Integers
    start: Integers
    step: Integers
    count: Integers
    row: Integers  # the row of the query's result that the block came from
    low: Integers | None = None  # padded items repeat frames `low` and `high` beyond them
    high: Integers | None = None
    stride: Integers | None = None
    offsets: Integers | None = None

    @staticmethod
    def whole_clips(key: Integers, n_frames: Integers) -> "Items":
        size = len(key)
        return Items("clips", key, repeated(0, size), repeated(1, size), n_frames, np.arange(size))

    def __len__(self) -> int:
        return len(self.key) if self.offsets is None else int(self.offsets[-1])

    @property
    def block_sizes(self) -> Integers:
        return repeated(1, len(self.key)) if self.offsets is None else np.diff(self.offsets)

    def blocks_of(self, positions: Integers) -> Integers:
        if self.offsets is None:
            return positions
        return self.offsets.searchsorted(positions, "right") - 1

    def starts_of(self, positions: Integers, blocks: Integers) -> Integers:
        if self.offsets is None or self.stride is None:
            return self.start[blocks]
        return self.start[blocks] + (positions - self.offsets[blocks]) * self.stride[blocks]

    def take(self, positions: Integers) -> "Items":
        """The items at these positions, one block each."""
        return self._take(positions, self.blocks_of(positions))

    def frames_of(self, position: int) -> Integers:
        """The clip's frames that one item covers. Padding repeats an edge."""
        item = self.take(np.array([position]))
        frames = item.start + item.step * np.arange(item.count[0])
        return np.asarray(frames if item.low is None else frames.clip(item.low, item.high))

    def explicit(self) -> "Items":
        """The same items, one block each."""
        return self if self.offsets is None else self.between(0, len(self))

    def between(self, first: int, stop: int) -> "Items":
        """As `take` of these consecutive positions, without a search for each."""
        require_room_for(stop - first)
        positions = np.arange(first, stop)
        if self.offsets is None or first == stop:
            return self.take(positions)
        low, high = self.blocks_of(positions[[0, -1]])
        sizes = np.diff(self.offsets[low : high + 2].clip(first, stop))
        return self._take(positions, np.repeat(np.arange(low, high + 1), sizes))

    def _take(self, positions: Integers, blocks: Integers) -> "Items":
        taken = replace(self, stride=None, offsets=None).take_blocks(blocks)
        if self.offsets is None:
            return taken
        return replace(taken, start=self.starts_of(positions, blocks))

    def take_blocks(self, blocks: Integers | NDArray[np.bool_]) -> "Items":
        """Whole blocks, by number or mask. Windows stay implicit."""
        if blocks.dtype == bool and blocks.all():
            return self
        numbers = np.flatnonzero(blocks) if blocks.dtype == bool else blocks
        names = [field.name for field in fields(self) if field.name not in ("kind", "offsets")]
        taken: dict[str, Any] = {}
        for name in names:
            if (column := getattr(self, name)) is not None:
                is_repeated = column.strides == (0,) and len(column) > 0
                taken[name] = repeated(column[0], len(numbers)) if is_repeated else column[numbers]
        if self.offsets is not None:
            taken["offsets"] = offsets_of(self.offsets[numbers + 1] - self.offsets[numbers])
        return replace(self, **taken)

    def extent(self) -> tuple[Integers, Integers]:
        """The lowest and highest real frame of each block."""
        across = (self.count - 1) * self.step
        if self.stride is not None:
            across = across + (self.block_sizes - 1) * self.stride
        low, high = self.start + np.minimum(across, 0), self.start + np.maximum(across, 0)
        if self.low is None:
            return low, high
        return low.clip(self.low, self.high), high.clip(self.low, self.high)


def offsets_of(sizes: Integers) -> Integers:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets
