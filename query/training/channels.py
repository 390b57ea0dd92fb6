"""Moving the channels of pictures. For colour, a compiled loop is many times quicker than NumPy."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.query.select.items import Integers
from cliplake.storage.native import compiled
from cliplake.storage.threads import run_each

_JOB_BYTES = 4 << 20


def move_channels(
    values: NDArray[Any], source: int, destination: int, out: NDArray[Any], places: Integers
) -> None:
    """`out[places] = numpy.moveaxis(values, source, destination)`, for a contiguous `out`."""
    is_colour = values.shape[source] == 3 and values.dtype in (np.uint8, np.float32)
    if not (is_colour and values.size and max(source, destination) == values.ndim - 1):
        out[places] = np.moveaxis(values, source, destination)
        return
    size = math.prod(values.shape[min(source, destination) :])
    given, made = (array.reshape(len(array), -1, size) for array in (values, out))
    items, to_planes = np.arange(len(values)), source > destination
    pixels, planes = (given, made) if to_planes else (made, given)
    pairs = np.column_stack((items, places) if to_planes else (places, items))
    shares = np.array_split(pairs, 1 + values.nbytes // _JOB_BYTES)
    run_each([partial(_move, pixels, planes, to_planes, share) for share in shares], len(shares))


@compiled
def _move(pixels: NDArray[Any], planes: NDArray[Any], to_planes: bool, pairs: Integers) -> None:
    """Both are (items, pictures, values), and each pair names an item of each."""
    pictures, size = pixels.shape[1], pixels.shape[2] // 3
    # In a plain loop over pictures, LLVM would take their planes to overlap, and use no vectors.
    for task in range(len(pairs) * pictures):
        pair, picture = divmod(task, pictures)
        mixed, own = pixels[pairs[pair, 0], picture], planes[pairs[pair, 1], picture]
        red, green, blue = own[:size], own[size : 2 * size], own[2 * size :]
        if to_planes:
            for n in range(size):
                red[n], green[n], blue[n] = mixed[3 * n], mixed[3 * n + 1], mixed[3 * n + 2]
        else:
            for n in range(size):
                mixed[3 * n], mixed[3 * n + 1], mixed[3 * n + 2] = red[n], green[n], blue[n]
