"""What a figure holds, once it is read. The sheet and the player each draw it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.query.display.colours import Pixels, distinct_colours


class Panel(NamedTuple):
    """One picture for each step of the scene, until its clip ends."""

    label: str
    variant: int
    pixels: Pixels
    captions: Sequence[str]


class Line(NamedTuple):
    """A value at each frame of an item; NaN where it has none."""

    colour: int
    values: NDArray[np.float64]


class Group(NamedTuple):
    """An item's streams and views, or a matched set's variants."""

    title: str
    detail: str
    panels: Sequence[Panel]
    curves: Mapping[str, Sequence[Line]]

    @property
    def has_variants(self) -> bool:
        return any(panel.variant for panel in self.panels)


class Chart(NamedTuple):
    """A curve's lines, as unbroken runs of points in the unit square with y downward."""

    name: str
    low: float
    high: float
    runs: Sequence[tuple[str, NDArray[np.float64]]]


@dataclass(frozen=True)
class Scene:
    groups: Sequence[Group]
    length: int  # frames of the longest item
    stride: int  # frames from one step to the next
    fps: float  # an item's frames a second
    size: int  # the longer side of a panel, as drawn
    sheet_frames: int
    caption: str

    @property
    def step_count(self) -> int:
        return -(-self.length // self.stride)

    def drawn_size(self, panel: Panel) -> tuple[int, int]:
        height, width = panel.pixels.shape[1:3]
        scale = self.size / max(height, width)
        return max(1, round(width * scale)), max(1, round(height * scale))

    def charts(self, group: Group) -> list[Chart]:
        """Every group's chart of a curve has the same axes."""
        charts = []
        for name, lines in group.curves.items():
            every = np.concatenate([line.values for g in self.groups for line in g.curves[name]])
            every = every[np.isfinite(every)]
            low, high = (every.min(), every.max()) if every.size else (0, 0)
            runs = []
            for colour, values in lines:
                at = np.arange(0, len(values), -(-self.length // 400))
                height = (values[at] - low) / (high - low) if high > low else values[at] * 0 + 0.5
                points = np.column_stack([at / max(1, self.length - 1), 1 - height])
                edges = np.flatnonzero(np.diff(np.isfinite(height), prepend=False, append=False))
                runs += [(colour_of(colour), points[a:b]) for a, b in edges.reshape(-1, 2)]
            charts.append(Chart(name, low, high, runs))
        return charts


def colour_of(number: int) -> str:
    return f"#{distinct_colours(np.array([number])).tobytes().hex()}"
