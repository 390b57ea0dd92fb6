"""The tables whose rows are rows of small streams: `frames`, and `objects` or `events`."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.catalog import ROW_GROUP_ROWS, Catalog
from cliplake.catalog.tables.locate import locate_in_clips
from cliplake.catalog.tables.schemas import IS_CLIP, RESERVED_COLUMNS
from cliplake.catalog.tables.snapshot import FrameColumn, StreamInfo
from cliplake.catalog.tables.stream_index import StreamIndex, widened
from cliplake.errors import RecipeError

MOST_VALUES_A_FRAME = 64
Keys = NDArray[np.integer[Any]]


def derive_tables(catalog: Catalog, keys: Keys, *, revisited: Keys) -> Catalog:
    """Write the rows of these clips; the `revisited` among them may have rows already."""
    columns = frame_columns(catalog)
    if any(columns.get(name) != old for name, old in catalog.snapshot.frame_columns.items()):
        keys = revisited = placed_keys(catalog)
    catalog = catalog.changed(frame_columns=columns)
    named_by = {info.columns for info in catalog.snapshot.streams.values()}
    needed = {"sample_id", "n_frames", "fps", *(name for name in named_by if isinstance(name, str))}
    clips = catalog.scan("clips").select(needed).with_row_index("key").collect()
    stale = clips["sample_id"].gather(revisited)
    clips = clips[keys]
    catalog = _without(catalog, "frames", stale).appended("frames", _frames(catalog, clips))
    for table in ("objects", "events"):
        if getattr(catalog.snapshot.recipe.clips, table) is None:
            for rows in _listed_rows(catalog, table, clips):
                catalog = _without(catalog, table, stale).appended(table, rows)
    return catalog


def placed_keys(catalog: Catalog) -> Keys:
    own = catalog.scan("placements").filter(IS_CLIP)
    return own.select(pl.col("key").unique().sort()).collect()["key"].to_numpy()


def _without(catalog: Catalog, table: str, sample_ids: pl.Series) -> Catalog:
    if not len(sample_ids):
        return catalog
    is_stale, files = pl.col("sample_id").is_in(sample_ids.implode()), []
    for file in catalog.files(table):
        rows = catalog.scan(table, [file])
        stale_rows = rows.select(is_stale.sum()).collect().item()
        if stale_rows < file.rows:
            files.append(catalog.write(table, rows.filter(~is_stale)) if stale_rows else file)
    return catalog.with_files(table, files)


def frame_columns(catalog: Catalog) -> dict[str, FrameColumn]:
    wanted: list[FrameColumn] = []
    for stream, info in catalog.snapshot.streams.items():
        dtype = _column_dtype(info)
        if not (info.timed and info.shape and dtype) or info.per_item:
            continue
        row_shape = info.shape[1:]
        components = _components(catalog, stream, info)
        if components:
            wanted += [FrameColumn(stream, name, dtype, 0, info.first_frame) for name in components]
        elif _most_values(catalog, stream, row_shape) <= MOST_VALUES_A_FRAME:
            depth = 0 if row_shape == (1,) else len(row_shape)
            wanted.append(FrameColumn(stream, None, dtype, depth, info.first_frame))
    uses = Counter((column.component or column.stream).lower() for column in wanted)
    columns: dict[str, FrameColumn] = {}
    for column in wanted:
        name = column.component or column.stream
        if column.component and uses[name.lower()] > 1:
            name = f"{column.stream}_{name}"
        columns[free_name(name, ["sample_id", "time", *RESERVED_COLUMNS, *columns])] = column
    return columns


def _column_dtype(info: StreamInfo) -> str | None:
    """The one type that holds every clip's values exactly, if SQL has such a type."""
    dtypes = [np.dtype(dtype) for dtype in info.dtypes]
    kinds = {dtype.kind for dtype in dtypes}
    if kinds == {"U"}:
        return "str"
    if not kinds <= set("biuf"):
        return None
    common = np.result_type(*dtypes, np.float32 if "f" in kinds else np.bool_)
    would_round = common.kind == "f" and "f" not in kinds  # int64 beside uint64
    return None if would_round or common.itemsize > 8 else common.name


def _most_values(catalog: Catalog, stream: str, row_shape: tuple[int | None, ...]) -> int:
    if None not in row_shape:
        return math.prod(filter(None, row_shape))
    shapes = catalog.scan("placements").filter(stream=stream).select(pl.col("shape").list.slice(1))
    return max(map(math.prod, shapes.unique().collect()["shape"].to_list()))


def _components(catalog: Catalog, stream: str, info: StreamInfo) -> list[str]:
    if not info.columns:
        return []
    assert info.shape is not None
    if isinstance(info.columns, str):
        clips = catalog.scan("clips")
        if len(info.shape) == 2 and info.columns in clips.collect_schema():
            names = pl.col(info.columns).explode().drop_nulls().unique(maintain_order=True)
            return clips.select(names).collect().to_series().to_list()
    elif info.shape[1:] == (len(info.columns),) or (len(info.shape), len(info.columns)) == (1, 1):
        return list(info.columns)
    raise RecipeError(
        f"recipe [streams.{stream}]: `columns` is {info.columns!r}, but a frame of the stream has "
        f"shape {info.shape[1:]}; give one name a component, or a clips column that lists them"
    )


def _frames(catalog: Catalog, clips: pl.DataFrame) -> Iterator[pa.Table]:
    snapshot = catalog.snapshot
    streams = {column.stream for column in snapshot.frame_columns.values()}
    indexes = locate_in_clips(catalog, streams, clips["key"])
    clips = clips.with_columns(pl.col("n_frames").fill_null(0))
    batch = (pl.col("n_frames").cum_sum() // (2 * ROW_GROUP_ROWS)).alias("batch")
    for part in clips.with_columns(batch).partition_by("batch") or [clips]:
        clip, frame = _expand(part["n_frames"].to_numpy())
        keys = part["key"].to_numpy()[clip]
        groups = {s: _read(i, keys, frame - i.first_frame) for s, i in indexes.items()}
        time = pl.Series(frame) / part["fps"].gather(clip)
        values = {}
        for name, column in snapshot.frame_columns.items():
            pieces = groups[column.stream]
            if column.component is not None:
                names = snapshot.streams[column.stream].columns
                pieces = _component(pieces, _positions(part, names, column.component)[clip])
            values[name] = _column(column.stream, pieces, len(frame), column.dtype, column.depth)
            if column.stream == snapshot.recipe.timestamps and not column.depth:
                time = pl.Series(values[name]).cast(pl.Float64, strict=False).fill_null(time)
        sample_id = part["sample_id"].to_arrow().take(clip)
        yield pa.table({"sample_id": sample_id, "frame": frame, "time": time.to_arrow()} | values)


def _listed_rows(catalog: Catalog, table: str, clips: pl.DataFrame) -> Iterator[pl.LazyFrame]:
    """Arrays under one prefix (`collisions/frame`, `collisions/force`) form rows of one `kind`."""
    kinds: dict[str, dict[str, str]] = {}
    for stream, info in catalog.snapshot.streams.items():
        if info.table == table and info.shape and _column_dtype(info):
            kind, _, name = (info.source_key or stream).rpartition("/")
            kinds.setdefault(kind, {})[free_name(name, ["sample_id"])] = stream
    parts = []
    for kind, streams in kinds.items():
        located = locate_in_clips(catalog, streams.values(), clips["key"])
        indexes = {name: located[stream] for name, stream in streams.items()}
        keys = clips["key"].to_numpy()
        clip, row = _expand(np.max([index.rows[keys] for index in indexes.values()], axis=0))
        rows = {"sample_id": clips["sample_id"].to_arrow().take(clip)}
        if kind and "kind" not in streams:
            rows["kind"] = pa.repeat(kind, len(row))
        for name, index in indexes.items():
            info = catalog.snapshot.streams[index.name]
            dtype, depth = str(_column_dtype(info)), len(info.shape or ()) - 1
            rows[name] = _column(index.name, _read(index, keys[clip], row), len(row), dtype, depth)
        parts.append(pl.DataFrame(pa.table(rows)).lazy())
    if parts:
        yield pl.concat(parts, how="diagonal_relaxed")


Pieces = list[tuple[Keys, NDArray[Any]]]  # positions in a column, and the values there


def _expand(counts: Keys) -> tuple[Keys, Keys]:
    """For consecutive runs of these lengths: each row's run, and its position in the run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def _read(index: StreamIndex, keys: Keys, rows: Keys) -> Pieces:
    present = np.flatnonzero((rows >= 0) & (rows < index.rows[keys]))
    row_forms = [(form.dtype, form.shape[1:]) for form in index.forms]
    numbers = {row_form: number for number, row_form in enumerate(row_forms)}
    group = np.array([numbers[row_form] for row_form in row_forms], int)[index.form[keys[present]]]
    pieces = []
    for number in numbers.values():
        if len(at := present[group == number]):
            absolute = index.start[keys[at]] + rows[at]
            pieces.append((at, index.reader.read(index.array[keys[at]], absolute[:, None])[:, 0]))
    return pieces


def _positions(clips: pl.DataFrame, names: tuple[str, ...] | str, component: str) -> Keys:
    """Where each clip keeps a component, or -1."""
    if not isinstance(names, str):
        return np.full(len(clips), names.index(component))
    found = pl.col(names).list.eval(pl.element().index_of(component)).list.first()
    return clips.select(found.cast(pl.Int64).fill_null(-1)).to_series().to_numpy()


def _component(pieces: Pieces, positions: Keys) -> Pieces:
    picked = []
    for at, values in pieces:
        values = values.reshape(len(at), -1)
        has = np.flatnonzero((positions[at] >= 0) & (positions[at] < values.shape[1]))
        picked.append((at[has], values[has, positions[at[has]]]))
    return picked


def _column(stream: str, pieces: Pieces, size: int, dtype: str, depth: int) -> pa.Array:
    """Values as nested lists, with NULL wherever no piece has one."""
    arrays: list[pa.Array] = []
    order = np.full(size, -1)
    for at, values in pieces or [(np.empty(0, int), np.empty((0,) * (depth + 1), dtype))]:
        array = pa.array(widened(values, np.dtype(dtype), stream).reshape(-1))
        for axis in range(depth, 0, -1):
            lists = math.prod(values.shape[:axis])
            array = pa.LargeListArray.from_arrays(np.arange(lists + 1) * values.shape[axis], array)
        order[at] = np.arange(len(at)) + sum(len(earlier) for earlier in arrays)
        arrays.append(array)
    if len(arrays) == 1 and len(arrays[0]) == size:
        return arrays[0]
    return pa.concat_arrays(arrays).take(pa.array(order, mask=order < 0))
