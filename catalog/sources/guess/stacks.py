"""Array files that hold many episodes: along an axis, under numbered keys, or end to end."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.recipe import EpisodeKind
from cliplake.catalog.sources.arrays import Header, open_container
from cliplake.catalog.sources.arrays.episodes import GROUP, STEPS, numbered_keys
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.array_files import PER_STEP, axis_choices
from cliplake.catalog.sources.guess.end_to_end import (
    by_index,
    episode_spans,
    has_sure_flags,
    listed,
)
from cliplake.catalog.sources.guess.held_arrays import (
    HeldArray,
    held_arrays,
    is_a_file_a_split,
    largest,
    length_of,
)
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.part_names import CAMERA, EPISODE, STEP
from cliplake.catalog.sources.guess.pictures import has_picture, is_colour, is_grid, is_video
from cliplake.catalog.sources.parts import Clip
from cliplake.errors import SourceError

CUTS = ("axis 0", "axis 1", "numbered keys", "flags")
GROUPED = (*CUTS, "numbered steps")  # the kinds whose streams need a `group`
_OF_AN_AGENT = re.compile(r"action|reward|done|termina|(^|/)(act|rew)s?$", re.IGNORECASE)
_CLOCK = re.compile(r"(^|[/_])(t|ts|times?|timestamps?|t.coordinate)$", re.IGNORECASE)
_MOST_COMPONENTS, _MOST_VIEWS = 4, 8
_STACKED_FRAMES = (6, 9, 12)  # as channels, in the observations of many agents
_FEWEST_CELLS = 16  # of a field, where fewer may be the components of a vector
_MOST_COMPARED_BYTES = 2**26


def guess_cut(files: Files, clips: Sequence[Clip], notes: Notes) -> EpisodeKind | None:
    """How these few clips, all of array files, are each many episodes. None if they are not."""
    held = [held_arrays(files, clip) for clip in clips]
    if not all(held):
        return None
    kind = _by_numbers(held, notes) or _by_axis(files, held, notes)
    if kind is None and all(has_sure_flags(files, arrays) for arrays in held):
        kind = "flags"
    if kind is None and not notes.questions:
        kind = by_index(files, held, notes)
    if kind is None and not notes.questions:
        _doubt_bare_stack(files, held, notes)
    if kind in CUTS:
        notes.append('Each file holds many episodes; episodes = "files" would keep it one clip.')
    return kind


def episode_groups(files: Files, clip: Clip, kind: EpisodeKind) -> dict[int, str]:
    """The `group` of each episode in these files, by its number."""
    if kind == "numbered steps":
        return {0: STEPS}
    arrays = held_arrays(files, clip)
    groups: dict[int, str] = {}
    if kind == "numbered keys":
        numbers = numbered_keys({one.key: one.header for one in arrays})
        groups = {at: f"[key {at}]" for at in sorted(n for n in numbers if n is not None)}
    elif kind == "flags":
        rows, row_count = episode_spans(files, arrays)
        groups = {at: f"[{a}:{b} of {row_count}]" for at, (a, b) in enumerate(rows)}
    elif arrays and len(shape := largest(arrays).shape) > (axis := int(kind[-1])):
        before = ":, " if axis else ""
        groups = {at: f"[{before}{at} of {shape[axis]}]" for at in range(shape[axis])}
        if axis == 0:
            groups |= _without_padding(files, arrays, shape)
    if not groups:
        raise SourceError(
            f'{files.describe(min(clip.values()))}: holds no episodes by "{kind}"; move the file '
            "away, or change `episodes` in the recipe"
        )
    return groups


def _without_padding(
    files: Files, arrays: Sequence[HeldArray], shape: tuple[int, ...]
) -> dict[int, str]:
    """The groups of the episodes that a list of lengths shows to be shorter than their stack."""
    for label, lengths in listed(files, arrays):
        if "len" in label and lengths.shape == shape[:1] and len(shape) > 1:
            longest = int(lengths.max())
            # The lengths may count actions, of which there is one fewer than frames.
            full = longest if abs(longest - shape[1]) <= 1 else shape[1]
            if lengths.min() > 0 and longest <= full:
                return {
                    at: f"[{at} of {shape[0]}, less {full - length} of {shape[1]}]"
                    for at, length in enumerate(lengths.tolist())
                    if length < full
                }
    return {}


def step_count(group: str) -> int | None:
    """Of an episode that lies end to end with others."""
    rows = GROUP.match(group)
    return int(rows["end"]) - int(rows["at"]) if rows and rows["end"] else None


def _by_numbers(held: list[list[HeldArray]], notes: Notes) -> EpisodeKind | None:
    headers = {one.key: one.header for one in held[0]}
    numbered = numbered_keys(headers)
    shared = {key: headers[key] for key in numbered.pop(None, {})}
    if len(numbered) < 2 or not _are_alike(numbered, headers):
        return None
    keys = [key for own in numbered.values() for key in own.values()]
    if any(map(EPISODE.search, keys)):
        return "numbered keys"
    if _are_steps(keys, headers):
        return "numbered steps"
    if any(_OF_AN_AGENT.search(key) and one.shape[1:] for key, one in shared.items()):
        return None  # such as the layers of the policy, beside one list of actions
    lengths = {max(length_of(headers[key]) for key in own.values()) for own in numbered.values()}
    # One clock or one list of actions for them all makes them cameras or objects of one episode.
    shared_lengths = (one.shape[0] for one in shared.values() if one.shape)
    has_own_steps = any(abs(length - min(lengths)) <= 1 for length in shared_lengths)
    is_of_cameras = any(re.search(rf"(^|[/_])({CAMERA})", key, re.IGNORECASE) for key in keys[:1])
    if (has_own_steps and len(lengths) == 1) or is_of_cameras or max(lengths) < 2:
        return None
    if len(lengths) > 1 or (any(map(_OF_AN_AGENT.search, keys)) and len(held) == 1):
        return "numbered keys"
    if (
        len(held) > 1
        and len(numbered) <= _MOST_COMPONENTS
        and not any(map(_OF_AN_AGENT.search, keys))
    ):
        return None
    if len(numbered) > _MOST_COMPONENTS and any(map(PER_STEP.search, keys)):
        return "numbered keys"
    notes.questions.append(
        f"{held[0][0].path} has the keys {keys[0]} to {keys[-1]}, and nothing tells what their "
        "numbers count. Choose:\n"
        f'episodes = "numbered keys"  # {len(numbered)} episodes\n'
        f'episodes = "numbered steps"  # the {len(numbered)} steps of one episode\n'
        'episodes = "files"  # the cameras, agents or objects of one episode'
    )
    return None


def _are_steps(keys: Sequence[str], headers: Mapping[str, Header]) -> bool:
    """Whether the numbered keys are named like steps, or hold one picture each."""
    if any(len(headers[key].shape) > 3 for key in keys):
        return False
    is_named = 2 * sum(bool(STEP.search(key)) for key in keys) > len(keys)
    shapes = [headers[key].shape for key in keys if headers[key].dtype == "u1"]
    stills = [shape for shape in shapes if shape[2:] in ((3,), (4,)) and has_picture(shape)]
    return is_named or len(stills) > _MOST_VIEWS


def _are_alike(numbered: Mapping[Any, Mapping[str, str]], headers: Mapping[str, Header]) -> bool:
    """Whether every number has some array of the same name and the same rows."""
    forms = [
        {(name, headers[key].shape[1:]) for name, key in own.items()} for own in numbered.values()
    ]
    names = [set(own) - {"arr"} for own in numbered.values()]
    return bool(set.intersection(*forms) or set.intersection(*names))


def _by_axis(files: Files, held: list[list[HeldArray]], notes: Notes) -> EpisodeKind | None:
    arrays, main = held[0], largest(held[0])
    if len(main.shape) < 3 or 1 in main.shape[:2] or any(map(_is_plain_video, arrays)):
        return None
    first, second = main.shape[:2]
    sizes = {largest(own).shape[:2] for own in held}
    if len(sizes) > 1 and {size[1:] for size in sizes} == {(second,)} and second <= _MOST_VIEWS:
        return None  # episodes of unlike lengths, with a few views or agents
    named = (one for one in arrays if PER_STEP.search(one.label) or _CLOCK.search(one.label))
    stepped = [one for one in named if not _has_pictures(one)]
    with_both = [one for one in stepped if _has_both_axes(one, first, second)]
    if any(
        _OF_AN_AGENT.search(one.label) and one not in with_both for one in stepped if one.shape[1:]
    ):
        return None  # one list of actions, so one episode
    is_large = min(first, second) > _MOST_VIEWS
    is_stack = any(_OF_AN_AGENT.search(one.label) for one in with_both)
    clocks = {one.shape[0] for one in stepped if _CLOCK.search(one.label) and len(one.shape) == 1}
    # A solver's clock may list one time more than it saves.
    is_timed_second = not clocks.isdisjoint((second, second + 1)) and first not in clocks
    if is_timed_second and main.header.dtype.kind == "f" and len(main.shape) < 5:
        if is_stack or main.shape[2] >= _FEWEST_CELLS:
            return "axis 0"
        notes.questions.append(
            f"{main.key or 'the array'} in {main.path} has the shape {main.shape}, with time on "
            f'its second axis. Choose:\nepisodes = "axis 0"  # {first} episodes\n'
            f'episodes = "files"  # one episode of {first} objects; give its stream time_axis = 1'
        )
        return None
    if not _has_pictures(main):
        is_stack &= second > _MOST_VIEWS or any(one.shape[1] != second for one in with_both)
    elif with_both and is_large:
        is_stack = True
    elif not is_stack and any(
        one.shape[:1] == (first,) != (second,) for one in stepped if one not in with_both
    ):
        return None
    is_grey = len(main.shape) == 4 and _has_pictures(main) and _is_unlike_channels(files, main)
    if not (is_stack or is_grey or (is_large and len(main.shape) > 4)):
        return None

    times = set(_time_axes(with_both, stepped, first, second))
    if len(times) != 1:
        smooth = _smoother_axis(files, main)
        times = {1} if smooth == 1 or (smooth is None and is_stack and first < second) else set()
    if times == {1} and (is_stack or first > _MOST_VIEWS or main.header.dtype.kind == "f"):
        return "axis 0"
    if times == {0} and is_stack:
        return "axis 1"
    if len(main.shape) != 5 or is_stack:  # ArrayFiles asks of the others, which may hold views
        notes.questions.append(
            f"{main.key or 'the array'} in {main.path} has the shape {main.shape}, and no other "
            f"array tells which axis is time. Choose:\n{axis_choices(first, second)}\n"
            f'episodes = "files"  # one episode of {first} frames'
        )
    return None


def _doubt_bare_stack(files: Files, held: list[list[HeldArray]], notes: Notes) -> None:
    """With no clock or actions, (episode, time, ...) looks just like (time, object, ...)."""
    arrays = max(held, key=lambda own: len(largest(own).shape))
    main = largest(arrays)
    if len(main.shape) < 3 or min(main.shape[:2]) < 2 or any(map(_is_surely_pictures, arrays)):
        return
    if "*" in main.path:
        return  # stacked from a file a step
    first, second = main.shape[:2]
    stepped = (one for one in arrays if _OF_AN_AGENT.search(one.label) or _CLOCK.search(one.label))
    if any(
        length_of(one.header) in (first, first - 1) and not _has_both_axes(one, first, second)
        for one in stepped
    ):
        return
    is_field = is_grid("", main.header)
    smooth = _smoother_axis(files, main) if second > _MOST_COMPONENTS else None
    if smooth is None:
        is_open = second > _MOST_VIEWS and is_a_file_a_split(held) and not is_field
    else:  # a field may well change less from cell to cell than from step to step
        is_open = smooth == 1 and (not is_field or bool(PER_STEP.search(main.label)))
    what = f"{main.key or 'the array'} in {main.path} has the shape {main.shape}"
    choices = axis_choices(first, second)
    if is_open and not EPISODE.search(main.path):
        notes.questions.append(
            f"{what}, and no other array tells which axis is time. Choose:\n{choices}\n"
            f'episodes = "files"  # one episode of {first} frames'
        )
    else:
        notes.checks.append(
            f"{what}, and is read as one episode of {first} frames. If it holds many:\n{choices}"
        )


def _is_surely_pictures(array: HeldArray) -> bool:
    """Floats of (episode, time, object, 3) also have the shape of a colour video."""
    if array.header.dtype == "u1" and is_video(array.label, array.header):
        return True
    sides = sorted(array.shape[1:])[-2:]
    is_large = len(array.shape) > 3 and min(sides) >= _FEWEST_CELLS
    return (is_large and not PER_STEP.search(array.label)) or (
        len(array.shape) > 4 and _has_pictures(array)
    )


def _is_plain_video(array: HeldArray) -> bool:
    is_colour_last = array.shape[3:] in ((1,), (3,), (4,)) or len(array.shape) == 3
    is_colour_first = len(array.shape) == 4 and array.shape[1] <= _MOST_COMPONENTS
    return (is_colour_last or is_colour_first) and is_video(array.label, array.header)


def _has_pictures(array: HeldArray) -> bool:
    """Behind two other axes."""
    return len(array.shape) > 3 and has_picture(array.shape[2:])


def _is_unlike_channels(files: Files, array: HeldArray) -> bool:
    """Of the second axis. Where its size tells nothing, it is time if frames change least on it."""
    if not is_colour(array.label):
        return False
    if array.header.dtype == "u1":
        is_sure = array.shape[1] not in _STACKED_FRAMES
    else:
        is_sure = min(array.shape[1:]) > 16
    return is_sure or (array.shape[1] > _MOST_COMPONENTS and _smoother_axis(files, array) == 1)


def _has_both_axes(array: HeldArray, first: int, second: int) -> bool:
    """There may be one action fewer than frames."""
    if array.shape[:2] not in ((first, second), (first, second - 1), (first - 1, second)):
        return False
    # The second of just two axes may count an action's components.
    is_vector = len(array.shape) == 2 and second <= _MOST_VIEWS and second < first
    return not is_vector or bool(re.search("reward|done|termina", array.label))


def _time_axes(
    with_both: list[HeldArray], stepped: list[HeldArray], first: int, second: int
) -> Iterator[int]:
    for axis, size in enumerate((first, second)):
        is_short = any(one.shape[axis] == size - 1 for one in with_both)
        if is_short or any(_CLOCK.search(one.label) and one.shape == (size,) for one in stepped):
            yield axis


def _smoother_axis(files: Files, array: HeldArray) -> int | None:
    """Frames are more like their neighbours in time than like those of the next episode."""
    dtype, shape = array.header
    if dtype.kind not in "buif" or dtype.itemsize * np.prod(shape[1:]) > _MOST_COMPARED_BYTES:
        return None
    rows: list[NDArray[Any]] = []
    with open_container(files, array.path) as container:
        for block in container.read(array.key):
            rows += [row[:8].astype(np.float32) for row in block[:4]]
            if len(rows) > 1:
                break
    corner = np.nan_to_num(np.stack(rows), posinf=0, neginf=0)
    steps = [np.abs(np.diff(corner, axis=axis)).mean(dtype=float) for axis in (0, 1)]
    return next((axis for axis in (0, 1) if 1.5 * steps[axis] < steps[1 - axis]), None)
