"""Keeping very large tables in a temporary file, mapped into memory."""

import mmap
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

import psutil
import pyarrow as pa

from cliplake.catalog.sources.files.diagnosis import needing_room
from cliplake.catalog.tasks import ahead

Columns = dict[str, pa.Array]
_MOST_HELD_BYTES = 64 << 20
_MOST_RESIDENT_BYTES = 64 << 20
_WATCH_INTERVAL_S = 0.01


def spilled(parts: Iterable[Columns], where: str) -> list[Columns]:
    """The same parts. If they are large in all, they take no memory of their own."""
    parts, held, held_bytes = iter(parts), list[Columns](), 0
    for part in parts:
        held.append(part)
        held_bytes += sum(column.get_total_buffer_size() for column in part.values())
        if held_bytes > _MOST_HELD_BYTES:
            with needing_room(where):
                return _mapped(chain(held, ahead(parts)))
    return held


def _mapped(parts: Iterator[Columns]) -> list[Columns]:
    with tempfile.TemporaryFile() as file:
        written = [(file.tell(), _write(part, file)) for part in parts]
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    threading.Thread(target=_release_pages, args=[weakref.ref(mapped)], daemon=True).start()
    found = []
    for offset, stored_as in written:
        table = pa.ipc.open_stream(pa.py_buffer(mapped).slice(offset)).read_all()
        found.append({name: table[stored] for name, stored in stored_as.items()})
    return found


def _write(columns: Columns, file: BinaryIO) -> dict[str, str]:
    """Gives the name under which each column is stored, since several may be one array."""
    first: dict[int, str] = {}
    stored_as = {name: first.setdefault(id(array), name) for name, array in columns.items()}
    table = pa.table({name: columns[name] for name in first.values()})
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    return stored_as


def _release_pages(reference: "weakref.ref[mmap.mmap]") -> None:
    """Job schedulers count mapped pages as memory in use, and one scan touches a whole column.

    So whenever the process has grown, the pages go back to the system, to be mapped again on use.
    """
    process = psutil.Process()
    least_bytes = process.memory_info().rss
    while (mapped := reference()) is not None:
        resident_bytes = process.memory_info().rss
        if resident_bytes > least_bytes + _MOST_RESIDENT_BYTES:
            mapped.madvise(mmap.MADV_DONTNEED)
            least_bytes = process.memory_info().rss
        else:
            least_bytes = min(least_bytes, resident_bytes)
        del mapped  # the thread ends with the last table that uses the file
        time.sleep(_WATCH_INTERVAL_S)
