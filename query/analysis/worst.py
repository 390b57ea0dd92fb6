"""The items on which a model did worst."""

import polars as pl

from cliplake.errors import UsageError
from cliplake.messages import first_few
from cliplake.query.analysis.evaluation.metrics import METRICS
from cliplake.query.analysis.score_tables import Scores, item_scores
from cliplake.query.arguments import whole_number
from cliplake.query.select.selected import Selected


def worst(
    selected: Selected, scores: Scores, score: str | None, n: int, lowest: bool | None
) -> Selected:
    item, labels, values = item_scores(selected, scores, ())
    if labels:
        models = next(iter(labels.values())).unique(maintain_order=True).to_list()
        raise UsageError(
            f"the scores are those of several models, {first_few(models)}; take one, as in "
            f"scores.filter(model={models[0]!r})"
        )
    name = values.columns[0] if score is None else score
    if name not in values.columns:
        raise UsageError(f"no score is {name!r}; there are {first_few(values.columns, 20)}")
    if lowest is None:
        lowest = name in METRICS and METRICS[name].higher_is_better
    rows = pl.DataFrame({"item": item, "value": values[name]}).drop_nulls()
    badness = -pl.col("value") if lowest else pl.col("value")  # Polars sorts NaN above all numbers
    rows = rows.sort(badness, descending=True, maintain_order=True).head(whole_number("n", n, 1))
    return selected.with_items(
        selected.items.take(rows["item"].to_numpy()), f"worst({name!r}, {n})"
    )
