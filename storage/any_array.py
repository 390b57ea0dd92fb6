"""Reads stored arrays, whether they hold plain values or video."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import IndexingError, ShapeError, UsageError
from cliplake.storage import buffers
from cliplake.storage.layout import StoredArray
from cliplake.storage.read.crop import plan_crop
from cliplake.storage.read.zarr_reader import ZarrReader
from cliplake.storage.reader import AxisIndex, Reader, check_out
from cliplake.storage.stores.store import Store
from cliplake.storage.threads import one_core, run_each, threads_for
from cliplake.storage.video.packets import Packets
from cliplake.storage.video.reader import Integers, VideoReader

# Given contiguous rows, it fills as many rows of the second array. It runs on several threads.
RowFunction = Callable[[NDArray[Any], NDArray[Any]], None]
# Rows are best still in the CPU's cache when they are used, but a round trip costs more than that.
_LOCAL_PIECE_BYTES, _REMOTE_BYTES = 4 << 20, 128 << 20
_LEAST_PIECE_BYTES = 1 << 20


def open_reader(store: Store, arrays: Sequence[StoredArray]) -> Reader:
    """A reader that gives each array's `read_type`: plain rows as they are, and video as frames."""
    has_video = any(array.video for array in arrays)
    return AnyReader(store, arrays) if has_video else ZarrReader(store, arrays)


class AnyReader:
    """A `Reader` of arrays among which some may be video. It can share a `plain` one's cache."""

    def __init__(
        self, store: Store, arrays: Sequence[StoredArray], plain: ZarrReader | None = None
    ) -> None:
        self.store, self.arrays = store, arrays
        self._plain = plain or ZarrReader(store, arrays)
        self._video = VideoReader(self._plain)

    def __reduce__(self) -> tuple[Any, ...]:
        return AnyReader, (self.store, self.arrays)

    def read(
        self,
        array: Integers,
        rows: Integers,
        *,
        within: tuple[AxisIndex, ...] = (),
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        array, rows = np.asarray(array), np.asarray(rows)
        is_video = self._which_are_video(array, rows)
        if not is_video.any():
            return self._plain.read(array, rows, within=within, out=out)
        row_type = self.arrays[array[0]].read_type
        shape = rows.shape + plan_crop(row_type.shape, row_type.dtype.itemsize, within).shape
        if out is None:
            out = buffers.empty(shape, row_type.dtype)
        check_out(out, shape, row_type.dtype)
        if not out.size:
            return out
        items, width = np.flatnonzero(is_video), rows.shape[1]

        def put(slots: list[int], frame: NDArray[Any]) -> None:
            part = cropped(frame, within)
            for slot in slots:
                out[items[slot // width], slot % width] = part

        self._video.each_frame(array[is_video], rows[is_video], put)
        if not is_video.all():
            out[~is_video] = self._plain.read(array[~is_video], rows[~is_video], within=within)
        return out

    def read_through(
        self,
        function: RowFunction,
        array: Integers,
        rows: Integers,
        within: tuple[AxisIndex, ...],
        out: NDArray[Any],
    ) -> None:
        """Fill a contiguous (n, m, ...) with a function of each row, on all cores.

        Only a few of the rows themselves are in memory at a time.
        """
        is_video, width = self._which_are_video(array, rows), rows.shape[1]
        by_row = out.reshape(rows.size, *out.shape[2:])
        if is_video.any():
            items = np.flatnonzero(is_video).tolist()

            def put(slots: list[int], frame: NDArray[Any]) -> None:
                first, *others = (items[slot // width] * width + slot % width for slot in slots)
                part = np.ascontiguousarray(cropped(frame, within))
                function(part[None], by_row[first : first + 1])
                if others:
                    by_row[others] = by_row[first]

            self._video.each_frame(array[is_video], rows[is_video], put)
        numbers, each_row = array.repeat(width), rows.reshape(-1, 1)

        def fill(piece: slice) -> None:
            with one_core():  # The pieces fill the cores.
                values = self._plain.read(numbers[piece], each_row[piece], within=within)
            function(values[:, 0], by_row[piece])

        edges = np.flatnonzero(np.diff(~is_video, prepend=False, append=False)) * width
        jobs = [
            partial(fill, piece)
            for start, stop in edges.reshape(-1, 2).tolist()
            for piece in self._pieces(self.arrays[numbers[start]], start, stop)
        ]
        run_each(jobs, len(jobs))

    def packets(self, number: int, rows: range) -> Packets | None:
        """Frames of a video array, still compressed; None for a plain array, or for no rows."""
        return self._video.packets(number, rows) if self.arrays[number].video and rows else None

    def _pieces(self, array: StoredArray, start: int, stop: int) -> list[slice]:
        """Parts of a run of plain rows, each for one thread to read and use."""
        threads = threads_for(stop - start)
        most_bytes = _REMOTE_BYTES // threads if self.store.remote else _LOCAL_PIECE_BYTES
        share_bytes = (stop - start) * array.row_bytes // threads
        piece_bytes = min(max(share_bytes, _LEAST_PIECE_BYTES), most_bytes)
        # A piece that starts within a chunk decodes the chunk's earlier rows again.
        count = max(-(-piece_bytes // array.row_bytes), 2 * array.chunk_rows)
        return [slice(at, min(at + count, stop)) for at in range(start, stop, count)]

    def _which_are_video(self, array: Integers, rows: Integers) -> NDArray[np.bool_]:
        if rows.ndim != 2 or array.shape != rows.shape[:1] or not len(array):
            raise UsageError(f"cannot read rows {rows.shape} of arrays {array.shape}")
        numbers = array.tolist()
        if not 0 <= min(numbers) <= max(numbers) < len(self.arrays):
            raise IndexingError(f"an array's number is not among the {len(self.arrays)} here")
        first, *others = (self.arrays[number] for number in dict.fromkeys(numbers))
        if unlike := [other for other in others if other.read_type != first.read_type]:
            raise ShapeError(
                f"{first.path} and {unlike[0].path} differ in dtype or shape; read them separately"
            )
        return np.array([bool(self.arrays[number].video) for number in numbers])


def cropped(frame: NDArray[Any], within: tuple[AxisIndex, ...]) -> NDArray[Any]:
    """What `within` keeps of values in memory."""
    for axis, index in reversed(list(enumerate(within))):
        if isinstance(index, range) and index.start >= 0 and index.step > 0:
            frame = frame[(*[slice(None)] * axis, slice(index.start, index.stop, index.step))]
        else:
            frame = frame.take(index, axis)
    return frame
