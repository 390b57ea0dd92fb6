"""One episode of a file that holds many. A stream's `group` names it, in brackets:

    [3 of 30]                place 3 on the first axis, of the arrays that have 30 there
    [3 of 30, less 4 of 12]  the same, less 4 rows of padding where 11 to 13 rows are left
    [:, 3 of 30]             place 3 on the second axis
    [120:250 of 9000]        these rows, of the arrays that have 9,000
    [key 3]                  the keys numbered 3, such as actions_3, without their number
    [steps:ep=3]             the records (under `steps`, or "" for all) whose field `ep` is 3

Arrays that the episodes share, such as one clock, belong to each of them whole.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import (
    Container,
    Header,
    InMemory,
    look_up,
    row_range,
    rows_in_memory,
)
from cliplake.catalog.sources.files import Files

GROUP = re.compile(
    r"\[(?:(?P<second>:, )?(?P<at>\d+)(?::(?P<end>\d+))? of (?P<count>\d+)"
    r"(?:, less (?P<padding>\d+) of (?P<length>\d+))?"
    r"|key (?P<number>\d+)|(?P<records>[^:]*):(?P<field>[^=]+)=(?P<value>.*?))\](?:/|$)"
)
STEPS = "[steps]"  # the group of a file that is one episode, and whose keys number its steps
EPISODE_WORD = r"(?:ep|episode|demo|traj|trajectory|rollout|sim|seq|run|clip)"
_NUMBERINGS = (
    re.compile(rf"(|.*?[/_.-]){EPISODE_WORD}[_-]?(\d+)((?:[/_.-].*)?)", re.IGNORECASE),
    re.compile(r"((?:[^/\d]*/)*(?:[^/]*[^/\d])?)(\d+)((?:[/_.-].*)?)"),
)
_MOST_HELD_BYTES = 2**27


def numbered_keys(keys: Mapping[str, Header]) -> dict[int | None, dict[str, str]]:
    """The keys that have each number, by what is left of them without it."""
    found: dict[int | None, dict[str, str]] = defaultdict(dict)
    for key in keys:
        if match := next(filter(None, (one.fullmatch(key) for one in _NUMBERINGS)), None):
            name = (match[1].rstrip("/_.-") + match[3]).lstrip("/_.-")
            found[int(match[2])][name] = key
        else:
            found[None][key] = key
    return dict(found)


class Episodes:
    """A container whose groups are the above."""

    def __init__(self, container: Container, files: Files, path: str) -> None:
        self._container, self._files, self._path = container, files, path
        self._where = files.describe(path)
        self._records: dict[tuple[str, str], Mapping[str, list[Any]]] = {}
        self._held: dict[str, tuple[int, NDArray[Any]]] = {}

    def headers(self, group: str = "") -> Mapping[str, Header]:
        named = GROUP.match(group)
        assert named
        if named["field"]:
            return self._of_records(named).headers()
        if named["number"]:
            return {name: self._whole[key] for name, key in self._keys(named).items()}
        return {key: _cut(header, named)[0] for key, header in self._whole.items()}

    def read(
        self, key: str, start: int | None = None, stop: int | None = None
    ) -> Iterator[NDArray[Any]]:
        named = GROUP.match(key)
        assert named
        key = key[named.end() :]
        if named["field"]:
            return self._of_records(named).read(key, start, stop)
        if named["number"]:
            return self._container.read(look_up(self._keys(named), key, self._where), start, stop)
        header, axis = _cut(look_up(self._whole, key, self._where), named)
        at = int(named["at"])
        if axis is None:
            return self._container.read(key, start, stop)
        if named["end"]:
            rows = row_range(header, start, stop, self._where)
            return self._container.read(key, at + rows.start, at + rows.stop)
        if axis == 0:
            (block,) = self._container.read(key, at, at + 1)
            own = block[0, : header.shape[0]] if header.shape else block[0, ...]
            return rows_in_memory(own, start, stop, self._where)
        return rows_in_memory(self._on_second_axis(key, at), start, stop, self._where)

    @cached_property
    def _whole(self) -> Mapping[str, Header]:
        return self._container.headers()

    @cached_property
    def _numbered(self) -> dict[int | None, dict[str, str]]:
        return numbered_keys(self._whole)

    def _keys(self, named: re.Match[str]) -> dict[str, str]:
        return self._numbered.get(None, {}) | self._numbered.get(int(named["number"]), {})

    def _on_second_axis(self, key: str, at: int) -> NDArray[Any]:
        """That takes a pass over the whole array, so the next episodes are kept from it too."""
        first, held = self._held.pop(key, (0, np.empty((0, 0))))
        if not first <= at < first + held.shape[1]:
            dtype, shape = self._whole[key]
            episode_bytes = dtype.itemsize * math.prod(shape) // shape[1]
            first, end = at, at + max(1, _MOST_HELD_BYTES // max(1, episode_bytes))
            held = np.concatenate([rows[:, at:end].copy() for rows in self._container.read(key)])
        self._held[key] = first, held
        return np.ascontiguousarray(held[:, at - first])

    def _of_records(self, named: re.Match[str]) -> Container:
        from cliplake.catalog.sources.arrays import json, table  # PyArrow is slow to import

        by = named["records"], named["field"]
        if by not in self._records:
            self._records[by] = table.records_by(self._files, self._path, *by)
        records = self._records[by].get(named["value"])
        return InMemory(
            lambda: json.arrays_of(records, self._where) if records else {}, self._where
        )


def _cut(header: Header, named: re.Match[str]) -> tuple[Header, int | None]:
    """An episode's header, and the axis that was cut; None for an array that is shared."""
    dtype, shape = header
    axis = 1 if named["second"] and len(shape) > 1 else 0
    if shape[axis : axis + 1] != (int(named["count"]),):
        return header, None
    if named["end"]:
        return Header(dtype, (int(named["end"]) - int(named["at"]), *shape[1:])), 0
    if named["padding"] and len(shape) > 1 and abs(shape[1] - int(named["length"])) <= 1:
        return Header(dtype, (max(shape[1] - int(named["padding"]), 0), *shape[2:])), 0
    return Header(dtype, shape[:axis] + shape[axis + 1 :]), axis
