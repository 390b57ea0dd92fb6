"""Percentile bootstrap intervals, for many groups of family means at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cliplake.errors import UsageError
from cliplake.query.analysis.columns import Floats
from cliplake.query.arguments import whole_number

_MOST_DRAWS = 1_000_000
_PICKS_AT_ONCE = 1 << 17
_MEANS_AT_ONCE = 1 << 22
# From this many groups on, one product with the counts of picks beats picking from each.
_LEAST_SHARING_GROUPS = 4


@dataclass(frozen=True)
class Bootstrap:
    draws: int
    seed: int
    confidence: float

    def __post_init__(self) -> None:
        whole_number("draws", self.draws, 1, _MOST_DRAWS)
        whole_number("seed", self.seed)
        if not (isinstance(self.confidence, float | np.floating) and 0 < self.confidence < 1):
            raise UsageError(
                f"confidence must be between 0 and 1, such as 0.95, not {self.confidence!r}"
            )

    def intervals(self, groups: Sequence[Floats]) -> Floats:
        """(groups, 2): the interval of each group's mean, or NaN where it has under two values.

        Every group starts from the seed, so its interval does not depend on the others, and groups
        of one size can share their resampling.
        """
        intervals, by_size = np.full((len(groups), 2), np.nan), defaultdict(list)
        for number, values in enumerate(groups):
            if len(values) > 1:
                by_size[len(values)].append(number)
        tails = (1 - self.confidence) / 2, (1 + self.confidence) / 2
        at_once = max(1, _MEANS_AT_ONCE // self.draws)
        for numbers in by_size.values():
            for first in range(0, len(numbers), at_once):
                batch = numbers[first : first + at_once]
                means = self._resampled_means(np.stack([groups[number] for number in batch]))
                # Interpolating would turn an infinite score, such as a perfect PSNR, into NaN.
                intervals[batch] = np.quantile(means, tails, axis=1, method="nearest").T
        return intervals

    def _resampled_means(self, values: Floats) -> Floats:
        """From (groups, size) to (groups, draws)."""
        size, means = values.shape[1], np.empty((len(values), self.draws))
        random, at_once = np.random.default_rng(self.seed), max(1, _PICKS_AT_ONCE // size)
        # An infinity that was not picked would still spoil the product.
        in_product = np.isfinite(values).all(axis=1) & (len(values) >= _LEAST_SHARING_GROUPS)
        shared, others = values[in_product], np.flatnonzero(~in_product)
        for first in range(0, self.draws, at_once):
            part = means[:, first : first + at_once]
            picks = random.integers(size, size=(part.shape[1], size))
            if len(shared):
                slots = picks + size * np.arange(len(picks))[:, None]
                counts = np.bincount(slots.ravel(), minlength=picks.size).reshape(picks.shape)
                part[in_product] = shared @ counts.T.astype(float) / size
            with np.errstate(invalid="ignore"):
                for row in others:
                    part[row] = values[row].take(picks).mean(axis=1)
        return means
