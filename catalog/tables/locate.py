"""From the `placements` and `arrays` tables to the NumPy arrays that reads use."""

from collections.abc import Collection, Sequence

import msgspec
import numpy as np
import polars as pl

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.schemas import has_key
from cliplake.catalog.tables.stream_index import Form, StreamIndex
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.storage.any_array import open_reader
from cliplake.storage.layout import StoredArray
from cliplake.storage.rows import RowType

LOCATION_COLUMNS = ("array", "start", "stop", "length")


def stored_arrays(catalog: Catalog, paths: pl.Series | None = None) -> list[StoredArray]:
    if not catalog.files("arrays"):
        return []
    wanted = True if paths is None else pl.col("path").is_in(paths.implode())
    rows = catalog.scan("arrays").filter(wanted).collect().to_dicts()
    # A column that only some of the table's files have is null in the others.
    stated = [{name: value for name, value in row.items() if value is not None} for row in rows]
    return msgspec.convert(stated, list[StoredArray])


def locate(catalog: Catalog, streams: Sequence[str]) -> StreamIndex:
    """The index of a stream by clip key, or by bank key; later streams fill in for earlier ones."""
    placements = catalog.scan("placements").select("key", "stream", *LOCATION_COLUMNS)
    # Rows scattered last win.
    rows = pl.concat([placements.filter(stream=name) for name in reversed(streams)]).collect()
    owners = "banks" if streams[0].startswith(FUTURES_PREFIX) else "clips"
    name = next((name for name in streams if name in catalog.snapshot.streams), streams[0])
    return build_index(catalog, name, rows, catalog.row_count(owners))


def locate_in_clips(
    catalog: Catalog, streams: Collection[str], keys: pl.Series
) -> dict[str, StreamIndex]:
    """An index of each stream in these clips alone, which costs little in a large lake."""
    if not streams:
        return {}
    is_wanted = pl.col("stream").is_in(list(streams)) & has_key(keys)
    rows = catalog.scan("placements").filter(is_wanted)
    placements = rows.select("key", "stream", *LOCATION_COLUMNS).collect()
    arrays = {array.path: array for array in stored_arrays(catalog, placements["array"].unique())}
    by_stream, size = placements.partition_by("stream", as_dict=True), catalog.row_count("clips")
    indexes = {}
    for name in streams:
        own = by_stream.get((name,), placements.clear())
        its_arrays = [arrays[path] for path in own["array"].unique(maintain_order=True)]
        indexes[name] = build_index(catalog, name, own, size, its_arrays)
    return indexes


def build_index(
    catalog: Catalog,
    name: str,
    placements: pl.DataFrame,
    size: int,
    arrays: Sequence[StoredArray] | None = None,
) -> StreamIndex:
    """An index of `size` slots, from placements whose `key` is their slot."""
    if arrays is None:
        arrays = stored_arrays(catalog, placements["array"].unique())
    paths = pl.Enum([array.path for array in arrays])
    array = placements["array"].cast(paths).to_physical().to_numpy().astype(np.int32)
    start = placements["start"].to_numpy()
    rows = placements["stop"].to_numpy() - start

    row_forms: dict[RowType, int] = {}
    row_form = [row_forms.setdefault(a.read_type, len(row_forms)) for a in arrays]
    traits = pl.DataFrame(
        {"row_form": np.array(row_form, np.int32)[array], "rows": rows}
    ).with_columns(placements["length"].fill_null(-1))
    distinct = traits.unique(maintain_order=True)
    forms, by_number = [], list(row_forms)
    record = catalog.snapshot.streams.get(name, StreamRecord(origin=name, timed=True))
    row_axes = _row_axes(name, record)
    for number, row_count, length in distinct.iter_rows():
        row_type = by_number[number]
        leading: tuple[int, ...] = () if length < 0 else (length,)
        if row_axes == 2 and length > 0:
            leading = (length, row_count // length)
        forms.append(Form(row_type.dtype, (*leading, *row_type.shape)))
    numbered = distinct.with_row_index("form")
    form = (
        traits.join(numbered, on=traits.columns, maintain_order="left")["form"].to_numpy()
        if len(forms) > 1
        else 0
    )

    index = StreamIndex(
        name=name,
        reader=open_reader(catalog.store, arrays),
        record=record,
        row_axes=row_axes,
        forms=tuple(forms),
        form=np.full(size, -1, np.int32),
        array=np.zeros(size, np.int32),
        start=np.zeros(size, np.int64),
        rows=np.zeros(size, np.int64),
    )
    keys = placements["key"].to_numpy()
    index.form[keys], index.array[keys] = form, array
    index.start[keys], index.rows[keys] = start, rows
    return index


def _row_axes(name: str, record: StreamRecord) -> int:
    """A row is one frame of one draw, in a forecast and in a bank with more than a value a draw."""
    if name.startswith(FUTURES_PREFIX):
        return 2 if record.shape is None or len(record.shape) > 1 else 1
    return 2 if record.time_axis == 1 else 1
