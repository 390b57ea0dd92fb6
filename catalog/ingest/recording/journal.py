"""Recorded clips that are not yet committed, as a file each.

A file holds blocks of rows, then an `Entry` that describes them, then that entry's size and
checksum. Once it is whole, it is renamed to end in the time and `.clip`.
"""

import math
import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lz4.block
import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from cliplake.catalog.recipe import Recipe
from cliplake.errors import CliplakeError
from cliplake.storage.processes import has_ended, this_process
from cliplake.storage.stores.range_cache import cache_folder
from cliplake.storage.stores.store import Store

JOURNAL_FOLDER = "journal"
BLOCK_BYTES = 4 << 20
_PENDING_BYTES, _SAMPLE_BYTES = 16 << 10, 32 << 10
_OPEN, _WHOLE, _REFUSED = ".open", ".clip", ".refused"
_TAIL = struct.Struct("<QQ")
# Whether a process of another machine is alive cannot be told, so its open clips get this long.
_ABANDONED_AFTER_S = 7 * 24 * 3600


class JournalError(CliplakeError):
    """A clip's file that is not as it was written."""


class Block(msgspec.Struct, array_like=True):
    offset: int
    size_bytes: int
    is_packed: bool  # with LZ4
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


class FinishedClip(NamedTuple):
    path: Path
    entry: Entry


def journal_folder(store: Store) -> Path:
    """Makes it, too."""
    if store.remote:
        folder = cache_folder() / "journals" / xxh3_64_hexdigest(store.location.encode())
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # the bucket may be private
    else:
        folder = store.local_root / JOURNAL_FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class OpenFile:
    """A clip's file while it grows. It holds no descriptor, as there may be thousands."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stem = f"{folder}/{this_process()}-{secrets.token_hex(8)}"
        self._written_bytes = 0
        self._pending = bytearray()  # so that a short clip takes one write

    def append(self, rows: NDArray[Any]) -> Block:
        content: bytes | memoryview = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
        if is_packed := _is_worth_packing(content):
            content = lz4.block.compress(content)
        offset, checksum = self._written_bytes + len(self._pending), xxh3_64_intdigest(content)
        if len(self._pending) + len(content) <= _PENDING_BYTES:
            self._pending += content
        else:
            self._write(content)
        return Block(offset, len(content), is_packed, len(rows), rows.dtype.str, checksum)

    def finish(self, entry: Entry) -> FinishedClip:
        content = msgspec.msgpack.encode(entry)
        self._write(content + _TAIL.pack(len(content), xxh3_64_intdigest(content)))
        path = Path(self._stem + _OPEN).rename(f"{self._stem}.{time.time_ns()}{_WHOLE}")
        return FinishedClip(path, entry)

    def discard(self) -> None:
        Path(self._stem + _OPEN).unlink(missing_ok=True)

    def _write(self, content: bytes | memoryview) -> None:
        # The file is not made anew, should someone have removed the earlier blocks.
        with open(self._stem + _OPEN, "r+b" if self._written_bytes else "wb") as file:  # noqa: PTH123
            file.seek(self._written_bytes)
            self._written_bytes += file.write(self._pending) + file.write(content)
        self._pending.clear()


def _is_worth_packing(content: bytes | memoryview) -> bool:
    """Packing a render takes less time than writing it would. A sample from its middle tells."""
    sample = content[len(content) // 2 :][:_SAMPLE_BYTES]
    return len(sample) == _SAMPLE_BYTES and len(lz4.block.compress(sample)) < _SAMPLE_BYTES / 3


def read_entry(path: Path) -> Entry:
    with path.open("rb") as file:
        if (end := file.seek(0, 2) - _TAIL.size) < 0:
            raise _damaged()
        file.seek(end)
        size_bytes, checksum = _TAIL.unpack(file.read())
        file.seek(max(0, end - size_bytes))
        content = file.read(min(size_bytes, end))
    if xxh3_64_intdigest(content) != checksum:
        raise _damaged()
    return msgspec.msgpack.decode(content, type=Entry)


def read_track(file: BinaryIO, track: Track) -> Iterator[NDArray[Any]]:
    row_shape = track.shape[1:]
    for block in track.blocks:
        file.seek(block.offset)
        content = file.read(block.size_bytes)
        if xxh3_64_intdigest(content) != block.checksum:
            raise _damaged()
        if block.is_packed:
            content = lz4.block.decompress(content)
        values = np.frombuffer(content, block.dtype).astype(track.dtype, copy=False)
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
