"""Adding users' metrics and labels to `clips`."""

from typing import Any

import polars as pl

from cliplake.catalog.sqltext import quote
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import commit, require_same_lake, writing_to
from cliplake.catalog.tables.edits import with_columns
from cliplake.errors import UsageError
from cliplake.messages import first_few
from cliplake.query.select.engine import Engine
from cliplake.query.select.resolve import GROUPS
from cliplake.query.select.user_tables import as_data_frame, is_copy, require_known

_STORED_TYPES: dict[Any, Any] = {
    pl.Categorical: pl.String,
    pl.Enum: pl.String,
    pl.Float16: pl.Float32,
    pl.Int128: pl.Decimal(38, 0),
}


def add_columns(engine: Engine, columns: Any, *, overwrite: bool) -> Catalog:
    require_same_lake(engine.catalog)
    table = as_data_frame(columns, "columns")
    key = next((name for name in ("sample_id", *GROUPS) if name in table.columns), None)
    if key is None or table.width < 2:
        raise UsageError(
            f"the table has {', '.join(table.columns) or 'no columns'}; it needs sample_id, "
            "trajectory_id, family_id or cell_id, and at least one column to add"
        )
    ids = require_known(engine, table[key])
    if len(repeated := ids.filter(ids.is_duplicated())):
        raise UsageError(
            f"the table has several rows for {key} {repeated[0]!r}; reduce them to one, or "
            "store values for frames or ranges with sel.add_stream()"
        )
    table = _without_copies(engine, table.with_columns(ids), key, overwrite=overwrite)
    table = pl.DataFrame([storable(column) for column in table])
    action = f"add columns {first_few(table.drop(key).columns)}"
    with writing_to(store := engine.catalog.store):
        return commit(
            store, lambda latest: with_columns(latest, table, key, overwrite=overwrite), action
        )


def storable(column: pl.Series) -> pl.Series:
    """In a type that Parquet and SQL have."""
    if column.dtype == pl.Object:
        raise UsageError(f"the column {column.name!r} holds Python objects; give it one plain type")
    return column.cast(_STORED_TYPES.get(column.dtype.base_type(), column.dtype))


def _without_copies(
    engine: Engine, table: pl.DataFrame, key: str, *, overwrite: bool
) -> pl.DataFrame:
    """Drops the columns that only repeat the lake's, unless that leaves nothing to add."""
    kept, copies = {key, *(engine.snapshot.added_columns if overwrite else ())}, set[str]()
    for source, by in (("clips", key), ("families", "family_id"), ("cells", "cell_id")):
        if table.schema.get(by) not in (pl.String, pl.Categorical):
            continue
        stored = (
            engine.clip_columns
            if source == "clips"
            else engine.sql(f"from {source} limit 0").columns
        )
        names = [name for name in stored if name in table.columns and name not in kept]
        if source == "clips":
            own = engine.clips([by, *names])[engine.live_keys]
        else:
            own = engine.sql(f"select {', '.join(map(quote, {by, *names}))} from {source}")
        ids = table.select(pl.col(by).cast(pl.String)).with_row_index("given")
        rows = ids.join(own.select(by).with_row_index("own"), by)
        copies |= {n for n in names if is_copy(table[n][rows["given"]], own[n][rows["own"]])}
    return table.drop(copies) if table.width > 1 + len(copies) else table
