"""Numbered files that are the steps of one episode, and not an episode each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from cliplake.catalog.sources.arrays import Header, kind_of, read_headers
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.part_names import EPISODE, STEP
from cliplake.catalog.sources.guess.pictures import MOVIES, frame_count, is_video
from cliplake.catalog.sources.parts import sequence_of, whole_of
from cliplake.errors import SourceError

_SUFFIXES = ("npy", "npz", "json", "txt")
_FEWEST_STEPS, _MOST_NEIGHBOURS, _MOST_FORMS, _MOST_PARTS = 4, 16, 32, 8
_SMALLEST_SIDE = 16
_CHANNELS = ((), (1,), (2,), (3,), (4,))

Place = tuple[str, str]  # a folder and a suffix


def with_steps_joined(files: Files, names: Sequence[str]) -> Sequence[str]:
    """The names, with one pattern in place of each such run of files.

    A run whose arrays differ in shape, as point clouds do, makes no array and is taken out.
    """
    places: dict[Place, list[str]] = defaultdict(list)
    for name in names:
        places[name.rpartition("/")[0], name.rpartition(".")[2]].append(name)
    crowded = {
        place: held
        for place, held in places.items()
        if place[1] in _SUFFIXES and len(held) >= _FEWEST_STEPS
    }
    others = {place: held for place, held in places.items() if place not in crowded}
    replaced: dict[str, str | None] = {}
    for alike in _forms(crowded):
        folder, held = alike[0][0], crowded[alike[0]]
        near = _neighbours(others, folder)
        is_episodes = bool(EPISODE.search(folder) or STEP.search(held[0].rpartition("/")[2]))
        # With as many videos as files, each file belongs to a video.
        if len(near) > min(len(held) - 2, _MOST_NEIGHBOURS) or not (near or is_episodes):
            continue
        with suppress(SourceError):  # drafting its streams reports it
            run = max(_runs(held).values(), key=len, default=[])
            if run and _are_steps(files, run, near, is_repeated=len(alike) > 1):
                is_even = _headers(files, run[0]) == _headers(files, run[-1])
                for place in alike:
                    for pattern, steps in _runs(crowded[place]).items():
                        replaced |= dict.fromkeys(steps, pattern if is_even else None)
    if not replaced:
        return names
    return list(dict.fromkeys(filter(None, (replaced.get(name, name) for name in names))))


def _forms(crowded: Mapping[Place, list[str]]) -> list[list[Place]]:
    """The places that differ only in the names of their episodes, which are many."""
    paths = {place: re.sub(r"\d+", "", held[0]).split("/") for place, held in crowded.items()}
    at_level = defaultdict(set)
    for path in paths.values():
        for level, name in enumerate(path):
            at_level[level].add(name)
    forms = defaultdict(list)
    for place, path in paths.items():
        few = (name for level, name in enumerate(path) if len(at_level[level]) <= _MOST_PARTS)
        forms[len(path), place[1], *few].append(place)
    return sorted(forms.values(), key=len, reverse=True)[:_MOST_FORMS]


def _runs(names: Sequence[str]) -> dict[str, list[str]]:
    runs = defaultdict(list)
    for name in names:
        if not EPISODE.search(name.rpartition("/")[2]) or STEP.search(name.rpartition("/")[2]):
            runs[sequence_of(name)].append(name)
    return {pattern: held for pattern, held in runs.items() if len(held) >= _FEWEST_STEPS}


def _neighbours(places: Mapping[Place, list[str]], folder: str) -> list[str]:
    """The files that may hold a folder's video: in it, beside it, or in a folder of its name."""
    parent, _, own = folder.rpartition("/")
    kinds = (*MOVIES, "npy", "npz", "hdf5")
    filmed = [place for place in places if kind_of(f".{place[1]}") in kinds]
    for near in (
        [place for place in filmed if place[0] == folder],
        [place for place in filmed if not parent or f"{place[0]}/".startswith(f"{parent}/")],
        [place for place in filmed if place[0].rpartition("/")[2] == own],
    ):
        if near:
            wholes = _distinct(whole_of(name) for place in near for name in places[place])
            return list(islice(wholes, _MOST_NEIGHBOURS + 1))
    return []


def _distinct(paths: Iterator[str]) -> Iterator[str]:
    seen = set()
    for path in paths:
        if path not in seen:
            seen.add(path)
            yield path


def _are_steps(files: Files, run: Sequence[str], near: Sequence[str], *, is_repeated: bool) -> bool:
    """Whether there is a file for each frame of a video nearby, or else each holds one picture."""
    arrays = _headers(files, run[0])
    if any(is_video(key, one) and one.shape[0] > 1 for key, one in arrays.items()):
        return False
    frames = frame_count(files, near)
    if frames is None:
        return any(map(_is_a_picture, arrays.values()))
    if abs(frames - len(run)) > 1:
        return False
    # A lone folder of episodes may have a preview of each, and then only the shapes tell.
    if is_repeated or all(len(one.shape) < 2 for one in arrays.values()):
        return True
    sizes = {one.shape[1:3] for path in near for one in read_headers(files, path).values()}
    return any(one.shape[:2] in sizes for one in arrays.values())


def _headers(files: Files, path: str) -> Mapping[str, Header]:
    return read_headers(files, path) if kind_of(path) in ("npy", "npz") else {}


def _is_a_picture(header: Header) -> bool:
    """A table of steps and their values has two long axes too, but is seldom square."""
    shape = header.shape[1:] if header.shape[:1] == (1,) else header.shape
    if len(shape) < 2 or min(shape[:2]) < _SMALLEST_SIDE or shape[2:] not in _CHANNELS:
        return False
    return shape[0] == shape[1] or (header.dtype == "u1" and len(shape) == 3)
