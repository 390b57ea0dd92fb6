"""Blocks of records, and the one table that they make together."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.sources.records.values import MAX_FIELDS, UnfitError, common_type, to_array
from cliplake.errors import SourceError

Row = dict[str, Any]
_FEWEST_ROWS_TO_COMPACT = 2000


@dataclass(frozen=True)
class Records:
    table: pa.Table
    locate: Callable[[int], str]  # "file:line" of a row
    hidden: tuple[str, ...] = ()  # columns that expressions may use, but `clips` does not keep
    notes: tuple[str, ...] = ()  # mismatches to report
    counts: tuple[tuple[str, int], ...] = ()  # each file read, and how many rows it gave


@dataclass(frozen=True)
class Block:
    """Consecutive records, typed without regard to those that follow."""

    columns: dict[str, pa.Array]
    size: int
    locate: Callable[[int], str]
    # The values as written, for fields whose types clash; None where the columns hold just those.
    rows: Callable[[], Sequence[Row]] | None = None
    notes: tuple[str, ...] = ()


def block_of_rows(
    rows: Sequence[Row],
    locate: Callable[[int], str],
    reread: Callable[[], Sequence[Row]] | None = None,
) -> Block:
    """Type Python records. With `reread`, the block does not keep them alive."""
    names = _field_names(rows, locate)
    for name in names:
        if not name.isascii():  # a name must be text too
            _typed([name if name in row else None for row in rows], name, [], locate)
    notes: list[str] = []
    columns = {name: _typed([row.get(name) for row in rows], name, notes, locate) for name in names}
    return Block(columns, len(rows), locate, reread or (lambda: rows), tuple(notes))


def block_of_table(table: pa.Table, locate: Callable[[int], str]) -> Block:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return Block(columns, len(table), locate)


def compacted(block: Block) -> Block:
    """With equal text columns held once, and repetitive ones as dictionaries."""
    if block.size < _FEWEST_ROWS_TO_COMPACT:
        return block
    columns = dict(block.columns)
    by_first: dict[str | None, pa.Array] = {}
    for name, column in block.columns.items():
        if pa.types.is_string(column.type):
            twin = by_first.setdefault(column[0].as_py(), column)
            if len(pc.unique(column[:256])) <= 64:
                columns[name] = pc.dictionary_encode(column)
            elif type(twin) is type(column) and twin.equals(column):
                columns[name] = twin
    return replace(block, columns=columns)


def join_blocks(blocks: Sequence[Block]) -> Records:
    """One table whose types suit every block, whatever their order."""
    starts = [0, *accumulate(block.size for block in blocks)]

    def locate(row: int) -> str:
        number = bisect_right(starts, row) - 1
        return locators[number](row - starts[number])

    locators = [block.locate for block in blocks]
    names = _field_names([block.columns for block in blocks], lambda at: locators[at](0))
    notes = [note for block in blocks for note in block.notes]
    columns = {name: _cast_together(blocks, name) for name in names}
    clashing: dict[str, list[Any]] = {name: [] for name in names if columns[name] is None}
    for block in blocks if clashing else ():
        rows = block.rows() if block.rows else pa.table(block.columns).to_pylist()
        for name, values in clashing.items():
            values.extend(row.get(name) for row in rows)
    for name, values in clashing.items():
        columns[name] = pa.chunked_array([_typed(values, name, notes, locate)])
    arrays = [_storable_column(column, name, notes) for name, column in columns.items()]
    table = pa.table(arrays, _distinct(names, "", notes))
    if len(table) != starts[-1]:
        raise SourceError(f"{locate(0)}: the records have no fields; give each an id and a path")
    return Records(table, locate, notes=tuple(dict.fromkeys(notes)))


def _field_names(rows: Sequence[Row], locate: Callable[[int], str]) -> list[str]:
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    if len(names) > MAX_FIELDS:
        row = next(at for at, row in enumerate(rows) if names[MAX_FIELDS] in row)
        raise SourceError(
            f"{locate(row)}: the records have more than {MAX_FIELDS:,} different fields; "
            "keep long runs of values in lists or in array files"
        )
    return names


def _typed(
    values: Sequence[Any], name: str, notes: list[str], locate: Callable[[int], str]
) -> pa.Array:
    try:
        return to_array(values, name, notes)
    except (UnfitError, UnicodeEncodeError, pa.ArrowException) as error:
        if len(values) > 1:  # halve the values until the one at fault is alone
            half = len(values) // 2
            _typed(values[:half], name, [], locate)
            _typed(values[half:], name, [], lambda row: locate(half + row))
        broken = isinstance(error, UnicodeEncodeError)
        what = "half of a \\u surrogate pair is not text; correct it" if broken else error
        raise SourceError(f"{locate(0)}: in field {name!r}, {what}") from error


def _cast_together(blocks: Sequence[Block], name: str) -> pa.ChunkedArray | None:
    kinds = dict.fromkeys(block.columns[name].type for block in blocks if name in block.columns)
    kind = reduce(lambda a, b: None if a is None else common_type(a, b), kinds)
    if kind is None:
        return None
    # The blocks that lack the field all take a view of one array.
    nulls = pa.nulls(max((one.size for one in blocks if name not in one.columns), default=0), kind)
    parts = [block.columns.get(name, nulls[: block.size]) for block in blocks]
    try:
        parts = [part if part.type == kind else part.cast(kind) for part in parts]
    except pa.ArrowException:
        return None
    chunks = [chunk for part in parts for chunk in getattr(part, "chunks", [part])]
    return pa.chunked_array(chunks, kind)


def _storable_column(column: pa.ChunkedArray, name: str, notes: list[str]) -> pa.ChunkedArray:
    empty = _storable(pa.array([], column.type), name, notes)
    if empty.type == column.type:
        return column
    return pa.chunked_array([_storable(chunk, name, []) for chunk in column.chunks], empty.type)


def _storable(array: pa.Array, name: str, notes: list[str]) -> pa.Array:
    """Without what SQL or Parquet cannot hold: no type, no fields, or names equal but for case."""
    if pa.types.is_null(array.type):
        return array.cast(pa.string())
    if pa.types.is_list(array.type):
        items = _storable(array.values, name, notes)
        offsets = pa.array(array.offsets.to_numpy())  # a mask needs offsets that are not a slice
        return pa.ListArray.from_arrays(offsets, items, mask=array.is_null())
    if not pa.types.is_struct(array.type):
        return array
    if not array.type.num_fields:
        return pa.array(["{}" if valid else None for valid in array.is_valid().to_pylist()], "str")
    keys = [field.name for field in array.type]
    children = [
        _storable(child, f"{name}.{key}", notes)
        for key, child in zip(keys, array.flatten(), strict=True)
    ]
    names = _distinct(keys, f"{name}.", notes)
    return pa.StructArray.from_arrays(children, names, mask=array.is_null())


def _distinct(names: Iterable[str], prefix: str, notes: list[str]) -> list[str]:
    names = list(names)
    written = {name.lower() for name in names}
    given: dict[str, str] = {}
    for name in names:
        usable = name.replace("\0", "")
        new, number = usable, 0
        while not new or new.lower() in given or (new != name and new.lower() in written):
            number += 1
            new = f"{usable or 'column'}_{number}"
        if new != name:
            why = "SQL ignores letter case" if usable == name != "" else "SQL cannot name it"
            notes.append(f"field {prefix + name!r} is called {prefix + new!r}, as {why}")
        given[new.lower()] = new
    return list(given.values())
