"""The arrays in a clip's files, as the search for its episodes sees them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cliplake.catalog.sources.arrays import Header, read_headers
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.names import split_in_name
from cliplake.catalog.sources.parts import Clip


class HeldArray(NamedTuple):
    label: str
    path: str
    key: str
    header: Header

    @property
    def shape(self) -> tuple[int, ...]:
        return self.header.shape


def held_arrays(files: Files, clip: Clip) -> list[HeldArray]:
    return [
        HeldArray(key if key not in ("", "arr_0") else part, path, key, header)
        for part, path in clip.items()
        for key, header in read_headers(files, path).items()
    ]


def largest(arrays: Sequence[HeldArray]) -> HeldArray:
    return max(arrays, key=lambda one: (len(one.shape), np.prod(one.shape)))


def length_of(header: Header) -> int:
    return header.shape[0] if header.shape else 0


def is_a_file_a_split(held: list[list[HeldArray]]) -> bool:
    """Or one file in all. A dataset seldom has so few episodes."""
    splits = {split_in_name(arrays[0].path) for arrays in held} - {None}
    return len(held) in (1, len(splits))
