"""The statistics that LeRobot keeps of a feature, for each episode and for the whole dataset."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
# Past this, quantiles come from evenly spaced rows. The other statistics stay exact.
_KEPT_BYTES = 64 << 20


class Statistics:
    """Over the first axis of all that is added, leaving NaN out."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape  # of a result
        self._least: Any = np.nan
        self._greatest: Any = np.nan
        self._count: Any = 0
        self._mean: Any = 0.0
        self._squares: Any = 0.0  # the sum of squared distances from the mean
        self._kept: list[NDArray[np.float64]] = []
        self._stride, self._rows, self._kept_bytes, self._frames = 1, 0, 0, 0

    def add(self, values: NDArray[np.float64], frames: int) -> None:
        count = (~np.isnan(values)).sum(0)
        mean = np.nansum(values, 0) / np.maximum(count, 1)
        share, shift = count / np.maximum(self._count + count, 1), mean - self._mean
        self._squares += np.nansum((values - mean) ** 2, 0) + shift**2 * self._count * share
        self._mean, self._count = self._mean + shift * share, self._count + count
        self._least = np.fmin(self._least, np.fmin.reduce(values))
        self._greatest = np.fmax(self._greatest, np.fmax.reduce(values))
        self._kept.append(values[-self._rows % self._stride :: self._stride].copy())
        self._rows, self._frames = self._rows + len(values), self._frames + frames
        self._kept_bytes += self._kept[-1].nbytes
        if self._kept_bytes > _KEPT_BYTES:
            self._kept, self._stride = [np.concatenate(self._kept)[::2].copy()], 2 * self._stride
            self._kept_bytes = self._kept[0].nbytes

    def result(self) -> dict[str, list[Any]]:
        """A value that is NaN throughout has 0 for each."""
        kept = np.concatenate(self._kept)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            quantile = np.nanquantile if np.isnan(kept).any() else np.quantile
            quantiles = quantile(kept, list(_QUANTILES.values()), axis=0)
        deviation = np.sqrt(self._squares / np.maximum(self._count, 1))
        found = {"min": self._least, "max": self._greatest, "mean": self._mean, "std": deviation}
        found |= dict(zip(_QUANTILES, quantiles, strict=True))
        listed = np.nan_to_num(list(found.values())).reshape(-1, *self._shape).tolist()
        return dict(zip(found, listed, strict=True)) | {"count": [self._frames]}
