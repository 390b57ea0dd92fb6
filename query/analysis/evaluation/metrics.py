"""The metrics by name: what each measures on a frame, and how draws then become one number."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import UsageError
from cliplake.query.analysis.columns import Floats
from cliplake.query.analysis.evaluation.batch import Batch

Function = Callable[..., Any]
Metrics = str | Function | Sequence[str | Function] | Mapping[str, str | Function] | None


class Metric(NamedTuple):
    measure: Callable[[Batch], Floats]
    needs: Literal["one truth", "pictures", "positions", "a bank"] | None = None
    is_best_of_k: bool = False
    is_final: bool = False  # whether only the last frame counts
    higher_is_better: bool = False
    is_users: bool = False

    def on(self, batch: Batch, item_count: int) -> Floats:
        """(items, draws, frames). No metric gets to look past a forecast's NaN."""
        with np.errstate(all="ignore"):
            values = np.where(batch.has_nan, np.nan, self.measure(batch))
        return np.broadcast_to(values, (item_count, *values.shape[1:]))

    @np.errstate(invalid="ignore")
    def by_frame(self, values: Floats, is_scored: NDArray[np.bool_]) -> Floats:
        """From (items, draws, frames) to (items, frames)."""
        if self.is_final:
            last = is_scored.shape[1] - 1 - is_scored[:, ::-1].argmax(axis=1)
            values = np.broadcast_to(
                np.take_along_axis(values, last[:, None, None], 2), values.shape
            )
        if not self.is_best_of_k:
            return np.asarray(values.mean(axis=1))
        totals = values.sum(axis=2, where=is_scored[:, None])
        best = totals.argmax(axis=1) if self.higher_is_better else totals.argmin(axis=1)
        # With a NaN in any draw, the best one is unknown.
        is_unknown = np.isnan(totals).any(axis=1, keepdims=True)
        return np.where(is_unknown, np.nan, values[np.arange(len(values)), best])


METRICS = {
    "mse": Metric(Batch.squared_error, "one truth"),
    "mae": Metric(Batch.absolute_error, "one truth"),
    "psnr": Metric(Batch.psnr, "pictures", higher_is_better=True),
    "ssim": Metric(Batch.ssim, "pictures", higher_is_better=True),
    "motion_iou": Metric(Batch.motion_iou, "pictures", higher_is_better=True),
    "ade": Metric(Batch.displacement, "positions"),
    "fde": Metric(Batch.displacement, "positions", is_final=True),
    "energy_distance": Metric(Batch.energy_distance),
    "crps": Metric(Batch.crps),
    "spread_ratio": Metric(Batch.spread_ratio, "a bank"),
}
METRICS |= {
    name: METRICS[name[4:]]._replace(is_best_of_k=True)
    for name in ("min_ade", "min_fde", "min_mse", "max_psnr", "max_ssim")
}


def chosen_metrics(metrics: Metrics, truth: str, record: StreamRecord) -> dict[str, Metric]:
    """By the name of their column. `record` is the truth's."""
    is_bank = "draw" in record.axes
    if metrics is None and is_bank:
        metrics = ("energy_distance", "crps", "spread_ratio")
    elif metrics is None:
        metrics = ("mse", "psnr", "ssim") if record.role == "video" else ("mse", "mae")
    offers = {None, "a bank"}
    if not is_bank:
        offers = {None, "one truth", "pictures" if record.is_picture else "positions"}
    chosen = {}
    for name, given in _by_name(metrics).items():
        if callable(given):
            measure = partial(Batch.call, function=given, name=name, on_bank=is_bank)
            chosen[name] = Metric(measure, is_users=True)
        elif not isinstance(given, str) or given not in METRICS:
            raise UsageError(f"no metric is {given!r}; pass a function, or {', '.join(METRICS)}")
        elif METRICS[given].needs not in offers:
            fitting = [other for other, metric in METRICS.items() if metric.needs in offers]
            raise UsageError(
                f"{given} needs {'one truth' if is_bank else METRICS[given].needs}, but {truth!r} "
                f"has the axes {record.axes}; the metrics for it are {', '.join(fitting)}"
            )
        else:
            chosen[name] = METRICS[given]
    return chosen


def _by_name(metrics: Any) -> Mapping[str, Any]:
    if isinstance(metrics, Mapping):
        named = dict(metrics)
        count = len(named)
    else:
        listed = metrics if isinstance(metrics, list | tuple) else [metrics]
        named = {_name_of(metric): metric for metric in listed}
        count = len(listed)
    if not 0 < count == len(named) or not all(isinstance(name, str) for name in named):
        raise UsageError(
            "metrics needs one or more, each with a name of its own, as in "
            f'metrics={{"mse": "mse", "lpips": function}}; got {metrics!r:.200}'
        )
    return named


def _name_of(metric: Any) -> str:
    if isinstance(metric, str):
        return metric
    return str(getattr(metric, "__name__", type(metric).__name__)).strip("<>")
