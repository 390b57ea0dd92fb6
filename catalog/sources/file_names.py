"""The parts of a file's name, the files that a recipe chooses, and the clip that a name means."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.files.paths import join


def slashed(path: str) -> str:
    """A path from a user's table, as the source lists it."""
    return path.replace("\\", "/").removeprefix("./")


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def folder_name(files: Files, folder: str) -> str:
    """A folder's path, or for the source's top folder, its own name."""
    return folder or PurePosixPath(files.location).name


def chosen_names(files: Files, recipe: Recipe) -> list[str]:
    """The files that the recipe's `files` match; without any, all of them."""
    matched = (name for pattern in recipe.clips.files for name in files.glob(pattern))
    return list(dict.fromkeys(matched) if recipe.clips.files else files.names())


class ClipFinder:
    """A list beside the clips may give more of a clip's path than the source has, or less."""

    def __init__(self, clips: Sequence[Collection[str]]) -> None:
        """Each clip is given by its id and its paths."""
        self._whole: dict[str, int] = {}
        self._by_tail: dict[str, dict[int, str]] = defaultdict(dict)
        for clip, names in enumerate(clips):
            for name in map(_stem, names):
                self._whole.setdefault(name, clip)
                for tail in _tails(name):
                    self._by_tail[tail][clip] = name

    def find(self, text: str, listed_in: str) -> dict[int, str]:
        """The clips that the text could mean, each with its name."""
        name = _stem(text.strip("\"'"))
        if exact := [one for one in (join(folder_of(listed_in), name), name) if one in self._whole]:
            return {self._whole[exact[0]]: exact[0]}
        tails = _tails(re.sub(r"^(\.\./)+", "", name))
        for tail in tails if re.match(r"/|\w+:/", name) else tails[:1]:
            if tail in self._by_tail:
                return self._by_tail[tail]
        known = [tail for tail in tails if tail in self._whole]
        if known:
            return {self._whole[known[0]]: known[0]}
        alike = self._by_loose_name.get(_loosely(name), {})
        return alike if len(alike) == 1 else {}

    @cached_property
    def _by_loose_name(self) -> dict[str, dict[int, str]]:
        found: dict[str, dict[int, str]] = defaultdict(dict)
        for name, clip in self._whole.items():
            # A clip that was cut from a longer video has its start and end after that one's id.
            last = re.sub(r"(_\d+){2}$", "", name.rpartition("/")[2])
            if re.search(r"[^\W\d_]", last):
                found[_loosely(last)][clip] = name
            # A numbered folder may be the clip's own, as in 648642/videos. Others name classes.
            if (folder := folder_of(name).rpartition("/")[2])[-1:].isdigit():
                found[_loosely(folder)][clip] = name
        return found


def _loosely(name: str) -> str:
    """`episode_03` is `episode3`."""
    return re.sub(r"(?<=[^\W\d_])[ _-]?0*(?=\d+$)", "", name)


def _stem(path: str) -> str:
    path = slashed(path).rstrip("/")
    return path.rpartition(".")[0] if kind_of(path) else path


def _tails(path: str) -> list[str]:
    """Longest first."""
    parts = path.split("/")
    return ["/".join(parts[at:]) for at in range(len(parts))]
