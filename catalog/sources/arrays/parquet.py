"""Parquet files, where each column is an array with a row for each row of the table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import (
    BLOCK_BYTES,
    Header,
    below,
    blocks_of,
    check_size,
    row_range,
)
from cliplake.catalog.sources.arrays.encoded import checked_files, decode_images, image_header
from cliplake.catalog.sources.files import Files, explained
from cliplake.errors import SourceError

_PROBED_ROWS = 16


@dataclass
class _Cursor:
    """Where reading has got to in one column, so that the next clip goes on from there."""

    batches: Iterator[pa.RecordBatch]
    first_row: int
    values: pa.Array


class Parquet:
    """Lists become axes, text reads as str, and `{bytes, path}` images as pixels."""

    def __init__(self, file: BinaryIO, where: str) -> None:
        self._where = where
        self._file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        self.row_count: int = self._file.metadata.num_rows
        self.column_names: list[str] = self._file.schema_arrow.names
        self._cursors: dict[str, _Cursor] = {}

    def headers(self, group: str = "") -> Mapping[str, Header]:
        return below(self._headers, group)

    def remarks(self, group: str = "") -> Mapping[str, str]:
        unread = (name for name in self.column_names if name not in self._headers)
        return dict.fromkeys(unread, "empty, nested or unequal values make no array.")

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        where = f"{self._where}: {key}"
        if (header := self._headers.get(key)) is None:
            raise SourceError(f"{where} is not a column of equal-sized values; check the recipe")
        for run in blocks_of(row_range(check_size(header, where), start, stop, where), header):
            first, last = run.start, run.stop
            if first == last:
                yield np.empty((0, *header.shape[1:]), header.dtype)
                continue
            with _explained(self._where):
                column = pa.concat_arrays(list(self._rows(key, header, first, last)))
            if pa.types.is_struct(column.type):
                yield decode_images(column.field("bytes").to_pylist(), header, where)
            elif (block := _rectangle(column)) is not None and block.shape[1:] == header.shape[1:]:
                yield block.astype(header.dtype, copy=False)
            else:
                raise SourceError(
                    f"{where} has empty values, or lists of different lengths, in rows {first} to "
                    f"{last - 1}; mend them, or remove this stream from the recipe"
                )

    def image_files(self, key: str, start: int | None, stop: int | None) -> Iterator[bytes]:
        header, where = self._headers[key], f"{self._where}: {key}"
        rows = row_range(header, start, stop, where)
        if rows and pa.types.is_struct(self._file.schema_arrow.field(key).type):
            with _explained(self._where):
                for part in self._rows(key, header, rows.start, rows.stop):
                    yield from checked_files(part.field("bytes").to_pylist(), header, where)

    @cached_property
    def _headers(self) -> dict[str, Header]:
        with _explained(self._where):
            head = next(self._file.iter_batches(_PROBED_ROWS, use_threads=False), None)
            if head is None:
                return {}
            found = {name: self._header(name, head[name]) for name in head.schema.names}
        return {name: header for name, header in found.items() if header}

    def _header(self, name: str, head: pa.Array) -> Header | None:
        if pa.types.is_struct(head.type):
            first = head[0].as_py() or {}
            data = first.get("bytes")
            where = f"{self._where}: {name}"
            return image_header(data, self.row_count, where) if isinstance(data, bytes) else None
        block = _rectangle(head)
        if block is not None and block.dtype.kind == "U":
            # The longest text sets the width.
            block = _rectangle(self._file.read([name], use_threads=False)[name].combine_chunks())
        return None if block is None else Header(block.dtype, (self.row_count, *block.shape[1:]))

    @cached_property
    def _group_starts(self) -> NDArray[np.int64]:
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        return np.cumsum([0, *(group.num_rows for group in groups)], dtype=np.int64)

    def _rows(self, key: str, header: Header, start: int, stop: int) -> Iterator[pa.Array]:
        group = int(np.searchsorted(self._group_starts, start, "right")) - 1
        group_start = int(self._group_starts[group])
        cursor = self._cursors.get(key)
        if not cursor or not group_start - len(cursor.values) <= cursor.first_row <= start:
            row_bytes = header.dtype.itemsize * int(np.prod(header.shape[1:]))
            batches = self._file.iter_batches(
                # Arrow holds several bytes of bookkeeping for each value of a list.
                max(1, min(BLOCK_BYTES // 8 // max(row_bytes, 1), 1 << 14)),
                row_groups=range(group, self._file.num_row_groups),
                columns=[key],
                use_threads=False,
            )
            cursor = self._cursors[key] = _Cursor(batches, group_start, pa.nulls(0))
        while True:
            end = cursor.first_row + len(cursor.values)
            if start < end:
                yield cursor.values[max(start - cursor.first_row, 0) : stop - cursor.first_row]
            if stop <= end:
                return
            cursor.first_row, cursor.values = end, next(cursor.batches)[key]


def _rectangle(column: pa.Array) -> NDArray[Any] | None:
    """The values as one array; None where lists differ in length or NumPy has no such type."""
    shape = [len(column)]
    while True:
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        elif isinstance(column, pa.DictionaryArray):
            column = column.dictionary_decode()
        elif isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            lengths = column.value_lengths().to_numpy(zero_copy_only=False)
            if column.null_count or not len(lengths) or (lengths != lengths[0]).any():
                return None
            shape.append(int(lengths[0]))
            column = column.flatten()
        else:
            break
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return np.array(column.fill_null("").to_pylist(), np.str_).reshape(shape)
    is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if (
        pa.types.is_floating(kind)
        or pa.types.is_timestamp(kind)
        or (is_whole and not column.null_count)
    ):
        return np.asarray(column.to_numpy(zero_copy_only=False)).reshape(shape)
    return None


@contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise SourceError(
            f"{where}: does not read as Parquet ({error}); it was probably cut off, or its "
            "writer never finished it, so fetch or record it again"
        ) from error


def read_rows(files: Files, path: str, *, without: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    """A small table as Python values, less the columns whose names start as in `without`."""
    with files.open(path) as file, explained(files, path), _explained(files.describe(path)):
        table = pq.ParquetFile(file)
        wanted = [name for name in table.schema_arrow.names if not name.startswith(without)]
        return list(table.read(wanted, use_threads=False).to_pylist())


@contextmanager
def open(files: Files, path: str) -> Iterator[Parquet]:
    with files.open(path) as file:
        with explained(files, path), _explained(files.describe(path)):
            container = Parquet(file, files.describe(path))
        yield container
