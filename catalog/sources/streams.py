"""Drafting streams for the layouts that do not say which array is the video."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from cliplake.catalog.containers import Header
from cliplake.catalog.recipe import EVERY_KEY, Stream

_COLOUR = re.compile(r"rgb|image|img|pixels|frames|video|obs|cam|color", re.IGNORECASE)
# A student may read the main video, so nothing derived or from the future may pass for it.
_NOT_COLOUR = re.compile(
    r"depth|flow|normal|coord|latent|feat|xyz|point|recon|pred|logit"
    r"|(?<![a-z])(seg|mask|next|goal|target|future|label|uv(?![a-z]))",
    re.IGNORECASE,
)
_SIDE_VIEW = re.compile(r"wrist|hand|gripper|aux", re.IGNORECASE)
_SMALLEST_SIDE = 8


def is_colour(name: str) -> bool:
    """Whether a video of this name can be what a camera saw at the time."""
    return not _NOT_COLOUR.search(name)


def is_video(key: str, header: Header) -> bool:
    if not is_colour(key) or header.dtype.kind not in "uif":
        return False
    row = [size or 0 for size in header.shape[1:]]
    is_named = bool(_COLOUR.search(key))
    if len(row) == 2:
        return min(row) >= _SMALLEST_SIDE and header.dtype == "u1" and (is_named or not key)
    if len(row) != 3 or not (is_named or header.dtype == "u1" or row[2] == 3):
        return False
    channels_last = row[2] in (1, 3, 4) and min(row[:2]) >= _SMALLEST_SIDE
    # Channel-first observations often stack several frames.
    channels_first = row[0] <= 16 and min(row[1:]) >= _SMALLEST_SIDE
    return channels_last or channels_first


def main_first(keys: Iterable[str]) -> tuple[str, ...]:
    """Video keys, led by the one most likely to show the whole scene."""
    return tuple(
        sorted(
            dict.fromkeys(keys),
            key=lambda key: (key != "rgb", bool(_SIDE_VIEW.search(key)), not _COLOUR.search(key)),
        )
    )


def video_keys(headers: Iterable[Mapping[str, Header]]) -> tuple[str, ...]:
    return main_first(key for one in headers for key in one if is_video(key, one[key]))


def every_array(where: Stream, videos: Iterable[str], name: str = "arrays") -> dict[str, Stream]:
    """All the arrays at `where`, with the videos named apart so that students may read them."""
    named = {key: replace(where, key=key, access="student", optional=True) for key in videos}
    return {**named, name: replace(where, key=EVERY_KEY)}
