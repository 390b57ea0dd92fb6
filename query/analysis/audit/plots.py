"""The audit report's plots, as inline SVG that takes its colours from the page."""

from collections.abc import Sequence
from html import escape

import numpy as np
from numpy.typing import NDArray

from cliplake.query.display.document import plain

_ROW_PX = 24
_LABEL_PX = 150
_CELL_PX = 76
_BAR_PX = 220


def bars(labels: Sequence[object], counts: Sequence[int], faulty: Sequence[bool] = ()) -> str:
    marks: list[str] = []
    longest = max([1, *counts])
    for row, (label, count) in enumerate(zip(labels, counts, strict=True)):
        y, width = row * _ROW_PX, _BAR_PX * count / longest
        colour = "bad" if faulty and faulty[row] else "ink"
        marks += (
            _text(_LABEL_PX - 8, y, label, "end", 22),
            f'<rect class="{colour}" x="{_LABEL_PX}" y="{y + 4}" width="{width:.1f}" height="16"/>',
            _text(_LABEL_PX + width + 6, y, f"{count:,}", "start"),
        )
    return _svg(_LABEL_PX + _BAR_PX + 70, len(labels) * _ROW_PX, marks)


def heat_map(
    rows: Sequence[object], columns: Sequence[object], values: NDArray[np.float64], form: str
) -> str:
    """Darker is larger. Zeros are outlined, and NaN is left blank."""
    marks = [
        _text(_LABEL_PX + (at + 0.5) * _CELL_PX, 0, label, "middle", 11)
        for at, label in enumerate(columns)
    ]
    largest = np.nan_to_num(values).max(initial=0) or 1
    for row, label in enumerate(rows):
        y = (row + 1) * _ROW_PX
        marks.append(_text(_LABEL_PX - 8, y, label, "end", 22))
        for column in np.flatnonzero(~np.isnan(values[row])).tolist():
            x, value = _LABEL_PX + column * _CELL_PX, values[row, column]
            fill = f'class="ink" fill-opacity="{0.06 + 0.5 * value / largest:.2f}"'
            fill = fill if value else 'class="void"'
            marks += (
                f'<rect {fill} x="{x + 1}" y="{y + 1}" '
                f'width="{_CELL_PX - 2}" height="{_ROW_PX - 2}"/>',
                _text(x + _CELL_PX / 2, y, format(value, form), "middle"),
            )
    return _svg(_LABEL_PX + len(columns) * _CELL_PX, (len(rows) + 1) * _ROW_PX, marks)


def _text(x: float, top: float, label: object, anchor: str, most: int = 40) -> str:
    whole, short = escape(plain(label)), escape(plain(label, most))
    title = f"<title>{whole}</title>" if whole != short else ""
    return f'<text x="{x:.0f}" y="{top + 16:.0f}" text-anchor="{anchor}">{short}{title}</text>'


def _svg(width: int, height: int, marks: Sequence[str]) -> str:
    return f'<svg role="img" width="{width}" viewBox="0 0 {width} {height}">{"".join(marks)}</svg>'
