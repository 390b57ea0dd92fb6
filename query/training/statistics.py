"""Statistics of a stream's real values, worked out a piece at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from cliplake.errors import UsageError
from cliplake.query.arrays.lookup import stream_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.selected import Selected
from cliplake.query.training.aligning import lined_up
from cliplake.query.training.parts import Coverage, trailing

_PIECE_VALUES = 1 << 20
_PIECE_ITEMS = 1 << 14
AUTO = "auto"
Axis = int | str | Sequence[int | str] | None
Floats = NDArray[np.float64]


class Piece(NamedTuple):
    """Some of a stream's values, with a row for each of a box of places on the kept axes."""

    places: tuple[slice, ...]
    shape: tuple[int, ...]
    values: NDArray[Any]
    is_real: NDArray[np.bool_] | None  # None where all are


class RealValues:
    """A stream without its NaN, its ragged padding, and the rows that belong to no frame."""

    def __init__(self, selection: Selected, stream: str, axis: Axis) -> None:
        array = stream_array(selection.engine, selection.items, str(stream))
        if not len(array) or array.dtype.kind not in "biuf":
            what = f"holds {array.dtype}" if len(array) else "has no items in this selection"
            raise UsageError(f"{stream!r} {what}; statistics need numbers of some items")
        self._kept, self.dtype = _kept_axes(array, axis), array.dtype
        record, rows = array.record, array.parts[0]
        self._coverage: Coverage | None = None
        if rows.by_frame and not record.timestamps:
            array, self._coverage = lined_up(rows, selection.items)
        elif record.timed and record.first_frame < 0 and not record.per_item:
            rows_before = -(record.first_frame // record.every)
            array = array[(*[slice(None)] * array.axes.index("time"), slice(rows_before, None))]
        self._array = array
        padded = (len(array), *array[:0].read_padded()[0].shape[1:])
        self.shape = tuple(padded[axis] for axis in self._kept)

    def __iter__(self) -> Iterator[Piece]:
        for first in range(0, len(self._array), _PIECE_ITEMS):
            origin = (first,) + (0,) * (self._array.ndim - 1)
            for corner, box in _boxes(self._array[first : first + _PIECE_ITEMS], origin):
                values, is_real = box.read_padded()
                is_real = trailing(is_real, values.ndim) & self._has_row(corner, values.shape)
                if values.dtype.kind == "f" and (is_nan := np.isnan(values)).any():
                    is_real = is_real & ~is_nan
                shape = tuple(values.shape[axis] for axis in self._kept)
                places = (slice(corner[a], corner[a] + values.shape[a]) for a in self._kept)
                flags = None if is_real.all() else np.broadcast_to(is_real, values.shape)
                by_place = None if flags is None else self._by_place(flags)
                yield Piece(tuple(places), shape, self._by_place(values), by_place)

    def _has_row(self, corner: tuple[int, ...], shape: tuple[int, ...]) -> Any:
        if self._coverage is None:
            return True
        has_row = self._coverage.at(np.arange(corner[0], corner[0] + shape[0]))[0]
        if "time" in self._array.axes:
            time = self._array.axes.index("time")
            has_row = has_row[:, corner[time] : corner[time] + shape[time]]
            has_row = np.expand_dims(has_row, tuple(range(1, time)))
        return trailing(has_row, len(shape))

    def _by_place(self, values: NDArray[Any]) -> NDArray[Any]:
        moved = np.moveaxis(values, self._kept, range(len(self._kept)))
        return moved.reshape(math.prod(moved.shape[: len(self._kept)]), -1)


def mean_std(selection: Selected, stream: str, axis: Axis) -> tuple[Floats, Floats]:
    pieces = RealValues(selection, stream, axis)
    count, mean, squares = (np.zeros(pieces.shape) for _ in range(3))
    for piece in pieces:
        own_count, own_mean, own_squares = (sums.reshape(piece.shape) for sums in _moments(piece))
        at = piece.places
        # Chan's update, which a large offset in the values does not upset.
        share = own_count / np.maximum(count[at] + own_count, 1)
        gap = own_mean - mean[at]
        squares[at] += own_squares + gap**2 * count[at] * share
        mean[at] += gap * share
        count[at] += own_count
    mean[count == 0] = count[count == 0] = np.nan
    return mean[()], np.sqrt(squares / count)


def _moments(piece: Piece) -> tuple[Floats, Floats, Floats]:
    """The count, the mean and the sum of squared deviations, for each place."""
    rows, is_real = piece.values.astype(np.float64, order="C"), piece.is_real
    count = np.full(len(rows), rows.shape[1]) if is_real is None else is_real.sum(1)
    if is_real is not None:
        rows[~is_real] = 0
    mean = rows.sum(1) / np.maximum(count, 1)
    rows -= mean[:, None]
    if is_real is not None:
        rows *= is_real
    return count, mean, np.einsum("ij,ij->i", rows, rows)


def _kept_axes(array: StreamArray, axis: Axis) -> list[int]:
    names = array.axes
    if isinstance(axis, str) and axis == AUTO:
        if "channel" in names:
            return [names.index("channel")]
        return [] if names[-1] in ("item", "draw", "time", "x") else [array.ndim - 1]
    # A stream of one number a frame or an item has no last axis of its own.
    if axis is None or (axis == -1 and names[-1] in ("item", "time")):
        return []
    try:
        given = axis if isinstance(axis, Sequence) and not isinstance(axis, str) else [axis]
        numbers = [names.index(one) if isinstance(one, str) else one for one in given]
        return sorted(normalize_axis_tuple(numbers, array.ndim))
    except (TypeError, ValueError):
        raise UsageError(f"axis={axis!r} does not fit {array.name!r}, which has {names}") from None


def _boxes(
    array: StreamArray, corner: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], StreamArray]]:
    """Small boxes that tile the array, each with its first index."""
    if array.size <= _PIECE_VALUES:
        if array.size:
            yield corner, array
        return
    axis, size = next((axis, size) for axis, size in enumerate(array.shape) if size and size > 1)
    length = max(1, size * _PIECE_VALUES // array.size)
    for first in range(0, size, length):
        moved = (*corner[:axis], corner[axis] + first, *corner[axis + 1 :])
        yield from _boxes(array[(*[slice(None)] * axis, slice(first, first + length))], moved)
