"""Curves with their axes, and with no more points than a small chart can show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cliplake.query.display.curves import Curve, Line
from cliplake.query.select.items import Integers, Items

_BUCKETS = 200


class Chart(NamedTuple):
    name: str
    lines: Sequence[Line]
    low: float
    high: float
    first: float  # the positions at the left and right ends
    last: float
    ticks: tuple[str, str]  # and what is written there


def value_range(curves: Sequence[Curve]) -> tuple[float, float]:
    values = np.concatenate([line.values for curve in curves for line in curve.lines])
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else (0, 0)


def chart_of(
    name: str, curve: Curve, heights: tuple[float, float], steps: Integers, item: Items | None
) -> Chart:
    first, last = float(steps[0]), float(steps[-1])
    if len(steps) == 1:  # a single frame, with the rest of its clip around it
        every = np.concatenate([steps, *(line.positions for line in curve.lines)])
        first, last = float(every.min()), float(every.max())
    if len(curve.lines) < curve.total:
        name = f"{name} ({len(curve.lines)} of {curve.total:,} values)"
    ticks = (f"step {first:.0f}", f"{last:.0f}")
    if item is not None:
        left, right = (item.start[0] + item.step[0] * int(end) for end in (first, last))
        ticks = (f"frame {left}", str(right))
    lines = [_thinned(line, first, last, steps) for line in curve.lines]
    return Chart(name, lines, *heights, first, last, ticks)


def _thinned(line: Line, first: float, last: float, steps: Integers) -> Line:
    """Keeps each bucket's least and greatest value and a gap, and the values at the steps."""
    inside = np.flatnonzero((line.positions >= first) & (line.positions < last + 1))
    kept = [inside[:1], inside[-1:], line.positions.searchsorted(steps, "right") - 1]
    if len(inside) <= 3 * _BUCKETS:
        kept.append(inside)
    else:
        for bucket in np.array_split(inside, _BUCKETS):
            values = line.values[bucket]
            is_gap = np.isnan(values)
            least, greatest = np.where(is_gap, np.inf, values), np.where(is_gap, -np.inf, values)
            kept.append(bucket[[least.argmin(), greatest.argmax(), is_gap.argmax()]])
    at = np.unique(np.concatenate(kept))
    at = at[at >= 0]
    return line._replace(positions=line.positions[at], values=line.values[at])
