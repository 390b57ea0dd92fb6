"""What the axes of a lazy array mean. Sources do not say, so images are known by their shape."""

from typing import NamedTuple

from cliplake.query.gather import StreamItems, View
from cliplake.query.indexing import Positions, as_array
from cliplake.query.items import Integers

_MOST_COLOUR_CHANNELS = 4


class Axis(NamedTuple):
    role: str  # draw, time, view, y, x, channel, or "" where unknown
    positions: Positions


def item_axes(stream: StreamItems, view: View) -> list[Axis]:
    """Every stored axis of an item, with those that an integer has removed."""
    roles = ["draw"] * (stream.row_axes == 2) + ["time"] * stream.index.timed
    roles += _image_roles(view.full_shape[len(roles) :])
    return [Axis(*pair) for pair in zip(roles, view.axes, strict=False)]


def frame_numbers(stream: StreamItems, position: int, times: Positions) -> Integers:
    """The clip's frames at some positions on an item's time axis. Padding repeats an edge."""
    if not stream.by_frame:
        return as_array(times) + stream.index.first_frame
    item = stream.items.take(as_array(position))
    frames: Integers = item.start + item.step * as_array(times)
    return frames if item.low is None else frames.clip(item.low, item.high)


def _image_roles(shape: tuple[int, ...]) -> list[str]:
    if len(shape) == 2 and min(shape) > _MOST_COLOUR_CHANNELS:
        return ["y", "x"]
    if len(shape) >= 3:
        first, middle, last = shape[-3:]
        views = ["view"] * (len(shape) - 3)
        if last > _MOST_COLOUR_CHANNELS and first <= last and middle > _MOST_COLOUR_CHANNELS:
            return [*views, "channel", "y", "x"]
        if min(first, middle) >= min(last, _MOST_COLOUR_CHANNELS + 1):
            return [*views, "y", "x", "channel"]
    return [""] * len(shape)
