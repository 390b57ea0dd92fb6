"""Recorded clips that are not yet committed, as a file each.

A file holds blocks of raw rows, then an `Entry` that describes them, then that entry's size and
checksum. Once it is whole, it is renamed to end in the time and `.clip`.
"""

import math
import secrets
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from cliplake.catalog.recipe import Recipe
from cliplake.errors import CliplakeError
from cliplake.storage.processes import has_ended, this_process
from cliplake.storage.stores.range_cache import cache_folder
from cliplake.storage.stores.store import Store

JOURNAL_FOLDER = "journal"
BLOCK_BYTES = 4 << 20
_OPEN, _WHOLE, _REFUSED = ".open", ".clip", ".refused"
_TAIL = struct.Struct("<QQ")
# Whether a process of another machine is alive cannot be told, so its open clips get this long.
_ABANDONED_AFTER_S = 7 * 24 * 3600


class JournalError(CliplakeError):
    """A clip's file that is not as it was written."""


class Block(msgspec.Struct, array_like=True):
    offset: int
    rows: int
    dtype: str  # narrower than the stream's where later text was longer
    checksum: int


class Track(msgspec.Struct):
    """One stream of a clip."""

    dtype: str
    shape: tuple[int, ...]
    is_stepped: bool
    blocks: list[Block]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Entry(msgspec.Struct):
    sample_id: str
    columns: dict[str, Any]
    tracks: dict[str, Track]
    recipe: Recipe  # what its writer was told
    known_keys: int  # how many keys the lake had when the id was found to be free

    @property
    def size_bytes(self) -> int:
        return sum(track.size_bytes for track in self.tracks.values())


def journal_folder(store: Store) -> Path:
    if store.remote:
        return cache_folder() / "journals" / xxhash.xxh3_64_hexdigest(store.location.encode())
    return store.local_root / JOURNAL_FOLDER


class OpenFile:
    """A clip's file while it grows. It holds no descriptor, as there may be thousands."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{this_process()}-{secrets.token_hex(8)}{_OPEN}"
        self.size_bytes = 0

    @contextmanager
    def appending(self) -> Iterator[Callable[[NDArray[Any]], Block]]:
        def append(rows: NDArray[Any]) -> Block:
            content = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
            offset = self.size_bytes
            self.size_bytes += file.write(content)
            return Block(offset, len(rows), rows.dtype.str, xxhash.xxh3_64_intdigest(content))

        with self._opened() as file:
            yield append

    def finish(self, entry: Entry) -> Path:
        content = msgspec.msgpack.encode(entry)
        with self._opened() as file:
            file.write(content + _TAIL.pack(len(content), xxhash.xxh3_64_intdigest(content)))
        return self.path.rename(self.path.with_suffix(f".{time.time_ns()}{_WHOLE}"))

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def _opened(self) -> BinaryIO:
        """Never made anew, should someone have removed the earlier blocks."""
        file = self.path.open("r+b" if self.size_bytes else "wb")
        file.seek(self.size_bytes)
        return file


def read_entry(path: Path) -> Entry:
    with path.open("rb") as file:
        if (end := file.seek(0, 2) - _TAIL.size) < 0:
            raise _damaged()
        file.seek(end)
        size_bytes, checksum = _TAIL.unpack(file.read())
        file.seek(max(0, end - size_bytes))
        content = file.read(min(size_bytes, end))
    if xxhash.xxh3_64_intdigest(content) != checksum:
        raise _damaged()
    return msgspec.msgpack.decode(content, type=Entry)


def read_track(file: BinaryIO, track: Track) -> Iterator[NDArray[Any]]:
    row_shape = track.shape[1:]
    for block in track.blocks:
        dtype = np.dtype(block.dtype)
        file.seek(block.offset)
        content = file.read(block.rows * math.prod(row_shape) * dtype.itemsize)
        if xxhash.xxh3_64_intdigest(content) != block.checksum:
            raise _damaged()
        values = np.frombuffer(content, dtype).astype(track.dtype, copy=False)
        yield values.reshape((block.rows, *row_shape) if track.shape else ())


def left_behind(folder: Path) -> list[Path]:
    """The whole clips of writers that may have ended, oldest first. Their open ones are removed.

    A clip may be committed by several writers at once, so taking a live writer's does no harm.
    """
    machine = this_process().partition("-")[0]
    found = []
    for path in folder.iterdir():
        is_neighbour = path.name.startswith(machine) and not has_ended(path.name)
        if is_neighbour and not path.name.startswith(f"{this_process()}-"):
            continue
        if path.suffix == _WHOLE:
            found.append(path)
        elif path.suffix == _OPEN:
            with suppress(FileNotFoundError):
                if has_ended(path.name) or time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                    path.unlink()
    return sorted(found, key=lambda path: path.suffixes)


def set_aside(path: Path) -> Path:
    """Keep a clip that cannot be committed, where no later writer tries it again."""
    return path.rename(path.with_suffix(_REFUSED))


def _damaged() -> JournalError:
    return JournalError("its file is damaged, probably by a crash of the machine")
