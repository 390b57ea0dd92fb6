"""Scores by factor, and paired differences. A family is one piece of evidence, however large."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cliplake.errors import UsageError
from cliplake.messages import first_few
from cliplake.query.analysis.bootstrap import Bootstrap
from cliplake.query.analysis.columns import (
    Floats,
    beside,
    by_cohort,
    count_distinct,
    family_numbers,
    number_rows,
)
from cliplake.query.analysis.score_tables import Scores, item_scores, table_of_models
from cliplake.query.arguments import Names, as_names
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected


class _Scored(NamedTuple):
    """Parallel rows: the selection's items in order, once for each run that was scored."""

    labels: pl.DataFrame
    item: Integers
    family: Integers
    values: dict[str, Floats]  # NaN where a score is missing


def summarise_scores(
    selected: Selected, scores: Scores, by: Names, draws: int, seed: int, confidence: float
) -> pl.DataFrame:
    bootstrap, scored = Bootstrap(draws, seed, confidence), _scored(selected, scores, by)
    return _summary(scored, bootstrap, clips=selected.items.explicit().key[scored.item])


def compare(
    selected: Selected,
    scores: Scores,
    vary: str,
    baseline: Any,
    by: Names,
    draws: int,
    seed: int,
    confidence: float,
) -> pl.DataFrame:
    """Pairs each row with the row of the same item and labels in which `vary` is the baseline."""
    if not isinstance(vary, str) or vary in selected.column_names:
        raise UsageError(
            f"vary must name a column that only the scores have, such as model, not {vary!r}; to "
            "compare the selection's own items, use sel.matched(same, vary).differences(scores)"
        )
    scores = table_of_models(selected, scores, vary)
    scored = _scored(selected, scores, (*(name for name in as_names(by) if name != vary), vary))
    variants = scored.labels[vary].drop_nulls().unique(maintain_order=True).to_list()
    if len(variants) < 2 or (baseline is not None and baseline not in variants):
        raise UsageError(
            f"a comparison needs the baseline{'' if baseline is None else f' {baseline!r}'} and "
            f"another value of {vary!r}, but the scores have: {first_few(variants, 20)}"
        )
    is_baseline = scored.labels[vary].eq_missing(variants[0] if baseline is None else baseline)
    pair = number_rows(beside(scored.labels.drop(vary), pl.DataFrame({"item": scored.item})))[0]
    partner = np.full(len(pair), -1)
    partner[pair[is_baseline.to_numpy()]] = np.flatnonzero(is_baseline)
    rows = np.flatnonzero(~is_baseline)
    return _differences(scored, rows, partner[pair[rows]], Bootstrap(draws, seed, confidence))


def matched_differences(
    selected: Selected,
    variant_count: int,
    baseline: int,
    scores: Scores,
    by: Names,
    bootstrap: Bootstrap,
) -> pl.DataFrame:
    """`selected` holds whole matched sets, one after another."""
    scored = _scored(selected, scores, by)
    rows = np.flatnonzero(scored.item % variant_count != baseline)
    partners = rows - rows % variant_count + baseline
    if (scored.family[rows] != scored.family[partners]).any():
        raise UsageError(
            "a matched set spans two families, so its difference belongs to neither; add "
            "family_id to `same`, or compare the groups with sel.scores(by=...)"
        )
    return _differences(scored, rows, partners, bootstrap)


def _differences(
    scored: _Scored, rows: Integers, partners: Integers, bootstrap: Bootstrap
) -> pl.DataFrame:
    """A partner of -1 is missing."""
    with np.errstate(invalid="ignore"):
        values = {
            name: np.where(partners < 0, np.nan, value[rows] - value[partners])
            for name, value in scored.values.items()
        }
    labels = pl.DataFrame([column.gather(rows) for column in scored.labels])
    return _summary(_Scored(labels, scored.item[rows], scored.family[rows], values), bootstrap)


def _scored(selected: Selected, scores: Scores, by: Names) -> _Scored:
    names = as_names(by)
    item, labels, values = item_scores(selected, scores, names)
    if own := [name for name in names if name not in labels]:
        labels |= selected.columns(own)[item].to_dict()
    return _Scored(
        pl.DataFrame([labels[name] for name in as_names([*names, *labels])]),
        item,
        family_numbers(selected)[item],
        {column.name: column.to_numpy() for column in values},
    )


def _summary(scored: _Scored, bootstrap: Bootstrap, clips: Integers | None = None) -> pl.DataFrame:
    """Of scores, where each row's clip is given, and otherwise of differences."""
    rows: Integers = np.arange(len(scored.item))
    group, groups, size = np.zeros_like(rows), scored.labels, 1
    if groups.width:
        rows, labels = by_cohort(scored.labels)
        group, groups = number_rows(labels)
        size = len(groups)
    cells, cell = np.unique(group << 32 | scored.family[rows], return_inverse=True)
    parts = []
    for name, values in scored.values.items():
        values = values[rows]
        has = ~np.isnan(values)
        counts = np.bincount(cell[has], minlength=len(cells))
        means = np.bincount(cell[has], values[has], len(cells))[counts > 0] / counts[counts > 0]
        bounds = np.searchsorted(cells[counts > 0] >> 32, np.arange(size + 1))
        by_group = [means[first:stop] for first, stop in pairwise(bounds)]
        with np.errstate(invalid="ignore"):
            mean = [float(each.mean()) if len(each) else None for each in by_group]
        low, high = bootstrap.intervals(by_group).T
        results = {
            "score": pl.repeat(name, size, eager=True),
            "difference" if clips is None else "mean": pl.Series(mean, dtype=pl.Float64),
            "low": pl.Series(low, nan_to_null=True),
            "high": pl.Series(high, nan_to_null=True),
            "n_families": pl.Series(np.diff(bounds)),
        }
        if clips is not None:
            results["n_clips"] = pl.Series(count_distinct(group[has], clips[rows][has], size))
        scored_count, missing_count = (np.bincount(group[at], minlength=size) for at in (has, ~has))
        results["n_pairs" if clips is None else "n_items"] = pl.Series(scored_count)
        results["n_missing"] = pl.Series(missing_count)
        parts.append(beside(groups, pl.DataFrame(results)))
    return pl.concat(parts)
