"""NumPy's rules for an index, as far as a lazy array follows them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import IndexingError

Key = int | slice | NDArray[Any]
Positions = int | range | NDArray[Any]  # what is left of one axis; an int has removed the axis
ALL = slice(None)


def is_one_key(index: object) -> bool:
    """Whether the index is a key for the first axis as it stands."""
    if type(index) is np.ndarray:
        return index.ndim == 1 and index.dtype.kind in "iu"
    return type(index) is int or type(index) is slice


def is_batch_and_slices(index: object) -> bool:
    """Whether it is an array of positions and then only slices, as in `a[batch, :, 8:24]`."""
    if type(index) is not tuple or not index or type(index[0]) is not np.ndarray:
        return False
    return is_one_key(index[0]) and set(map(type, index[1:])) == {slice}


def one_key_an_axis(index: object, ndim: int) -> list[Key]:
    parts = index if type(index) is tuple else (index,)
    keys: list[Key] = []
    gap = listed = None
    for part in parts:
        if type(part) is int or type(part) is slice:
            keys.append(part)
        elif part is Ellipsis and gap is None:
            gap = len(keys)
        else:
            keys.append(key := _array_or_int(part))
            if not isinstance(key, int):
                if listed is not None:
                    raise IndexingError("use one list or mask in each step, as in a[rows][:, cols]")
                listed = len(keys) - 1
    if len(keys) > ndim:
        raise IndexingError(f"{len(keys)} indices for an array of {ndim} axes")
    if listed is not None:
        _require_same_axis_order(keys, listed, gap, gap_axes=ndim - len(keys))
    gap = len(keys) if gap is None else gap
    keys[gap:gap] = [ALL] * (ndim - len(keys))
    return keys


def narrow(positions: range | NDArray[Any], key: Key) -> Positions:
    """Apply a key to the first axis. A range stays one, so that its size costs nothing."""
    size = len(positions)
    if not isinstance(key, np.ndarray):
        try:
            return positions[key] if isinstance(key, slice) else int(positions[key])
        except (TypeError, ValueError) as error:
            raise IndexingError(f"{key} is not a valid slice: {error}") from None
        except (IndexError, OverflowError):
            raise IndexingError(f"index {key} is outside an axis of size {size}") from None
    if key.dtype.kind == "b":
        if len(key) != size:
            raise IndexingError(f"a mask of {len(key)} values does not fit an axis of size {size}")
        key = np.flatnonzero(key)
    numbers = key.astype(np.int64)
    # A call of `min` or `max` costs several times as much as one of `argmin` or `argmax`.
    if key.size and (numbers.item(numbers.argmin()) < 0 or numbers.item(numbers.argmax()) >= size):
        for extreme in (int(key.min()), int(key.max())):
            if not -size <= extreme < size:
                raise IndexingError(f"index {extreme} is outside an axis of size {size}")
        numbers[numbers < 0] += size
    if not isinstance(positions, range):
        return positions[numbers]
    if positions.start or positions.step != 1:
        numbers *= positions.step
        numbers += positions.start
    return numbers


def as_array(positions: Positions) -> NDArray[Any]:
    """The positions, flat."""
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    return np.array([positions]) if isinstance(positions, int) else positions.reshape(-1)


def shape_of(positions: Positions) -> tuple[int, ...]:
    if isinstance(positions, int):
        return ()
    return (len(positions),) if isinstance(positions, range) else positions.shape


def _array_or_int(part: object) -> int | NDArray[Any]:
    try:
        array = np.asarray(part)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind in "iu":
        return array if array.ndim else int(array)
    if array.ndim == 1 and (array.dtype == bool or not array.size):
        return array
    raise IndexingError(
        f"cannot index with {part!r:.80}; use integers, slices, one `...`, and one list of "
        "integers or one-dimensional mask"
    )


def _require_same_axis_order(keys: list[Key], listed: int, gap: int | None, gap_axes: int) -> None:
    """Where a slice parts a list from an integer, NumPy moves the list's axis to the front."""
    picks = [axis for axis, key in enumerate(keys) if not isinstance(key, slice)]
    first, last = picks[0], picks[-1]
    is_parted = last - first >= len(picks) or (gap is not None and first < gap <= last)
    is_in_front = all(isinstance(key, int) for key in keys[:listed])
    if is_parted and not (is_in_front and (gap is None or gap > listed or not gap_axes)):
        raise IndexingError(
            "NumPy would reorder the axes for this mix of an integer, a slice and a list; "
            "index in two steps, as in a[0][:, [1, 2]]"
        )
