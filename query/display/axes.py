"""What the axes of a lazy array mean. Sources do not say, so images are known by their shape."""

from typing import NamedTuple

from cliplake.query.arrays.indexing import Positions
from cliplake.query.arrays.item_rows import StreamItems, View

_MOST_COLOUR_CHANNELS = 4
_MOST_VIEWS = 8


class Axis(NamedTuple):
    role: str  # draw, time, view, y, x, channel, or "" where unknown
    positions: Positions


def item_axes(stream: StreamItems, view: View) -> list[Axis]:
    """Every stored axis of an item, with those that an integer has removed."""
    roles = ["draw", "time"] if stream.row_axes == 2 else ["time"] * stream.index.timed
    roles += _image_roles(view.full_shape[len(roles) :])
    # A stream that does not follow its clip's frames, such as a rollout, may still be a video.
    last_view = roles.count("view") - 1
    if "time" not in roles and last_view >= 0 and view.full_shape[last_view] > _MOST_VIEWS:
        roles[last_view] = "time"
    return [Axis(*pair) for pair in zip(roles, view.axes, strict=False)]


def _image_roles(shape: tuple[int, ...]) -> list[str]:
    if len(shape) == 2 and min(shape) > _MOST_COLOUR_CHANNELS:
        return ["y", "x"]
    if len(shape) >= 3:
        first, middle, last = shape[-3:]
        views = ["view"] * (len(shape) - 3)
        if last > _MOST_COLOUR_CHANNELS and first <= last and middle > _MOST_COLOUR_CHANNELS:
            return [*views, "channel", "y", "x"]
        if min(first, middle) > _MOST_COLOUR_CHANNELS or first == middle >= last:
            return [*views, "y", "x", "channel"]
    return [""] * len(shape)
