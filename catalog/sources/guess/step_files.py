"""Numbered NPY files that are the steps of one episode, and not an episode each."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from cliplake.catalog.sources.arrays import Header, kind_of, read_headers
from cliplake.catalog.sources.file_names import folder_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.part_names import EPISODE
from cliplake.catalog.sources.guess.pictures import MOVIES, frame_count, is_video
from cliplake.catalog.sources.parts import sequence_of, whole_of
from cliplake.errors import SourceError

_FEWEST_STEPS, _MOST_NEIGHBOURS, _MOST_FORMS = 4, 16, 32


def with_steps_joined(files: Files, names: Sequence[str]) -> list[str]:
    """The names, with one pattern in place of each such run of files.

    A run whose arrays differ in shape, as point clouds do, makes no array and is taken out.
    """
    arrays = [name for name in names if name.endswith(".npy")]
    sizes = Counter(map(folder_of, arrays))
    runs: dict[str, list[str]] = defaultdict(list)
    for name in arrays:
        if sizes[folder_of(name)] >= _FEWEST_STEPS:
            runs[sequence_of(name)].append(name)
    forms: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for pattern, held in runs.items():
        if len(held) >= _FEWEST_STEPS and not EPISODE.search(held[0].rpartition("/")[2]):
            *_, folder, own = re.sub(r"\d+", "", f"/{pattern}").split("/")
            forms[folder, own].append(pattern)
    replaced: dict[str, str | None] = {}
    for patterns in sorted(forms.values(), key=len, reverse=True)[:_MOST_FORMS]:
        run = runs[patterns[0]]
        with suppress(SourceError):  # drafting its streams reports it
            first, last = (read_headers(files, path)[""] for path in (run[0], run[-1]))
            if _are_steps(files, names, run, first, is_repeated=len(patterns) > 1):
                for pattern in patterns:
                    replaced |= dict.fromkeys(runs[pattern], pattern if first == last else None)
    if not replaced:
        return list(names)
    return list(dict.fromkeys(filter(None, (replaced.get(name, name) for name in names))))


def _are_steps(
    files: Files, names: Sequence[str], run: Sequence[str], first: Header, *, is_repeated: bool
) -> bool:
    """Whether there is a file for each frame of a video nearby."""
    if is_video("", first):
        return False
    near = _neighbours(names, folder_of(run[0]))
    # With as many videos as arrays, each array belongs to a video.
    if not near or len(near) >= len(run) - 1:
        return False
    frames = frame_count(files, near)
    if frames is None or abs(frames - len(run)) > 1:
        return False
    # A lone folder of episodes may have a preview of each. Only a picture's size tells it apart.
    frame_shapes = (one.shape[1:3] for path in near for one in read_headers(files, path).values())
    return is_repeated or len(first.shape) < 2 or first.shape[:2] in frame_shapes


def _neighbours(names: Sequence[str], folder: str) -> list[str]:
    """The few files in a folder, or else in the one above, that may hold its video."""
    for top in dict.fromkeys((folder, folder_of(folder))):
        inside = (name for name in names if not top or name.startswith(f"{top}/"))
        found: dict[str, None] = {}
        for name in inside:
            kind = kind_of(name)
            if kind in (*MOVIES, "npz", "hdf5") or (kind == "npy" and sequence_of(name) == name):
                found[whole_of(name)] = None
            if len(found) > _MOST_NEIGHBOURS:
                return []
        if found:
            return list(found)
    return []
