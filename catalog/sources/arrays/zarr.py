"""Zarr groups and arrays, v2 and v3, in a folder or a ZIP file, decoded by zarr-python."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import StorePath

from cliplake.catalog.sources.arrays.container import (
    ATTRIBUTES,
    Container,
    Header,
    blocks_of,
    check_size,
    look_up,
    row_range,
)
from cliplake.catalog.sources.arrays.json import check_length
from cliplake.catalog.sources.arrays.zarr_codecs import bounded, most_bytes, unsafe_codecs
from cliplake.catalog.sources.arrays.zarr_store import FilesStore
from cliplake.catalog.sources.files import Files, explained, limits, open_archive
from cliplake.catalog.sources.files.paths import join, normal_form
from cliplake.errors import SourceError

MAX_SLAB_BYTES = 2**28
_METADATA = ("zarr.json", ".zarray")
_NO_CODECS: dict[int, dict[str, Any]] = {
    2: {"compressor": None, "filters": None},
    3: {"codecs": [{"name": "bytes", "configuration": {"endian": "little"}}]},
}


class _Array:
    """One array, and its last decoded rows: episodes are cut across chunks."""

    def __init__(self, files: Files, folder: str, text: bytes, metadata: dict[str, Any]) -> None:
        self._where = files.describe(folder)
        self._first, self._slab = 0, np.empty(0)
        self._refused = unsafe_codecs(metadata)
        if self._refused:
            self.header = Header(np.dtype(object), tuple(map(int, metadata["shape"])))
            return
        self._store = FilesStore(files, folder)
        place = StorePath(self._store)
        bare = zarr.Array.from_dict(place, metadata | _NO_CODECS[metadata["zarr_format"]])
        self.header = Header(bare.dtype, bare.shape)
        stored = (bare.chunks, self.header.dtype.itemsize)
        safe = bounded(metadata, *stored)
        self._array = zarr.Array.from_dict(place, safe)
        self._store.must_exist = self._has_every_chunk(text, metadata)
        self._store.most_bytes = math.inf if self._array.shards else most_bytes(metadata, *stored)
        self._compressor: Any = safe.get("compressor")
        # Replay buffers are nearly always like this.
        self._has_plain_chunks = (
            (metadata["zarr_format"], metadata.get("order")) == (2, "C")
            and (metadata.get("compressor") or {}).get("id") == "blosc"
            and not metadata.get("filters")
            and self._array.chunks[1:] == self._array.shape[1:]
            and self.header.dtype.kind in "biuf"
            and all(self._array.shape)
        )

    def _has_every_chunk(self, text: bytes, metadata: dict[str, Any]) -> bool:
        """Whether an absent chunk is a lost one, and not one that held only the fill value."""
        shape = self._array.shape
        # zarr-python 2, known by how it lays the metadata out, writes empty chunks too.
        writes_all = text.startswith(b'{\n    "chunks"')
        whole_frames = (self._array.shards or self._array.chunks)[-3:]
        colour_video = (
            len(shape) >= 4
            and 3 in (shape[-1], shape[-3])
            and sorted(shape[-3:])[1] >= 16
            and whole_frames == shape[-3:]
        )
        return metadata.get("fill_value") is None or writes_all or colour_video

    def read(self, start: int | None, stop: int | None) -> Iterator[NDArray[Any]]:
        if self._refused:
            raise SourceError(
                f"{self._where}: its codec {self._refused[0]!r} is never run, as such a codec "
                "can run code; save it as plain numbers, or name only the other keys in a recipe"
            )
        rows = row_range(check_size(self.header, self._where), start, stop, self._where)
        self._check_chunks()
        if not self.header.shape:
            yield np.asarray(self._array[...], self.header.dtype)
            return
        if not rows:
            yield np.empty((0, *self.header.shape[1:]), self.header.dtype)
        while rows:
            if not self._first <= rows.start < self._first + len(self._slab):
                self._decode(next(blocks_of(rows, self.header)))
            held = rows[: self._first + len(self._slab) - rows.start]
            run = next(blocks_of(held, self.header))
            rows = rows[len(run) :]
            yield self._slab[run.start - self._first : run.stop - self._first]

    def remark(self, stored_count: int) -> str | None:
        """Writers may skip a chunk of the fill value, so a lost one cannot be told from it."""
        if self._refused or self._store.must_exist:
            return None
        sizes = zip(self.header.shape, self._array.shards or self._array.chunks, strict=True)
        count = math.prod(-(-size // chunk) for size, chunk in sizes)
        if stored_count >= count:
            return None
        return (
            f"{count - stored_count:,} of {count:,} chunks are absent, and read as the fill value "
            f"{self._array.fill_value}; if they were lost, copy the source again."
        )

    def _chunks_in_row(self) -> int:
        sizes = zip(self.header.shape[1:], self._array.chunks[1:], strict=True)
        return math.prod(max(1, -(-size // chunk)) for size, chunk in sizes)

    def _check_chunks(self) -> None:
        chunks, where, remedy = self._array.chunks, self._where, "write it with other chunks"
        chunk_bytes = math.prod(chunks) * self.header.dtype.itemsize
        limits.check_limit(where, "chunk bytes", chunk_bytes, limits.MAX_ROW_BYTES, remedy)
        count = self._chunks_in_row()
        limits.check_limit(where, "chunks in one row", count, limits.MAX_CHUNKS_IN_ROW, remedy)

    def _decode(self, run: range) -> None:
        """Decode a run and the rest of its chunks, or as much of them as memory allows."""
        step = self._array.chunks[0]
        row_bytes = math.prod(self.header.shape[1:]) * self.header.dtype.itemsize
        most = max(len(run), MAX_SLAB_BYTES // max(row_bytes, 1))
        first = run.start - run.start % step if step <= most else run.start
        stop = min(run.stop + -run.stop % step, first + most)
        # zarr-python holds a task in memory for each chunk of a read.
        stop = min(stop, first + step * (limits.MAX_CHUNKS_IN_ROW // self._chunks_in_row()))
        self._slab = np.empty(0)
        is_direct = self._has_plain_chunks and step <= most
        rows = self._inflate(first, stop) if is_direct else self._array[first:stop]
        self._first, self._slab = first, np.ascontiguousarray(rows)

    def _inflate(self, first: int, stop: int) -> NDArray[Any]:
        """Decode whole chunks in place. zarr-python takes every thread's through one event loop."""
        step, stop = self._array.chunks[0], min(stop, self._array.shape[0])
        starts = range(first, stop, step)
        slab = np.empty((len(starts), *self._array.chunks), self.header.dtype)
        for start, target in zip(starts, slab, strict=True):
            key = self._array.metadata.encode_chunk_key((start // step, *[0] * (slab.ndim - 2)))
            if (content := self._store.read(key, None)) is not None:
                self._compressor.decode(content, target)
            else:
                target[...] = self._array.fill_value
        return slab.reshape(-1, *self._array.shape[1:])[: stop - first]


class _Zarr:
    def __init__(self, files: Files, root: str) -> None:
        self._files, self._root = files, root
        self._arrays: dict[str, _Array | None] = {}
        self._headers: dict[str, dict[str, Header]] = {}

    def headers(self, group: str = "") -> Mapping[str, Header]:
        group = group.strip("/")
        if group not in self._headers:
            folder = join(self._root, group)
            paths = (path.rpartition("/") for path in self._files.glob(join(folder, "**/*zarr*")))
            keys = (at[len(folder) :].lstrip("/") for at, _, name in paths if name in _METADATA)
            arrays = {key: self._array(join(group, key)) for key in keys}
            self._headers[group] = {key: array.header for key, array in arrays.items() if array}
        return self._headers[group]

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        array = self._array(key)
        if array is None:
            look_up(self.headers(), key, self._files.describe(self._root))
        assert array is not None
        with explained(self._files, join(self._root, key)):
            yield from array.read(start, stop)

    def remarks(self, group: str = "") -> Iterator[tuple[str, str]]:
        for key in (join(group, name) for name in self.headers(group)):
            stored = self._files.glob(join(join(self._root, key), "**"))
            chunks = [path for path in stored if not path.endswith((*_METADATA, ".zattrs"))]
            if (array := self._array(key)) and (remark := array.remark(len(chunks))):
                yield key, remark
        for key in dict.fromkeys(["", group, *(join(group, name) for name in self.headers(group))]):
            yield from ((f"{key}@{name}", ATTRIBUTES) for name in self.attributes(key))

    def attributes(self, key: str = "") -> dict[str, Any]:
        for name in (".zattrs", "zarr.json"):
            if info := self._files.stat(path := join(join(self._root, key), name)):
                check_length(info.size_bytes, self._files.describe(path))
                document = json.loads(self._files.read(path))
                return dict(document if name == ".zattrs" else document.get("attributes") or {})
        return {}

    def _array(self, key: str) -> _Array | None:
        if key not in self._arrays:
            self._arrays[key] = self._open_array(join(self._root, key))
        return self._arrays[key]

    def _open_array(self, folder: str) -> _Array | None:
        for path in (join(folder, name) for name in _METADATA):
            if info := self._files.stat(path):
                check_length(info.size_bytes, self._files.describe(path))
                with explained(self._files, path):
                    text = self._files.read(path)
                    metadata = json.loads(text)
                    if metadata.get("node_type") == "group":
                        return None
                    return _Array(self._files, folder, text, metadata)
        return None


def _holds_zarr(files: Files, folder: str) -> bool:
    return any(files.stat(join(folder, name)) for name in (*_METADATA, ".zgroup"))


@contextmanager
def open(files: Files, path: str) -> Iterator[Container]:
    if files.stat(path) is None:
        yield _checked(files, normal_form(path) or "")
        return
    with open_archive(files, path) as members:
        # `zip -r` puts the folder itself into the archive.
        top = next(iter(members.names()), "").partition("/")[0]
        yield _checked(members, "" if _holds_zarr(members, "") else top)


def _checked(files: Files, root: str) -> Container:
    if not _holds_zarr(files, root):
        raise SourceError(
            f"{files.describe(root)}: no zarr.json, .zgroup or .zarray here; check the path, "
            "and that files whose names begin with a dot were copied too"
        )
    return _Zarr(files, root)
