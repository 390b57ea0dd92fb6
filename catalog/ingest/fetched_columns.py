"""Columns of `clips` whose values lie among a clip's arrays, and so come with its fetch."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from cliplake.catalog.sources.arrays import DOCUMENT_DTYPE
from cliplake.catalog.sources.records import from_rows
from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import clip_columns, column_names
from cliplake.catalog.tables.edits import with_values
from cliplake.catalog.tables.locate import locate_in_clips
from cliplake.catalog.tables.schemas import EDITS, IS_CLIP, RESERVED_COLUMNS, Keys, has_key
from cliplake.catalog.tables.stream_index import StreamIndex
from cliplake.errors import DamageError
from cliplake.messages import first_few

log = logging.getLogger("cliplake")


def with_fetched_columns(catalog: Catalog, placed: pl.DataFrame) -> Catalog:
    """Set them for the clips whose streams with `table = "clips"` are among those just placed."""
    for field, values in _fields(catalog, placed).items():
        catalog = _with_field(catalog, field, values)
    return catalog


def warn_of_updates(catalog: Catalog, keys: Keys) -> None:
    """These clips are to be fetched anew, which sets their fetched columns again."""
    names = column_names(catalog)
    columns = {f: name for f, name in catalog.snapshot.fetched_columns.items() if name in names}
    if not columns or not len(keys):
        return
    try:
        fields = _fields(catalog, catalog.scan("placements").filter(has_key(keys)).collect())
    except DamageError:  # which must not stop the sync that replaces these arrays
        return
    for field, name in columns.items():
        given, rows = fields.get(field, {}), clip_columns(catalog, ["sample_id", name], keys)
        if not given:
            continue
        own = np.isin(keys, list(given))
        pairs = zip(rows.filter(own).rows(), _typed(name, given).to_list(), strict=True)
        # NaN differs from itself, but its text does not.
        if updated := [clip for (clip, now), was in pairs if now != was and repr(now) != repr(was)]:
            log.warning(
                "the column %r comes with a fetch, so %s will get the source's value again; "
                "repeat the update() of it",
                name,
                first_few(updated),
            )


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
    names, known = column_names(catalog), catalog.snapshot.fetched_columns
    taken = [*names, *RESERVED_COLUMNS, "source_name"]
    name = known.get(field) or free_name(field or "value", taken)
    if field in known and name not in names:  # it has been dropped
        return catalog
    column, keys = _typed(name, values), np.array(sorted(values))
    is_taken = field in names and field not in known
    if is_taken and clip_columns(catalog, [field], keys).to_series().to_list() == column.to_list():
        return catalog  # it only repeats the records, as an id does
    if name in names and column.dtype != clip_columns(catalog, [name], np.arange(1)).dtypes[0]:
        # The type must hold every clip's value, whatever the order of the fetches.
        old = clip_columns(catalog, [name]).with_row_index("__key").drop_nulls()
        values = dict(old.iter_rows()) | values
        catalog, column = catalog.with_files(EDITS + name, []), _typed(name, values)
    catalog = catalog.changed(fetched_columns=known | {field: name})
    return with_values(catalog, np.array(sorted(values)), column.to_frame())


def _typed(name: str, values: dict[int, Any]) -> pl.Series:
    if all(value is None for value in values.values()):
        return pl.Series(name, [None] * len(values))
    rows = [{"value": values[key]} for key in sorted(values)]
    return pl.Series(name, from_rows(rows, [f"the field {name}"] * len(rows)).table[0])
