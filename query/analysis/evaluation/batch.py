"""Some frames of forecasts beside their truth, and what can be measured on each frame."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import ShapeError, UsageError
from cliplake.query.analysis import kernels
from cliplake.query.analysis.columns import Floats
from cliplake.query.analysis.kernels import Values

_MOTION_SHARE = 0.05  # of the data's range; a pixel that changes by more has moved
_FULL_RANGES = {"bool": 1, "uint8": 255, "uint16": 65535}


class Draws(NamedTuple):
    """(items, draws, frames, ...), where one item may stand for all of a pool."""

    values: Values
    sizes: tuple[int, ...]  # how many of the draws come from each pooled bank


@dataclass(frozen=True)
class Batch:
    """Each measure gives (items, draws, frames), or (items, 1, frames) for all draws together."""

    forecast: Draws
    truth: Draws
    mask: NDArray[np.bool_] | None  # broadcasts against the truth
    axes: tuple[str, ...]  # of one frame
    given_range: float | None
    read_before: Callable[[], tuple[Values, Values]]  # the frame before the first, of both sides

    @cached_property
    def is_scored(self) -> NDArray[np.bool_] | None:
        """(items, 1, frames, ...): where the truth is known and not masked. None is everywhere."""
        truth, known = self.truth.values, self.mask
        if truth.dtype.kind == "f" and not np.isfinite(truth).all():
            is_finite = np.asarray(np.isfinite(truth).all(axis=1, keepdims=True))
            known = is_finite if known is None else known & is_finite
        if known is None or known.all():
            return None
        return np.broadcast_to(known, (len(known), 1, *truth.shape[2:]))

    @cached_property
    def value_counts(self) -> Any:
        """How many values of each frame are scored."""
        if self.is_scored is None:
            return math.prod(self.truth.values.shape[3:])
        return _flat(self.is_scored).sum(axis=-1)

    @cached_property
    def has_nan(self) -> Any:
        """For each frame, whether some draw has a NaN that would be scored."""
        if self.forecast.values.dtype.kind != "f":
            return False
        return np.isnan(_flat(self._sides[0])).any(axis=(1, 3))[:, None]

    @cached_property
    def data_range(self) -> float:
        truth = self.truth.values
        if stated := self.given_range or _FULL_RANGES.get(truth.dtype.name):
            return float(stated)
        low, high = self._sides[1].min(), self._sides[1].max()
        if truth.dtype.kind != "f" or low < 0 or high > 1:
            raise UsageError(
                f"the truth holds {truth.dtype} values from {low:g} to {high:g}, so its full range "
                "is unknown; pass data_range=, such as 2 for pictures from -1 to 1"
            )
        return 1.0

    def require_one_scale(self) -> None:
        """A model's pictures from 0 to 1 would otherwise score as nearly black ones."""
        forecast, truth = self.forecast.values, self.truth.values
        if self.given_range or forecast.dtype.kind != "f" or truth.dtype.kind != "u":
            return
        low, high = np.fmin.reduce(forecast, axis=None), np.fmax.reduce(forecast, axis=None)
        if -2 < low < high < 2 and (brightest := truth.max()) > 16:
            raise UsageError(
                f"the forecast's values run from {low:.3g} to {high:.3g}, but the truth's up to "
                f"{brightest}; store it in the truth's scale, or pass data_range= if it is so dark"
            )

    def squared_error(self) -> Floats:
        return self._mean_over_values(self._squares[..., 0].swapaxes(1, 2))

    def absolute_error(self) -> Floats:
        sums = kernels.distances(*map(_flat, self._sides), squared=False)
        return self._mean_over_values(sums[..., 0].swapaxes(1, 2))

    def psnr(self) -> Floats:
        return 10 * np.log10(self.data_range**2 / self.squared_error())

    def ssim(self) -> Floats:
        if self.is_scored is not None:
            raise UsageError("ssim needs whole pictures, but the truth is masked or NaN in places")
        forecast, truth = (kernels.pictures_last(side, self.axes) for side in self._sides)
        if min(size := forecast.shape[-3:-1]) < kernels.SSIM_WINDOW:
            raise ShapeError(f"ssim needs pictures of at least 7×7 pixels, not {size}")
        return np.asarray(kernels.ssim(forecast, truth, self.data_range).mean(axis=-1))

    def motion_iou(self) -> Floats:
        sides = (self.forecast.values, self.truth.values)
        forecast, truth = map(self._moved, sides, self.read_before())
        both = np.count_nonzero(forecast & truth, axis=-1)
        either = np.count_nonzero(forecast | truth, axis=-1)
        return np.where(either > 0, both / either, 1.0)

    def displacement(self) -> Floats:
        """The distance along the last axis, averaged over the objects that are scored."""
        forecast, truth = self._sides
        gaps = np.subtract(forecast, truth, dtype=np.float64)
        is_scored = np.ones_like(truth, bool) if self.is_scored is None else self.is_scored
        if self.axes and self.axes[-1] != "object":
            gaps = np.sqrt(np.einsum("...i,...i->...", gaps, gaps))
            is_scored = np.asarray(is_scored.any(axis=-1))
        return np.asarray(_flat(np.abs(gaps)).sum(axis=-1) / _flat(is_scored).sum(axis=-1))

    def energy_distance(self) -> Floats:
        within_forecast, within_truth = (
            _mean_within(np.sqrt(squares), side.sizes)
            for squares, side in zip(self._own_squares, (self.forecast, self.truth), strict=True)
        )
        return 2 * self._mean_between(np.sqrt(self._squares)) - within_forecast - within_truth

    def crps(self) -> Floats:
        forecast, truth = map(_flat, self._sides)
        between = self._mean_between(kernels.distances(forecast, truth, squared=False))
        within = _mean_within(kernels.distances(forecast, None, squared=False), self.forecast.sizes)
        return self._mean_over_values(between - within / 2)

    def spread_ratio(self) -> Floats:
        """The mean squared distance between two draws is twice their variance."""
        forecast, truth = map(
            _mean_within, self._own_squares, (self.forecast.sizes, self.truth.sizes)
        )
        return np.where(truth > 0, np.sqrt(forecast / truth), np.nan)

    def call(self, function: Callable[..., Any], name: str, *, on_bank: bool) -> Floats:
        """A user's metric, on one draw at a time or, against a bank, on all of an item's."""
        count = max(len(side) for side in self._sides)
        _, draws, frames = self.forecast.values.shape[:3]
        out = np.empty((count, 1 if on_bank else draws, frames))
        for item, draw in np.ndindex(out.shape[:2]):
            sides = ((self.forecast, draw), (self.truth, 0))
            result = function(*(self._copy(s, item, None if on_bank else at) for s, at in sides))
            values = np.asarray(result)
            if values.dtype.kind not in "biuf" or values.size not in (1, frames):
                raise ShapeError(
                    f"the metric {name!r} must give one number, or one for each of the {frames} "
                    f"frames, but gave {values.dtype} values of shape {values.shape}"
                )
            out[item, draw] = values.reshape(-1)
        return out

    @cached_property
    def _sides(self) -> tuple[Values, Values]:
        """The forecast and the truth in one dtype, with zeros in both where nothing is scored."""
        sides = self.forecast.values, self.truth.values
        dtype = kernels.working_dtype(*(side.dtype for side in sides))
        if self.is_scored is not None:
            sides = np.where(self.is_scored, sides[0], 0), np.where(self.is_scored, sides[1], 0)
        return np.ascontiguousarray(sides[0], dtype), np.ascontiguousarray(sides[1], dtype)

    @cached_property
    def _squares(self) -> Floats:
        return kernels.distances(*map(_flat, self._sides), squared=True)

    @cached_property
    def _own_squares(self) -> list[Floats]:
        return [kernels.distances(_flat(side), None, squared=True) for side in self._sides]

    def _mean_over_values(self, sums: Floats) -> Floats:
        return np.asarray(sums / self.value_counts)

    def _mean_between(self, distances: Floats) -> Floats:
        return _weighted(
            distances, np.outer(_shares(self.forecast.sizes), _shares(self.truth.sizes))
        )

    def _moved(self, values: Values, before: Values) -> NDArray[np.bool_]:
        """(items, draws, frames, pixels): whether any channel changed since the frame before."""
        dtype = kernels.working_dtype(values.dtype, before.dtype)
        frames = np.concatenate([before, values], axis=2, dtype=dtype)
        later, earlier = frames[:, :, 1:], frames[:, :, :-1]
        change = np.maximum(later, earlier) - np.minimum(later, earlier)  # bytes cannot go negative
        moved = change > _MOTION_SHARE * self.data_range
        if self.is_scored is not None:
            moved &= self.is_scored
        channels = np.moveaxis(kernels.pictures_last(moved, self.axes), -1, 0)
        # This is several times quicker than any() along a short last axis.
        return _flat(reduce(np.logical_or, channels))

    def _copy(self, side: Draws, item: int, draw: int | None) -> Values:
        """Floats, so that a difference cannot wrap around, with NaN where nothing is scored."""
        values: Values = side.values[min(item, len(side.values) - 1)]
        values = values if draw is None else values[draw]
        values = values.astype(np.result_type(np.float32, values.dtype))
        if self.is_scored is not None:
            is_scored = self.is_scored[min(item, len(self.is_scored) - 1), 0]
            np.copyto(values, np.nan, where=~is_scored)
        return values


def _flat(values: NDArray[Any]) -> NDArray[Any]:
    return values.reshape(*values.shape[:3], math.prod(values.shape[3:]))


def _shares(sizes: tuple[int, ...]) -> Floats:
    """Each draw's probability. Pooled banks weigh alike, however many draws they have."""
    return np.repeat(1 / (len(sizes) * np.array(sizes)), sizes)


def _mean_within(distances: Floats, sizes: tuple[int, ...]) -> Floats:
    """The unbiased mean over two independent draws: no draw is paired with itself."""
    bank, size = np.repeat(np.arange(len(sizes)), sizes), np.repeat(sizes, sizes)
    weights = np.outer(_shares(sizes), _shares(sizes))
    weights *= np.where(bank[:, None] == bank, size / np.maximum(size - 1, 1), 1)
    return _weighted(distances, 2 * np.tril(weights, -1))


def _weighted(distances: Floats, weights: Floats) -> Floats:
    return np.asarray(np.einsum("ntij,ij->nt", distances, weights))[:, None]
