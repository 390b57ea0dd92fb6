"""What reading manifests adds to their records: file names, merged repeats, and documents."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.recipe import Clips
from cliplake.catalog.sources.expressions import (
    SLICE_ROWS,
    cast,
    evaluate,
    may_repeat,
    require_unique,
    texts_of,
)
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records import Records, from_rows, read_json
from cliplake.catalog.sqltext import quote
from cliplake.errors import RecipeError, SourceError
from cliplake.messages import first_few

_HIDDEN = ("manifest_file", "manifest_files")


def with_file_names(records: Records) -> Records:
    """Adds `manifest_file`, and `manifest_files`: every manifest that lists the clip."""
    names = [f"source_{n}" if n in _HIDDEN else n for n in records.table.column_names]
    table = records.table.rename_columns(names)
    if not len(table):
        return records
    # The chunks of a long manifest are all views of one array.
    files, lists = [], []
    for path, count in records.counts:
        own = pa.repeat(path, min(count, SLICE_ROWS))
        listed = pa.ListArray.from_arrays(np.arange(len(own) + 1, dtype=np.int32), own)
        for first in range(0, count, SLICE_ROWS):
            files.append(own[: count - first])
            lists.append(listed[: count - first])
    for name, chunks in zip(_HIDDEN, (files, lists), strict=True):
        table = table.append_column(name, pa.chunked_array(chunks))
    return replace(records, table=table, hidden=_HIDDEN)


def merge_repeats(records: Records, clips: Clips) -> Records:
    """Each field takes the value that some manifest gives it. Cohorts add up."""
    table = records.table
    if len(records.counts) < 2 or not len(table):
        return records
    ids = evaluate("clips", table, {"id": cast(clips.sample_id)})[0]
    if not may_repeat(ids):
        return records
    encoded = pc.dictionary_encode(ids.combine_chunks())
    start = 0
    for _, count in records.counts:
        require_unique(ids.slice(start, count), records, "sample_id", first_row=start)
        start += count
    clip = encoded.indices.to_numpy()
    hashes = evaluate("clips", table, {n: f"hash({quote(n)})" for n in table.column_names})
    cohorts = (clips.cohorts or "cohorts").strip('"').lower()
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name.lower() in (cohorts, _HIDDEN[1]) and not pa.types.is_struct(column.type):
            columns[name] = _gathered(column, clip)
            continue
        filled = np.flatnonzero(column.is_valid())
        first = np.full(len(encoded.dictionary), -1)
        first[clip[filled[::-1]]] = filled[::-1]
        hashed = hashes[name].to_numpy()
        differing = filled[hashed[filled] != hashed[first[clip[filled]]]]
        if len(differing) and name != _HIDDEN[0]:
            row = int(differing[0])
            raise SourceError(
                f"{records.locate(row)}: duplicate sample_id {ids[row].as_py()!r}, with another "
                f"{name!r} than at {records.locate(int(first[clip[row]]))}; correct one, leave "
                "a stale manifest out of the recipe's `files`, or map sample_id to a unique value"
            )
        columns[name] = column.take(pa.array(first, mask=first < 0))
    rows = np.unique(clip, return_index=True)[1]
    return replace(
        records, table=pa.table(columns), locate=lambda row: records.locate(int(rows[row]))
    )


def _gathered(column: pa.ChunkedArray, clip: np.ndarray) -> pa.Array:
    names = pl.Series(column)
    if not names.dtype.is_nested():
        names = names.cast(pl.String).str.extract_all(r"[^,;|\s]([^,;|]*[^,;|\s])?")
    rows = pl.DataFrame({"clip": clip, "name": names}).explode("name")
    lists = rows.group_by("clip").agg(pl.col("name").drop_nulls().unique(maintain_order=True))
    every = pl.DataFrame({"clip": np.unique(clip)}).join(lists, "clip", "left").sort("clip")
    return every["name"].to_arrow().cast(pa.list_(pa.string()))


def with_documents(files: Files, found: Records, documents: Mapping[str, str]) -> Records:
    """A further field for each of the records' JSON files, such as a metadata.json."""
    for name, sql in documents.items():
        if name.lower() in map(str.lower, found.table.column_names):
            raise RecipeError(
                f"recipe [clips.documents]: the records have a field {name!r}; rename it"
            )
        paths = texts_of(found.table, f"clips.documents.{name}", sql)
        named = dict.fromkeys(filter(None, paths))
        held = {path: read_json(files, path) for path in named if files.stat(path)}
        absent = [path for path in named if path not in held]
        notes = [f"{name} is NULL where its file is absent: {first_few(absent)}."] if absent else []
        rows = [{name: held.get(path or "")} for path in paths]
        typed = from_rows(rows, [files.describe(path or "") for path in paths])
        table = found.table.append_column(name, typed.table[0])
        found = replace(found, table=table, notes=(*found.notes, *typed.notes, *notes))
    return found
