"""The compiled loops over pixels and pairs of draws. Each runs on every core.

They take C-contiguous arrays of a `working_dtype`, so that few versions are ever compiled.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.query.analysis.columns import Floats
from cliplake.storage.native import compiled
from cliplake.storage.threads import run_together, usable_cores

Values = NDArray[Any]
SSIM_WINDOW = 7
# This many values of every draw stay in the CPU's cache, and their squares add up within int32.
_CHUNK = 8192
_vectorised = partial(compiled, reorder_sums=True)


def working_dtype(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    if all(dtype == np.uint8 for dtype in dtypes):
        return np.dtype(np.uint8)
    return np.result_type(np.float32, *dtypes)


def pictures_last(values: Values, axes: tuple[str, ...]) -> Values:
    """With its last axes, which have these names, turned into (views, y, x, channel)."""
    leading = values.shape[: values.ndim - len(axes)]
    if "channel" not in axes:
        values, axes = values[..., None], (*axes, "channel")
    places = [len(leading) + axes.index(axis) for axis in ("y", "x", "channel")]
    values = np.moveaxis(values, places, (-3, -2, -1))
    return values.reshape(*leading, -1, *values.shape[-3:])


def distances(a: Values, b: Values | None, *, squared: bool) -> Floats:
    """The sum of absolute or squared differences between each draw of `a` and each of `b`.

    From (items, draws, frames, values) to (items, frames, draws of a, draws of b). A `b` of one
    item serves all. Without `b`, the draws of `a` are compared, and only j < i is filled in.
    """
    other = a if b is None else b
    out = np.zeros((len(a), a.shape[2], a.shape[1], other.shape[1]))
    _on_every_core(partial(_distances, a, other, squared, b is None, out), len(a) * a.shape[2])
    return out


def ssim(a: Values, b: Values, data_range: float) -> Floats:
    """From (items, draws, ..., y, x, channel), with one draw in `b`, to (items, draws, ...)."""
    height, width, channels = a.shape[-3:]
    rows_a, rows_b = (
        np.ascontiguousarray(side).reshape(*side.shape[:2], -1, height, width * channels)
        for side in (a, b)
    )
    out = np.empty(rows_a.shape[:3])

    def work(first: int, stop: int) -> None:
        sums = np.empty((4, width * channels))
        _ssim(rows_a, rows_b, channels, data_range, sums, out, first, stop)

    _on_every_core(work, out.size)
    return out.reshape(a.shape[:-3])


def picture_signals(frames: Values) -> Floats:
    """From (frames, y, x, 1 or 3 channels) to (frames, 3), in the frames' own scale.

    The columns are the luma's mean, its Laplacian's variance, and its mean absolute change since
    the frame before, which is 0 for the first.
    """
    count, height, width, _ = frames.shape
    out, flat = np.zeros((count, 3)), frames.reshape(count, -1)

    def work(first: int, stop: int) -> None:
        lumas = np.zeros((2, height * width), np.uint16 if frames.itemsize == 1 else np.float32)
        _signals(flat, width, lumas, out, first, stop)

    _on_every_core(work, count)
    return np.asarray(out / (256, 256**2, 256))


def _on_every_core(work: Callable[[int, int], None], count: int) -> None:
    """Calls `work(first, stop)` for spans that cover `range(count)`."""
    work(0, 0)  # compiles here, where an error or Ctrl-C reaches the caller
    span_count = min(count, 2 * usable_cores())
    spans = list(pairwise(np.linspace(0, count, span_count + 1, dtype=int).tolist()))
    waiting = iter(spans)

    def take_spans() -> None:
        for first, stop in waiting:
            work(first, stop)

    run_together(take_spans, spans.clear, span_count)


@_vectorised
def _distances(
    a: Values, b: Values, squared: bool, is_within: bool, out: Floats, first: int, stop: int
) -> None:
    for task in range(first, stop):
        item, frame = divmod(task, a.shape[2])
        other = min(item, len(b) - 1)
        for low in range(0, a.shape[3], _CHUNK):
            for i in range(a.shape[1]):
                x = a[item, i, frame, low : low + _CHUNK]
                for j in range(i if is_within else b.shape[1]):
                    y = b[other, j, frame, low : low + _CHUNK]
                    if a.itemsize == 1:
                        out[item, frame, i, j] += _byte_distance(x, y, squared)
                    else:
                        out[item, frame, i, j] += _float_distance(x, y, squared)


@_vectorised
def _byte_distance(x: Values, y: Values, squared: bool) -> np.int32:
    # Without the casts numba computes in 64 bits, and so on half as many values at once.
    total = np.int32(0)
    for at in range(len(x)):
        gap = np.int32(np.int32(x[at]) - np.int32(y[at]))
        total = np.int32(total + (gap * gap if squared else abs(gap)))
    return total


@_vectorised
def _float_distance(x: Values, y: Values, squared: bool) -> np.float64:
    total = np.float64(0)
    for at in range(len(x)):
        gap = np.float64(x[at]) - np.float64(y[at])
        total += gap * gap if squared else abs(gap)
    return total


@_vectorised
def _ssim(
    a: Values,
    b: Values,
    channels: int,
    data_range: float,
    sums: Floats,
    out: Floats,
    first: int,
    stop: int,
) -> None:
    """`sums` holds x, y, x² + y² and xy, each added down the window's rows, for every column."""
    _, draws, images, height, width = a.shape
    places = width - (SSIM_WINDOW - 1) * channels
    for task in range(first, stop):
        item, draw, image = task // (draws * images), task // images % draws, task % images
        x, y, total = a[item, draw, image], b[item, 0, image], 0.0
        sums[:] = 0
        for row in range(height):
            _add_row(sums, x[row], y[row], 1.0)
            if row >= SSIM_WINDOW - 1:
                total += _row_similarity(sums, places, channels, data_range)
                _add_row(sums, x[row - SSIM_WINDOW + 1], y[row - SSIM_WINDOW + 1], -1.0)
        out[item, draw, image] = total / (places * (height - SSIM_WINDOW + 1))


@_vectorised
def _add_row(sums: Floats, x: Values, y: Values, sign: float) -> None:
    of_x, of_y, of_squares, of_products = sums[0], sums[1], sums[2], sums[3]
    for at in range(len(x)):
        u, v = np.float64(x[at]), np.float64(y[at])
        of_x[at] += sign * u
        of_y[at] += sign * v
        of_squares[at] += sign * (u * u + v * v)
        of_products[at] += sign * u * v


@_vectorised
def _row_similarity(sums: Floats, places: int, channels: int, data_range: float) -> float:
    """Wang et al.'s formula with sample variances, summed over the windows along one row."""
    count, total = SSIM_WINDOW**2, 0.0
    c1, c2 = (0.01 * data_range * count) ** 2, (0.03 * data_range) ** 2 * count * (count - 1)
    for at in range(places):
        x, y, squares, products = 0.0, 0.0, 0.0, 0.0
        for offset in range(SSIM_WINDOW):
            # An unsigned index needs no test for wrapping around, which would stop vectorising.
            column = np.uint64(at + offset * channels)
            x, y = x + sums[0, column], y + sums[1, column]
            squares, products = squares + sums[2, column], products + sums[3, column]
        both, each = x * y, x * x + y * y
        similar = (2 * both + c1) * (2 * (count * products - both) + c2)
        total += similar / ((each + c1) * (count * squares - each + c2))
    return total


@_vectorised
def _signals(frames: Values, width: int, lumas: Values, out: Floats, first: int, stop: int) -> None:
    size = lumas.shape[1]
    inner = max((size // width - 2) * (width - 2), 1)
    if first < stop:
        _luma(frames[max(first - 1, 0)], lumas[(first + 1) % 2])
    for frame in range(first, stop):
        luma, before = lumas[frame % 2], lumas[(frame + 1) % 2]
        _luma(frames[frame], luma)
        light, change, edges, squares = 0.0, 0.0, 0.0, 0.0
        for low in range(0, size, width):
            row_light, row_change = _light_and_change(luma[low : low + width], before[low:])
            light, change = light + np.float64(row_light), change + np.float64(row_change)
            if 0 < low < size - width:
                row_edges, row_squares = _laplacian(luma[low - width :], width)
                edges, squares = edges + np.float64(row_edges), squares + np.float64(row_squares)
        out[frame, 0], out[frame, 2] = light / size, change / size
        out[frame, 1] = max(squares / inner - (edges / inner) ** 2, 0)


@compiled
def _luma(pixels: Values, out: Values) -> None:
    """BT.601's weights in 256ths, so that the luma of bytes is exact in 16 bits."""
    if len(pixels) == len(out):
        for at in range(len(out)):
            out[at] = 256 * pixels[at]
    else:
        for at in range(len(out)):
            out[at] = 77 * pixels[3 * at] + 150 * pixels[3 * at + 1] + 29 * pixels[3 * at + 2]


@_vectorised
def _light_and_change(row: Values, before: Values) -> tuple[np.float32, np.float32]:
    light, change = np.float32(0), np.float32(0)
    for at in range(len(row)):
        light += np.float32(row[at])
        change += abs(np.float32(row[at]) - np.float32(before[at]))
    return light, change


@_vectorised
def _laplacian(rows: Values, width: int) -> tuple[np.float32, np.float32]:
    """Its sum and its sum of squares, over the inner pixels of the second of `rows`."""
    above, middle, below = rows[1:], rows[width:], rows[2 * width + 1 :]
    total, squares = np.float32(0), np.float32(0)
    for at in range(width - 2):
        down = np.float32(above[at]) + np.float32(below[at])
        across = np.float32(middle[at]) + np.float32(middle[at + 2])
        value = down + across - np.float32(4) * np.float32(middle[at + 1])
        total += value
        squares += value * value
    return total, squares
