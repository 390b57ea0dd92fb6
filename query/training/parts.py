"""The parts of an example, and how each is read for a batch. Plain NumPy data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.items import Integers, Items

Batch = dict[str, NDArray[Any]]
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


class Field:
    """One stream, in one shape and dtype for every batch."""

    def __init__(
        self, array: StreamArray, coverage: Coverage | None = None, *, stack: int = 1
    ) -> None:
        self._array, self._coverage, self._stack = array, coverage, stack
        self._dtype = array.dtype.newbyteorder("=")
        self._shape: tuple[int, ...] = array.shape[1:]  # type: ignore[assignment]
        self._has_draws = array.record.time_axis == 1
        self._is_ragged = None in array.shape
        if self._is_ragged:
            self._shape = array[:0].read_padded()[0].shape[1:]
        self.has_mask = self._is_ragged or coverage is not None
        self.item_bytes = array.nbytes // len(array)

    def read(self, name: str, positions: Integers) -> Batch:
        mask: NDArray[Any] | None = None
        if self._is_ragged:
            values, mask = (self._widened(part) for part in self._array[positions].read_padded())
        else:
            values = self._array[positions].read()
        values = values.astype(self._dtype, copy=False)
        if self._coverage is not None:
            has_row, is_own = self._coverage.at(positions)
            if self._has_draws:
                has_row, is_own = (
                    np.repeat(flags[:, None], values.shape[1], 1) for flags in (has_row, is_own)
                )
            values[~has_row] = np.zeros((), values.dtype)
            mask = is_own if mask is None else (mask.T & is_own.T).T
        batch = {name: values} if mask is None else {name: values, name + MASK_SUFFIX: mask}
        if self._stack > 1:
            leading = (len(positions), self._shape[0] // self._stack, self._stack)
            batch = {key: part.reshape(leading + part.shape[2:]) for key, part in batch.items()}
        return batch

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

    def read(self, name: str, positions: Integers) -> Batch:
        _, frames, real = self.frames.at(positions)
        return {name: frames != real}


class StoredTimes(NamedTuple):
    array: StreamArray  # over the items whose block `is_stored`
    is_stored: NDArray[np.bool_]
    skipped: Integers  # by block: the items up to it that `array` leaves out


@dataclass(frozen=True)
class Times:
    """Time since each item's first frame: from its stored timestamps, or else from `fps`."""

    frames: Frames
    fps: NDArray[np.float64]  # by block
    has_mask: bool
    stored: list[StoredTimes]
    item_bytes = 0

    def read(self, name: str, positions: Integers) -> Batch:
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
            times[is_stored, : stamps.shape[1]] = stamps - stamps[:, :1]
        if not self.has_mask:
            return {name: self.frames.shaped(times)}
        mask = np.arange(self.frames.length) < self.frames.items.count[blocks, None]
        return {name: np.where(mask, times, 0.0), name + MASK_SUFFIX: mask}


Part = Field | Padding | Times


def keys_of(parts: dict[str, Part]) -> list[str]:
    return [*parts, *(name + MASK_SUFFIX for name, part in parts.items() if part.has_mask)]
