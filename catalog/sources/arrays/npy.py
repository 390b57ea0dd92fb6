"""NPY files, read by row range in bounded memory."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import (
    Container,
    Header,
    below,
    blocks_of,
    check_size,
    look_up,
    row_range,
)
from cliplake.catalog.sources.files import Files, limits
from cliplake.errors import SourceError


class NpyHeader(NamedTuple):
    header: Header
    fortran_order: bool
    offset: int


def read_header(file: BinaryIO, size_bytes: int, where: str) -> NpyHeader:
    """Parse the header, and leave the file at the first value."""
    major, _ = npy_format.read_magic(file)
    length_field = file.read(2 if major == 1 else 4)
    length = int.from_bytes(length_field, "little")
    limits.check_limit(where, "header bytes", length, limits.MAX_HEADER_BYTES, "it is damaged")
    text = file.read(length)
    shape, fortran_order, dtype = _parse_header(major, length_field + text)
    if any(size < 0 for size in shape) or dtype.subdtype:
        raise ValueError(f"its header gives the shape {shape} of {dtype}")
    offset = npy_format.MAGIC_LEN + len(length_field) + length
    claimed, held = math.prod(shape) * dtype.itemsize, size_bytes - offset
    if claimed > held and not dtype.hasobject:
        raise SourceError(
            f"{where}: its header claims {claimed:,} bytes ({dtype} {shape}), but {held:,} follow; "
            "it is probably cut off, so download or write it again"
        )
    return NpyHeader(Header(dtype, tuple(map(int, shape))), fortran_order, offset)


@lru_cache(maxsize=256)  # a dataset repeats few headers, and parsing one is slow
def _parse_header(major: int, header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    parse = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    return parse(io.BytesIO(header))


def wanted_rows(stored: NpyHeader, start: int | None, stop: int | None, where: str) -> range:
    if stored.header.dtype.hasobject:
        raise SourceError(
            f"{where}: a pickled (object) array, which is never loaded because it could run code; "
            "save it as plain arrays, or name only the other keys in a recipe"
        )
    return row_range(check_size(stored.header, where), start, stop, where)


def read_rows(file: BinaryIO, stored: NpyHeader, rows: range) -> Iterator[NDArray[Any]]:
    """Seek to each block, so that several reads can share the file."""
    dtype, shape = stored.header
    for run in blocks_of(rows, stored.header):
        if stored.fortran_order and len(shape) > 1:
            yield _read_fortran(file, stored, run)
        else:
            file.seek(stored.offset + run.start * math.prod(shape[1:]) * dtype.itemsize)
            yield next_block(file, stored.header, run)


def next_block(file: BinaryIO, header: Header, run: range) -> NDArray[Any]:
    block = np.empty((len(run), *header.shape[1:]) if header.shape else (), header.dtype)
    if block.size and header.dtype.itemsize:
        _fill(file, block.reshape(-1))
    return block


def _fill(file: BinaryIO, flat: NDArray[Any]) -> None:
    if cast(io.BufferedReader, file).readinto(flat.view(np.uint8).data) != flat.nbytes:
        raise ValueError("it ends before its last row")


def _read_fortran(file: BinaryIO, stored: NpyHeader, run: range) -> NDArray[Any]:
    """The file holds one column after another, and each has a part of every row."""
    dtype, (height, *row_shape) = stored.header
    columns = np.empty((math.prod(row_shape), len(run)), dtype)
    column_bytes = height * dtype.itemsize
    # Short columns are read many at a time; from long ones, only the wanted part.
    step = 2**22 // max(column_bytes, 1) if column_bytes < 2**14 else 1
    for first in range(0, len(columns) if columns.nbytes else 0, step):
        part = columns[first : first + step]
        if step == 1:
            file.seek(stored.offset + first * column_bytes + run.start * dtype.itemsize)
            _fill(file, part[0])
        else:
            whole = np.empty((len(part), height), dtype)
            file.seek(stored.offset + first * column_bytes)
            _fill(file, whole.reshape(-1))
            part[:] = whole[:, run.start : run.stop]
    return np.ascontiguousarray(columns.reshape(*row_shape[::-1], len(run)).T)


class _Npy:
    def __init__(self, file: BinaryIO, where: str) -> None:
        size_bytes = file.seek(0, io.SEEK_END)
        file.seek(0)
        self._file, self._where = file, where
        self._stored = read_header(file, size_bytes, where)

    def headers(self, group: str = "") -> Mapping[str, Header]:
        return below({"": self._stored.header}, group)

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        stored = look_up({"": self._stored}, key, self._where)
        return read_rows(self._file, stored, wanted_rows(stored, start, stop, self._where))


@contextmanager
def open(files: Files, path: str) -> Iterator[Container]:
    with files.open(path) as file:
        yield _Npy(file, files.describe(path))
