"""Drafting streams for the layouts that do not say which array is the video."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from cliplake.catalog.containers import Header
from cliplake.catalog.recipe import EVERY_KEY, Stream

T = TypeVar("T")

_COLOUR = re.compile(r"rgb|image|img|pixels|frames|video|obs|cam|color", re.IGNORECASE)
# A student may read the main video, so nothing derived or from the future may pass for it.
_NOT_COLOUR = re.compile(
    r"depth|flow|normal|coord|latent|feat|xyz|point|recon|pred|logit"
    r"|(?<![a-z])(seg|mask|next|goal|target|future|label|uv(?![a-z]))",
    re.IGNORECASE,
)
_SIDE_VIEW = re.compile(r"wrist|hand|gripper|aux", re.IGNORECASE)
_STREAM_NAME = re.compile(
    r"rgb|video|frames|images?|depth|obs|observations?|actions?|states?|rewards?", re.IGNORECASE
)
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing", "eval"}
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


def is_one_clip_a_folder(stems: Sequence[str]) -> bool:
    """Whether files are named for what they hold, as in `ep3/rgb` and `ep3/actions`."""
    names: dict[str, set[str]] = defaultdict(set)
    for stem in stems:
        folder, _, name = stem.rpartition("/")
        names[folder].add(name)
    named = sum(any(map(_STREAM_NAME.fullmatch, held)) for held in names.values())
    if not names or 2 * named <= len(names):
        return False
    if len(names) == 1:
        return len(stems) > 1 and not any(re.search(r"\d$", stem) for stem in stems)
    every_name = set().union(*names.values())
    return 2 * len(every_name) <= len(stems) + 1


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spaced from the first to the last."""
    if len(items) <= count:
        return list(items)
    return [items[step * (len(items) - 1) // (count - 1)] for step in range(count)]


def split_of(folder: str) -> str | None:
    """The outermost folder that is named like a split."""
    parts = (part.lower().removesuffix("_eps") for part in PurePosixPath(folder).parts)
    return next((part for part in parts if part in _SPLITS), None)


def as_number(value: object, kind: type[T]) -> T | None:
    """A field that may be written as 3, 3.0 or "3"; None where it is no such number."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return None


def set_apart(fields: Mapping[str, T], ours: Collection[str]) -> dict[str, T]:
    """The fields of a source's JSON, renamed where the layout has a column of that name."""
    return {f"source_{name}" if name in ours else name: value for name, value in fields.items()}


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def listed(items: Sequence[object], limit: int = 5) -> str:
    """The first few of the items, for a message."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more
