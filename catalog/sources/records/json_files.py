"""JSON documents and JSON Lines."""

import io
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records.table import Block, Row, block_of_rows, block_of_table
from cliplake.catalog.sources.records.text import (
    MAX_DOCUMENT_BYTES,
    MAX_LINE_BYTES,
    not_text,
    open_bytes,
    open_text,
    too_long,
)
from cliplake.catalog.sources.records.values import EXACT_FLOAT, TOO_DEEP, common_type, leaves
from cliplake.errors import SourceError

_FIRST_PIECE_BYTES = 2**17
_PIECE_BYTES = 2**22
_THREAD_BYTES = 2**19
_COUNTED_BYTES = 2**17


class SeveralDocumentsError(SourceError):
    """More JSON follows the first document."""


def read_json(files: Files, path: str) -> Any:
    where = files.describe(path)
    info = files.stat(path)
    if info is None or info.size_bytes <= MAX_DOCUMENT_BYTES:
        with open_text(files, path) as file:
            text = file.read(MAX_DOCUMENT_BYTES)
            if not file.read(1):
                return _parse(text, where)
    raise SourceError(
        f"{where}: a JSON document over {MAX_DOCUMENT_BYTES >> 20} MiB; save it as JSON Lines"
    )


def document_block(document: Any, key: str | None, where: str, max_rows: int | None) -> Block:
    """The records of a document: its list, the list under `key`, or the object itself.

    An object of records, under `key` or with the key "" at the top, gives each its key as `key`.
    A key such as "train|test" joins those lists, and gives each record the name of its own.
    """
    if isinstance(document, list):  # one of several manifests may be a bare list
        key = None
    if key and "|" in key and key not in _keys(document):
        names = [name for name in key.split("|") if name in _keys(document)]
        column = "split" if "train" in key.lower() else "list"
        if names and all(isinstance(document[name], list) for name in names):
            document = [{column: n} | _as_record(value) for n in names for value in document[n]]
            key = None
    for part in [] if not key else [key] if key in _keys(document) else key.split("."):
        found = [name for name in _keys(document) if name.lower() == part.lower()]
        if not found:
            raise SourceError(
                f"{where}: no key {part!r} (it has {', '.join(_keys(document)[:8]) or 'none'}); "
                "set `records` in the recipe to the key of the list of records"
            )
        document = document[part if part in found else found[0]]
    if isinstance(document, dict) and key is None:
        return block_of_rows([document], lambda _: where)
    if isinstance(document, dict):  # records by their ids or paths
        rows = [
            {"key": name} | _as_record(value) for name, value in islice(document.items(), max_rows)
        ]
    elif isinstance(document, list):
        rows = [_as_record(value) for value in document[:max_rows]]
    else:
        raise SourceError(f"{where}: holds no records; write a list of objects")
    return block_of_rows(rows, lambda row: f"{where}, record {row + 1}")


class LineReader:
    """Reads JSON Lines files, piece by piece.

    Python decides every type. Arrow's faster parser reads the pieces that fit the types seen so
    far, and never infers one: it would turn ids into dates and round large integers.
    """

    def __init__(self, files: Files) -> None:
        self._files = files
        self._types: dict[str, pa.DataType] = {}

    def blocks(self, path: str) -> Iterator[Block]:
        where, line = self._files.describe(path), 1
        with _open_utf8(self._files, path) as file:
            size_bytes = _FIRST_PIECE_BYTES
            # One buffer serves every piece, as fresh memory costs more than the read itself.
            buffer = memoryview(pa.allocate_buffer(_PIECE_BYTES + MAX_LINE_BYTES + 1)).cast("B")
            while end := cast(io.BufferedReader, file).readinto(buffer[:size_bytes]):
                rest = file.readline(MAX_LINE_BYTES + 1)
                piece = buffer[: end + len(rest)]
                piece[end:] = rest
                line_count = _count_lines(piece)
                if len(piece) > MAX_LINE_BYTES and _last_line_bytes(piece) > MAX_LINE_BYTES + 1:
                    raise too_long(f"{where}:{line + line_count - 1}")
                offset = file.tell() - len(piece)
                reread = partial(_reread, self._files, path, offset, len(piece))
                table = self._parse_as_before(piece)
                if table is not None and len(table) == line_count:
                    locate = at_lines(where, range(line, line + line_count))
                    yield replace(block_of_table(table, locate), rows=reread)
                    size_bytes = min(2 * size_bytes, _PIECE_BYTES)
                else:
                    lines, rows = _parse_lines(bytes(piece), where, line)
                    block = block_of_rows(rows, at_lines(where, lines), reread)
                    self._learn(block)
                    yield block
                    size_bytes = _FIRST_PIECE_BYTES
                line += line_count

    def _learn(self, block: Block) -> None:
        for name, column in block.columns.items():
            kind = common_type(self._types.get(name, pa.null()), column.type)
            self._types[name] = pa.string() if kind is None else kind

    def _parse_as_before(self, piece: memoryview) -> pa.Table | None:
        schema = pa.schema(self._types)
        # Arrow would take quoted digits for a decimal, and needs a record to start the piece.
        if not self._types or "decimal128" in str(pa.struct(schema)) or piece[0] != ord("{"):
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(piece),
                pyarrow.json.ReadOptions(block_size=_THREAD_BYTES),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
            ).combine_chunks()
            table.validate()
        except pa.ArrowException:
            return None
        arrays = [chunk for column in table.columns for chunk in column.chunks]
        floats = [leaf for array in arrays for leaf in leaves(array) if leaf.type == pa.float64()]
        if any((pc.max(pc.abs(leaf)).as_py() or 0) >= EXACT_FLOAT for leaf in floats):
            return None
        return table


def _count_lines(piece: memoryview) -> int:
    """Several times as fast as `bytes.count`. Small steps stay in the CPU's cache."""
    data = np.frombuffer(piece, np.uint8)[:-1]
    steps = (data[at : at + _COUNTED_BYTES] for at in range(0, len(data), _COUNTED_BYTES))
    return 1 + sum(int(np.count_nonzero(step == ord("\n"))) for step in steps)


def _last_line_bytes(piece: memoryview) -> int:
    return len(piece) - 1 - bytes(piece).rfind(b"\n", 0, -1)


def at_lines(where: str, lines: Sequence[int]) -> Callable[[int], str]:
    return lambda row: f"{where}:{lines[row]}"


@contextmanager
def _open_utf8(files: Files, path: str) -> Iterator[BinaryIO]:
    """Arrow parses UTF-8 bytes, so the usual file is never decoded."""
    with open_bytes(files, path) as file:
        head = file.read(_FIRST_PIECE_BYTES)
        is_utf8 = json.detect_encoding(head).startswith("utf-8")
        if is_utf8 and (b"\n" in head or b"\r" not in head):
            file.seek(0)
            yield file
            return
    with open_text(files, path) as text:
        text.reconfigure(newline=None)
        yield io.BytesIO(text.read().encode())


def _reread(files: Files, path: str, offset: int, size_bytes: int) -> list[Row]:
    with _open_utf8(files, path) as file:
        file.seek(offset)
        return _parse_lines(file.read(size_bytes), files.describe(path), 1)[1]


def _parse_lines(piece: bytes, where: str, first_line: int) -> tuple[list[int], list[Row]]:
    lines, rows = [], []
    for line, data in enumerate(piece.split(b"\n"), first_line):
        try:
            text = data.decode("utf-8-sig").strip()
        except UnicodeDecodeError as error:
            raise not_text(f"{where}:{line}") from error
        if not text:
            continue
        row = _parse(text, where, line)
        if not isinstance(row, dict):
            raise SourceError(f"{where}:{line}: not a JSON object; write one {{...}} record a line")
        lines.append(line)
        rows.append(row)
    return lines, rows


def _object(pairs: list[tuple[str, Any]]) -> Row:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in one object")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _parse(text: str, where: str, line: int | None = None) -> Any:
    place = where if line is None else f"{where}:{line}"
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        kind = SeveralDocumentsError if error.msg == "Extra data" else SourceError
        remedy = "correct it" if line is None else "write one whole record a line"
        raise kind(
            f"{where}:{line or error.lineno}: malformed JSON at column {error.colno} "
            f"({error.msg}); {remedy}, or copy the file again if it is cut off"
        ) from error
    except RecursionError:
        raise SourceError(f"{place}: {TOO_DEEP}") from None
    except ValueError as error:
        raise SourceError(f"{place}: {str(error).partition(';')[0]}; correct it") from error


def _keys(document: Any) -> list[str]:
    return list(document) if isinstance(document, dict) else []


def _as_record(value: Any) -> Row:
    return value if isinstance(value, dict) else {"value": value}
