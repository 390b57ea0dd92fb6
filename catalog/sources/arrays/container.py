"""What each kind of array file provides, and the arithmetic that they share."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.files import limits
from cliplake.errors import SourceError
from cliplake.messages import first_few

T = TypeVar("T")
BLOCK_BYTES = 2**25
ATTRIBUTES = "these attributes are not read."  # a remark on keys such as `depth@unit`


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Container(Protocol):
    """The arrays of one file, for one thread at a time."""

    def headers(self, group: str = "") -> Mapping[str, Header]:
        """The arrays below a group, by key relative to it. A one-array file has the key ""."""

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        """Rows of the first axis, in one block or more of about `BLOCK_BYTES` at most."""


def read_array(
    container: Container, key: str = "", start: int | None = None, stop: int | None = None
) -> NDArray[Any]:
    """A small array, in one piece."""
    blocks = list(container.read(key, start, stop))
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def below(items: Mapping[str, T], group: str) -> dict[str, T]:
    """The items of a group, by key relative to it."""
    prefix = f"{group.strip('/')}/".lstrip("/")
    return {key[len(prefix) :]: item for key, item in items.items() if key.startswith(prefix)}


def look_up(items: Mapping[str, T], key: str, where: str) -> T:
    if key not in items:
        held = first_few(list(map(repr, items)), 12) or "none"
        raise SourceError(f"{where}: no array {key!r} (it has {held}); correct the stream's key")
    return items[key]


def check_size(header: Header, where: str) -> Header:
    """Refuse an array past the limits, before anything is allocated for it."""
    sizes = [max(size, 1) for size in header.shape] or [1]
    row_bytes = math.prod(sizes[1:]) * max(header.dtype.itemsize, 1)
    remedy = f"if the shape {header.shape} is right, split the array"
    limits.check_limit(where, "array bytes", sizes[0] * row_bytes, limits.MAX_ARRAY_BYTES, remedy)
    limits.check_limit(where, "rows", sizes[0], limits.MAX_ROWS, remedy)
    limits.check_limit(where, "bytes in one row", row_bytes, limits.MAX_ROW_BYTES, remedy)
    return header


def row_range(header: Header, start: int | None, stop: int | None, where: str) -> range:
    """The rows that a read names. A 0-d array counts as one row, and has no parts."""
    if not header.shape:
        if start is None and stop is None:
            return range(1)
        raise SourceError(f"{where}: a single value has no rows; correct the stream's key")
    count = header.shape[0]
    rows = range(start or 0, count if stop is None else stop)
    if not 0 <= rows.start <= rows.stop <= count:
        raise SourceError(
            f"{where}: rows {rows.start}:{rows.stop} are wanted, but it has {count}; "
            "check that the metadata belongs to this file"
        )
    return rows


def blocks_of(rows: range, header: Header) -> Iterator[range]:
    """Runs of rows that fill a block each; an empty range is one empty run."""
    row_bytes = math.prod(header.shape[1:]) * header.dtype.itemsize
    step = max(1, BLOCK_BYTES // max(row_bytes, 1))
    for first in range(0, max(len(rows), 1), step):
        yield rows[first : first + step]


def rows_in_memory(
    array: NDArray[Any], start: int | None, stop: int | None, where: str
) -> Iterator[NDArray[Any]]:
    header = Header(array.dtype, array.shape)
    for run in blocks_of(row_range(header, start, stop, where), header):
        yield array[run.start : run.stop] if array.ndim else array


class InMemory:
    """A container of arrays that are made when one is first asked for."""

    def __init__(self, make: Callable[[], Mapping[str, NDArray[Any]]], where: str) -> None:
        self._arrays, self._where = cache(make), where

    def headers(self, group: str = "") -> Mapping[str, Header]:
        return {key: Header(a.dtype, a.shape) for key, a in below(self._arrays(), group).items()}

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        array = look_up(self._arrays(), key, self._where)
        return rows_in_memory(array, start, stop, f"{self._where}, array {key!r}")
