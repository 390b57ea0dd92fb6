"""Columns of `frames`, or expressions over them, along the frames of some items."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.catalog.sqltext import quote
from cliplake.errors import UsageError
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers

_MOST_COMPONENTS = 16


def read_curves(
    engine: Engine, curves: Sequence[str], sample_ids: Sequence[str], frames: Sequence[Integers]
) -> list[dict[str, NDArray[np.float64]]]:
    """For each item and curve, (components, frames). A list has a component for each value."""
    if not curves:
        return [{} for _ in sample_ids]
    expressions = ", ".join(
        f"({quote(curve) if curve in engine.snapshot.frame_columns else curve}\n) as __{number}"
        for number, curve in enumerate(curves)
    )
    query = f"select sample_id, frame, {expressions} from frames where sample_id in ?"
    table = engine.sql(query, [list(sample_ids)], partial=True)
    result = []
    for sample_id, numbers in zip(sample_ids, frames, strict=True):
        rows = pl.DataFrame({"frame": numbers}).join(
            table.filter(sample_id=sample_id), "frame", "left", maintain_order="left"
        )
        result.append({curve: _components(curve, rows[f"__{n}"]) for n, curve in enumerate(curves)})
    return result


def _components(curve: str, column: pl.Series) -> NDArray[np.float64]:
    parts = [column]
    while isinstance(parts[0].dtype, pl.List | pl.Array):
        lists = [p.arr.to_list() if isinstance(p.dtype, pl.Array) else p for p in parts]
        parts = [
            part.list.get(index, null_on_oob=True)
            for part in lists
            for index in range(min(max(part.list.len().fill_null(0)), _MOST_COMPONENTS) or 1)
        ][:_MOST_COMPONENTS]
    if not (parts[0].dtype.is_numeric() or parts[0].dtype in (pl.Boolean, pl.Null)):
        raise UsageError(f"the curve {curve!r} is {column.dtype}; give numbers, or lists of them")
    values = np.array([part.cast(pl.Float64).to_numpy() for part in parts])
    return np.where(np.isfinite(values), values, np.nan)
