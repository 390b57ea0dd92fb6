"""Which of a clip's arrays are video, for the layouts that do not say."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from cliplake.catalog.sources.arrays import Header, kind_of, read_headers
from cliplake.catalog.sources.files import Files
from cliplake.errors import SourceError

MOVIES = ("video", "images")  # the kinds of file that hold just one video
_COLOUR = re.compile(r"rgb|image|img|pixels|frames|video|obs|cam|color", re.IGNORECASE)
# A student may read the main video, so nothing derived or from the future may pass for it.
_NOT_COLOUR = re.compile(
    r"depth|flow|normal|coord|latent|feat|xyz|point|recon|pred|logit|annotation|occlusion"
    r"|(?<![a-z])(seg|mask|next|goal|target|future|label|uv(?![a-z]))",
    re.IGNORECASE,
)
_NOT_A_GRID = re.compile(r"state|pos|joint|action|contact|adjac|matri|token|embed", re.IGNORECASE)
_SIDE_VIEW = re.compile(r"wrist|hand|gripper|aux|fisheye", re.IGNORECASE)
_SMALLEST_SIDE, _SMALLEST_GRID_SIDE, _LONGEST_ASPECT = 8, 16, 8
_MOST_CHANNELS = 16


def is_colour(name: str) -> bool:
    """Whether a video of this name can be what a camera saw at the time."""
    return not _NOT_COLOUR.search(name)


def has_picture(shape: tuple[int, ...]) -> bool:
    """Whether two of the axes are long enough to be a height and a width."""
    return sum(size >= _SMALLEST_SIDE for size in shape) >= 2


def is_video(key: str, header: Header) -> bool:
    if not is_colour(key) or header.dtype.kind not in "uif":
        return False
    row = header.shape[1:]
    is_named = bool(_COLOUR.search(key))
    if len(row) == 2:
        return has_picture(row) and header.dtype == "u1" and (is_named or not key)
    if len(row) != 3 or not (is_named or header.dtype == "u1" or row[2] == 3):
        return False
    channels_last = row[2] in (1, 3, 4) and has_picture(row[:2])
    # Channel-first observations often stack several frames.
    channels_first = row[0] <= _MOST_CHANNELS and has_picture(row[1:])
    return channels_last or channels_first


def main_grids(arrays: Iterable[tuple[str, Header]]) -> list[str]:
    """For a clip with no colour video: the grey video or field that stands in, if one stands out.

    Those named like a video come first. Of several other fields, none is the main one.
    """
    grids = list(dict.fromkeys(key for key, header in arrays if is_grid(key, header)))
    return grids if len(grids) == 1 else [key for key in grids if _COLOUR.search(key)]


def is_grid(key: str, header: Header) -> bool:
    if len(header.shape) not in (3, 4) or header.dtype.kind not in "buif":
        return False
    short, long = sorted(header.shape[1:])[-2:]
    is_shaped = short >= _SMALLEST_GRID_SIDE and long <= _LONGEST_ASPECT * short
    is_shaped &= math.prod(header.shape[1:]) <= _MOST_CHANNELS * short * long
    return is_shaped and is_colour(key) and not _NOT_A_GRID.search(key)


def main_first(keys: Iterable[str]) -> tuple[str, ...]:
    """Video keys, led by the one most likely to show the whole scene."""
    ranks = {k: (k != "rgb", bool(_SIDE_VIEW.search(k)), not _COLOUR.search(k)) for k in keys}
    return tuple(sorted(ranks, key=ranks.__getitem__))


def video_keys(headers: Iterable[Mapping[str, Header]]) -> tuple[str, ...]:
    arrays = [item for one in headers for item in one.items()]
    return main_first([key for key, one in arrays if is_video(key, one)] or main_grids(arrays))


def frame_count(files: Files, paths: Iterable[str]) -> int | None:
    """The length of the first video in these files."""
    for path in (path for path in paths if kind_of(path) not in (None, "json", "parquet")):
        with suppress(SourceError):  # converting it reports it
            headers = read_headers(files, path)
            if keys := [""] if kind_of(path) in MOVIES else video_keys([headers]):
                return headers[keys[0]].shape[0]
    return None
