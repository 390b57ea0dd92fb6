"""The rows of one stream of an open clip, on their way to the journal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.ingest.recording.journal import Block, Track
from cliplake.errors import ShapeError, UsageError

_PYTHON_VALUES = (bool, int, float, complex, list, tuple)
_TEXT, _NUMBERS = "SU", "biufc"


def as_array(name: str, value: object) -> NDArray[Any]:
    if np.ma.is_masked(value):
        raise UsageError(
            f"stream {name!r}: a mask would be lost; fill the masked values, and record the mask "
            "as another stream"
        )
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"stream {name!r}: cannot make an array of this {type(value).__name__} ({error}); "
            "give a NumPy array, a number or a tensor on the CPU"
        ) from error
    if array.dtype.kind in "OVT" or array.dtype.char in "gG":
        raise UsageError(
            f"stream {name!r}: values of type {array.dtype} cannot be stored (this is a "
            f"{type(value).__name__}); give numbers, booleans, text or dates, all of one shape"
        )
    return array


def _holds(dtype: np.dtype[Any], values: NDArray[Any]) -> bool:
    """Whether a cast keeps every value. NumPy would compare a large integer as a float."""
    if values.dtype.kind == "c" and dtype.kind != "c":
        return False
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if values.dtype.kind in "iu":
        return bool(cast.tolist() == values.tolist())
    return np.array_equal(cast, values, equal_nan=True)


class Rows:
    """The latest rows gather in a buffer, and the earlier ones are blocks of the journal."""

    def __init__(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape
        self.blocks: list[Block] = []
        self.is_stepped = False
        self.is_single = False  # one value, with no axis of rows
        # Python's numbers have no dtype, so a stream that starts with one may have to widen.
        self.may_widen = False
        self.buffer = np.empty((1, *shape), dtype)
        self.buffered = 0

    @staticmethod
    def starting_with(name: str, value: object) -> "Rows":
        row = as_array(name, value)
        rows = Rows(name, row.dtype, row.shape)
        rows.may_widen = type(value) in _PYTHON_VALUES
        return rows

    def checked(self, value: Any) -> NDArray[Any]:
        """The value as a row of this stream's dtype, or of a wider one that it is to take."""
        row = value if type(value) is np.ndarray else as_array(self.name, value)
        if row.shape != self.shape or self.is_single:
            earlier = "is a single value" if self.is_single else f"has rows of shape {self.shape}"
            raise ShapeError(
                f"stream {self.name!r} {earlier} in this clip, but this step has shape "
                f"{row.shape}; pad the rows to one shape, or start another clip"
            )
        if row.dtype == self.dtype:
            return row
        if row.dtype.kind == self.dtype.kind and row.dtype.kind in _TEXT:
            return row.astype(np.result_type(row.dtype, self.dtype))
        is_loose = self.may_widen or type(value) in _PYTHON_VALUES
        if is_loose and row.dtype.kind in _NUMBERS and self.dtype.kind in _NUMBERS:
            dtype = np.result_type(row.dtype, self.dtype) if self.may_widen else self.dtype
            if _holds(dtype, row) and (dtype == self.dtype or _holds(dtype, self._buffered_rows)):
                return row.astype(dtype)
        raise ShapeError(
            f"stream {self.name!r} is {self.dtype} in this clip, but this step is {row.dtype}; "
            "cast every step to one dtype"
        )

    @property
    def _buffered_rows(self) -> NDArray[Any]:
        return self.buffer[: self.buffered]

    def take_buffered(self) -> NDArray[Any]:
        """Rows for the journal. They are a view, which the next step overwrites."""
        rows, self.buffered = self._buffered_rows, 0
        if self.may_widen and self.dtype.kind in "iu":
            self.may_widen = _holds(np.dtype(float), rows)
        return rows

    def grow(self) -> None:
        self.buffer = np.concatenate([self.buffer, np.empty_like(self.buffer)])

    def widen(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self.buffer = dtype, self.buffer.astype(dtype)

    def track(self) -> Track:
        shape = () if self.is_single else (sum(block.rows for block in self.blocks), *self.shape)
        return Track(self.dtype.str, shape, self.is_stepped, self.blocks)
