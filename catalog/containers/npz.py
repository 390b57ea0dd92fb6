"""NPZ files. A whole array streams; one that is read in parts is inflated once, to scratch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from cliplake.catalog.containers import json, npy
from cliplake.catalog.containers.container import (
    Container,
    Header,
    below,
    blocks_of,
    look_up,
    rows_in_memory,
)
from cliplake.catalog.files import Files
from cliplake.catalog.files.base import COPY_BYTES
from cliplake.catalog.files.zips import Zip


class _Npz:
    def __init__(self, files: Files, path: str) -> None:
        self._zip = Zip(files, path)
        self._members = {
            name.removesuffix(".npy"): name
            for name in self._zip.members
            if name.endswith(".npy") and not name.startswith("__MACOSX/")
        }

    def headers(self, group: str = "") -> Mapping[str, Header]:
        return below(self._headers, group)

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
            layout = npy.read_layout(file, self._size_bytes(key), where)
            rows = npy.wanted_rows(layout, start, stop, where)
            if len(rows) == (*layout.header.shape, 1)[0] and not layout.fortran_order:
                for run in blocks_of(rows, layout.header):
                    block = npy.next_block(file, layout.header, run)
                    while run.stop == rows.stop and file.read(COPY_BYTES):
                        pass  # the CRC is checked at the member's end, which may lie further on
                    yield block
                return
        with self._zip.open(member) as file:
            yield from npy.read_rows(file, layout, rows)

    @cached_property
    def _member_headers(self) -> dict[str, Header]:
        headers = {}
        for key, member in self._members.items():
            with self._zip.stream(member) as file:
                layout = npy.read_layout(file, self._size_bytes(key), self._describe(key))
            headers[key] = layout.header
        return headers

    @cached_property
    def _headers(self) -> dict[str, Header]:
        derived = {key: Header(a.dtype, a.shape) for key, a in self._json_arrays.items()}
        return self._member_headers | derived

    @cached_property
    def _json_arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {}
        for key, (dtype, shape) in self._member_headers.items():
            if dtype.kind in "SU" and shape in ((), (1,)):
                where = self._describe(key)
                json.check_length(dtype.itemsize // (4 if dtype.kind == "U" else 1), where)
                (block,) = self.read(key)
                arrays.update(json.embedded_arrays(block.item(), key, where))
        return {key: array for key, array in arrays.items() if key not in self._members}

    def _size_bytes(self, key: str) -> int:
        info = self._zip.stat(self._members[key])
        assert info is not None
        return info.size_bytes

    def _describe(self, key: str) -> str:
        return f"{self._zip.location}, array {key!r}"


@contextmanager
def open(files: Files, path: str) -> Iterator[Container]:
    yield _Npz(files, path)
