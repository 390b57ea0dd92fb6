"""Scores by factor. A family is one piece of evidence, however many items it has."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cliplake.errors import UsageError
from cliplake.query.analysis.columns import (
    SLOT_COLUMNS,
    Floats,
    beside,
    by_cohort,
    columns_of,
    describe_row,
    number_rows,
    own_columns,
)
from cliplake.query.arguments import Names, as_names, whole_number
from cliplake.query.memory import require_memory
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected
from cliplake.query.select.table import FRAME_COLUMNS
from cliplake.query.select.user_tables import as_data_frame, is_copy, require_known

Scores = Any  # a DataFrame with `sample_id`, or the names of some of the selection's columns
_MOST_DRAWS = 1_000_000
_VALUES_AT_ONCE = 1 << 17


class Bootstrap(NamedTuple):
    draws: int
    seed: int
    confidence: float


class _Scored(NamedTuple):
    """Parallel rows: the selection's items in order, once for each run that was scored."""

    labels: pl.DataFrame
    family: Integers
    clip: Integers
    values: dict[str, Floats]  # NaN where a score is missing


def summarise_scores(
    selected: Selected, scores: Scores, by: Names, *, draws: int, seed: int, confidence: float
) -> pl.DataFrame:
    return _summary(_scored(selected, scores, by), Bootstrap(draws, seed, confidence))


def paired_differences(
    selected: Selected,
    variant_count: int,
    baseline: int,
    scores: Scores,
    by: Names,
    bootstrap: Bootstrap,
) -> pl.DataFrame:
    """`selected` holds whole matched sets, one after another."""
    scored = _scored(selected, scores, by)
    rows = np.flatnonzero(np.arange(len(scored.clip)) % variant_count != baseline)
    partners = rows - rows % variant_count + baseline
    if (scored.family[rows] != scored.family[partners]).any():
        raise UsageError(
            "a matched set spans two families, so its difference belongs to neither; add "
            "family_id to `same`, or compare the groups with sel.scores(by=...)"
        )
    with np.errstate(invalid="ignore"):
        values = {name: value[rows] - value[partners] for name, value in scored.values.items()}
    labels = pl.DataFrame([column.gather(rows) for column in scored.labels])
    pairs = _Scored(labels, scored.family[rows], scored.clip[rows], values)
    return _summary(pairs, bootstrap, are_pairs=True)


def _scored(selected: Selected, scores: Scores, by: Names) -> _Scored:
    by = as_names(by)
    is_named = isinstance(scores, str) or (
        isinstance(scores, list | tuple) and all(isinstance(name, str) for name in scores)
    )
    items: Integers = np.arange(len(selected))
    if is_named:
        values, brought = columns_of(selected, as_names(scores)), pl.DataFrame()
    else:
        items, values, brought = _joined(selected, as_data_frame(scores, "scores"), by)
    if not values.width or not all(map(_is_number, values.dtypes)):
        raise UsageError(f"scores need columns of numbers, but these have {dict(values.schema)}")
    own = columns_of(selected, list(dict.fromkeys(["family_id", *by]).keys() - brought.columns))
    labels = [brought[name] if name in brought else own[name].gather(items) for name in by]
    return _Scored(
        pl.DataFrame(labels),
        number_rows(own["family_id"].to_frame())[0][items],
        selected.items.explicit().key[items],
        {column.name: column.cast(pl.Float64).to_numpy() for column in values},
    )


def _joined(
    selected: Selected, table: pl.DataFrame, by: Sequence[str]
) -> tuple[Integers, pl.DataFrame, pl.DataFrame]:
    """For each row to score: its item, its scores, and the labels that only `table` has."""
    keys = ["sample_id", *FRAME_COLUMNS[selected.kind]]
    if not set(keys[:2]) <= set(table.columns):
        raise UsageError(
            f"scores need {' and '.join(keys[:2])} to name their items, but have "
            f"{', '.join(table.columns):.200}; take those columns from sel.table"
        )
    keys, known = [key for key in keys if key in table.columns], own_columns(selected)
    table = table.with_columns(require_known(selected.engine, table["sample_id"]))
    table = table.cast(dict.fromkeys(keys[1:], pl.Int64), strict=False)
    extra = [name for name in by if name in table.columns and name not in known]
    wanted, items = columns_of(selected, keys), np.arange(len(selected))
    for name in (name for name in by if name in table.columns and name in known):
        _require_same_labels(selected, table, [key for key in keys if key != name], name)
    # Several rows an item are runs, such as models or horizons. Each run is due a score an item.
    if table.select(keys).n_unique() < len(table):
        named = table.select(*keys, *extra)
        if len(repeated := named.filter(named.is_duplicated())):
            raise UsageError(
                f"scores have several rows for {describe_row(repeated, 0)}; name the column that "
                "tells them apart in `by`, or average them first"
            )
        runs = table.select(extra).unique(maintain_order=True)
        size_bytes = len(runs) * len(items) * 16 * (4 + table.width)
        require_memory(size_bytes, f"scoring each item for each {extra}", "use fewer labels")
        wanted = runs.join(wanted, how="cross", maintain_order="left_right")
        items = np.tile(items, len(runs))
    rows = wanted.join(table, wanted.columns, "left", nulls_equal=True, maintain_order="left")

    def is_copied(name: str) -> bool:
        snapshot = selected.engine.snapshot
        if name not in selected.engine.clip_columns or name in snapshot.added_columns:
            return False
        return is_copy(rows[name], columns_of(selected, [name]).to_series().gather(items))

    numbers = [c for c in rows if _is_number(c.dtype) and c.name not in (*keys, *by)]
    candidates = [column for column in numbers if column.name.rstrip("_") not in SLOT_COLUMNS]
    values = [column for column in candidates if not is_copied(column.name)] or candidates
    if not values:
        raise UsageError(f"scores need a column of numbers, but have {dict(table.schema)}")
    return items, pl.DataFrame(values), pl.DataFrame([rows[name] for name in extra])


def _require_same_labels(
    selected: Selected, table: pl.DataFrame, keys: Sequence[str], name: str
) -> None:
    """The selection's column does the grouping, so the table's may only be a copy of it."""
    own = columns_of(selected, [*keys, name])
    if name in ("sample_id", "frame", "start", "stop") or own[name].dtype.is_nested():
        return
    given = table.select(*keys, pl.col(name).cast(own[name].dtype, strict=False))
    others = given.join(own, keys, "semi").join(own, own.columns, "anti", nulls_equal=True)
    if len(others):
        raise UsageError(
            f"scores have {describe_row(others, 0)}, but the selection's {name!r} differs there; "
            "rename that column of the scores to group by it, or drop it to use the selection's"
        )


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def _summary(scored: _Scored, bootstrap: Bootstrap, *, are_pairs: bool = False) -> pl.DataFrame:
    draws, seed, confidence = bootstrap
    draws, seed = whole_number("draws", draws, 1, _MOST_DRAWS), whole_number("seed", seed)
    if not (isinstance(confidence, float | np.floating) and 0 < confidence < 1):
        raise UsageError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}")
    rows: Integers = np.arange(len(scored.clip))
    group, groups, size = np.zeros_like(rows), scored.labels, 1
    if groups.width:
        rows, labels = by_cohort(scored.labels)
        group, groups = number_rows(labels)
        size = len(groups)
    family, clip = scored.family[rows], scored.clip[rows]
    parts = []
    for name, values in scored.values.items():
        values = values[rows]
        has = ~np.isnan(values)
        units, unit = np.unique(group[has] << 32 | family[has], return_inverse=True)
        means = np.bincount(unit, values[has]) / np.bincount(unit)
        bounds = np.searchsorted(units >> 32, np.arange(size + 1))
        estimates = [_estimate(means[a:b], draws, seed, confidence) for a, b in pairwise(bounds)]
        counts = {"n_families": np.diff(bounds)}
        if not are_pairs:
            clips = pl.Series(group[has] << 32 | clip[has]).unique().to_numpy()
            counts["n_clips"] = np.bincount(clips >> 32, minlength=size)
        counts["n_pairs" if are_pairs else "n_items"] = np.bincount(group[has], minlength=size)
        counts["n_missing"] = np.bincount(group[~has], minlength=size)
        schema = dict.fromkeys(("difference" if are_pairs else "mean", "low", "high"), pl.Float64)
        results = pl.DataFrame(estimates, schema, orient="row").with_columns(**counts)
        parts.append(beside(groups, results.select(pl.lit(name).alias("score"), pl.all())))
    return pl.concat(parts)


def _estimate(means: Floats, draws: int, seed: int, confidence: float) -> list[float | None]:
    """The mean of the families' means, and its percentile bootstrap interval."""
    if len(means) < 2:
        return [float(means[0]) if len(means) else None, None, None]
    # Each group starts from the seed, so its interval does not depend on the other groups.
    random, batch = np.random.default_rng(seed), max(1, _VALUES_AT_ONCE // len(means))
    with np.errstate(invalid="ignore"):
        resampled = [
            means.take(random.integers(len(means), size=(min(batch, left), len(means)))).mean(1)
            for left in range(draws, 0, -batch)
        ]
        tails = (1 - confidence) / 2, (1 + confidence) / 2
        # Interpolating would turn an infinite score, such as a perfect PSNR, into NaN.
        low, high = np.quantile(np.concatenate(resampled), tails, method="nearest")
        return [float(means.mean()), float(low), float(high)]
