"""Panels and charts as the JSON that the player takes. player/types.d.ts describes it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.query.display.charts import Chart
from cliplake.query.display.colours import colour_of
from cliplake.query.display.document import plain
from cliplake.query.display.timing import Timing

Json = dict[str, Any]


def reel_data(address: str, count: int, per_page: int, height: int, width: int) -> Json:
    pages = {"address": address, "count": count, "perPage": per_page}
    return pages | {"height": height, "width": width}


def panel_data(
    reel: Json, timing: Timing, drawn_width: int, label: str, detail: str = "", colour: str = ""
) -> Json:
    return {
        "label": plain(label),
        "detail": plain(detail),
        "colour": colour,
        "reel": reel,
        "drawnWidth": drawn_width,
        "positions": _short(timing.positions),
        "captions": timing.captions(),
        "end": timing.end,
    }


def chart_data(chart: Chart) -> Json:
    lines = [
        {
            "label": plain(line.label),
            "colour": colour_of(line.colour),
            "positions": _short(line.positions),
            "values": _short(line.values),
            "end": line.end,
        }
        for line in chart.lines
    ]
    return chart._asdict() | {"name": plain(chart.name), "lines": lines}


def _short(numbers: NDArray[np.float64]) -> list[float | None]:
    """Whole numbers in full, and eight digits of the others."""
    return [
        None if math.isnan(n) else int(n) if n % 1 == 0 and abs(n) < 1e15 else float(f"{n:.8g}")
        for n in numbers.tolist()
    ]
