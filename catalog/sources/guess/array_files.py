"""Streams for array files that nothing describes: which is the video, and which axis is time."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from cliplake.catalog.recipe import Stream
from cliplake.catalog.sources.arrays import Header
from cliplake.catalog.sources.guess import access
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.pictures import has_picture, is_colour, is_video, main_grids

UNNAMED_KEYS = ("", "arr_0")  # of an NPY file, and of `np.savez(path, array)`
NO_VIDEO = "No array stands out as the video; to name one, give it a stream and list it in video."
STACK_INDEX = "stack_index"  # a field of bare files' records, where the recipe asks for it
_STILL = (
    "that of one picture, and there is no video. If each file is one step, save each episode's "
    "steps as one array; if not, give the picture a stream with timed = false."
)
_BARE_PARTS = ("array", "arrays", "npy", "npz")
PER_STEP = re.compile(
    r"time|action|reward|state|position|veloc|force|proprio|discount|done|termina|is_first"
    r"|^(t|ts|obs|observations?|q?pos|q?vel)$",
    re.IGNORECASE,
)
_VIEWS = re.compile(r"view|multicam", re.IGNORECASE)
# An axis up to this long may just as well count a vector's components.
_MOST_COMPONENTS = 4
_MOST_VIEWS = 8

Shape = tuple[int, ...]
Probes = Mapping[str, Mapping[str, Header]]  # the arrays of some files, by path and key


class _Array(NamedTuple):
    part: str
    path: str
    key: str
    label: str  # the words that say what it holds
    header: Header


class ArrayFiles:
    """Some files of each part of a clip. A part is named for what it holds, or for its suffix."""

    def __init__(
        self,
        parts: Mapping[str, Probes],
        notes: Notes,
        *,
        has_video: bool,
        may_be_stacked: bool = False,
    ) -> None:
        """`has_video` is whether the clips have a video elsewhere, such as an MP4 file."""
        self._notes, self._may_be_stacked = notes, may_be_stacked
        self._arrays = [one for part in parts for one in _arrays(part, parts[part])]
        seen = [one for one in self._arrays if is_colour(one.part)]
        self._videos = [one for one in seen if is_video(one.label, one.header)]
        named = [one for one in self._arrays if PER_STEP.search(one.label)]
        stepped = {a.header.shape for a in named + self._videos if 0 < len(a.header.shape) < 5}
        # The first two sizes of each array of pictures that has two axes before them.
        self._leading: dict[tuple[str, str], set[Shape]] = defaultdict(set)
        for one in self._arrays:
            if len(one.header.shape) == 5 and has_picture(one.header.shape[2:]):
                self._leading[one.part, one.key].add(one.header.shape[:2])
        self._axes = {name: _time_axis(sizes, stepped) for name, sizes in self._leading.items()}
        self._has_video = has_video or bool(self._videos)
        if not (self._has_video or self._axes):
            lengths = _lengths(stepped)
            timed = [one for one in seen if not lengths or lengths & set(one.header.shape[:1])]
            labels = main_grids((one.label, one.header) for one in timed)
            self._videos = [one for one in timed if one.label in labels]
            if not self._videos and (still := next(filter(_is_still, seen), None)):
                self._leave_to_user(still, _STILL)

    def keys(self, part: str) -> list[str]:
        return list(dict.fromkeys(one.key for one in self._arrays if one.part == part))

    def streams(self, part: str, where: Stream) -> dict[str, Stream]:
        """By key, for just those arrays of a part that a stream with `key = "*"` would misread."""
        where = replace(where, optional=True)
        videos = (one.key for one in self._videos if one.part == part)
        streams = {key: access.seen(replace(where, key=key or None)) for key in videos}
        return streams | self._with_views(part, where)

    def time_axis(self, part: str) -> int | Literal["auto"]:
        """Of a part that is known to hold several views; "auto" where the files do not tell."""
        axes = {axis for (owner, _), axis in self._axes.items() if owner == part}
        return axes.pop() if len(axes) == 1 else "auto"

    def _with_views(self, part: str, where: Stream) -> dict[str, Stream]:
        swapped = (self._leading[name] for name, axis in self._axes.items() if axis == 1)
        views_first = set().union(*swapped)
        streams: dict[str, Stream] = {}
        for one in (one for one in self._arrays if one.part == part):
            dtype, shape = one.header
            # Depth and cameras are saved in the order of their pictures.
            axis = self._axes.get((part, one.key), 1 if shape[:2] in views_first else None)
            # Beside a video, an array whose first axis is not time is kept whole, as a static one.
            is_harmless = self._has_video and one.key != "rgb" and shape[:1] != shape[1:2]
            if axis is None or one.key in streams or (axis == "auto" and is_harmless):
                continue
            stream = replace(where, key=one.key or None, time_axis=axis)
            if is_video(one.label, Header(dtype, shape[1:])) and len(shape) == 5:
                if _VIEWS.search(one.label):
                    stream = access.other_views(stream)
                elif not self._has_video:
                    stream = access.seen(stream)
            streams[one.key] = stream
            if axis == "auto":
                self._leave_to_user(one, self._two_axes(*shape[:2]))
        return streams

    def _two_axes(self, first: int, second: int) -> str:
        stacks = f"{axis_choices(first, second)}\n" if self._may_be_stacked else ""
        return (
            f"and no other array tells which axis is time. Choose:\n{stacks}"
            f"time_axis = 0  # in its stream: {first} frames of {second} views\n"
            f"time_axis = 1  # in its stream: {first} views of {second} frames"
        )

    def _leave_to_user(self, array: _Array, problem: str) -> None:
        name, shape = array.key or "the array", array.header.shape
        self._notes.questions.append(f"{name} in {array.path} has the shape {shape}, {problem}")


def axis_choices(first: int, second: int) -> str:
    """The recipe's lines for the two readings of a stack of these sizes."""
    return (
        f'episodes = "axis 0"  # {first} episodes of {second} frames\n'
        f'episodes = "axis 1"  # {second} episodes of {first} frames'
    )


def may_have_time_second(key: str, headers: Mapping[str, Header]) -> bool:
    """Whether an array is pictures behind two axes, and its file does not show time to be first."""
    shape = headers[key].shape
    if len(shape) != 5 or not has_picture(shape[2:]):
        return False
    named = (one.shape for name, one in headers.items() if PER_STEP.search(name))
    axis = _time_axis([shape[:2]], [one for one in named if 0 < len(one) < 5])
    return axis == 1 or (axis == "auto" and shape[1] > min(shape[0], _MOST_VIEWS))


def _is_still(array: _Array) -> bool:
    dtype, shape = array.header
    has_colours = dtype == "u1" and shape[2:] in ((3,), (4,))
    return has_colours and is_video(array.label, Header(dtype, (1, *shape)))


def _time_axis(leading: Collection[Shape], stepped: Collection[Shape]) -> int | Literal["auto"]:
    """Of two leading axes, the one that is as long as the arrays with a row for each step."""
    for axis in (0, 1):
        if all(sizes[1 - axis] == 1 for sizes in leading):
            return axis
    # An array that starts with both sizes, such as actions of (clips, time), cannot pick one.
    both = {(a, b - fewer) for a, b in leading if b > _MOST_COMPONENTS for fewer in (0, 1)}
    lengths = _lengths(shape for shape in stepped if shape[:2] not in both)
    fitting = [axis for axis in (0, 1) if all(sizes[axis] in lengths for sizes in leading)]
    is_stack = any(shape[:2] in both and len(shape) <= 3 for shape in stepped)
    return fitting[0] if len(fitting) == 1 and not (is_stack and fitting[0]) else "auto"


def _lengths(stepped: Iterable[Shape]) -> set[int]:
    """A clip may have one frame more than it has actions."""
    return {shape[0] + more for shape in stepped for more in (0, 1)}


def _arrays(part: str, probes: Probes) -> Iterator[_Array]:
    for path, headers in probes.items():
        for key, header in headers.items():
            label = "" if key in UNNAMED_KEYS else key
            # The name of a file says what its only array holds.
            if len(headers) == 1 and part not in _BARE_PARTS:
                label = f"{part} {label}".strip()
            yield _Array(part, path, key, label, header)
