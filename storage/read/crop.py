"""An index into a row, as the runs of bytes that it keeps."""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import IndexingError
from cliplake.storage.read.kernel.fields import CROP_WORDS
from cliplake.storage.reader import AxisIndex


class Crop(NamedTuple):
    """A run of bytes at every sum of an outer and an inner offset, in that order.

    `offsets` holds a head, the outer offsets and the inner offsets. Two short lists stand for one
    as long as their product.
    """

    shape: tuple[int, ...]
    offsets: NDArray[np.int64]


def plan_crop(row_shape: tuple[int, ...], item_bytes: int, within: tuple[AxisIndex, ...]) -> Crop:
    for index in within:
        if isinstance(index, np.ndarray):
            return _plan(row_shape, item_bytes, within)
    return _remembered_plan(row_shape, item_bytes, within)


def _plan(row_shape: tuple[int, ...], item_bytes: int, within: tuple[AxisIndex, ...]) -> Crop:
    if len(within) > len(row_shape):
        raise IndexingError(f"{len(within)} indices are too many for rows of shape {row_shape}")
    shape: list[int] = []
    axes = []
    for axis, (index, size) in enumerate(zip(within, row_shape, strict=False)):
        if isinstance(index, range):
            index = np.arange(index.start, index.stop, index.step)
        shape += np.shape(index)
        positions = np.asarray(index, np.int64).reshape(-1)
        if positions.size and not -size <= positions.min() <= positions.max() < size:
            raise IndexingError(f"an index is out of range on axis {axis} of rows of {row_shape}")
        stride = item_bytes * math.prod(row_shape[axis + 1 :])
        axes.append(np.where(positions < 0, positions + size, positions) * stride)
    shape += row_shape[len(within) :]
    if 0 in shape:
        return Crop(tuple(shape), np.zeros(CROP_WORDS, np.int64))

    run_bytes, first = item_bytes * math.prod(row_shape[len(within) :]), 0
    while axes and (np.diff(axes[-1]) == run_bytes).all():
        first += int(axes[-1][0])
        run_bytes *= len(axes.pop())
    counts = [len(offsets) for offsets in axes]
    split = min(
        range(len(axes) + 1), key=lambda at: math.prod(counts[:at]) + math.prod(counts[at:])
    )
    outer = reduce(np.add.outer, axes[:split], np.array([first])).reshape(-1)
    inner = reduce(np.add.outer, axes[split:], np.array([0])).reshape(-1)
    start, stop = outer.min() + inner.min(), outer.max() + inner.max() + run_bytes
    head = [run_bytes, start, stop, len(outer), len(inner)]
    return Crop(tuple(shape), np.concatenate([head, outer, inner]))


_remembered_plan: Callable[..., Crop] = lru_cache(maxsize=256)(_plan)
