"""What every reader of stored arrays offers, and a way to see how much they decode."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import ShapeError, UsageError

AxisIndex = int | range | NDArray[Any]


class Reader(Protocol):
    """Reads a list of arrays. It is cheap to build, picklable, and safe across threads and forks.

    It keeps no file open, but caches indices, so one reader should serve many reads.
    """

    def read(
        self,
        array: NDArray[np.integer[Any]],
        rows: NDArray[np.integer[Any]],
        *,
        within: tuple[AxisIndex, ...] = (),
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """Rows `rows[i]` of array number `array[i]`, checked, as (n, m, *row shape).

        `within` indexes the leading axes of each row, one axis at a time. All the arrays named
        must have one dtype and row shape, and there must be at least one.
        """


def check_out(out: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise UsageError("`out` must be a writable NumPy array")
    if out.shape != shape or out.dtype != dtype:
        raise ShapeError(f"`out` is {out.dtype} {out.shape}, but this read gives {dtype} {shape}")


@dataclass(eq=False)
class Decoded:
    chunks: int = 0
    size_bytes: int = 0


_counters: list[Decoded] = []


@contextmanager
def count_decoded() -> Iterator[Decoded]:
    """Count the chunks that this process decodes inside the `with`, and the bytes they give."""
    counter = Decoded()
    _counters.append(counter)
    try:
        yield counter
    finally:
        _counters.remove(counter)


def report_decoded(chunks: int, size_bytes: int) -> None:
    for counter in _counters:
        counter.chunks += chunks
        counter.size_bytes += size_bytes
