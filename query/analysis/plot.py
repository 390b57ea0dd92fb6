"""A table of scores as curves by horizon, or as bars by factor."""

from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cliplake.errors import UsageError, import_extra
from cliplake.query.analysis.columns import number_rows
from cliplake.query.analysis.score_tables import HORIZON
from cliplake.query.arguments import Location, local_path
from cliplake.query.display.document import plain
from cliplake.query.output import replacing
from cliplake.query.select.user_tables import as_data_frame

_SUFFIXES = (".png", ".svg", ".pdf")
_PANELS_ACROSS = 3
_MOST_SERIES = 20
_MOST_BAR_GROUPS = 60


@dataclass(frozen=True)
class Plot:
    """What `cliplake.plot` returns. A notebook displays it.

    Attributes
    ----------
    figure : matplotlib.figure.Figure
        With one panel a score, for changes of your own.
    """

    figure: Any

    def save(self, path: Location) -> Path:
        """Write the plot to a file.

        Parameters
        ----------
        path : str or Path
            Ends in `.png`, `.svg` or `.pdf`.

        Returns
        -------
        Path

        Examples
        --------
        >>> cliplake.plot(sel.scores("n_objects", by="camera")).save("objects.svg").name
        'objects.svg'
        """
        target = local_path(path)
        if (suffix := target.suffix.lower()) not in _SUFFIXES:
            raise UsageError(f"{target}: a plot's file name must end in {', '.join(_SUFFIXES)}")
        with replacing(target) as file:
            self.figure.savefig(file, format=suffix[1:], dpi=200)
        return target

    def _repr_png_(self) -> str:
        self.figure.savefig(image := BytesIO(), format="png")
        return b64encode(image.getvalue()).decode()


def plot(table: Any) -> Plot:
    """Draw a table of scores or differences with its intervals, a panel a score.

    A table by `horizon` gives curves with bands, and any other gives bars for the values of its
    first label. The remaining labels become colours. It needs the extra `plot`.

    Parameters
    ----------
    table : DataFrame
        From `Selection.scores`, `Selection.compare` or `Matched.differences`.

    Returns
    -------
    Plot
        A notebook displays it, and its `save` writes a file.

    Examples
    --------
    >>> errors = np.random.default_rng(0).random((len(sel), 10))  # (items, horizons)
    >>> table = sel.scores(errors, by=["horizon", "camera"])
    >>> cliplake.plot(table).save("errors.png").name
    'errors.png'
    """
    table = as_data_frame(table, "the table to plot")
    value = "mean" if "mean" in table.columns else "difference"
    if table.is_empty() or not {"score", value, "low", "high", "n_missing"} <= set(table.columns):
        raise UsageError(
            "plot takes the rows that scores(), compare() or differences() give, as in "
            f'plot(sel.scores(errors, by="horizon")); this table has {table.columns!s:.200}'
        )
    labels = table.columns[: table.columns.index("score")]
    along = HORIZON if HORIZON in labels else next(iter(labels), "score")
    are_curves = along == HORIZON and table[HORIZON].dtype.is_numeric()
    series, series_names = _levels(table, [name for name in labels if name != along])
    places, place_names = _levels(table, [along] if labels else [])
    if len(series_names) > _MOST_SERIES or (len(place_names) > _MOST_BAR_GROUPS and not are_curves):
        raise UsageError(
            f"{len(place_names):,} values of {along} in {len(series_names):,} colours are too many "
            "to read; filter the table, or score by fewer factors"
        )
    numbers = table.select(pl.col(value, "low", "high").cast(pl.Float64)).to_numpy()
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    x = table[HORIZON].cast(pl.Float64).to_numpy() if are_curves else places

    scores = table["score"].unique(maintain_order=True)
    figure, panels = _panels(len(scores))
    handles = {}
    for panel, score in zip(panels, scores, strict=False):
        is_shown = (table["score"] == score).to_numpy()
        for number in np.unique(series[is_shown]).tolist():
            rows = np.flatnonzero(is_shown & (series == number))
            rows = rows[np.argsort(x[rows])]
            if are_curves:
                handles[number] = _curve(panel, x[rows], numbers[rows], _colour(number))
            else:
                width = 0.8 / len(series_names)
                centres = x[rows] - 0.4 + width * (number + 0.5)
                handles[number] = _bars(panel, centres, width, numbers[rows], _colour(number))
        _label(panel, table.filter(is_shown), value, along if labels else "")
        if are_curves:
            panel.locator_params(axis="x", integer=True)
        else:
            slant = {"rotation": 35, "ha": "right"} if len("".join(place_names)) > 30 else {}
            panel.set_xticks(range(len(place_names)), place_names, parse_math=False, **slant)
    if series_names != [""]:
        names = [series_names[number] for number in handles]
        legend = figure.legend(handles.values(), names, loc="outside right upper", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return Plot(figure)


def _levels(table: pl.DataFrame, columns: list[str]) -> tuple[Any, list[str]]:
    """Each row's number among the distinct values of some columns, and the name of each."""
    if not columns:
        return np.zeros(len(table), int), [""]
    numbers, levels = number_rows(pl.DataFrame([table[name] for name in columns]))
    return numbers, [
        ", ".join(plain(v if isinstance(v, str) else f"{k} = {v}", 40) for k, v in row.items())
        for row in levels.rows(named=True)
    ]


def _panels(count: int) -> tuple[Any, list[Any]]:
    # Without pyplot there is no window, backend or global state to depend on.
    across, down = min(count, _PANELS_ACROSS), -(-count // _PANELS_ACROSS)
    figures = import_extra("matplotlib.figure", extra="plot")
    figure = figures.Figure((1.6 + 3.6 * across, 3.1 * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, place + 1) for place in range(count)]


def _colour(number: int) -> Any:
    """The palette has a dark and a light shade of ten hues, and the dark ones go first."""
    palette = import_extra("matplotlib", extra="plot").colormaps["tab20"]
    return palette(2 * number % 20 + number // 10)


def _curve(panel: Any, x: Any, numbers: Any, colour: Any) -> Any:
    value, low, high = numbers.T
    panel.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    return panel.plot(x, value, color=colour, marker="." if len(x) <= 16 else None)[0]


def _bars(panel: Any, x: Any, width: float, numbers: Any, colour: Any) -> Any:
    value, low, high = numbers.T
    panel.vlines(x, low, high, color="0.15", linewidth=1.2, zorder=3)
    return panel.bar(x, value, 0.92 * width, color=colour)


def _label(panel: Any, rows: pl.DataFrame, value: str, along: str) -> None:
    """What is not drawn is said in the corner."""
    title = plain(rows["score"][0], 40)
    panel.set_title(title, loc="left", fontweight="bold", parse_math=False)
    panel.set_xlabel(plain(along, 40), parse_math=False)
    panel.spines[["top", "right"]].set_visible(False)
    panel.set_axisbelow(True)
    panel.grid(axis="y", color="0.9")
    if value == "difference":
        panel.set_ylabel("difference from the baseline")
        panel.axhline(0, color="0.3", linewidth=0.8)
    gaps = {"missing": rows["n_missing"].sum(), "infinite": rows[value].is_infinite().sum()}
    note = ", ".join(f"{count:,} {what}" for what, count in gaps.items() if count)
    panel.set_title(note, loc="right", fontsize="small", color="0.4")
