"""Fitting the clips that a source lists into the lake's `clips`, among those of other sources."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from cliplake.catalog.sqltext import free_name, scratch_cursor
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import (
    cell_ids,
    column_names,
    edited_columns,
    holds_rows,
    keys_with,
    stored_columns,
    stored_rows,
    stored_schema,
    write_rows,
)
from cliplake.catalog.tables.dropping import free_ids
from cliplake.catalog.tables.edits import with_inherited
from cliplake.catalog.tables.groups import with_group_tables
from cliplake.catalog.tables.keys import outside
from cliplake.catalog.tables.schemas import ID_COLUMNS, Keys, in_ranges
from cliplake.catalog.tables.snapshot import extended, id_prefix, source_label
from cliplake.catalog.tables.stacking import polars_type, stacked, stacked_columns
from cliplake.errors import SourceError

_FROM_ARRAYS = ("n_frames", "digest")


@dataclass(frozen=True)
class Merged:
    catalog: Catalog
    keys: pl.Series  # of each listed clip; NULL for one that a user has dropped
    # The `key` of each clip whose fields differ, the `column`, and whether that field `is_gone`.
    changed: pl.DataFrame


def own_clips(catalog: Catalog, source_name: str) -> pl.DataFrame:
    """The `key`, `sample_id`, `digest` and `is_dropped` of a source's clips.

    A clip that a user has dropped is among them, under the id that it had, so that it stays away.
    """
    source = catalog.snapshot.sources.get(source_name)
    clips = pl.DataFrame(schema={"key": pl.Int32, "sample_id": pl.String, "digest": pl.String})
    if source and source.keys:
        rows = stored_columns(catalog, ["sample_id", "digest"]).with_row_index("key")
        clips = rows.cast({"key": pl.Int32}).filter(in_ranges(source.keys))
    dropped = catalog.dropped().select("key", "is_lost", had="sample_id")
    clips = clips.join(dropped, on="key", how="left", maintain_order="left").remove("is_lost")
    sample_id = pl.coalesce("had", "sample_id").alias("sample_id")
    return clips.select("key", sample_id, "digest", is_dropped=pl.col("had").is_not_null())


def with_prefix(clips: pa.Table, source_name: str) -> pa.Table:
    """A named source's clips as the lake has them."""
    if not (prefix := id_prefix(source_name)):
        return clips
    for name in ID_COLUMNS:
        ids = (prefix + pl.Series(clips[name])).to_arrow().cast(clips[name].type)
        clips = clips.set_column(clips.column_names.index(name), name, ids)
    names = [
        free_name(n, clips.column_names) if n.lower() == "source_name" else n
        for n in clips.column_names
    ]
    return clips.rename_columns(names).append_column(
        "source_name", pa.repeat(source_name, len(clips))
    )


def fit_columns(catalog: Catalog, source_name: str, clips: pa.Table) -> tuple[Catalog, pa.Table]:
    """Give a source's fields their names in the lake. No column's type is bent to another's."""
    snapshot, schema = catalog.snapshot, stored_schema(catalog)
    others = {
        column.lower(): column
        for name, source in snapshot.sources.items()
        for column in source.columns.values()
        if name != source_name and column in schema
    }
    # A new field must not go the way of a dropped column. Nor may it give way to an added one,
    # where the source has a name to put before it.
    closed = {name.lower() for name in snapshot.dropped_columns}
    if id_prefix(source_name):
        closed |= {name.lower() for name in snapshot.added_columns}
    columns = dict(snapshot.sources[source_name].columns)
    for field in clips.schema:
        name = columns.get(field.name, field.name)
        stands_apart = field.name not in columns and name.lower() in closed
        if other := others.get(name.lower()):
            name = other
            stands_apart |= len({schema[other], polars_type(field.type)} - {pl.Null()}) > 1
        if stands_apart:
            taken = [*others, *closed, *clips.column_names]
            name = free_name(f"{source_label(source_name)}_{field.name}", taken)
        columns[field.name] = name
    clips = clips.rename_columns([columns[name] for name in clips.column_names])
    dropped = [name for name in snapshot.dropped_columns if name in clips.column_names]
    return catalog.with_source(source_name, columns=columns), clips.drop_columns(dropped)


def with_cells(catalog: Catalog, clips: pa.Table) -> pa.Table:
    """The cells of all sources are combinations of the same factors."""
    cells = cell_ids(clips, catalog.snapshot.recipe.factors)
    return clips.set_column(clips.column_names.index("cell_id"), "cell_id", cells)


def merge_clips(
    catalog: Catalog, source_name: str, listed: pa.Table, *, may_differ: Collection[str]
) -> Merged:
    """The listed clips take their rows, or new ones at the end. All other rows stay.

    `may_differ` has the columns that an edit of the recipe explains.
    """
    catalog, listed = fit_columns(catalog, source_name, listed)
    added = {name.lower() for name in catalog.snapshot.added_columns}
    if clash := [name for name in listed.column_names if name.lower() in added]:
        raise SourceError(
            f"the source now has a field {clash[0]!r}, which is also a column added to the "
            "lake; rename the field, or drop the column"
        )
    size = catalog.row_count("clips")
    catalog, keys = _keys_of(catalog, source_name, pl.Series(listed["sample_id"]))
    held = keys.drop_nulls().to_numpy()
    if keys.has_nulls():
        listed = listed.filter(keys.is_not_null().to_arrow())
    new_keys = np.sort(held[held >= size])
    source = catalog.snapshot.sources[source_name]
    catalog = catalog.with_source(
        source_name, keys=extended(source.keys, size, size + len(new_keys))
    )
    clips = _all_rows(catalog, listed, held, keep_lengths="n_frames" not in may_differ)
    # The listing's own cells hold only where it is all that the lake has.
    is_alone = len(catalog.snapshot.sources) == 1 and len(clips) == len(listed)
    if not is_alone or catalog.snapshot.dropped_columns:
        clips = with_cells(catalog, clips)
    changed = pl.DataFrame(schema={"key": pl.Int32, "column": pl.String, "is_gone": pl.Boolean})
    if holds_rows(catalog, clips):
        return Merged(catalog, keys, changed)
    passed_over, old_keys = {"cell_id", *_FROM_ARRAYS, *may_differ}, np.sort(held[held < size])
    compared = [name for name in source.columns.values() if name not in passed_over]
    for rows in _differing(catalog, clips, old_keys, compared):
        is_gone = ~pl.col("column").is_in(listed.column_names)
        changed = pl.concat([changed, rows.with_columns(is_gone=is_gone)])
    catalog = with_inherited(_with_edits_kept(write_rows(catalog, clips)), new_keys)
    return Merged(with_group_tables(catalog, clips), keys, changed)


def _with_edits_kept(catalog: Catalog) -> Catalog:
    """A column that no source has any longer stays, as an added one, if a user has set it."""
    left = [name for name in edited_columns(catalog) if name not in column_names(catalog)]
    return catalog.changed(added_columns=(*catalog.snapshot.added_columns, *left))


def _keys_of(catalog: Catalog, source_name: str, ids: pl.Series) -> tuple[Catalog, pl.Series]:
    """The key of each listed id: its old one, a new one, or NULL if a user has dropped the clip."""
    size = catalog.row_count("clips")
    if not size:
        return catalog, pl.int_range(len(ids), dtype=pl.Int32, eager=True).alias("key")
    own, rows = own_clips(catalog, source_name), ids.alias("sample_id").to_frame()
    rows = rows.join(own, on="sample_id", how="left", maintain_order="left")
    is_new = pl.col("key").is_null()
    new_ids = rows.filter(is_new)["sample_id"]
    if taken := live_among(catalog, new_ids):
        raise SourceError(
            f"the lake already has a clip {taken[0]!r}, from another source; give "
            "this source a name (name=, or --name), which goes before its ids"
        )
    keys = pl.when(is_new).then(size + is_new.cum_sum() - 1).when(~pl.col("is_dropped")).then("key")
    return free_ids(catalog, new_ids), rows.select(key=keys.cast(pl.Int32)).to_series()


def live_among(catalog: Catalog, ids: pl.Series) -> list[str]:
    """Those of the ids that clips of the lake have, unless they are dropped."""
    if not (catalog.files("clips") and len(ids)):
        return []
    keys = outside(keys_with(catalog, "sample_id", ids), catalog.dropped()["key"].to_numpy())
    return stored_columns(catalog, ["sample_id"], keys).to_series().to_list()


def _all_rows(catalog: Catalog, listed: pa.Table, keys: Keys, *, keep_lengths: bool) -> pa.Table:
    size = catalog.row_count("clips")
    if not size:
        return listed
    old = stored_columns(catalog, _FROM_ARRAYS).to_arrow()
    old_rows = pa.array(keys, mask=keys >= size)
    for name in _FROM_ARRAYS if keep_lengths else ("digest",):
        values = pc.coalesce(old[name].take(old_rows).cast(listed[name].type), listed[name])
        listed = listed.set_column(listed.column_names.index(name), name, values)
    if len(others := outside(np.arange(size), keys)):
        rows = stored_rows(catalog, others)
        # The columns keep their order, whichever source is ingested.
        order = dict.fromkeys([*rows.column_names, *listed.column_names])
        listed, keys = stacked([listed, rows]).select(list(order)), np.append(keys, others)
    is_in_order = (keys[:-1] < keys[1:]).all()  # as it is for a source that grows at its end
    return listed if is_in_order else listed.take(np.argsort(keys))


def _differing(
    catalog: Catalog, clips: pa.Table, keys: Keys, names: list[str]
) -> list[pl.DataFrame]:
    """A field that had no value may gain one. New clips may have widened a column's type."""
    if not len(keys):
        return []
    old, found = stored_rows(catalog, keys), []
    stored = set(old.column_names)
    for name in (name for name in names if name in stored):
        is_there = name in clips.column_names
        now = clips[name].take(keys) if is_there else pa.chunked_array([pa.nulls(len(keys))])
        if now.equals(old[name]):
            continue
        both = stacked_columns([old[name], now])
        pairs = pa.table({"key": keys, "was": both[: len(keys)], "now": both[len(keys) :]})
        with scratch_cursor() as connection:
            connection.register("pairs", pairs)
            differs = "was is not null and was is distinct from now"
            query = f"select key::int as key from pairs where {differs}"
            rows = pl.DataFrame(connection.sql(query).to_arrow_table())
        found.append(rows.with_columns(column=pl.lit(name)))
    return found
