"""From the scores that a user brings, in any form, to one value for each item and run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cliplake.errors import ShapeError, UsageError
from cliplake.query.analysis.columns import SLOT_COLUMNS, describe_row, item_keys
from cliplake.query.memory import require_memory
from cliplake.query.select.columns import FRAME_COLUMNS
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected
from cliplake.query.select.user_tables import as_data_frame, is_copy, require_known

Scores = Any  # a table with `sample_id`, arrays with a row an item, or names of columns
MODEL, HORIZON = "model", "horizon"
NO_SCORES = (HORIZON, "target_frame", "k")  # what `evaluate` gives beside its metrics


class ItemScores(NamedTuple):
    """Parallel rows: the selection's items in order, once for each run.

    A run is one combination of the labels that only the scores have, such as model and horizon.
    """

    item: Integers
    labels: dict[str, pl.Series]
    values: pl.DataFrame  # NULL where a score is missing


def item_scores(selected: Selected, scores: Scores, by: Sequence[str]) -> ItemScores:
    is_named = isinstance(scores, str) or (
        isinstance(scores, list | tuple) and all(isinstance(name, str) for name in scores)
    )
    if not is_named:
        return _joined(selected, _as_table(selected, scores), by)
    values = selected.columns([scores] if isinstance(scores, str) else list(scores))
    if not values.width or not all(map(_is_number, values.dtypes)):
        raise UsageError(f"scores need columns of numbers, but these have {dict(values.schema)}")
    return ItemScores(np.arange(len(selected)), {}, values.cast(pl.Float64))


def table_of_models(selected: Selected, scores: Scores, vary: str) -> pl.DataFrame:
    """From one table, a list of tables, or a dict with the scores of each value of `vary`."""
    if isinstance(scores, dict) and "sample_id" not in scores:
        named = scores.items()
        tables = [_as_table(selected, own).with_columns(pl.lit(n).alias(vary)) for n, own in named]
    elif isinstance(scores, list | tuple) and all(hasattr(part, "columns") for part in scores):
        tables = [as_data_frame(part, "scores") for part in scores]
    else:
        tables = [_as_table(selected, scores)]
    if not tables or any(vary not in table.columns for table in tables):
        raise UsageError(
            f"the scores have no column {vary!r} to tell the models apart; add one, or pass a "
            'dict, as in {"old": old_errors, "new": new_errors}'
        )
    return pl.concat(tables, how="diagonal_relaxed")


def _as_table(selected: Selected, scores: Scores) -> pl.DataFrame:
    """Arrays have a row an item, and perhaps a column a horizon."""
    is_list = isinstance(scores, list | tuple) and not any(
        isinstance(row, dict) for row in scores[:1]
    )
    if is_list or (hasattr(scores, "__array__") and not hasattr(scores, "columns")):
        scores = {"score": scores}
    if not isinstance(scores, dict) or "sample_id" in scores or not scores:
        return as_data_frame(scores, "scores")
    try:
        arrays = {name: np.asarray(values).astype(float) for name, values in scores.items()}
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"scores need sample_id, or must be arrays of numbers: {error}") from error
    shape, *others = dict.fromkeys(array.shape for array in arrays.values())
    if others or shape[:1] != (len(selected),) or len(shape) > 2:
        raise ShapeError(
            f"scores of shape {' and '.join(map(str, [shape, *others]))} do not fit "
            f"{len(selected):,} items; give all as (items,), or all as (items, horizons)"
        )
    keys = item_keys(selected)
    if len(shape) == 2:
        horizons = pl.DataFrame({HORIZON: np.arange(1, shape[1] + 1)})
        keys = keys.join(horizons, how="cross", maintain_order="left_right")
    return keys.with_columns(**{name: array.ravel() for name, array in arrays.items()})


def _joined(selected: Selected, table: pl.DataFrame, by: Sequence[str]) -> ItemScores:
    needed = ["sample_id", *FRAME_COLUMNS[selected.kind][:1]]
    if not set(needed) <= set(table.columns):
        raise UsageError(
            f"scores need {' and '.join(needed)} to name their items, but have "
            f"{', '.join(table.columns):.200}; take those columns from sel.table"
        )
    wanted = pl.DataFrame([key for key in item_keys(selected) if key.name in table.columns])
    keys, known = wanted.columns, selected.column_names
    table = table.with_columns(require_known(selected.engine, table["sample_id"]))
    table = table.cast(wanted.schema, strict=False)
    for name in by:
        if name in table.columns and name in known:
            _require_same_labels(selected, wanted, table, name)
    labels = [name for name in by if name in table.columns and name not in known]
    if MODEL in table.columns and MODEL not in (*by, *known) and _repeats_by_model(table, keys):
        labels.append(MODEL)
    names = _score_names(selected, wanted, table, [*keys, *by, *labels])
    table = _one_row_each(table.cast(dict.fromkeys(names, pl.Float64)), [*keys, *labels], names)

    items = np.arange(len(selected))
    if table.select(keys).n_unique() < len(table):  # each run is due a score for every item
        runs = table.select(labels).unique(maintain_order=True)
        size_bytes = len(runs) * len(items) * 16 * (4 + table.width)
        require_memory(size_bytes, f"scoring each item for each {labels}", "use fewer labels")
        wanted = runs.join(wanted, how="cross", maintain_order="left_right")
        items = np.tile(items, len(runs))
    rows = wanted.join(table, wanted.columns, "left", nulls_equal=True, maintain_order="left")
    values = pl.DataFrame([rows[name] for name in names])
    return ItemScores(items, {name: rows[name] for name in labels}, values)


def _repeats_by_model(table: pl.DataFrame, keys: Sequence[str]) -> bool:
    return table.select(*keys, MODEL).n_unique() > table.select(keys).n_unique()


def _score_names(
    selected: Selected, wanted: pl.DataFrame, table: pl.DataFrame, labels: Sequence[str]
) -> list[str]:
    """The columns of numbers, but for labels and for copies of the source's own columns."""
    ignored = (*labels, *NO_SCORES) if HORIZON in table.columns else labels
    names = [
        name
        for name, dtype in table.schema.items()
        if _is_number(dtype) and name not in ignored and name.rstrip("_") not in SLOT_COLUMNS
    ]
    if not names:
        raise UsageError(f"scores need a column of numbers, but have {dict(table.schema)}")
    of_source = set(selected.engine.clip_columns) - set(selected.engine.snapshot.added_columns)
    suspects = [name for name in names if name in of_source]
    if not suspects:
        return names
    own = wanted.with_columns(__own=selected.columns(suspects).to_struct())
    rows = own.join(table, wanted.columns, nulls_equal=True)
    copies = [name for name in suspects if is_copy(rows[name], rows["__own"].struct[name])]
    return [name for name in names if name not in copies] or names


def _one_row_each(table: pl.DataFrame, keys: list[str], names: Sequence[str]) -> pl.DataFrame:
    """Averages over the horizons, unless they are among the keys. A gap makes the mean missing."""
    has_horizons = HORIZON in table.columns and HORIZON not in keys
    named = table.select(pl.selectors.by_name([*keys, HORIZON] if has_horizons else keys))
    if named.n_unique() < len(named):
        raise UsageError(
            f"scores have several rows for {describe_row(named.filter(named.is_duplicated()), 0)}; "
            "name the column that tells them apart in `by`, or average them first"
        )
    if not has_horizons:
        return table
    scores = pl.selectors.by_name(names)
    means = pl.when(scores.null_count() == 0).then(scores.mean())
    return table.group_by(pl.selectors.by_name(keys), maintain_order=True).agg(means)


def _require_same_labels(
    selected: Selected, wanted: pl.DataFrame, table: pl.DataFrame, name: str
) -> None:
    """The selection's column does the grouping, so the table's may only be a copy of it."""
    label = selected.columns([name]).to_series()
    if name in ("sample_id", "frame", "start", "stop") or label.dtype.is_nested():
        return
    own, keys = wanted.with_columns(label), [key for key in wanted.columns if key != name]
    given = table.select(*keys, table[name].cast(label.dtype, strict=False))
    others = given.join(own, keys, "semi").join(own, own.columns, "anti", nulls_equal=True)
    if len(others):
        raise UsageError(
            f"scores have {describe_row(others, 0)}, but the selection's {name!r} differs there; "
            "rename that column of the scores to group by it, or drop it to use the selection's"
        )


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)
