"""One item's stream as pictures over time."""

import math
from collections.abc import Mapping
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from PIL import Image

from cliplake.errors import ShapeError
from cliplake.query.arrays.indexing import as_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.colours import Style, Values, channel_groups, style_of
from cliplake.query.display.timing import Timing
from cliplake.query.select.items import Integers

_MOST_PICTURES = 8
_PICTURE_AXES = ("time", "y", "x", "channel")


class Picture(NamedTuple):
    """One of a frame's pictures: a draw, a view, or some of its stacked channels."""

    place: tuple[int, ...]  # on the axes that are not those of a picture
    channels: range


def holds_pictures(array: StreamArray) -> bool:
    return {"y", "x"} <= set(array.axes) and array.dtype.kind in "biuf" and array.size > 0


class ItemVideo:
    """The pictures of one item's stream. Only `read` and `values_at` touch storage."""

    def __init__(self, array: StreamArray, timing: Timing, style: Style | None = None) -> None:
        self.array, self.timing = array, timing
        sizes = {axis: size or 0 for axis, size in zip(array.axes, array.shape, strict=True)}
        self.height, self.width = sizes["y"], sizes["x"]
        channels = sizes.get("channel", 1)
        self.style = style or style_of(array.record.role, channels)
        is_last = array.axes[-1] == "channel"
        self._channels = channel_groups(self.style, channels, is_channel_last=is_last)
        if not self._channels:
            raise ShapeError(f"{array.name!r} has one channel, and flow needs two; drop `colours`")
        self._outer = [n for n, axis in enumerate(array.axes) if axis not in _PICTURE_AXES]
        places = [range(array.shape[axis] or 0) for axis in self._outer]
        every = product(product(*places), self._channels)
        self.pictures = [Picture(*pair) for pair in islice(every, _MOST_PICTURES)]
        self.is_cut_short = len(self.pictures) < math.prod(map(len, places)) * len(self._channels)

    def shrink_factor(self, size: int) -> int:
        return min(-(-max(self.height, self.width) // size), self.height, self.width)

    def shape_at(self, size: int) -> tuple[int, int]:
        """The height and width of what `read` gives."""
        factor = self.shrink_factor(size)
        return self.height // factor, self.width // factor

    def read(self, picture: Picture, rows: Integers, size: int) -> Values:
        """(time, y, x, channel), shrunk to at most `size`."""
        values, factor = self._read(picture, {"time": rows}), self.shrink_factor(size)
        if factor == 1:
            return values
        height, width = self.shape_at(size)
        values = values[:, : height * factor, : width * factor]
        if self.style != "image" or values.dtype != np.uint8 or values.shape[3] != 3:
            # An average of ids, or across an edge in depth, is a value that is not there.
            return values[:, factor // 2 :: factor, factor // 2 :: factor].copy()
        shrunk = np.empty((len(values), height, width, 3), np.uint8)
        for frame, pixels in zip(shrunk, values, strict=True):
            frame[...] = np.asarray(Image.fromarray(np.ascontiguousarray(pixels)).reduce(factor))
        return shrunk

    def values_at(self, picture: Picture, row: int, y: int, x: int) -> Values:
        """The stored channels of one pixel."""
        keys = {"time": slice(row, row + 1), "y": slice(y, y + 1), "x": slice(x, x + 1)}
        return self._read(picture, keys).reshape(-1)

    def label(self, picture: Picture) -> str:
        """Which picture this is, by its stored numbers, which indexing does not change."""
        (view,) = self.array.parts[2].values()
        stored = [as_array(axis) for axis in view.axes if not isinstance(axis, int)]
        words = [
            f"{self.array.axes[axis]} {stored[axis][at]}"
            for axis, at in zip(self._outer, picture.place, strict=True)
        ]
        if len(self._channels) > 1:
            numbers = stored[self.array.axes.index("channel")][picture.channels]
            several = f"channels {numbers[0]}-{numbers[-1]}"
            words.append(several if len(numbers) > 1 else f"channel {numbers[0]}")
        return ", ".join(words)

    def _read(self, picture: Picture, keys: Mapping[str, slice | Integers]) -> Values:
        axes, places = self.array.axes, dict(zip(self._outer, picture.place, strict=True))
        array = self.array[tuple(places.get(n, slice(None)) for n in range(len(axes)))]
        left = [axis for axis in axes if axis in _PICTURE_AXES]
        values = array[tuple(keys.get(axis, slice(None)) for axis in left)].read()
        left += [axis for axis in _PICTURE_AXES if axis not in left]
        values = values.reshape(values.shape + (1,) * (4 - values.ndim))
        values = values.transpose([left.index(axis) for axis in _PICTURE_AXES])
        return values[..., picture.channels.start : picture.channels.stop]
