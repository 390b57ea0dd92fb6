"""Numbered files, a step each, that a pattern with `*` names. Images have a module of their own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays import npy, npz
from cliplake.catalog.sources.arrays.container import (
    Container,
    Header,
    below,
    blocks_of,
    check_size,
    look_up,
    read_array,
    row_range,
)
from cliplake.catalog.sources.arrays.images import sequence_paths
from cliplake.catalog.sources.arrays.json import Document
from cliplake.catalog.sources.files import Files, explained
from cliplake.catalog.sources.records.documents import is_document, read_document
from cliplake.errors import SourceError


def read_documents(files: Files, path: str, *, as_arrays: bool = False) -> Any:
    """As `read_document`, but a pattern gives a list with the value of each of its files."""
    if "*" not in path or files.stat(path):
        return read_document(files, path, as_arrays=as_arrays)
    return [read_document(files, one, as_arrays=as_arrays) for one in sequence_paths(files, path)]


class _Arrays:
    """Each array of the first file, with a row for each file."""

    def __init__(self, files: Files, pattern: str) -> None:
        self._files, self._where = files, files.describe(pattern)
        self._paths = sequence_paths(files, pattern)
        with self._opened(self._paths[0]) as first:
            self._rows = first.headers()

    def headers(self, group: str = "") -> Mapping[str, Header]:
        rows = below(self._rows, group).items()
        return {key: Header(row.dtype, (len(self._paths), *row.shape)) for key, row in rows}

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        header = check_size(look_up(self.headers(), key, self._where), self._where)
        for run in blocks_of(row_range(header, start, stop, self._where), header):
            rows = [self._read_row(path, key) for path in self._paths[run.start : run.stop]]
            yield np.array(rows, header.dtype).reshape(len(run), *header.shape[1:])

    def _read_row(self, path: str, key: str) -> NDArray[Any]:
        with self._opened(path) as file:
            headers = file.headers()
            if headers.keys() != self._rows.keys() or headers[key] != self._rows[key]:
                raise SourceError(
                    f"{self._files.describe(path)}: its keys, dtypes or shapes differ from those "
                    f"of {self._paths[0]}; save every step alike, or remove this stream from the "
                    "recipe"
                )
            return read_array(file, key)

    @contextmanager
    def _opened(self, path: str) -> Iterator[Container]:
        module = npz if path.lower().endswith(".npz") else npy
        with explained(self._files, path), module.open(self._files, path) as container:
            yield container


@contextmanager
def open(files: Files, path: str) -> Iterator[Container]:
    if is_document(path):
        yield Document(lambda: read_documents(files, path, as_arrays=True), files.describe(path))
    else:
        yield _Arrays(files, path)
