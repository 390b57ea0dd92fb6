"""Adding clips that have no source, at a cost that follows what is added."""

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec.structs import replace

from cliplake.catalog.ingest.add_arrays import Converted, place
from cliplake.catalog.ingest.merging import fit_columns, live_among, with_cells
from cliplake.catalog.ingest.stream_records import with_main_streams
from cliplake.catalog.recipe import Recipe, Stream
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import append_rows, stored_schema, write_rows
from cliplake.catalog.tables.dropping import free_ids
from cliplake.catalog.tables.edits import exactly, with_inherited, with_values
from cliplake.catalog.tables.groups import following_clips, with_group_tables
from cliplake.catalog.tables.schemas import Keys
from cliplake.catalog.tables.snapshot import RECORDED, UNNAMED, Snapshot, Source, extended
from cliplake.errors import UsageError


def add_clips(catalog: Catalog, clips: pa.Table, converted: Converted, recipe: Recipe) -> Catalog:
    """Add rows to `clips`, with their arrays.

    `clips` has a unique `sample_id` and any other columns. In `converted`, `key` is a position in
    `clips`, and `origin` a stream's name. `recipe` has `fps`, `observed_frames`, `factors` and the
    words of streams, whose `path` is ignored. What the lake already says of a stream stands.
    """
    size, ids = catalog.row_count("clips"), pl.Series(clips["sample_id"])
    if taken := live_among(catalog, ids):
        raise UsageError(f"the lake already has a clip {taken[0]!r}; give it another id")
    keys, before = np.arange(size, size + len(clips)), catalog.snapshot
    known = before.sources.get(RECORDED, Source())
    origins = converted.placements["origin"].unique(maintain_order=True).to_list()
    catalog = free_ids(catalog, ids).with_source(
        RECORDED,
        recipe=_recipe(before, recipe, origins),
        keys=extended(known.keys, size, size + len(clips)),
        dropped_streams=(),
        has_families=known.has_families or "family_id" in clips.column_names,
    )
    catalog = _with_rows(catalog, clips, keys)
    if size and catalog.snapshot.recipe.factors != before.recipe.factors:  # every cell is another
        catalog = with_group_tables(write_rows(catalog, with_cells(catalog, catalog.read("clips"))))
    placements = converted.placements.with_columns(pl.col("key") + size)
    catalog = place(with_main_streams(catalog, RECORDED), Converted(placements, converted.arrays))
    counts = {"added": catalog.snapshot.counts.get("added", 0) + len(clips)}
    return following_clips(catalog, keys).changed(counts=counts)


def _with_rows(catalog: Catalog, clips: pa.Table, keys: Keys) -> Catalog:
    snapshot = catalog.snapshot
    # Values of an added column are edits. So are those of a dropped one, which thus comes back.
    added = {name.lower() for name in (*snapshot.added_columns, *snapshot.dropped_columns)}
    edited = [name for name in clips.column_names if name.lower() in added]
    rows = _rows(catalog, clips.drop_columns(edited), snapshot.sources[RECORDED].recipe)
    catalog, rows = fit_columns(catalog, RECORDED, rows)
    present = added | {name.lower() for name in (*stored_schema(catalog), *rows.column_names)}
    for factor in catalog.snapshot.recipe.factors:
        if factor.lower() not in present:
            rows = rows.append_column(factor, pa.nulls(len(rows)))
    catalog = with_inherited(append_rows(catalog, with_cells(catalog, rows)), keys)
    for name in edited:
        column = pl.Series(name, clips[name])
        if column.count():
            given = keys[column.is_not_null()]
            catalog = with_values(catalog, given, column.drop_nulls().to_frame())
    return catalog


def _recipe(snapshot: Snapshot, given: Recipe, origins: list[str]) -> Recipe:
    """What was recorded before, or else the lake's own source, fills in what is not given."""
    first = snapshot.sources.get(UNNAMED, Source()).recipe
    known = snapshot.sources.get(RECORDED, Source()).kept_recipe
    streams = dict(known.streams)
    for name in origins:
        record = snapshot.streams.get(name)
        if name in streams or (record and record.derived):
            continue
        if name in given.streams or not record:
            streams[name] = given.streams.get(name, Stream(path="null"))
        else:
            # Its clock is not taken over, as these arrays need not have the source's quirks.
            access = None if "access" in record.guessed else record.access
            role = None if "role" in record.guessed else record.role
            streams[name] = Stream(
                path="null", role=role, access=access, unit=record.unit, columns=record.columns
            )
    if known.observed_frames and given.observed_frames not in (None, known.observed_frames):
        raise UsageError(
            f"the lake's recorded clips have observed_frames={known.observed_frames}, not "
            f"{given.observed_frames}; leave it out, or record into another lake"
        )
    return replace(
        known,
        layout="recorded",
        fps=given.fps or known.fps or first.fps,
        observed_frames=given.observed_frames or known.observed_frames or first.observed_frames,
        factors=tuple(dict.fromkeys((*known.factors, *given.factors))),
        streams=streams,
    )


def _rows(catalog: Catalog, clips: pa.Table, recipe: Recipe) -> pa.Table:
    """With every core column, and with numbers in the types that the lake has for them."""
    given, schema = pl.DataFrame(clips), stored_schema(catalog)

    def column(name: str, dtype: pl.DataType) -> pl.Expr:
        return (pl.col(name) if name in given else pl.lit(None)).cast(dtype).alias(name)

    text = pl.String()
    trajectory_id = column("trajectory_id", text).fill_null(pl.col("sample_id"))
    core = given.select(
        "sample_id",
        column("family_id", text).fill_null(trajectory_id),
        trajectory_id,
        column("split", text),
        pl.lit("").alias("cell_id"),
        column("cohorts", pl.List(text)).fill_null([]),
        pl.lit(None, pl.Int64).alias("n_frames"),
        column("fps", pl.Float64()).fill_null(pl.lit(recipe.fps, pl.Float64)),
    )
    for values in given.drop(core.columns, strict=False):
        dtype = schema.get(values.name, values.dtype)
        cast = exactly(values, dtype) if dtype.is_numeric() and values.dtype.is_numeric() else None
        core = core.with_columns(values if cast is None else cast)
    return core.with_columns(digest=pl.lit(None, pl.String)).to_arrow()
