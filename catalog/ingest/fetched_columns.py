"""Columns of `clips` whose values lie among a clip's arrays, and so come with its fetch."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from cliplake.catalog.sources.arrays import DOCUMENT_DTYPE
from cliplake.catalog.sources.records import from_rows
from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import (
    append_edits,
    column_names,
    column_type,
    stored_columns,
    stored_schema,
)
from cliplake.catalog.tables.edits import following_edits
from cliplake.catalog.tables.locate import locate_in_clips
from cliplake.catalog.tables.schemas import EDITS, IS_CLIP, RESERVED_COLUMNS, Keys
from cliplake.catalog.tables.stream_index import StreamIndex


def with_fetched_columns(catalog: Catalog, placed: pl.DataFrame) -> Catalog:
    """Set them for the clips whose streams with `table = "clips"` are among those just placed."""
    for field, values in _fields(catalog, placed).items():
        catalog = _with_field(catalog, field, values)
    return catalog


def _fields(catalog: Catalog, placed: pl.DataFrame) -> dict[str, dict[int, Any]]:
    """The value of each field, by key."""
    records = {n: r for n, r in catalog.snapshot.streams.items() if r.table == "clips"}
    origins = [origin for record in records.values() for origin in record.origins]
    keys = placed.filter(IS_CLIP, pl.col("origin").is_in(origins))["key"].unique().sort()
    if keys.is_empty():
        return {}
    fields: dict[str, dict[int, Any]] = defaultdict(dict)
    for stream, index in locate_in_clips(catalog, records, keys).items():
        for key, array in _arrays(index, keys.to_numpy()):
            is_document = array.dtype == DOCUMENT_DTYPE
            value = json.loads(array.tobytes()) if is_document else array.tolist()
            label = records[stream].source_key or stream
            own = value if isinstance(value, dict) else {label: value}
            for field, one in own.items():
                fields[field][key] = one
    return fields


def _arrays(index: StreamIndex, keys: Keys) -> Iterator[tuple[int, Any]]:
    for number, form in enumerate(index.forms):
        own = keys[index.form[keys] == number]
        if len(own) and 0 not in form.shape:
            rows = index.start[own, None] + np.arange((*form.shape, 1)[0])
            arrays = index.reader.read(index.array[own], rows).reshape(len(own), *form.shape)
            yield from ((key, arrays[at, ...]) for at, key in enumerate(own.tolist()))


def _with_field(catalog: Catalog, field: str, values: dict[int, Any]) -> Catalog:
    snapshot, names = catalog.snapshot, column_names(catalog)
    known = snapshot.fetched_columns
    name = known.get(field, free_name(field or "value", [*names, *RESERVED_COLUMNS, "source_name"]))
    column, table = _typed(name, values), EDITS + name
    if field not in known:
        if _repeats_records(catalog, field, _keys(values), column):
            return catalog
        catalog = catalog.changed(
            added_columns=(*snapshot.added_columns, name), fetched_columns=known | {field: name}
        )
    elif name not in names:  # it has been dropped
        return catalog
    elif catalog.files(table) and column.dtype != catalog.schema(table)["value"]:
        # The type must hold every clip's value, whatever the order of the fetches.
        values = dict(catalog.scan(table).collect().iter_rows()) | values
        catalog, column = catalog.with_files(table, []), _typed(name, values)
    catalog = append_edits(catalog, table, _keys(values), column)
    column_type(catalog, name)  # refuses values that the updates of them cannot lie over
    return following_edits(catalog, _keys(values), [name])


def _repeats_records(catalog: Catalog, field: str, keys: Keys, values: pl.Series) -> bool:
    """Whether the source has listed these very values already, as it often has an id."""
    if field not in stored_schema(catalog):
        return False
    return stored_columns(catalog, [field], keys).to_series().to_list() == values.to_list()


def _keys(values: dict[int, Any]) -> Keys:
    return np.array(sorted(values))


def _typed(name: str, values: dict[int, Any]) -> pl.Series:
    if all(value is None for value in values.values()):
        return pl.Series(name, [None] * len(values))
    rows = [{"value": values[key]} for key in sorted(values)]
    return pl.Series(name, from_rows(rows, [f"the field {name}"] * len(rows)).table[0])
