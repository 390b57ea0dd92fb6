"""NPZ files. A whole array streams; one that is read in parts is inflated once, to scratch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from cliplake.catalog.sources.arrays import json, npy
from cliplake.catalog.sources.arrays.container import (
    Container,
    Header,
    below,
    blocks_of,
    look_up,
    rows_in_memory,
)
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.base import COPY_BYTES
from cliplake.catalog.sources.files.zips import Zip


class _Npz:
    def __init__(self, files: Files, path: str) -> None:
        self._zip = Zip(files, path)
        self._zip.members = self._zip.scan()
        self._members = {
            name.removesuffix(".npy"): name
            for name in self._zip.members
            if name.endswith(".npy") and not name.startswith("__MACOSX/")
        }
        self._member_headers = {key: self._header(key) for key in self._members}
        self._json_arrays = dict(self._embedded())
        derived = {key: Header(a.dtype, a.shape) for key, a in self._json_arrays.items()}
        self._headers = self._member_headers | derived

    def headers(self, group: str = "") -> Mapping[str, Header]:
        return below(self._headers, group)

    def remarks(self, group: str = "") -> Mapping[str, str]:
        others = (name for name in self._zip.members if not name.endswith(".npy"))
        return dict.fromkeys(others, "no NPY array, so not read.")

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        where = self._describe(key)
        if key not in self._members:
            look_up(self._headers, key, self._zip.location)
            yield from rows_in_memory(self._json_arrays[key], start, stop, where)
            return
        member = self._members[key]
        with self._zip.stream(member) as file:
            stored = npy.read_header(file, self._size_bytes(key), where)
            rows = npy.wanted_rows(stored, start, stop, where)
            if len(rows) == (*stored.header.shape, 1)[0] and not stored.fortran_order:
                for run in blocks_of(rows, stored.header):
                    block = npy.next_block(file, stored.header, run)
                    while run.stop == rows.stop and file.read(COPY_BYTES):
                        pass  # the CRC is checked at the member's end, which may lie further on
                    yield block
                return
        with self._zip.open(member) as file:
            yield from npy.read_rows(file, stored, rows)

    def _header(self, key: str) -> Header:
        with self._zip.stream(self._members[key]) as file:
            return npy.read_header(file, self._size_bytes(key), self._describe(key)).header

    def _embedded(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """The arrays of the members that are JSON text."""
        for key, (dtype, shape) in self._member_headers.items():
            if dtype.kind in "SU" and shape in ((), (1,)):
                where = self._describe(key)
                json.check_length(dtype.itemsize // (4 if dtype.kind == "U" else 1), where)
                (block,) = self.read(key)
                arrays = json.embedded_arrays(block.item(), key, where)
                yield from (item for item in arrays.items() if item[0] not in self._members)

    def _size_bytes(self, key: str) -> int:
        return self._zip.members[self._members[key]].entry.file_size

    def _describe(self, key: str) -> str:
        return f"{self._zip.location}, array {key!r}"


@contextmanager
def open(files: Files, path: str) -> Iterator[Container]:
    yield _Npz(files, path)
