"""Keeping the records of very large manifests in a temporary file, mapped into memory."""

import mmap
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import BinaryIO
from weakref import WeakSet

import pyarrow as pa

from cliplake.catalog.sources.records.cells import Sheet
from cliplake.catalog.sources.records.table import Block

Part = tuple[str, Block | Sheet]  # of the file at a path
_MOST_HELD_BYTES = 64 << 20
_maps: "WeakSet[mmap.mmap]" = WeakSet()


def spilled(parts: Iterable[Part]) -> list[Part]:
    """The same parts. Past the first few, blocks take no memory of their own."""
    kept: list[Part] = []
    written: list[tuple[int, Block, int, dict[str, str]]] = []
    held_bytes, file = 0, None
    with ExitStack() as stack:
        for path, part in parts:
            if isinstance(part, Block):
                held_bytes += sum(c.get_total_buffer_size() for c in part.columns.values())
                if held_bytes > _MOST_HELD_BYTES:
                    file = file or stack.enter_context(tempfile.TemporaryFile())
                    offset, stored_as = file.tell(), _write(part, file)
                    part = replace(part, columns={})
                    written.append((len(kept), part, offset, stored_as))
            kept.append((path, part))
        if file is None:
            return kept
        file.flush()
        _maps.add(mapped := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    for at, block, offset, stored_as in written:
        table = pa.ipc.open_stream(pa.py_buffer(mapped).slice(offset)).read_all()
        columns = {name: table[stored] for name, stored in stored_as.items()}
        kept[at] = kept[at][0], replace(block, columns=columns)
    release_pages()
    return kept


def release_pages() -> None:
    """Job schedulers count mapped pages as memory in use. Those released are read again on use."""
    for mapped in list(_maps):
        mapped.madvise(mmap.MADV_DONTNEED)


def _write(block: Block, file: BinaryIO) -> dict[str, str]:
    """Gives the name under which each column is stored, since several may be one array."""
    first: dict[int, str] = {}
    stored_as = {name: first.setdefault(id(array), name) for name, array in block.columns.items()}
    table = pa.table({name: block.columns[name] for name in first.values()})
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    return stored_as
