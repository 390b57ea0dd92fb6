"""Setting, adding and dropping columns of `clips`.

An edit lies over the source's value in a table of its own. It therefore costs what it holds, and
outlasts later ingests.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import (
    append_edits,
    cell_ids,
    clip_columns,
    column_names,
    column_type,
    live_keys,
    stored_schema,
    write_rows,
)
from cliplake.catalog.tables.frames import derive_tables, placed_keys
from cliplake.catalog.tables.groups import following_values, varying, with_group_tables
from cliplake.catalog.tables.keys import among, outside
from cliplake.catalog.tables.schemas import CORE_COLUMNS, EDITS, RESERVED_COLUMNS, UPDATES, Keys
from cliplake.catalog.tables.stream_index import widened
from cliplake.errors import UsageError

# What follows from other columns, from the arrays or from the source, and so cannot be set.
_FIXED = ("sample_id", "cell_id", "n_frames", "digest", "source_name")
_NEVER_NULL = ("family_id", "trajectory_id", "cohorts")


def spelled(catalog: Catalog, names: Sequence[str]) -> list[str]:
    """The names in the case that `clips` has them, since SQL ignores case."""
    spellings = {name.lower(): name for name in column_names(catalog)}
    return [spellings.get(name.lower(), name) for name in names]


def with_values(catalog: Catalog, keys: Keys, values: pl.DataFrame) -> Catalog:
    """Set columns of these clips, with a row for each key in rising order. New ones are added."""
    names = spelled(catalog, values.columns)
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"the column {twice[0]!r} is set twice; column names ignore case")
    values = values.rename(dict(zip(values.columns, names, strict=True)))
    added_by = catalog.snapshot.added_by
    for column in values:
        catalog = _with_column(catalog, keys, column)
    kept = {name: group for name, group in added_by.items() if name not in values}
    return following_edits(catalog.changed(added_by=kept), keys, values.columns)


def following_edits(catalog: Catalog, keys: Keys, names: Sequence[str]) -> Catalog:
    """Bring the other tables in line, after these columns were set for these clips."""
    catalog = following_values(catalog, keys, names)
    # `frames` takes its times, and the names of some components, from `clips`.
    named_by = {record.columns for record in catalog.snapshot.streams.values()}
    if {"fps", *named_by}.intersection(names):
        placed = among(keys, placed_keys(catalog))
        catalog = derive_tables(catalog, placed, revisited=placed)
    return catalog


def with_columns(catalog: Catalog, table: pl.DataFrame, by: str, *, overwrite: bool) -> Catalog:
    """Give each clip the values of the row with its id `by`. Clips without one keep theirs."""
    live, snapshot = live_keys(catalog), catalog.snapshot
    ids = clip_columns(catalog, [by], live)
    if len(gone := table.join(ids, on=by, how="anti")):
        raise UsageError(
            f"the lake no longer has the {by} {gone[by][0]!r}, as clips have been moved, dropped "
            "or regrouped since it was opened; open it again, and check the ids"
        )
    keys = live[ids[by].is_in(table[by].implode()).to_numpy()]
    rows = ids.join(table, on=by, maintain_order="left").drop(by)
    added_by = dict(snapshot.added_by)
    for name in rows.columns:
        if name not in snapshot.added_columns:
            _require_free(catalog, name)
            added_by[name] = by
            continue
        old = clip_columns(catalog, [name], live).to_series()
        if (replaced := old.filter(np.isin(live, keys)).count()) and not overwrite:
            raise UsageError(
                f"the column {name!r} already exists for {replaced:,} of these clips; rename it, "
                "or pass overwrite=True"
            )
        is_fetched = name in snapshot.fetched_columns.values()
        if replaced == old.count() and not is_fetched:  # nothing stays, so its type may change
            catalog = catalog.with_files(EDITS + name, [])
            added_by[name] = by
        elif added_by.get(name) != by:
            added_by.pop(name, None)
    catalog = with_values(catalog, keys, rows).changed(added_by=added_by)
    return catalog.changed(counts={"changed": len(keys)})


def with_inherited(catalog: Catalog, new_keys: Keys) -> Catalog:
    """A value that was given for a whole group holds for the clips that join the group."""
    if not len(new_keys):
        return catalog
    for name, group in catalog.snapshot.added_by.items():
        if group == "sample_id":
            continue
        old = clip_columns(catalog, [group, name], outside(live_keys(catalog), new_keys))
        if varying(old.to_arrow(), group, [name]):  # the clips have been regrouped since
            continue
        known = old.unique(group).drop_nulls(name).rename({group: "group", name: "value"})
        new = clip_columns(catalog, [group], new_keys).rename({group: "group"})
        rows = new.with_columns(key=pl.Series(new_keys, dtype=pl.Int32)).join(known, on="group")
        if len(rows):
            catalog = append_edits(catalog, EDITS + name, rows["key"].to_numpy(), rows["value"])
    return catalog


def without_columns(catalog: Catalog, names: Sequence[str]) -> Catalog:
    snapshot, names = catalog.snapshot, spelled(catalog, names)
    needed = {*CORE_COLUMNS, *_FIXED, *(record.columns for record in snapshot.streams.values())}
    if unknown := [name for name in names if name not in column_names(catalog)]:
        raise UsageError(f"`clips` has no column {unknown[0]!r}; `describe clips` lists them")
    if kept := [name for name in names if name in needed]:
        raise UsageError(f"the lake needs the column {kept[0]!r}; change it with update()")
    for name in names:
        catalog = catalog.with_files(EDITS + name, []).with_files(UPDATES + name, [])
    stored = [name for name in names if name in stored_schema(catalog)]
    factors = {factor.lower() for factor in snapshot.recipe.factors}
    kept_away = [name for name in names if name in stored or name.lower() in factors]
    fetched = snapshot.fetched_columns.items()
    catalog = catalog.changed(
        added_columns=tuple(name for name in snapshot.added_columns if name not in names),
        added_by={name: by for name, by in snapshot.added_by.items() if name not in names},
        fetched_columns={field: "" if name in names else name for field, name in fetched},
        dropped_columns=(*snapshot.dropped_columns, *kept_away),
    )
    if kept_away:
        clips = catalog.read("clips").drop_columns(stored)
        cells = cell_ids(clips, catalog.snapshot.recipe.factors)
        place = clips.column_names.index("cell_id")
        catalog = write_rows(catalog, clips.set_column(place, "cell_id", cells))
    return with_group_tables(catalog)


def _with_column(catalog: Catalog, keys: Keys, values: pl.Series) -> Catalog:
    name = values.name
    if name in _FIXED:
        raise UsageError(f"{name!r} follows from the source and other columns, and cannot be set")
    if name not in column_names(catalog):
        _require_free(catalog, name)
        catalog = catalog.changed(added_columns=(*catalog.snapshot.added_columns, name))
    elif name in stored_schema(catalog) or catalog.files(EDITS + name):
        values = _fitted(catalog, keys, values)
    if name in _NEVER_NULL and values.has_nulls():
        raise UsageError(f"every clip needs its {name}, so it cannot be set to NULL")
    if name == "fps" and not ((values > 0) & values.is_finite()).all():
        raise UsageError("fps must be a number above 0, or None")
    layer = UPDATES if name in catalog.snapshot.fetched_columns.values() else EDITS
    return append_edits(catalog, layer + name, keys, values)


def _fitted(catalog: Catalog, keys: Keys, values: pl.Series) -> pl.Series:
    """The values in the column's type or, where that would round them, in a wider one."""
    name = values.name
    dtype = column_type(catalog, name)
    if isinstance(dtype, pl.Categorical | pl.Enum):
        dtype = pl.String()
    if dtype in (values.dtype, pl.Null):
        return values
    are_numbers = dtype.is_numeric() and values.dtype.is_numeric()
    if are_numbers or not values.count() or _kind(dtype) == _kind(values.dtype):
        cast = exactly(values, dtype)
        if cast is not None:
            return cast
    # No type of SQL's tables holds both the largest unsigned integers and negative ones.
    differ_in_sign = {dtype, values.dtype} & {pl.UInt64()} and (
        dtype.is_signed_integer() or values.dtype.is_signed_integer()
    )
    if not are_numbers or differ_in_sign:
        raise UsageError(
            f"the column {name!r} holds {dtype} for other clips, not {values.dtype}; cast or "
            "rename the new values"
        )
    if values.dtype.is_integer() and dtype.is_integer():
        return values
    # The column becomes one of floats, which must hold the whole numbers among its values.
    others = clip_columns(catalog, [name], outside(live_keys(catalog), keys)).to_series()
    for numbers in (values, others):
        widened(numbers.drop_nulls().to_numpy(), np.dtype(float), name)
    return values


def _kind(dtype: pl.DataType) -> tuple[object, bool]:
    """A time without a zone is another kind of value than one with."""
    return dtype.base_type(), isinstance(dtype, pl.Datetime) and dtype.time_zone is not None


def exactly(values: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    try:
        cast = values.cast(dtype)
        is_empty_list = values.dtype == pl.List(pl.Null)
        is_exact = not values.count() or is_empty_list or cast.cast(values.dtype).equals(values)
    except pl.exceptions.PolarsError:
        return None
    return cast if is_exact else None


def _require_free(catalog: Catalog, name: str) -> None:
    if not name or free_name(name, (*column_names(catalog), *RESERVED_COLUMNS, *_FIXED)) != name:
        raise UsageError(
            f"the column name {name!r} is reserved, or `clips` already has it; rename or drop "
            "that column, or change it with sel.update(). Values for frames or ranges go in "
            "sel.add_stream()"
        )
