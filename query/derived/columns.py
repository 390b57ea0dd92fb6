"""Adding users' metrics and labels to `clips`."""

from typing import Any

import polars as pl

from cliplake.catalog.derived import with_columns
from cliplake.catalog.tables import Catalog, commit, writing_to
from cliplake.errors import UsageError
from cliplake.query.analysis.columns import as_data_frame, require_known
from cliplake.query.engine import Engine
from cliplake.query.resolve import GROUPS


def add_columns(engine: Engine, columns: Any, *, overwrite: bool) -> Catalog:
    table = as_data_frame(columns, "columns")
    key = next((name for name in ("sample_id", *GROUPS) if name in table.columns), None)
    if key is None or table.width < 2:
        raise UsageError(
            f"the table has {', '.join(table.columns) or 'no columns'}; it needs sample_id, "
            "trajectory_id, family_id or cell_id, and at least one column to add"
        )
    ids = require_known(engine, table[key])
    for repeated in ids.filter(ids.is_duplicated()).head(1):
        raise UsageError(
            f"the table has several rows for {key} {repeated!r}; reduce them to one, or store "
            "values for frames or ranges with sel.add_stream()"
        )
    for name in (name for name, dtype in table.schema.items() if dtype == pl.Object):
        raise UsageError(f"the column {name!r} holds Python objects; give it one plain type")
    plain: dict[Any, Any] = {pl.Categorical: pl.String, pl.Enum: pl.String, pl.Float16: pl.Float32}
    plain |= {pl.Int128: pl.Decimal(38, 0)}
    table = pl.DataFrame(
        [c.cast(plain.get(c.dtype.base_type(), c.dtype)) for c in table.with_columns(ids)]
    )
    with writing_to(store := engine.catalog.store):
        return commit(store, lambda latest: with_columns(latest, table, key, overwrite=overwrite))
