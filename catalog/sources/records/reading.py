"""Records from files of any of the manifest formats."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records.cells import Sheet, type_sheets
from cliplake.catalog.sources.records.csv_files import read_sheet
from cliplake.catalog.sources.records.json_files import (
    LineReader,
    SeveralDocumentsError,
    document_block,
    read_json,
)
from cliplake.catalog.sources.records.spill import Columns, spilled
from cliplake.catalog.sources.records.table import (
    Block,
    Records,
    block_of_rows,
    block_of_table,
    compacted,
    join_blocks,
)
from cliplake.catalog.sources.records.text import open_bytes
from cliplake.errors import SourceError

FORMATS = {
    ".jsonl": "lines",
    ".ndjson": "lines",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}
_PEEK_ROWS = 500
_PARQUET_ROWS = 65_536

Part = tuple[str, Block | Sheet]  # of the file at a path


def read_records(
    files: Files,
    patterns: Sequence[str],
    *,
    records: str | None = None,
    labels: Collection[str] = (),
    compact: bool = False,
    keep: bool = False,
) -> Records:
    """The records of every file that the glob patterns match, as one table.

    `records` is the key of the list in a JSON document. `labels` names CSV columns that hold ids,
    where 1.10 is not 1.1. With `compact`, repetitive text columns may be dictionaries. With
    `keep`, the next call for the same files parses nothing.
    """
    matched = {pattern: files.glob(pattern) for pattern in patterns}
    if idle := [files.describe(pattern) for pattern, found in matched.items() if not found]:
        raise SourceError(f"{idle[0]}: no such file; check the name, or `files` in the recipe")
    paths = dict.fromkeys(chain.from_iterable(matched.values()))
    key = ("records", records, *paths)
    parts = files.kept.pop(key, None) or _all_parts(files, paths, records, compact=compact)
    if keep:
        files.kept[key] = parts
    return _joined(parts, labels)


def peek_records(files: Files, path: str, *, records: str | None = None) -> Records:
    """The first records of one file: some hundreds of them."""
    for part in _parts(files, path, records, LineReader(files), _PEEK_ROWS):
        return _joined([(path, part)], ())
    return _joined([], ())


def peek_document(files: Files, path: str) -> Any:
    """A JSON document, or None for JSON Lines. The next read of its records parses nothing."""
    try:
        document = read_json(files, path)
    except SeveralDocumentsError:
        return None
    files.kept["document", path] = document
    return document


def from_rows(rows: Sequence[dict[str, Any]], origins: Sequence[str]) -> Records:
    """Python records as a table; `origins[i]` names the file of row i."""
    return join_blocks([block_of_rows(rows, origins.__getitem__)])


def format_by_name(path: str) -> str | None:
    name = path.lower().removesuffix(".gz")
    return FORMATS.get(name[name.rfind(".") :])


def _all_parts(
    files: Files, paths: Iterable[str], records: str | None, *, compact: bool
) -> list[Part]:
    lines, parts = LineReader(files), list[Part]()

    def take_columns() -> Iterator[Columns]:
        for path in paths:
            for part in _parts(files, path, records, lines):
                if isinstance(part, Block):
                    parts.append((path, replace(part, columns={})))
                    yield (compacted(part) if compact else part).columns
                else:
                    parts.append((path, part))

    columns = iter(spilled(take_columns(), files.location))
    return [
        (path, replace(part, columns=next(columns)) if isinstance(part, Block) else part)
        for path, part in parts
    ]


def _joined(parts: list[Part], labels: Collection[str]) -> Records:
    sheets = [part for _, part in parts if isinstance(part, Sheet)]
    typed = iter(type_sheets(sheets, labels) if sheets else ())
    blocks = [next(typed) if isinstance(part, Sheet) else part for _, part in parts]
    counts = Counter[str]()
    for (path, _), block in zip(parts, blocks, strict=True):
        counts[path] += block.size
    return replace(join_blocks(blocks), counts=tuple(counts.items()))


def _parts(
    files: Files, path: str, records: str | None, lines: LineReader, max_rows: int | None = None
) -> Iterator[Block | Sheet]:
    kind = _format(files, path)
    if kind == "csv":
        yield read_sheet(files, path, max_rows=max_rows)
    elif kind == "parquet":
        yield from _parquet_blocks(files, path, max_rows or _PARQUET_ROWS)
    elif kind == "lines":
        yield from lines.blocks(path)
    else:
        key = ("document", path)
        try:
            document = files.kept[key] if key in files.kept else read_json(files, path)
            if max_rows is None:
                files.kept.pop(key, None)
            yield document_block(document, records, files.describe(path), max_rows)
        except SeveralDocumentsError:
            yield from lines.blocks(path)


def _format(files: Files, path: str) -> str:
    """By name, except where the content plainly says otherwise."""
    with open_bytes(files, path) as file:
        head = file.read(256)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise SourceError(
            f"{files.describe(path)}: a workbook or ZIP file, not a manifest; save it as CSV"
        )
    named = format_by_name(path)
    first = head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
    if head.startswith(b"PAR1"):
        return "parquet"
    if first == b"[" and named != "csv":
        return "json"
    return named or ("lines" if first in (b"{", b"") else "csv")


def _parquet_blocks(files: Files, path: str, block_rows: int) -> Iterator[Block]:
    where, first = files.describe(path), 0

    def locate(first: int, row: int) -> str:
        return f"{where}, row {first + row + 1}"

    try:
        with pq.ParquetFile(files.local_path(path)) as file:
            plain = pa.schema([(field.name, _plain(field.type)) for field in file.schema_arrow])
            for batch in file.iter_batches(block_rows) if file.metadata.num_rows else [file.read()]:
                yield block_of_table(pa.table(batch).cast(plain), partial(locate, first))
                first += len(batch)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise SourceError(
            f"{where}: not readable as Parquet ({error}); copy it again if it is cut off"
        ) from error


def _plain(kind: pa.DataType) -> pa.DataType:
    """One spelling of the types that Parquet writers spell in several ways."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.list_(_plain(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_duration(kind):  # DuckDB's intervals round it, and Arrow cannot write them
        return pa.int64()
    return pa.float32() if pa.types.is_float16(kind) else kind
