"""Numbers along an item: the values of a stream, or SQL over `frames`."""

import math
from collections.abc import Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.catalog.sqltext import quote
from cliplake.errors import UsageError
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.timing import Timing
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items

MOST_LINES = 16
_MOST_DRAWS = 4


class Line(NamedTuple):
    label: str
    colour: int
    positions: NDArray[np.float64]
    values: NDArray[np.float64]  # NaN where there is none
    end: int


class Curve(NamedTuple):
    lines: Sequence[Line]
    total: int  # how many lines there would be without a limit


def holds_curves(array: StreamArray) -> bool:
    return "time" in array.axes and array.dtype.kind in "biuf" and array.size > 0


def stream_curve(array: StreamArray, timing: Timing) -> Curve:
    """A line for each of the first values of one item's stream. A value's draws share a colour."""
    axes, shape = array.axes, [size or 0 for size in array.shape]
    time = axes.index("time")
    draws = min(shape[0], _MOST_DRAWS) if axes[0] == "draw" else 1
    inner = [size for axis, size in enumerate(shape) if axis != time and axes[axis] != "draw"]
    components = list(islice(product(*map(range, inner)), MOST_LINES // draws))
    corner = [slice(draws)] if axes[0] == "draw" else []
    corner += [slice(max(places) + 1) for places in zip(*components, strict=True)]
    corner.insert(time, slice(None))
    values = np.moveaxis(array[tuple(corner)].read(), time, -1)[..., timing.rows].astype(float)
    values[~np.isfinite(values)] = np.nan
    names = array.record.columns
    is_named = isinstance(names, tuple) and [len(names)] == inner
    lines = []
    for number, component in enumerate(components):
        label = names[number] if is_named else _index_text(component)
        for draw in range(draws):
            own = values[draw] if axes[0] == "draw" else values
            text = f"draw {draw} {label}".strip() if axes[0] == "draw" else label
            lines.append(Line(text, number, timing.positions, own[component], timing.end or 1))
    return Curve(lines, math.prod(shape) // shape[time])


def sql_curves(engine: Engine, items: Items, curves: Sequence[str]) -> list[dict[str, Curve]]:
    """For each item, each column of `frames` or expression. A list has a line for each value.

    A single frame gets its whole clip's curve, on which it is position 0.
    """
    if not curves:
        return [{} for _ in range(len(items))]
    expressions = ", ".join(
        f"({quote(curve) if curve in engine.snapshot.frame_columns else curve}\n) as __{number}"
        for number, curve in enumerate(curves)
    )
    sample_ids = engine.sample_ids.take(items.key).to_pylist()
    query = f"select sample_id, frame, {expressions} from frames where sample_id in ?"
    table = engine.sql(query, [sample_ids], partial=True)
    result = []
    for number, sample_id in enumerate(sample_ids):
        frames = items.frames_of(number)
        positions: Integers = np.arange(len(frames))
        if items.kind == "frames":
            frames = np.arange(max(engine.n_frames[items.key[number]], 1))
            positions = frames - items.start[number]
        rows = pl.DataFrame({"frame": frames}).join(
            table.filter(sample_id=sample_id), "frame", "left", maintain_order="left"
        )
        result.append(
            {c: _column_curve(c, rows[f"__{n}"], positions) for n, c in enumerate(curves)}
        )
    return result


def _column_curve(name: str, column: pl.Series, positions: Integers) -> Curve:
    parts: list[tuple[tuple[int, ...], pl.Series]] = [((), column)]
    total = 1
    while isinstance(parts[0][1].dtype, pl.List | pl.Array):
        lists = [(at, p.arr.to_list() if isinstance(p.dtype, pl.Array) else p) for at, p in parts]
        width = max(1, *(max(part.list.len().fill_null(0), default=0) for _, part in lists))
        total *= width
        parts = [
            ((*at, index), part.list.get(index, null_on_oob=True))
            for (at, part), index in islice(product(lists, range(width)), MOST_LINES)
        ]
    dtype = parts[0][1].dtype
    if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        raise UsageError(f"the curve {name!r} is {column.dtype}; give numbers, or lists of them")
    values = np.array([part.cast(pl.Float64).to_numpy() for _, part in parts])
    values[~np.isfinite(values)] = np.nan
    end = int(positions.max(initial=0)) + 1
    lines = [
        Line(_index_text(at), number, positions.astype(float), values[number], end)
        for number, (at, _) in enumerate(parts)
    ]
    return Curve(lines, total)


def _index_text(index: tuple[int, ...]) -> str:
    return str(list(index)).replace(" ", "") if index else ""
