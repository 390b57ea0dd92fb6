"""The names of a source's files: their normal form, their order, and patterns over them."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

T = TypeVar("T")
_DIGITS = re.compile(r"([0-9]{1,100})")
_DRIVE_OR_URL = re.compile(r"[A-Za-z]:/|[a-z0-9]+://")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_ZARR_METADATA = {".zarray", ".zattrs", ".zgroup", ".zmetadata"}
_CLUTTER = {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "lost+found"}
_LAKE_MARK = re.compile(r"(.+/)snapshots/[0-9]+\.json")


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts demo_2 before demo_10."""
    parts: list[str | int] = list(_DIGITS.split(text))
    parts[1::2] = map(int, parts[1::2])
    return parts, text


def normal_form(path: str) -> str | None:
    """A relative POSIX path, "" for the root, or None where the path could leave the root."""
    path = path.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or "\0" in path or _DRIVE_OR_URL.match(path):
        return None
    return "/".join(parts)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def is_hidden(name: str) -> bool:
    """Whether one part of a path is the work of a file manager or a tool, and not data."""
    return name in _CLUTTER or (name.startswith(".") and name not in _ZARR_METADATA)


def visible(names: Iterable[str]) -> list[str]:
    """The names that are data: not hidden, and not in a lake that lies inside the source."""
    shown = [name for name in names if not any(map(is_hidden, name.split("/")))]
    marks = (_LAKE_MARK.fullmatch(name) for name in shown if "/snapshots/" in name)
    lakes = {mark[1] for mark in marks if mark}
    lakes &= {name.rpartition("/tables/")[0] + "/" for name in shown if name.endswith(".parquet")}
    prefixes = tuple(lakes)
    return [name for name in shown if not name.startswith(prefixes)]


def starting_with(prefix: str, names: Sequence[str]) -> Sequence[str]:
    """Of names that are sorted as text."""
    return names[bisect_left(names, prefix) : bisect_left(names, prefix + "\U0010ffff")]


class FilesByPath(dict[str, T]):
    """Files by path, not changed once built."""

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(path for path in self if normal_form(path) == path)

    def starting_with(self, prefix: str) -> Sequence[str]:
        return starting_with(prefix, self._paths)


def literal_prefix(pattern: str) -> str:
    return re.split(r"[*?]", pattern, maxsplit=1)[0]


@lru_cache(maxsize=64)
def pattern_regex(pattern: str) -> re.Pattern[str]:
    """Each wildcard is a group. Brackets are plain text, as they often are in real names."""
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", pattern)
    pieces = (f"({_WILDCARDS[part]})" if part in _WILDCARDS else re.escape(part) for part in parts)
    return re.compile("".join(pieces), re.DOTALL)
