"""Moving the channels of pictures. For colour, a compiled loop is many times quicker than NumPy."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.query.select.items import Integers
from cliplake.storage.native import compiled
from cliplake.storage.threads import run_each

_JOB_BYTES = 4 << 20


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
    count = math.prod(values.shape[: min(source, destination)])
    before, after = values.reshape(count, -1), out.reshape(count, -1)
    pixels, planes = (before, after) if source > destination else (after, before)
    move = partial(_move, pixels, planes, source > destination)
    shares = np.array_split(np.arange(count), 1 + values.nbytes // _JOB_BYTES)
    run_each([partial(move, numbers) for numbers in shares], len(shares))
    return out


@compiled
def _move(pixels: NDArray[Any], planes: NDArray[Any], to_planes: bool, numbers: Integers) -> None:
    """Over a `range` of pictures, LLVM would take their planes to overlap, and use no vectors."""
    size = pixels.shape[1] // 3
    for number in numbers:
        mixed, own = pixels[number], planes[number]
        red, green, blue = own[:size], own[size : 2 * size], own[2 * size :]
        if to_planes:
            for n in range(size):
                red[n], green[n], blue[n] = mixed[3 * n], mixed[3 * n + 1], mixed[3 * n + 2]
        else:
            for n in range(size):
                mixed[3 * n], mixed[3 * n + 1], mixed[3 * n + 2] = red[n], green[n], blue[n]
