"""Writing `clips`, and the `families` and `cells` that follow from it.

A clip's key is its row number. Rows are only ever added at the end, so keys never change.
"""

from collections.abc import Sequence

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sqltext import quote, scratch_cursor
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.schemas import CORE_COLUMNS
from cliplake.errors import SourceError

# Clips are stored in parts, so that a small fetch rewrites little.
_MOST_PARTS = 32
_LEAST_PART_ROWS = 32_768
_FROM_ARRAYS = ("n_frames", "digest")


def write_clips(catalog: Catalog, clips: pa.Table) -> Catalog:
    part_rows = max(_LEAST_PART_ROWS, -(-len(clips) // _MOST_PARTS))
    starts = range(0, len(clips), part_rows)
    catalog = catalog.with_files(
        "clips", [catalog.write("clips", [clips.slice(start, part_rows)]) for start in starts]
    )
    with scratch_cursor() as connection:
        connection.register("clips", clips)
        left_out = {"sample_id", "family_id", "digest"}
        if clips["n_frames"].null_count:
            left_out.add("n_frames")
        candidates = [name for name in clips.column_names if name not in left_out]
        varying = _varying(connection, "clips", "family_id", candidates)
        constant = [name for name in candidates if name not in varying and name != "split"]
        families = connection.sql("""
            select family_id, if(min(hash(split)) = max(hash(split)), min(split), null) as split,
                count(*) as n_clips, count(distinct trajectory_id) as n_trajectories,
                list_sort(list_distinct(flatten(list(cohorts)))) as any_cohorts
            from clips group by family_id order by family_id""").to_arrow_table()
        names = map(quote, catalog.snapshot.recipe.factors)
        factors = "".join(f", first({name}) as {name}" for name in names)
        cells = connection.sql(f"""
            select cell_id {factors}, count(*) as n_clips, count(distinct family_id) as n_families
            from clips group by cell_id order by cell_id""").to_arrow_table()
    # These stay in Arrow, since some types do not come back from DuckDB as they went in.
    first_clips = pc.index_in(families["family_id"], clips["family_id"].combine_chunks())
    for name in constant:
        families = families.append_column(name, clips[name].take(first_clips))
    catalog = catalog.replaced("families", [families]).replaced("cells", [cells])
    return catalog.changed(varying_columns=varying)


def update_clips(catalog: Catalog, values: pl.DataFrame) -> Catalog:
    """Set `n_frames` and `digest` for each `key`, rewriting only the parts that hold them."""
    parts, first_key, lengths_changed = [], 0, False
    for file in catalog.files("clips"):
        rows = values.filter(pl.col("key").is_between(first_key, first_key + file.rows - 1))
        if len(rows):
            old = part = pq.ParquetFile(catalog.path(file)).read()
            for name in _FROM_ARRAYS:
                column = pl.Series(part[name]).scatter(rows["key"] - first_key, rows[name])
                place = part.column_names.index(name)
                part = part.set_column(place, name, column.to_arrow().cast(part[name].type))
            lengths_changed |= not part["n_frames"].equals(old["n_frames"])
            if not part.select(_FROM_ARRAYS).equals(old.select(_FROM_ARRAYS)):
                file = catalog.write("clips", [part])
        parts.append(file)
        first_key += file.rows
    catalog = catalog.with_files("clips", parts)
    if lengths_changed and not catalog.read("clips", ["n_frames"])[0].null_count:
        return write_clips(catalog, catalog.read("clips"))
    return catalog


def merge_clips(catalog: Catalog, listed: pa.Table, recipe: Recipe) -> pa.Table:
    """The lake's clips in their order, then those that the source has gained."""
    if not catalog.files("clips"):
        return listed
    added = catalog.snapshot.added_columns
    if clash := {n.lower() for n in added} & {n.lower() for n in listed.column_names}:
        raise SourceError(
            f"the source now has a field {min(clash)!r}, which is also a column added to the "
            "lake; rename the field, or ingest into a new lake"
        )
    old = catalog.read("clips", [*CORE_COLUMNS, "digest", *added])
    listed_row = pc.index_in(old["sample_id"], listed["sample_id"].combine_chunks())
    _require_same_fields(catalog, listed, listed_row, recipe)
    with scratch_cursor() as connection:
        connection.register("old", old)
        # A value that was given for a whole group holds for the clips that join the group, unless
        # an edited recipe has regrouped the clips since.
        inherited = {
            name: group
            for name, group in catalog.snapshot.added_by.items()
            if group != "sample_id" and not _varying(connection, "old", group, [name])
        }
        if listed_row.null_count:
            gone = catalog.read("clips").drop_columns(list(added)).filter(listed_row.is_null())
            connection.register("listed", listed)
            connection.register("gone", gone)
            listed = connection.sql("from listed union all by name from gone").to_arrow_table()
    old_row = pc.index_in(listed["sample_id"], old["sample_id"].combine_chunks())
    for name in _FROM_ARRAYS:
        values = pc.coalesce(old[name].take(old_row), listed[name])
        listed = listed.set_column(listed.column_names.index(name), name, values)
    for name in added:
        rows = old_row
        if group := inherited.get(name):
            rows = pc.coalesce(old_row, pc.index_in(listed[group], old[group].combine_chunks()))
        listed = listed.append_column(name, old[name].take(rows))
    order = pc.fill_null(old_row, len(old)).to_numpy()
    is_in_order = (order[:-1] <= order[1:]).all()  # as it is for a source that grows at its end
    return listed if is_in_order else listed.take(np.argsort(order, kind="stable"))


def holds_clips(catalog: Catalog, clips: pa.Table) -> bool:
    """Whether `clips` is stored as it is, going by one part at a time."""
    first = 0
    for file in catalog.files("clips"):
        if pq.ParquetFile(catalog.path(file)).read() != clips.slice(first, file.rows):
            return False
        first += file.rows
    return first == len(clips)


def _require_same_fields(
    catalog: Catalog, listed: pa.Table, listed_row: pa.ChunkedArray, recipe: Recipe
) -> None:
    before, may_differ = catalog.snapshot.recipe, {"sample_id", "cell_id", *_FROM_ARRAYS}
    if (before.clips, before.fps) != (recipe.clips, recipe.fps):
        may_differ |= {*CORE_COLUMNS, *before.clips.columns, *recipe.clips.columns}
    stored = pq.read_schema(catalog.path(catalog.files("clips")[0])).names
    for name in (n for n in listed.column_names if n in stored and n not in may_differ):
        if catalog.read("clips", [name])[0] == listed[name].take(listed_row):
            continue
        # New clips may have widened the column's type, which SQL sees through.
        with scratch_cursor() as connection:
            connection.register("listed", listed)
            connection.register("old", catalog.read("clips", ["sample_id", name]))
            both = "(from listed union all by name from old)"
            if clip := _varying(connection, both, "sample_id", [name]).get(name):
                raise SourceError(
                    f"clip {clip!r} has changed in the source since it was ingested (its {name!r} "
                    "differs); restore it, give it a new id, or ingest into a new lake"
                )


def _varying(
    connection: duckdb.DuckDBPyConnection, table: str, group: str, columns: Sequence[str]
) -> dict[str, str]:
    """Each column that varies within a group, with one such group. NULL counts as a value."""
    if not columns:
        return {}
    groups = ", ".join(
        f"if(min(hash({quote(name)})) = max(hash({quote(name)})), null, {group})"
        for name in columns
    )
    query = f"select min(columns(*)) from (select {groups} from {table} group by {group})"
    found = zip(columns, connection.sql(query).fetchall()[0], strict=True)
    return {name: example for name, example in found if example is not None}
