"""Moving the channels of pictures. For colour, a compiled loop is many times quicker than NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.storage.native import compiled


def moved(
    values: NDArray[Any], source: int, destination: int, empty: Callable[..., NDArray[Any]]
) -> NDArray[Any]:
    """`numpy.moveaxis`, as a contiguous array from `empty`."""
    view = np.moveaxis(values, source, destination)
    out = empty(view.shape, values.dtype)
    is_colour = values.shape[source] == 3 and values.dtype in (np.uint8, np.float32)
    if not (is_colour and values.size and max(source, destination) == values.ndim - 1):
        out[...] = view
        return out
    pictures = math.prod(values.shape[: min(source, destination)])
    move = _to_planes if source > destination else _to_pixels
    move(values.reshape(pictures, -1), out.reshape(pictures, -1))
    return out


@compiled
def _to_planes(pictures: NDArray[Any], out: NDArray[Any]) -> None:
    size = pictures.shape[1] // 3
    for number in range(len(pictures)):
        pixels, planes = pictures[number], out[number]
        red, green, blue = planes[:size], planes[size : 2 * size], planes[2 * size :]
        for at in range(size):
            red[at], green[at], blue[at] = pixels[3 * at], pixels[3 * at + 1], pixels[3 * at + 2]


@compiled
def _to_pixels(pictures: NDArray[Any], out: NDArray[Any]) -> None:
    size = pictures.shape[1] // 3
    for number in range(len(pictures)):
        planes, pixels = pictures[number], out[number]
        red, green, blue = planes[:size], planes[size : 2 * size], planes[2 * size :]
        for at in range(size):
            pixels[3 * at], pixels[3 * at + 1], pixels[3 * at + 2] = red[at], green[at], blue[at]
