"""Reading the pictures of some items, within a budget of bytes and pixels."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product

import numpy as np
from PIL import Image

from cliplake.errors import ShapeError
from cliplake.query.arrays.indexing import as_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.axes import item_axes
from cliplake.query.display.colours import Style, Values, channel_groups, painter, style_of
from cliplake.query.display.scene import Panel
from cliplake.query.select.items import Integers

_MOST_READ_BYTES = 320_000_000
_MOST_PIXELS = 26_000_000
_MOST_STEPS = 240
_MOST_PICTURES = 8  # of one frame: its views, draws and stacked channels


class ItemVideo:
    """One item's stream as pictures over time. Only `read` reads."""

    def __init__(self, array: StreamArray, label: str, variant: int, style: Style | None) -> None:
        stream, position, views = array.parts
        assert isinstance(position, int)
        self.array, self.label, self.variant = array, label, variant
        axes = item_axes(stream, next(iter(views.values())))
        self._axes = [axis for axis in axes if not isinstance(axis.positions, int)]
        self._roles = [axis.role for axis in self._axes]
        sizes = {axis.role: len(as_array(axis.positions)) for axis in self._axes}
        if not {"y", "x"} <= set(sizes) or array.dtype.kind not in "biuf" or not array.size:
            raise ShapeError(
                f"{array.name!r} of {stream.name_of(position)!r} is {array.shape} {array.dtype}, "
                "which holds no images; show a stream of images, and plot columns of `frames` "
                "beside it with curves=[...]"
            )
        self.height, self.width = sizes["y"], sizes["x"]
        self.length = sizes.get("time", 1)
        self.frames: Integers | None = None
        for times in (as_array(axis.positions) for axis in axes if axis.role == "time"):
            self.frames = times + stream.index.first_frame
            if stream.by_frame:
                self.frames = stream.items.frames_of(position)[times]
        self.unit = "frame" if stream.index.timed and stream.row_axes < 2 else "step"
        self.delay = 0  # how many frames after its item's other streams this one begins

        channels, is_last = sizes.get("channel", 1), self._roles[-1] == "channel"
        self.style = style or style_of(array.name, array.dtype, channels, is_channel_last=is_last)
        self._channels = channel_groups(self.style, channels, is_channel_last=is_last)
        if not self._channels:
            raise ShapeError(f"{array.name!r} has one channel, and flow needs two; drop `colours`")
        self._outer = [n for n, role in enumerate(self._roles) if role in ("draw", "view")]
        places = [range(array.shape[axis] or 0) for axis in self._outer]
        self.pictures = list(islice(product(product(*places), self._channels), _MOST_PICTURES))
        self.is_cut_short = len(self.pictures) < math.prod(map(len, places)) * len(self._channels)

    def shrink_factor(self, size: int) -> int:
        return min(-(-max(self.height, self.width) // size), self.height, self.width)

    def rows(self, stride: int) -> Integers:
        return (np.arange(0, self.length + self.delay, stride) - self.delay).clip(0)

    def read(self, size: int, stride: int) -> list[Values]:
        """Each picture as (time, y, x, channel), shrunk to about `size`."""
        array, pictures = self.array, []
        if "time" in self._roles:
            array = array[(slice(None),) * self._roles.index("time") + (self.rows(stride),)]
        roles = [role for axis, role in enumerate(self._roles) if axis not in self._outer]
        roles += [role for role in ("time", "channel") if role not in roles]
        order = [roles.index(role) for role in ("time", "y", "x", "channel")]
        for place in dict.fromkeys(place for place, _ in self.pictures):
            picks = dict(zip(self._outer, place, strict=True))
            values = array[tuple(picks.get(n, slice(None)) for n in range(array.ndim))].read()
            values = values.reshape(values.shape + (1,) * (4 - values.ndim)).transpose(order)
            pictures += [
                self._shrunk(values[..., channels.start : channels.stop], self.shrink_factor(size))
                for at, channels in self.pictures
                if at == place
            ]
        return pictures

    def labels(self) -> list[str]:
        labels = []
        for place, channels in self.pictures:
            words = [self.label] if self.label else []
            for number, at in zip(self._outer, place, strict=True):
                role, positions = self._axes[number]
                words.append(f"{role} {as_array(positions)[at]}")
            if len(self._channels) > 1:
                stored = as_array(self._axes[self._roles.index("channel")].positions)
                ends = dict.fromkeys(stored[[channels[0], channels[-1]]].tolist())
                words.append(f"channel{'s' if len(ends) > 1 else ''} {'-'.join(map(str, ends))}")
            labels.append(", ".join(words))
        return labels

    def captions(self, stride: int) -> list[str]:
        if self.frames is None:
            return [""]
        return [f"{self.unit} {frame}" for frame in self.frames[self.rows(stride)].tolist()]

    def _shrunk(self, values: Values, factor: int) -> Values:
        if factor == 1:
            return values
        height, width = self.height // factor, self.width // factor
        values = values[:, : height * factor, : width * factor]
        if self.style != "image" or values.dtype != np.uint8 or values.shape[3] != 3:
            # An average of ids, or across an edge in depth, is a value that is not there.
            return values[:, factor // 2 :: factor, factor // 2 :: factor].copy()
        shrunk = np.empty((len(values), height, width, 3), np.uint8)
        for frame, pixels in zip(shrunk, values, strict=True):
            frame[...] = np.asarray(Image.fromarray(np.ascontiguousarray(pixels)).reduce(factor))
        return shrunk


def stride_for(videos: Sequence[ItemVideo], size: int, least_steps: int) -> int:
    """How many frames apart the steps must be to stay within the budgets."""
    kept = read = 0.0
    for video in videos:
        pixels = len(video.pictures) * video.height * video.width * video.length
        kept += pixels / video.shrink_factor(size) ** 2
        read += pixels * 3 * video.array.dtype.itemsize
    length = max(f.length + f.delay for f in videos)
    wanted = math.ceil(max(kept / _MOST_PIXELS, read / _MOST_READ_BYTES, length / _MOST_STEPS))
    return max(1, min(wanted, length // least_steps))


def read_panels(
    videos: Sequence[ItemVideo], size: int, stride: int
) -> tuple[dict[ItemVideo, list[Panel]], list[str]]:
    """The panels of each, and for each stream what its colours mean."""
    panels, legends = {}, []
    with ThreadPoolExecutor(4) as pool:
        values = dict(zip(videos, pool.map(lambda f: f.read(size, stride), videos), strict=True))
        for name, style in dict.fromkeys((f.array.name, f.style) for f in videos):
            alike = [f for f in videos if (f.array.name, f.style) == (name, style)]
            paint, legend = painter(style, [picture for f in alike for picture in values[f]])
            if legend:
                legends.append(f"{name}: {legend}")
            for f, painted in [(f, pool.map(paint, values[f])) for f in alike]:
                pictures, captions = zip(f.labels(), painted, strict=True), f.captions(stride)
                panels[f] = [
                    Panel(label, f.variant, pixels, captions) for label, pixels in pictures
                ]
    return panels, legends
