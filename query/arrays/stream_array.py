"""The lazy array: indexing narrows it, and only `read` touches storage."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cliplake.catalog.tables.stream_index import widened
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import IndexingError, ShapeError, UsageError
from cliplake.messages import progress_bar
from cliplake.query.arrays.indexing import (
    ALL,
    Key,
    Positions,
    as_array,
    is_batch_and_slices,
    is_one_key,
    narrow,
    one_key_an_axis,
    shape_of,
)
from cliplake.query.arrays.item_rows import StreamItems, View
from cliplake.query.arrays.view_reader import ViewReader
from cliplake.query.memory import ALWAYS_FITS_BYTES, require_memory
from cliplake.query.select.items import Integers
from cliplake.storage import buffers

# A larger read goes in pieces, to show progress and to bound its row numbers.
_PIECE_BYTES = 1 << 30
_ITEM_AXES = ((), ("item",), ("set", "variant"))
_BATCH_IT = "read it in batches, as in `for i in range(0, len(a), 64): a[i : i + 64].read()`"


class StreamArray:
    """One stream over a selection's items. It pickles, and works in forked processes."""

    __slots__ = ("_last_crop", "_picked", "_reader", "_stream", "_views", "shape")

    def __init__(self, stream: StreamItems, picked: Positions, views: dict[int, View]) -> None:
        self._stream, self._picked, self._views = stream, picked, views
        self._reader: ViewReader | None = None
        self._last_crop: tuple[str, Self] | None = None
        shapes = [view.shape for view in views.values()]
        inner: tuple[int | None, ...] = shapes[0]
        if len(shapes) > 1:
            inner = tuple(s[0] if len(set(s)) == 1 else None for s in zip(*shapes, strict=True))
        self.shape: tuple[int | None, ...] = shape_of(picked) + inner
        """An axis on which items differ has size None."""

    @property
    def name(self) -> str:
        """The name that the stream was asked for by."""
        return self._stream.name

    @property
    def record(self) -> StreamRecord:
        """What the stream is, before any indexing."""
        return self._stream.index.record

    @property
    def axes(self) -> tuple[str, ...]:
        """A name for each axis, such as `("item", "time", "y", "x", "channel")`."""
        view, names = next(iter(self._views.values())), self.record.axes
        if len(names) != len(view.axes):  # the stream's clips differ in rank
            leading = names[: self._stream.row_axes] if self.record.timed else ()
            names = (*leading, *(f"axis_{at}" for at in range(len(leading), len(view.axes))))
        kept = (n for n, axis in zip(names, view.axes, strict=True) if not isinstance(axis, int))
        return (*_ITEM_AXES[len(shape_of(self._picked))], *kept)

    def frames(self) -> Integers | None:
        """Tell which frame of its clip each row belongs to.

        Returns
        -------
        numpy.ndarray or None
            The items' axes and then time, which has size 1 where an index has removed it. Padding
            has the frame that it repeats, and a shorter item's row ends in -1. None if the stream
            is not timed.

        Examples
        --------
        >>> sel.windows(3, stride=10)["rgb"][:2].frames().tolist()
        [[0, 1, 2], [10, 11, 12]]
        """
        if (time_axis := self.record.time_axis) is None:
            return None
        positions = as_array(self._picked)
        times = {number: as_array(view.axes[time_axis]) for number, view in self._views.items()}
        frames = np.full((len(positions), max(map(len, times.values()))), -1)
        for number, at in items_by_view(self).items():
            own = self._stream.frames_at(positions[at], times[number], past_edges=False)
            frames[at, : own.shape[1]] = own
        return frames.reshape(*shape_of(self._picked), frames.shape[1])

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The source's dtype or, where clips differ, NumPy's common one. A read never rounds."""
        dtypes = {view.dtype: number for number, view in self._views.items()}
        if len(dtypes) == 1:
            return next(iter(dtypes))
        kinds = {dtype.kind for dtype in dtypes}
        if len(kinds) == 1 or kinds <= set("biufc"):
            return np.result_type(*dtypes)
        raise self._differing("dtype", dtypes, "select clips of one dtype")

    @property
    def nbytes(self) -> int:
        """The bytes that `read`, or for ragged axes `read_padded`, would return."""
        return self.size * self.dtype.itemsize

    @property
    def size(self) -> int:
        """The number of values, with ragged axes at their largest."""
        return math.prod(self._padded_shape())

    @property
    def parts(self) -> tuple[StreamItems, Positions, dict[int, View]]:
        """For display and adapters: the stream, the items picked, and each form of item."""
        return self._stream, self._picked, self._views

    def __len__(self) -> int:
        if not self.shape:
            raise ShapeError("a single value has no length")
        return self.shape[0] or 0

    def __iter__(self) -> Iterator[Self]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: Any) -> Self:
        if type(self._picked) is range and len(self._views) == 1:
            if is_one_key(index):
                return self._with_items(narrow(self._picked, index))
            if is_batch_and_slices(index):
                return self._cropped(index[1:])[index[0]]
        keys = one_key_an_axis(index, len(self.shape))
        picked, views = self._picked, self._views
        item_axes = len(shape_of(picked))
        if not isinstance(picked, int) and any(key is not ALL for key in keys[:item_axes]):
            picked = _pick(picked, keys[:item_axes])
            if len(views) > 1 and len(numbers := self._view_numbers(as_array(picked))):
                views = {number: views[number] for number in np.unique(numbers).tolist()}
        narrowed = {}
        for number, view in views.items():
            try:
                narrowed[number] = _narrow_view(view, iter(keys[item_axes:]))
            except IndexingError as error:
                if len(self._views) == 1 or not math.prod(shape_of(picked)):
                    raise
                raise IndexingError(f"clip {self._example(number, picked)!r}: {error}") from None
        return type(self)(self._stream, picked, narrowed)

    def read(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Read the values.

        Parameters
        ----------
        out
            An array of this shape and dtype to fill, in place of a new one.

        Returns
        -------
        numpy.ndarray
            The values, bit for bit as they were stored.

        Examples
        --------
        >>> sel["rgb"][0, 36:40].read().shape[0]
        4
        """
        shape: tuple[int, ...] = self.shape  # type: ignore[assignment]
        picked, reader = self._picked, self._reader
        if (  # a batch of a training loop, which needs none of the checks below
            out is None
            and reader is not None
            and type(picked) is np.ndarray
            and 0 < picked.size * reader.item_bytes <= ALWAYS_FITS_BYTES
        ):
            return reader.read(picked.ravel()).reshape(shape)
        if None in shape:
            if 0 not in shape_of(self._picked):
                shapes = {view.shape: number for number, view in self._views.items()}
                raise self._differing("shape", shapes, "slice to a common size, or read_padded()")
            shape = self._padded_shape()
        dtype = self.dtype
        size_bytes = math.prod(shape) * dtype.itemsize
        if out is None:
            if size_bytes > ALWAYS_FITS_BYTES:
                require_memory(size_bytes, f"reading {self.name!r} of shape {shape}", _BATCH_IT)
            out = buffers.empty(shape, dtype)
        elif not (isinstance(out, np.ndarray) and out.flags.writeable):
            raise UsageError("out must be a writable NumPy array")
        elif (out.shape, out.dtype) != (shape, dtype):
            raise ShapeError(f"out must be {shape} {dtype}, not {out.shape} {out.dtype}")
        elif not out.flags.c_contiguous:
            out[...] = self.read()
            return out
        if size_bytes:
            positions = as_array(self._picked)
            by_item = out.reshape(len(positions), -1)
            if size_bytes <= _PIECE_BYTES:
                self._fill(positions, by_item)
            else:
                self._fill_with_progress(positions, by_item)
        return out

    def read_padded(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Read items of unlike shapes, padded with zeros to the largest.

        Returns
        -------
        values, mask : numpy.ndarray
            The mask is True on real values. It has the values' leading axes, through the last on
            which the stream's clips differ.

        Examples
        --------
        >>> positions, is_real = sel["position"].read_padded()
        >>> is_real.shape == positions.shape[:3]
        True
        """
        shape, item_axes = self._padded_shape(), len(shape_of(self._picked))
        require_memory(self.nbytes, f"reading {self.name!r} of shape {shape}", _BATCH_IT)
        forms = [form.shape for form in self._stream.index.forms]
        ragged = [axis for axis, s in enumerate(zip(*forms, strict=False)) if len(set(s)) > 1]
        last = max([*ragged, self._stream.row_axes - 1 if self._stream.by_frame else 0])
        axes = next(iter(self._views.values())).axes[: last + 1]
        mask_axes = sum(not isinstance(axis, int) for axis in axes)
        mask = np.zeros(shape[: item_axes + mask_axes], bool)
        if None not in self.shape:
            mask[...] = True
            return self.read(), mask
        values, positions = np.zeros(shape, self.dtype), as_array(self._picked)
        for number, at in items_by_view(self).items():
            view = self._views[number]
            where: Any = (*np.unravel_index(at, shape[:item_axes]), *map(slice, view.shape))
            part = StreamArray(self._stream, positions[at], {number: view}).read()
            values[where] = widened(part, values.dtype, self.name)
            mask[where[: mask.ndim]] = True
        return values, mask

    def __reduce__(self) -> tuple[Any, ...]:
        """A small part of a large selection travels without the rest."""
        stream, picked = self._stream, self._picked
        is_small = 0 < math.prod(shape := shape_of(picked)) < len(stream.index.form) // 4
        if is_small and stream.own_times is None:
            stream = stream.only(positions := as_array(picked))
            picked = np.arange(len(positions)).reshape(shape) if shape else 0
        return type(self), (stream, picked, self._views)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(), dtype)

    def _with_items(self, picked: Positions) -> Self:
        """The way that each batch of a training loop takes, so it works nothing out anew."""
        other = object.__new__(type(self))
        other._stream, other._picked, other._views = self._stream, picked, self._views
        other._reader, other._last_crop = self._reader or self._view_reader(), None
        other.shape = shape_of(picked) + self.shape[1:]
        return other

    def _cropped(self, slices: tuple[slice, ...]) -> Self:
        """All items. A loop that crops each batch alike then works the crop out once."""
        last, text = self._last_crop, repr(slices)  # a bound may be a tensor, which can change
        if last is None or last[0] != text:
            last = self._last_crop = text, self[ALL, *slices]
        return last[1]

    def _view_reader(self) -> ViewReader:
        if self._reader is None:
            self._reader = ViewReader(self._stream, *self._views.values())
        return self._reader

    def _fill(self, positions: Integers, by_item: NDArray[Any]) -> None:
        if len(self._views) == 1:
            self._view_reader().read(positions, by_item)
            return
        stream, row_axes = self._stream, self._stream.row_axes
        # Items that differ only in length still go in one read.
        numbers = self._view_numbers(positions)
        by_view = {number: stream.row_offsets(view) for number, view in self._views.items()}
        offsets = np.array([*by_view.values()])[np.searchsorted([*by_view], numbers)]
        groups: dict[object, list[int]] = {}
        for number, view in self._views.items():
            groups.setdefault((view.dtype, view.full_shape[row_axes:]), []).append(number)
        for members in groups.values():
            view = self._views[members[0]]
            if len(groups) == 1:
                stream.read_into(by_item, positions, offsets, view)
            elif len(at := np.flatnonzero(np.isin(numbers, members))):
                values = stream.read(positions[at], offsets[at], view.axes[row_axes:])
                by_item[at] = widened(values, by_item.dtype, self.name).reshape(len(at), -1)

    def _fill_with_progress(self, positions: Integers, by_item: NDArray[Any]) -> None:
        count = max(1, _PIECE_BYTES // 4 // by_item[0].nbytes)
        with progress_bar(len(positions), self.name, "item") as bar:
            for first in range(0, len(positions), count):
                piece = positions[first : first + count]
                self._fill(piece, by_item[first : first + count])
                bar.update(len(piece))

    def _padded_shape(self) -> tuple[int, ...]:
        sizes = zip(*(view.shape for view in self._views.values()), strict=True)
        return (*shape_of(self._picked), *map(max, sizes))

    def _view_numbers(self, positions: Integers) -> Integers:
        numbers = self._stream.view_numbers
        if numbers is None:
            return np.zeros(len(positions), np.int64)
        return numbers[self._stream.items.blocks_of(positions)]

    def _example(self, number: int, picked: Positions) -> str:
        positions = as_array(picked)
        return self._stream.name_of(positions[np.argmax(self._view_numbers(positions) == number)])

    def _differing(self, trait: str, numbers: dict[Any, int], remedy: str) -> ShapeError:
        first, second = (
            f"clip {self._example(number, self._picked)!r} has {value}"
            for value, number in list(numbers.items())[:2]
        )
        return ShapeError(f"{self.name!r} differs in {trait}: {first}, but {second}; {remedy}")


def prepare_for_batches(array: StreamArray) -> None:
    """Work out once, before a fork, what each worker would otherwise keep a copy of."""
    if len(array._views) == 1:
        array._view_reader().prepare()


def read_to_places(array: StreamArray, out: NDArray[Any], places: Integers) -> None:
    """`out[places] = array.read()`, for a contiguous `out` of the array's dtype."""
    if len(array._views) == 1 and array.size:
        array._view_reader().read_to_places(as_array(array._picked), out, places)
    else:
        out[places] = array.read()


def items_by_view(array: StreamArray) -> dict[int, Integers]:
    """Where the items of each view are, among the flattened items."""
    numbers = array._view_numbers(as_array(array._picked))
    return {number: np.flatnonzero(numbers == number) for number in array._views}


def _pick(picked: range | NDArray[Any], keys: list[Key]) -> Positions:
    if len(keys) == 1:
        return narrow(picked, keys[0])
    # Matched sets have two axes of items. One axis at a time, the last first, keeps their order.
    result: Any = picked
    for axis in reversed(range(len(keys))):
        positions = narrow(range(result.shape[axis]), keys[axis])
        result = result.take(as_array(positions).reshape(shape_of(positions)), axis)
    return result if result.ndim else int(result)


def _narrow_view(view: View, keys: Iterator[Key]) -> View:
    axes = []
    for axis in view.axes:
        if not isinstance(axis, int) and (key := next(keys)) is not ALL:
            axis = narrow(axis, key)
            if isinstance(axis, np.ndarray) and axis.ndim > 1:
                raise IndexingError("a list of lists can index items only; use a flat list here")
        axes.append(axis)
    return View(view.dtype, view.full_shape, tuple(axes))
