"""`evaluate`: every metric of every model, in batches of bounded size, as one table."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real

import numpy as np
import polars as pl

from cliplake.errors import UsageError
from cliplake.messages import progress_bar
from cliplake.query.analysis.columns import Floats, groups_of, item_keys
from cliplake.query.analysis.evaluation.batch import Batch
from cliplake.query.analysis.evaluation.metrics import Metric, Metrics, chosen_metrics
from cliplake.query.analysis.evaluation.models import Model, baseline_models, stored_model
from cliplake.query.analysis.evaluation.truth import Truth, truth_of
from cliplake.query.analysis.kernels import Values
from cliplake.query.analysis.score_tables import HORIZON, MODEL, NO_SCORES
from cliplake.query.arguments import Names, as_names
from cliplake.query.memory import require_memory
from cliplake.query.select.items import Integers, offsets_of
from cliplake.query.select.selected import Selected

_BATCH_BYTES = 32 << 20
# One item may take this much before it is cut along time, which decodes some chunks twice.
_MOST_BATCH_BYTES = 256 << 20
_POOLED_ITEMS = 8  # this many share one reading of their pool's banks, however large those are


def evaluate(
    selected: Selected,
    forecasts: Names,
    truth: str,
    metrics: Metrics,
    *,
    baselines: bool,
    pool: Names | None,
    mask: str | None,
    data_range: float | None,
) -> pl.DataFrame:
    if not len(selected):
        raise UsageError("the selection is empty, so there is nothing to evaluate; widen it")
    if not isinstance(forecasts, str | list | tuple) or not as_names(forecasts):
        raise UsageError("evaluate takes the names of streams; store the forecast with add_stream")
    if data_range is not None and not (isinstance(data_range, Real) and 0 < data_range < math.inf):
        raise UsageError(f"data_range must be a number above 0, not {data_range!r}")
    selected = selected.with_items(selected.items.explicit(), "evaluate")
    reference, keys = truth_of(selected, truth, mask, pool), item_keys(selected)
    chosen = chosen_metrics(metrics, truth, reference.track.record)
    if taken := sorted(chosen.keys() & {*keys.columns, MODEL, *NO_SCORES}):
        raise UsageError(f"the result has a column {taken[0]!r} of its own; rename that metric")
    models = [stored_model(selected, name, reference) for name in as_names(forecasts)]
    horizons = {model.name: np.unique(model.targets.horizon) for model in models}
    for baseline in baseline_models(selected, models[0], reference) if baselines else ():
        if baseline.name in horizons:
            raise UsageError(f"{baseline.name!r} is also a baseline's name; pass baselines=False")
        horizons[baseline.name] = horizons[models[0].name]
        models.append(baseline)

    tables = []
    with progress_bar(sum(len(m.targets.item) for m in models), "evaluate", "frame") as bar:
        for model in models:
            rows = _model_rows(model, reference, chosen, data_range, bar.update)
            unscored = np.setdiff1d(np.arange(len(selected)), model.targets.item)
            missing = pl.DataFrame({"item": unscored}).join(
                pl.DataFrame({HORIZON: horizons[model.name]}), how="cross"
            )
            rows = pl.concat([rows, missing], how="diagonal_relaxed").sort("item", HORIZON)
            # An item that was selected twice has one forecast.
            rows = rows.filter(keys.to_struct().is_first_distinct().gather(rows["item"]))
            named = keys[rows["item"]].with_columns(pl.lit(model.name).alias(MODEL))
            tables.append(named.hstack(rows.drop("item")))
    return pl.concat(tables)


def _model_rows(
    model: Model,
    truth: Truth,
    metrics: Mapping[str, Metric],
    data_range: float | None,
    advance: Callable[[int], object],
) -> pl.DataFrame:
    """A row for each target at which some of the truth is known."""
    targets, item_count = model.targets, len(model.form)
    counts = np.bincount(targets.item, minlength=item_count)
    offsets = offsets_of(counts)[:-1]
    traits = [counts, model.form, truth.track.form]
    if truth.mask is not None:
        traits.append(truth.mask.form)
    if truth.pool is not None and len(targets.item):
        firsts = targets.frame[offsets.clip(max=len(targets.frame) - 1)]
        traits += [truth.pool, firsts, model.forecast.stride]

    values = {name: np.empty(len(targets.item)) for name in metrics}
    draw_counts, is_scored = np.empty(len(targets.item), int), np.empty(len(targets.item), bool)
    for alike in groups_of(*traits):
        if not (count := counts[alike[0]]):
            continue
        rows = offsets[alike, None] + np.arange(count)
        item_step, frame_step = _batch_shape(model, truth, alike, int(count), metrics)
        for first in range(0, len(alike), item_step):
            items, at = alike[first : first + item_step], rows[first : first + item_step]
            measured: dict[str, list[Floats]] = {name: [] for name in metrics}
            for part in np.split(at, range(frame_step, count, frame_step), axis=1):
                batch = _batch(model, truth, items, part, data_range)
                draw_counts[part] = batch.forecast.values.shape[1]
                is_scored[part[:, None]] = batch.value_counts > 0
                for name, metric in metrics.items():
                    measured[name].append(metric.on(batch, len(items)))
                advance(part.size)
                del batch  # before the next one is read
            for name, metric in metrics.items():
                values[name][at] = metric.by_frame(np.concatenate(measured[name], 2), is_scored[at])
    labels = dict(zip(NO_SCORES, (targets.horizon, targets.frame, draw_counts), strict=True))
    return pl.DataFrame({"item": targets.item, **labels, **values}).filter(is_scored)


def _batch(
    model: Model, truth: Truth, items: Integers, rows: Integers, data_range: float | None
) -> Batch:
    frames = model.targets.frame[rows]
    batch = Batch(
        model.read(items, frames),
        model.read_truth(items, frames),
        truth.read_mask(items, frames),
        truth.track.frame_axes,
        data_range,
        partial(_frames_before, model, items, rows[:, :1]),
    )
    if truth.track.record.is_picture and rows[0, 0] == 0:
        batch.require_one_scale()
    return batch


def _frames_before(model: Model, items: Integers, rows: Integers) -> tuple[Values, Values]:
    """Before a forecast's first frame comes the truth's."""
    frames, is_first = model.targets.frame[rows], model.targets.horizon[rows] == 1
    before = frames - model.forecast.stride[items, None]
    truth = model.read_truth(items, before).values
    forecast = model.read(items, np.where(is_first, frames, before)).values
    return np.where(np.expand_dims(is_first, tuple(range(2, truth.ndim))), truth, forecast), truth


def _batch_shape(
    model: Model, truth: Truth, items: Integers, frame_count: int, metrics: Mapping[str, Metric]
) -> tuple[int, int]:
    """How many of these alike items to take at once, and how many of their frames."""
    item = int(items[0])
    own, true = model.forecast.draw_count[item], truth.track.draw_count[truth.banks_of(item)].sum()
    value_bytes = max(model.forecast.dtype(item).itemsize, truth.track.dtype(item).itemsize)
    value_count = (own + true) * math.prod(truth.track.frame_shape(item))
    frame_bytes = int(value_count * value_bytes + 8 * (own + true) ** 2)  # with their distances
    item_step = max(1, _BATCH_BYTES // (frame_bytes * frame_count))
    if any(metric.is_users for metric in metrics.values()):
        size_bytes = frame_count * (frame_bytes + (4 * value_count if truth.is_bank else 0))
        remedy = "score fewer frames or draws, or features that `map` has stored"
        require_memory(int(size_bytes), "giving a metric all the frames of one item", remedy)
        return item_step, frame_count
    if truth.pool is not None:
        item_step = max(item_step, min(len(items), _POOLED_ITEMS))
    return item_step, max(1, _MOST_BATCH_BYTES // (frame_bytes * item_step))
