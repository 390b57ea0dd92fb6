"""A stream's role and axes, where nobody states them: from its name, dtype and shape."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from cliplake.catalog.recipe import Recipe, Role, Words
from cliplake.catalog.sources.arrays import Header
from cliplake.catalog.sources.guess.pictures import is_grid, is_video
from cliplake.catalog.sources.guess.quantities import guess_continued, guess_quantity
from cliplake.catalog.tables.stream_record import Shape, StreamRecord
from cliplake.errors import ShapeError, UsageError

_ACTION = re.compile(r"(?<![a-z])(action|act|control|ctrl|command|cmd)s?(?![a-z])|^u$", re.I)
# Control points, and the like, are no actions.
_NOT_AN_ACTION = re.compile(r"point|mesh|freq|mode|description", re.I)
_CAMERA = re.compile(r"camera|intrinsic|extrinsic|cam2|2cam|^(k|c2w|w2c)$", re.I)
_MATRICES = ((3, 3), (3, 4), (4, 4))
_PICTURE_ROLES: dict[Role, re.Pattern[str]] = {
    "flow": re.compile(r"flow", re.I),
    "depth": re.compile(r"depth|disparity", re.I),
    "labels": re.compile(r"seg(m|s?$|_)|mask|label|instance|annotation", re.I),
    "data": re.compile(r"latent|feat|embed", re.I),
}
_SHARED_PAST = re.compile(r"observation$|observed_")
_MOST_COLOUR_CHANNELS, _MOST_VIEWS = 4, 8
_RAGGED_SIZE = 16  # what an axis counts as where clips differ on it


def stated_timed(words: Words) -> bool | None:
    """Whether a stream is timed, if its words say so or imply it."""
    if words.timed is not None:
        return words.timed
    if (words.first_frame, words.every, words.timestamps) != (None, None, None):
        return True
    return None if words.axes is None else "time" in words.axes


def describe(
    name: str, words: Words, dtypes: Sequence[str], shape: Shape, *, looks_timed: bool = False
) -> StreamRecord:
    """The record of arrays of these dtypes and this shape, with none of them counted yet.

    `looks_timed` is what their lengths suggest, should the words leave it open.
    """
    is_stated = stated_timed(words)
    timed = looks_timed if is_stated is None else is_stated
    axes = words.axes
    if axes is None:
        axes = _axes(name, words.role, np.dtype(dtypes[0]), shape or (), ("time",) if timed else ())
    elif shape is not None and len(axes) != len(shape):
        raise ShapeError(
            f"stream {name!r} has shape {shape}, so axes={axes} must name {len(shape)}"
        )
    if len(set(axes)) < len(axes):
        raise UsageError(f"stream {name!r}: axes={axes} has a name twice; name each axis apart")
    if timed and "time" not in axes[:1] and axes[:2] != ("draw", "time"):
        raise UsageError(
            f'stream {name!r} is timed, so its axes must start with "time", or with "draw" and '
            f'"time", and not as {axes} does; move that axis to the front'
        )
    if words.timestamps is not None and (words.first_frame or (words.every or 1) > 1):
        raise UsageError(
            f"stream {name!r}: give `timestamps`, or `first_frame` and `every`, not both"
        )
    said = {"role": words.role, "axes": words.axes, "access": words.access, "timed": is_stated}
    record = StreamRecord(
        axes=tuple(axes),
        access=words.access or "oracle",
        timed=timed,
        first_frame=words.first_frame or 0,
        every=words.every or 1,
        timestamps=words.timestamps,
        unit=words.unit,
        quantity=words.quantity or guess_quantity(name),
        continues=words.continues,
        guessed=tuple(word for word, value in said.items() if value is None),
        origin=name,
        dtypes=tuple(sorted(dtypes)),
        shape=shape,
    )
    return replace(record, role=words.role or _role(name, record))


def describe_bank(
    name: str,
    words: Words,
    dtypes: Sequence[str],
    shape: Shape,
    first_future: int,
    clip_frames: int | None,
) -> StreamRecord:
    """A bank holds draws of the future, and may hold the past that they share.

    Draws that are as long as the clips, `clip_frames`, begin with the observed frames.
    """
    is_past, rank = bool(_SHARED_PAST.match(name)), len(shape or ())
    leading = (("time",) if is_past else ("draw", "time"))[:rank]
    guessed = _axes(name, words.role, np.dtype(dtypes[0]), shape or (), leading)
    axes = words.axes or guessed
    timed = "time" in axes and words.timed is not False
    length = (shape[1] if shape and rank > 1 else None) or 0
    overhang = length + first_future - (clip_frames or 0)
    is_whole = length > first_future and overhang > 0 and abs(length - (clip_frames or 0)) <= 1
    first_frame = first_future if timed and not is_past and not is_whole else 0
    filled = replace(
        words,
        axes=axes,
        timed=timed,
        continues=words.continues or guess_continued(name),
        first_frame=first_frame if words.first_frame is None else words.first_frame,
    )
    record = describe(name, filled, dtypes, shape)
    return record if words.axes else replace(record, guessed=(*record.guessed, "axes"))


def main_video(recipe: Recipe, records: Mapping[str, StreamRecord]) -> tuple[str, ...]:
    """The streams of one source that `rgb` names: a clip's video is the first that it has."""
    if "rgb" in recipe.streams or "rgb" in records:
        return tuple(dict.fromkeys(("rgb", *recipe.video)))
    stacks = [
        name for name, record in records.items() if record.time_axis == 0 and len(record.axes) >= 4
    ]
    seen = [name for name in stacks if is_seen(name, records[name])]
    return recipe.video or tuple([*seen, *stacks][:1])


def is_seen(name: str, record: StreamRecord) -> bool:
    """Whether a stream is surely what a camera saw, so that a student may have it as its video."""
    if "role" not in record.guessed:
        return record.role == "video"
    frame = tuple(size or _RAGGED_SIZE for size in (record.shape or ())[1:][-3:])
    is_colour = record.dtypes == ("|u1",) and len(record.axes) == 4 and frame[2] in (3, 4)
    return is_colour or is_video(name, Header(np.dtype(record.dtypes[0]), (1, *frame)))


def _axes(
    name: str,
    role: Role | None,
    dtype: np.dtype[np.generic],
    shape: tuple[int | None, ...],
    leading: tuple[str, ...],
) -> tuple[str, ...]:
    rest = tuple(_RAGGED_SIZE if size is None else size for size in shape[len(leading) :])
    picture = _picture_axes(name, role, dtype, rest)
    others = [f"axis_{number}" for number in range(len(leading), len(shape) - len(picture))]
    if picture and others:
        # A stream that does not follow its clip's frames, such as a rollout, may still be a video.
        is_long = "time" not in leading and rest[len(others) - 1] > _MOST_VIEWS
        others[-1] = "time" if is_long else "view"
    elif rest in _MATRICES and (role == "camera" or _CAMERA.search(name) or not (role or leading)):
        others = ["row", "column"]
    elif len(others) in (1, 2):
        others = ["object", "value"][-len(others) :]
    return (*leading, *others, *picture)


def _picture_axes(
    name: str, role: Role | None, dtype: np.dtype[np.generic], shape: tuple[int, ...]
) -> tuple[str, ...]:
    """The last two or three axes, if they are a picture's."""
    if len(shape) < 2 or dtype.kind not in "biuf" or role in ("action", "camera"):
        return ()
    is_named = any(pattern.search(name) for pattern in _PICTURE_ROLES.values())
    is_sure = role not in (None, "data")
    is_likely = is_sure or is_named or dtype.itemsize == 1
    few = _MOST_COLOUR_CHANNELS
    if len(shape) == 2:
        is_large = is_grid(name, Header(dtype, (1, *shape)))
        return ("y", "x") if is_sure or is_large or (is_likely and min(shape) > few) else ()
    first, middle, last = shape[-3:]
    if last > few and first <= last and middle > few:
        return ("channel", "y", "x")
    if is_sure or min(first, middle) > few or (is_likely and first == middle >= last):
        return ("y", "x", "channel")
    return ()


def _role(name: str, record: StreamRecord) -> Role:
    if not record.is_picture:
        if _ACTION.search(name) and not _NOT_AN_ACTION.search(name):
            return "action"
        return "camera" if _CAMERA.search(name) or record.shape in _MATRICES else "data"
    channels = dict(zip(record.axes, record.shape or (), strict=False)).get("channel", 1)
    if record.dtypes == ("|u1",) and record.axes[-1] == "channel" and channels in (3, 4):
        return "video"  # whatever it shows is coloured already
    for role, pattern in _PICTURE_ROLES.items():
        if pattern.search(name) and (channels != 1 or role != "flow"):
            return role
    if record.dtypes == ("|b1",):
        return "labels"
    return "flow" if channels == 2 else "video"
