"""The tables whose rows are rows of small streams: `frames`, and `objects` or `events`."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.catalog import ROW_GROUP_ROWS, Catalog
from cliplake.catalog.tables.clips import clip_columns, column_names, live_keys
from cliplake.catalog.tables.keys import distinct, outside
from cliplake.catalog.tables.locate import locate_in_clips
from cliplake.catalog.tables.schemas import (
    FRAME_VALUES,
    IS_CLIP,
    RESERVED_COLUMNS,
    Keys,
    has_key,
    in_ranges,
    rows_of_clips,
)
from cliplake.catalog.tables.snapshot import FrameColumn, Snapshot
from cliplake.catalog.tables.stream_index import StreamIndex, widened
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import RecipeError

MOST_VALUES_A_FRAME = 64


def derive_tables(catalog: Catalog, keys: Keys, *, revisited: Keys) -> Catalog:
    """Write the rows of these clips; the `revisited` among them may have rows already."""
    catalog, outdated = _with_frame_columns(catalog)
    if len(others := outside(outdated, keys)):
        keys, revisited = distinct(keys, others), distinct(revisited, others)
    if not len(keys):
        return catalog

    named_by = {record.columns for record in catalog.snapshot.streams.values()}
    needed = {"sample_id", "n_frames", "fps", *(name for name in named_by if isinstance(name, str))}
    clips = clip_columns(catalog, list(needed), keys).with_columns(key=keys)
    stale = clips.filter(has_key(revisited))
    catalog = without_clips(catalog, "frames", stale).appended("frames", _frames(catalog, clips))
    for table in ("objects", "events"):
        is_from_arrays = ~lists_rows(catalog.snapshot, table)
        rows = _listed_rows(catalog, table, clips.filter(is_from_arrays))
        if rows is not None:
            catalog = without_clips(catalog, table, stale.filter(is_from_arrays))
            catalog = catalog.appended(table, rows)
    return catalog


def _with_frame_columns(catalog: Catalog) -> tuple[Catalog, Keys]:
    """Decide the columns of `frames` afresh. Also gives the clips whose rows that outdates."""
    before, columns = catalog.snapshot.frame_columns, frame_columns(catalog)
    catalog = catalog.changed(frame_columns=columns)
    changed = [column for name, column in before.items() if columns.get(name) != column]
    for column in changed:
        if column.is_apart:
            catalog = catalog.with_files(FRAME_VALUES + column.stream, [])
    for column in columns.values():
        if column.is_apart and not catalog.files(FRAME_VALUES + column.stream):
            catalog = derive_values(catalog, column.stream, _holders(catalog, {column.stream}))
    if not all(column.is_apart for column in changed):
        return catalog.with_files("frames", []), placed_keys(catalog)
    # A stream that was too wide becomes a column once its widest clips have gone.
    new = {column.stream for column in columns.values() if not column.is_apart}
    return catalog, _holders(catalog, new - {column.stream for column in before.values()})


def _holders(catalog: Catalog, streams: set[str]) -> Keys:
    if not streams:
        return np.empty(0, np.int32)
    rows = catalog.scan("placements").filter(pl.col("stream").is_in(list(streams)))
    return distinct(rows.select("key").collect()["key"].to_numpy())


def derive_values(catalog: Catalog, stream: str, keys: Keys) -> Catalog:
    """Write an added stream's values in these clips, a list a clip, if it is a column at all."""
    columns = (column for column in catalog.snapshot.frame_columns.values() if column.is_apart)
    column = next((column for column in columns if column.stream == stream), None)
    if column is None or not len(keys):
        return catalog
    keys = np.sort(keys)
    index = locate_in_clips(catalog, [stream], pl.Series(keys))[stream]
    clips = clip_columns(catalog, ["sample_id"], keys).with_columns(key=keys)

    def parts() -> Iterator[pa.Table]:
        for part in _batches(clips.with_columns(rows=index.record.end_frame(index.rows[keys]))):
            counts = part["rows"].to_numpy()
            clip, frame = _expand(counts)
            pieces = _read_frames(index, part["key"].to_numpy()[clip], frame)
            values = _column(stream, pieces, len(frame), column.dtype, column.depth)
            lists = pa.LargeListArray.from_arrays(np.append(0, counts.cumsum()), values)
            yield pa.table({"sample_id": part["sample_id"].to_arrow(), "by_frame": lists})

    table = FRAME_VALUES + stream
    return without_clips(catalog, table, clips).appended(table, parts())


def placed_keys(catalog: Catalog) -> Keys:
    own = catalog.scan("placements").filter(IS_CLIP)
    return distinct(own.select("key").collect()["key"].to_numpy())


def frames_are_complete(catalog: Catalog) -> bool:
    """Whether every clip has its rows, which it gets with its first array."""
    live = live_keys(catalog)
    is_known = not clip_columns(catalog, ["n_frames"], live).to_series().has_nulls()
    return is_known and len(placed_keys(catalog)) == len(live)


def outlasting_keys(catalog: Catalog, placements: pl.DataFrame) -> Keys:
    """The clips in which one of these arrays gives `frames` a row past the clip's last frame."""
    streams = {column.stream for column in frame_columns(catalog).values()}
    found = []
    for stream in streams.intersection(placements["stream"].unique()):
        rows = placements.filter(stream=stream).sort("key")
        keys = rows["key"].to_numpy()
        n_frames = clip_columns(catalog, ["n_frames"], keys).to_series().fill_null(0).to_numpy()
        ends = catalog.snapshot.streams[stream].end_frame(rows["length"].to_numpy())
        found.append(keys[ends > n_frames])
    return distinct(*found)


def lists_rows(snapshot: Snapshot, table: str) -> pl.Expr:
    """Whether a clip's `objects` or `events` are in its source's records, and not in arrays."""
    listing = (s for s in snapshot.sources.values() if getattr(s.recipe.clips, table) is not None)
    return in_ranges(tuple(pair for source in listing for pair in source.keys))


def without_clips(catalog: Catalog, table: str, clips: pl.DataFrame) -> Catalog:
    is_stale = rows_of_clips(table, clips)
    return catalog if is_stale is None else catalog.without(table, is_stale)


def frame_columns(catalog: Catalog) -> dict[str, FrameColumn]:
    wanted: list[FrameColumn] = []
    for stream, record in catalog.snapshot.streams.items():
        dtype = _column_dtype(record)
        is_by_frame = record.time_axis == 0 and not record.timestamps and not record.per_item
        if not (is_by_frame and record.shape and dtype) or stream.startswith(FUTURES_PREFIX):
            continue
        row_shape = record.shape[1:]
        column = FrameColumn(stream, None, dtype, 0, record.first_frame, record.every)
        if components := _components(catalog, stream, record):
            wanted += [replace(column, component=name) for name in components]
        elif _most_values(catalog, stream, row_shape) <= MOST_VALUES_A_FRAME:
            depth = 0 if row_shape == (1,) else len(row_shape)
            wanted.append(replace(column, depth=depth, is_apart=record.derived))
    uses = Counter((column.component or column.stream).lower() for column in wanted)
    columns: dict[str, FrameColumn] = {}
    for column in wanted:
        name = column.component or column.stream
        if column.component and uses[name.lower()] > 1:
            name = f"{column.stream}_{name}"
        columns[free_name(name, ["sample_id", "time", *RESERVED_COLUMNS, *columns])] = column
    return columns


def _column_dtype(record: StreamRecord) -> str | None:
    """The one type that holds every clip's values exactly, if SQL has such a type."""
    dtypes = [np.dtype(dtype) for dtype in record.dtypes]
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
    return max(map(math.prod, shapes.unique().collect()["shape"].to_list()), default=0)


def _components(catalog: Catalog, stream: str, record: StreamRecord) -> list[str]:
    if not record.columns:
        return []
    assert record.shape is not None
    row_shape = record.shape[1:]
    if isinstance(record.columns, str):
        if len(row_shape) == 1 and record.columns in column_names(catalog):
            lists = clip_columns(catalog, [record.columns]).to_series()
            return lists.explode().drop_nulls().unique(maintain_order=True).to_list()
    elif (row_shape or (1,)) == (len(record.columns),):
        return list(record.columns)
    raise RecipeError(
        f"recipe [streams.{stream}]: `columns` is {record.columns!r}, but its frames have "
        f"shape {row_shape}; give one name a component, or a clips column that lists them"
    )


def _frames(catalog: Catalog, clips: pl.DataFrame) -> Iterator[pa.Table]:
    snapshot = catalog.snapshot
    streams = {column.stream for column in snapshot.frame_columns.values()}
    indexes = locate_in_clips(catalog, streams, clips["key"])
    # States often have a row after the video's last frame, and SQL must see it.
    ends = [i.record.end_frame(i.rows[clips["key"].to_numpy()]) for i in indexes.values()]
    counts = np.max([clips["n_frames"].fill_null(0).to_numpy(), *ends], axis=0)
    columns = {n: column for n, column in snapshot.frame_columns.items() if not column.is_apart}
    for part in _batches(clips.with_columns(rows=counts)):
        clip, frame = _expand(part["rows"].to_numpy())
        keys = part["key"].to_numpy()[clip]
        read = {
            s: _read_frames(indexes[s], keys, frame) for s in {c.stream for c in columns.values()}
        }
        time = pl.Series(frame) / part["fps"].gather(clip)
        values = {}
        for name, column in columns.items():
            pieces = read[column.stream]
            if column.component is not None:
                names = snapshot.streams[column.stream].columns
                pieces = _component(pieces, _positions(part, names, column.component)[clip])
            values[name] = _column(column.stream, pieces, len(frame), column.dtype, column.depth)
            if column.stream in snapshot.clocks and not column.depth:
                stamps = pl.Series(values[name]).cast(pl.Float64, strict=False)
                time = _timed_by(stamps, clip, otherwise=time)
        sample_id = part["sample_id"].to_arrow().take(clip)
        yield pa.table({"sample_id": sample_id, "frame": frame, "time": time.to_arrow()} | values)


def _timed_by(stamps: pl.Series, clip: Keys, *, otherwise: pl.Series) -> pl.Series:
    """A clip has its own timestamps or the other times, never some of each."""
    has_stamps = np.bincount(clip, stamps.is_not_null().to_numpy())[clip] > 0
    return stamps.zip_with(pl.Series(has_stamps), otherwise)


def _batches(clips: pl.DataFrame) -> list[pl.DataFrame]:
    """Runs of clips whose `rows` fit in memory together."""
    batch = pl.col("rows").cum_sum() // (2 * ROW_GROUP_ROWS)
    return clips.with_columns(batch=batch).partition_by("batch")


def _listed_rows(catalog: Catalog, table: str, clips: pl.DataFrame) -> pl.LazyFrame | None:
    """Arrays under one prefix (`collisions/frame`, `collisions/force`) form rows of one `kind`."""
    if clips.is_empty():
        return None
    kinds: dict[str, dict[str, str]] = {}
    for stream, record in catalog.snapshot.streams.items():
        if record.table == table and record.shape and _column_dtype(record):
            kind, _, name = (record.source_key or stream).rpartition("/")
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
            record = catalog.snapshot.streams[index.name]
            dtype, depth = str(_column_dtype(record)), len(record.shape or ()) - 1
            rows[name] = _column(index.name, _read(index, keys[clip], row), len(row), dtype, depth)
        parts.append(pl.DataFrame(pa.table(rows)).lazy())
    return pl.concat(parts, how="diagonal_relaxed") if parts else None


Pieces = list[tuple[Keys, NDArray[Any]]]  # positions in a column, and the values there


def _expand(counts: Keys) -> tuple[Keys, Keys]:
    """For consecutive runs of these lengths: each row's run, and its position in the run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def _read_frames(index: StreamIndex, keys: Keys, frames: Keys) -> Pieces:
    rows, late = np.divmod(frames - index.record.first_frame, index.record.every)
    return _read(index, keys, np.where(late, -1, rows))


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
