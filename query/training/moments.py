"""The mean and standard deviation of a stream, a piece at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from cliplake.errors import UsageError
from cliplake.query.arrays.lookup import is_timed, stream_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.selected import Selected

_PIECE_VALUES = 1 << 20
_PIECE_ITEMS = 1 << 14
Floats = NDArray[np.float64]


def mean_std(
    selection: Selected, stream: str, axis: int | Sequence[int] | None
) -> tuple[Floats, Floats]:
    """As NumPy's over `selection[stream]`, keeping `axis`. Ragged axes count real values only."""
    array = stream_array(selection.engine, selection.items, str(stream))
    if not len(array) or array.dtype.kind not in "biuf":
        what = f"holds {array.dtype}" if len(array) else "has no items in this selection"
        raise UsageError(f"{stream!r} {what}, so it has no mean; choose numbers of some items")
    # A stream of one number a frame or an item has no components, so it gets one mean.
    has_time = selection.kind != "frames" and is_timed(selection.engine, stream)
    if axis is None or (axis == -1 and array.ndim <= 1 + has_time):
        axis = ()
    try:
        kept = sorted(normalize_axis_tuple(axis, array.ndim))
    except (TypeError, ValueError):
        raise UsageError(f"axis={axis!r} does not fit {stream!r} of shape {array.shape}") from None

    shape = (len(array), *array[:0].read_padded()[0].shape[1:])
    count, mean, squares = (np.zeros([shape[axis] for axis in kept]) for _ in range(3))
    for first in range(0, len(array), _PIECE_ITEMS):
        origin = (first,) + (0,) * (array.ndim - 1)
        for corner, piece in _pieces(array[first : first + _PIECE_ITEMS], origin):
            own_count, own_mean, own_squares = _moments(piece, kept)
            sizes = zip(kept, own_mean.shape, strict=True)
            at = tuple(slice(corner[axis], corner[axis] + size) for axis, size in sizes)
            # Chan's update, which a large offset in the values does not upset.
            share = own_count / np.maximum(count[at] + own_count, 1)
            gap = own_mean - mean[at]
            squares[at] += own_squares + gap**2 * count[at] * share
            mean[at] += gap * share
            count[at] += own_count
    mean[count == 0] = count[count == 0] = np.nan
    return mean[()], np.sqrt(squares / count)


def _pieces(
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
        yield from _pieces(array[(*[slice(None)] * axis, slice(first, first + length))], moved)


def _moments(piece: StreamArray, kept: list[int]) -> tuple[Floats, Floats, Floats]:
    """The count, the mean and the sum of squared deviations, for each place on the kept axes."""
    values, mask = piece.read_padded()
    shape = [values.shape[axis] for axis in kept]

    def by_place(part: NDArray[np.generic], dtype: type) -> Floats:
        moved = np.moveaxis(part, kept, range(len(kept)))
        return moved.astype(dtype, order="C").reshape(math.prod(shape), -1)

    rows = by_place(values, np.float64)
    is_real = None if mask.all() else by_place(np.broadcast_to(mask.T, values.shape[::-1]).T, bool)
    count = np.full(len(rows), rows.shape[1]) if is_real is None else is_real.sum(1)
    mean = rows.sum(1) / np.maximum(count, 1)
    rows -= mean[:, None]
    if is_real is not None:
        rows *= is_real
    squares = np.einsum("ij,ij->i", rows, rows)
    return count.reshape(shape), mean.reshape(shape), squares.reshape(shape)
