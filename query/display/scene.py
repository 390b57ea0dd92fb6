"""What a figure holds, once it is read. The sheet and the player each draw it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cliplake.query.display.charts import Chart
from cliplake.query.display.colours import Pixels
from cliplake.query.display.timing import Timing
from cliplake.query.select.items import Integers


class Panel(NamedTuple):
    """A picture for each entry of its timing."""

    label: str
    detail: str
    colour: str  # that of its variant's lines, if there are any
    pixels: Pixels
    timing: Timing


class Group(NamedTuple):
    """An item's streams and views, or a matched set's variants."""

    title: str
    detail: str
    panels: Sequence[Panel]
    charts: Sequence[Chart]


@dataclass(frozen=True)
class Scene:
    groups: Sequence[Group]
    steps: Integers  # the positions at which the player stops; the last is the true last
    steps_per_second: float
    size: int  # the longer side of a panel, as drawn
    sheet_frames: int
    caption: str

    def drawn_size(self, panel: Panel) -> tuple[int, int]:
        height, width = panel.pixels.shape[1:3]
        scale = self.size / max(height, width)
        return max(1, round(width * scale)), max(1, round(height * scale))
