"""Folders of any name that hold the same episodes, as `clean/alley` and `invalid/alley` do."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from cliplake.catalog.sources.arrays import Header, kind_of, read_headers
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.names import split_of
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.part_names import EPISODE
from cliplake.catalog.sources.guess.pictures import MOVIES
from cliplake.catalog.sources.parts import Clip
from cliplake.catalog.sources.sampling import spread
from cliplake.errors import SourceError
from cliplake.messages import first_few

_MOST_FOLDERS = 12
_LOCAL_PROBES, _REMOTE_PROBES = 6, 2
_OF_PICTURES = re.compile(r"rgb|images|frames|videos", re.IGNORECASE)  # never a class's name


def part_folders(
    files: Files,
    clips: Mapping[str, Clip],
    stems: Mapping[str, str],
    notes: Notes,
    *,
    is_chosen: bool,
) -> frozenset[str]:
    """The folders that hold parts of the same episodes, which these `clips` have apart."""
    owners = {path: name for name, clip in clips.items() for path in clip.values()}
    movies = {p: stem for p, stem in stems.items() if p in owners and kind_of(p) in MOVIES}
    for episodes in _parallel(movies):
        apart = [own for own in episodes if len({owners[path] for path in own.values()}) > 1]
        if len({owners[min(own.values())] for own in apart}) < 2:
            continue
        folders = frozenset(folder for own in apart for folder in own)
        if is_chosen:
            return folders
        first = (clips[owners[path]].values() for path in apart[0].values())
        if all(any(kind_of(path) not in MOVIES for path in paths) for paths in first):
            continue  # videos that each have arrays of their own, such as actions, are episodes
        headers = _headers(files, apart)
        lengths = [[one.shape[0] for one in own] for own in headers]
        # What lies between two frames, such as flow, is one short.
        if not lengths or any(max(own) - min(own) > 1 for own in lengths):
            continue
        same = f"The folders {first_few(sorted(folders))} have the same episodes"
        if (
            len(set(map(max, lengths))) > 2
            or all(len({(one.dtype, one.shape[3:]) for one in own}) > 1 for own in headers)
            or any(map(_OF_PICTURES.fullmatch, folders))
        ):
            notes.checks.append(
                f"{same}, and are read as streams of one clip. If they are classes or tasks:\n"
                'episodes = "files"'
            )
            return folders
        notes.checks.append(
            f"{same}, and are read as separate clips. If they are streams of one clip:\n"
            'episodes = "parallel folders"'
        )
    return frozenset()


def _parallel(stems: Mapping[str, str]) -> Iterator[list[dict[str, str]]]:
    """For each level at which most episodes come again: their paths, by folder."""
    names = {path: stem.split("/") for path, stem in stems.items()}
    for level in range(max(map(len, names.values()), default=0) - 1):
        deep = {path: own for path, own in names.items() if len(own) > level + 1}
        folders = {own[level] for own in deep.values()}
        if len(folders) > _MOST_FOLDERS or any(split_of(f) or EPISODE.search(f) for f in folders):
            continue
        if len({re.sub(r"\d+", "", folder) for folder in folders}) < 2:
            continue
        episodes: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for path, own in deep.items():
            episodes[*own[:level], *own[level + 1 :]][own[level]] = path
        repeated = [own for own in episodes.values() if len(own) > 1]
        if 2 * len(repeated) > len(episodes):
            yield repeated


def _headers(files: Files, episodes: list[dict[str, str]]) -> list[list[Header]]:
    headers = []
    for own in spread(episodes, _REMOTE_PROBES if files.remote else _LOCAL_PROBES):
        with suppress(SourceError):  # converting it reports it
            headers.append([read_headers(files, path)[""] for path in own.values()])
    return headers
