"""The parts of an example, and how each is read for a batch. Plain NumPy data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.query.arrays.stream_array import StreamArray, read_to_places
from cliplake.query.select.items import Integers, Items
from cliplake.storage import buffers

Batch = dict[str, NDArray[Any]]
Allocator = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]
Channels = Literal["first", "last"]
MASK_SUFFIX = "_mask"


@dataclass(frozen=True)
class Frames:
    """The frame numbers of each item, continued to the length of the longest."""

    items: Items

    @cached_property
    def length(self) -> int:
        return int(self.items.count.max())

    def at(self, positions: Integers) -> tuple[Integers, Integers, Integers]:
        """Each item's block, its frames, and the frames that padding puts in their place."""
        items = self.items
        blocks = items.blocks_of(positions)
        across = items.step[blocks, None] * np.arange(self.length)
        frames = items.starts_of(positions, blocks)[:, None] + across
        if items.low is None or items.high is None:
            return blocks, frames, frames
        return blocks, frames, frames.clip(items.low[blocks, None], items.high[blocks, None])

    def shaped(self, values: NDArray[Any]) -> NDArray[Any]:
        """Single frames have no time axis."""
        return values[:, 0] if self.items.kind == "frames" else values


@dataclass(frozen=True)
class Coverage:
    """The frames that a stream has rows for, where items reach past them."""

    frames: Frames
    first: int
    last: Integers  # by block
    every: int

    def at(self, positions: Integers) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Where a frame has a row, and where that row is its own and not padding."""
        blocks, frames, real = self.frames.at(positions)
        has_row = (real >= self.first) & (real <= self.last[blocks, None])
        is_own = (real - self.first) // self.every == (frames - self.first) // self.every
        return self.frames.shaped(has_row), self.frames.shaped(has_row & is_own)


@dataclass(frozen=True)
class Field:
    """One stream, in one shape and dtype for every batch."""

    array: StreamArray
    coverage: Coverage | None = None
    stack: int = 1  # the rows that each frame gets
    channels: Channels | None = None

    @cached_property
    def is_ragged(self) -> bool:
        return None in self.array.shape

    @property
    def has_mask(self) -> bool:
        return self.is_ragged or self.coverage is not None

    @property
    def item_bytes(self) -> int:
        return self.array.nbytes // len(self.array)

    @cached_property
    def channel_axis(self) -> int | None:
        """Where the batches of a picture have their channels."""
        axes = self.array.axes
        if not {"y", "x", "channel"} <= set(axes):
            return None
        if self.channels is None:
            return axes.index("channel")
        picture = [axis for axis, name in enumerate(axes) if name in ("y", "x", "channel")]
        return picture[0] if self.channels == "first" else picture[-1]

    def read(self, name: str, positions: Integers, empty: Allocator) -> Batch:
        array, dtype = self.array[positions], self._dtype
        mask: NDArray[Any] | None = None
        if self.is_ragged:
            values, mask = (self._widened(part) for part in array.read_padded())
        elif self._channel_move or empty is buffers.empty:
            values = array.read()
        else:
            values = array.read(empty((len(positions), *self._shape), array.dtype))
        values = values.astype(dtype, copy=False)
        if self.coverage is not None:
            has_row, is_own = self.coverage.at(positions)
            if self.array.record.time_axis == 1:
                has_row, is_own = (
                    np.repeat(flags[:, None], values.shape[1], 1) for flags in (has_row, is_own)
                )
            values[~has_row] = np.zeros((), dtype)
            mask = is_own if mask is None else (mask.T & is_own.T).T
        if self._channel_move:
            if mask is not None and mask.ndim > min(self._channel_move):
                full_mask = np.broadcast_to(trailing(mask, values.ndim), values.shape)
                mask = np.moveaxis(full_mask, *self._channel_move).copy()
            out = empty(np.moveaxis(values, *self._channel_move).shape, dtype)
            self._move_channels(values, out, np.arange(len(out)))
            values = out
        batch = {name: values} if mask is None else {name: values, name + MASK_SUFFIX: mask}
        if self.stack > 1:
            leading = (len(positions), self._shape[0] // self.stack, self.stack)
            batch = {key: part.reshape(leading + part.shape[2:]) for key, part in batch.items()}
        return batch

    def read_to_places(self, positions: Integers, out: NDArray[Any], places: Integers) -> None:
        """Into some rows of a larger batch. The field has no mask, and stacks no rows."""
        if self._channel_move:
            self._move_channels(self.array[positions].read(), out, places)
        else:
            read_to_places(self.array[positions], out, places)

    def _move_channels(self, values: NDArray[Any], out: NDArray[Any], places: Integers) -> None:
        from cliplake.query.training.channels import move_channels  # numba is slow to import

        assert self._channel_move is not None
        move_channels(values.astype(out.dtype, copy=False), *self._channel_move, out, places)

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return self.array[:0].read_padded()[0].shape[1:]

    @cached_property
    def _dtype(self) -> np.dtype[Any]:
        return self.array.dtype.newbyteorder("=")

    @cached_property
    def _channel_move(self) -> tuple[int, int] | None:
        if self.channel_axis is None or self.array.axes[self.channel_axis] == "channel":
            return None
        return self.array.axes.index("channel"), self.channel_axis

    def _widened(self, part: NDArray[Any]) -> NDArray[Any]:
        shape = (len(part), *self._shape)[: part.ndim]
        if part.shape == shape:
            return part
        wide = np.zeros(shape, part.dtype)
        wide[tuple(map(slice, part.shape))] = part
        return wide


@dataclass(frozen=True)
class Padding:
    """True on the frames that repeat an edge."""

    frames: Frames
    has_mask = False
    item_bytes = 0

    def read(self, name: str, positions: Integers, empty: Allocator) -> Batch:
        _, frames, real = self.frames.at(positions)
        return {name: frames != real}


class StoredTimes(NamedTuple):
    array: StreamArray  # over the items whose block `is_stored`
    is_stored: NDArray[np.bool_]
    skipped: Integers  # by block: the items up to it that `array` leaves out
    seconds: float  # in one unit of the times, or 1 where the unit is not known


@dataclass(frozen=True)
class Times:
    """Time since each item's first frame: from its stored timestamps, or else from `fps`."""

    frames: Frames
    fps: NDArray[np.float64]  # by block
    has_mask: bool
    stored: list[StoredTimes]
    item_bytes = 0

    def read(self, name: str, positions: Integers, empty: Allocator) -> Batch:
        blocks, _, real = self.frames.at(positions)
        times = (real - real[:, :1]) / self.fps[blocks, None]
        for clock in self.stored:
            if not (is_stored := clock.is_stored[blocks]).any():
                continue
            part = clock.array[(positions - clock.skipped[blocks])[is_stored]]
            stamps = part.read_padded()[0] if self.has_mask else part.read()
            # Counts of nanoseconds are subtracted before a float can round them.
            wide = np.float64 if stamps.dtype.kind == "f" else np.int64
            stamps = stamps.astype(wide, copy=False).reshape(len(stamps), -1)
            times[is_stored, : stamps.shape[1]] = (stamps - stamps[:, :1]) * clock.seconds
        if not self.has_mask:
            return {name: self.frames.shaped(times)}
        mask = np.arange(self.frames.length) < self.frames.items.count[blocks, None]
        return {name: np.where(mask, times, 0.0), name + MASK_SUFFIX: mask}


@dataclass(frozen=True)
class Column:
    """A column of the selection, by block. Text is one buffer, which a fork does not copy."""

    items: Items
    values: NDArray[Any]  # for text: where each value starts and stops in `text`
    text: bytes | None
    is_given: NDArray[np.bool_] | None  # False for NULL, if there is any
    item_bytes = 0

    @property
    def has_mask(self) -> bool:
        return self.is_given is not None

    def read(self, name: str, positions: Integers, empty: Allocator) -> Batch:
        blocks = self.items.blocks_of(positions)
        values = self.values[blocks]
        if self.text is not None:
            values = np.array([self.text[start:stop].decode() for start, stop in values], object)
        if self.is_given is None:
            return {name: values}
        return {name: values, name + MASK_SUFFIX: self.is_given[blocks]}


Part = Field | Padding | Times | Column


def trailing(flags: NDArray[np.bool_], ndim: int) -> NDArray[np.bool_]:
    """Flags for the leading axes, made to broadcast over the rest."""
    return np.expand_dims(flags, tuple(range(flags.ndim, ndim)))


def keys_of(parts: dict[str, Part]) -> list[str]:
    return [*parts, *(name + MASK_SUFFIX for name, part in parts.items() if part.has_mask)]
