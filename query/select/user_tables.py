"""The tables that users bring, of scores, labels or new columns."""

from numbers import Real
from typing import Any

import polars as pl
import pyarrow as pa

from cliplake.errors import UsageError
from cliplake.query.select.engine import Engine


def as_data_frame(table: Any, what: str) -> pl.DataFrame:
    """From Polars, pandas, Arrow, a dict of columns or a list of dicts."""
    try:
        if any(getattr(getattr(table, "index", None), "names", ())):
            table = table.reset_index()
        if isinstance(table, dict):
            table = {name: _as_column(values) for name, values in table.items()}
        return pl.DataFrame(table, infer_schema_length=None)
    except (TypeError, ValueError, pl.exceptions.PolarsError, pa.ArrowException) as error:
        raise UsageError(f"{what} must be a DataFrame or a dict of columns: {error}") from error


def _as_column(values: Any) -> Any:
    """Polars refuses a list of numbers that begins with an integer, such as [0, 0.5]."""
    are_numbers = isinstance(values, list) and all(v is None or isinstance(v, Real) for v in values)
    return pl.Series(values, strict=False) if are_numbers else values


def require_known(engine: Engine, ids: pl.Series) -> pl.Series:
    """The ids as text, each of which the clips column of the same name holds."""
    if ids.dtype.is_nested() or ids.dtype == pl.Object:
        raise UsageError(f"{ids.name} must hold text, not {ids.dtype}")
    ids, known = ids.cast(pl.String), engine.clips([ids.name]).to_series().gather(engine.live_keys)
    if len(unknown := ids.filter(~ids.is_in(known.implode()).fill_null(False))):
        raise UsageError(f"the lake has no {ids.name} {unknown[0]!r}; check the id and the lake")
    return ids


def is_copy(given: pl.Series, own: pl.Series) -> bool:
    """Whether a user's column only repeats the lake's, as in a table that grew from `sel.table`.

    It may have gaps, and the types that a trip through pandas leaves.
    """
    given, own = given.drop_nulls(), own.filter(given.is_not_null())
    try:
        # A cast could round the one to the other.
        is_exact = given.dtype.is_numeric() and own.dtype.is_numeric()
        return given.eq_missing(own).all() if is_exact else given.cast(own.dtype).equals(own)
    except pl.exceptions.PolarsError:
        return False
