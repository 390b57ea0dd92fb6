"""Episodes that lie end to end in a file, and the flags, lists or index that mark them."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.recipe import EpisodeKind
from cliplake.catalog.sources.arrays import open_container, read_array
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.guess.held_arrays import (
    HeldArray,
    is_a_file_a_split,
    length_of,
)
from cliplake.catalog.sources.guess.notes import Notes
from cliplake.catalog.sources.guess.part_names import EPISODE

_ENDS = re.compile(r"(^|/)(dones?|terminals?|terminated|terminations|timeouts?|trunca\w+|is_last)$")
_STARTS = re.compile(r"(^|/)(is_first|episode_starts?|step_type)$")
_NUMBERS = re.compile(r"(^|/)(episode|ep|traj)_(index|idx|ids?)$")
_LISTED = re.compile(r"(^|/)((episode|ep|traj|trajectory|seq)s?_(end|start|len|length)s?|lengths)$")
_INDEX = re.compile(r"(^|/)(clip|episode|ep|traj|trajectory|seq|sequence)s?(_[a-z]+)?$")


class _Spans(NamedTuple):
    """Episodes that lie end to end in arrays of `row_count` rows."""

    rows: list[tuple[int, int]]  # the start and the end of each
    row_count: int

    @property
    def is_whole(self) -> bool:
        """Whether each row is in just one episode."""
        starts, ends = zip(*sorted(self.rows), strict=True)
        return (0, *ends) == (*starts, self.row_count)


def episode_spans(files: Files, arrays: Sequence[HeldArray]) -> _Spans:
    bounds = _bounds(files, arrays)
    marked = _Spans(list(pairwise(bounds)), max(bounds, default=0))
    index = _index(files, arrays) if len(marked.rows) < 2 else None
    return index[1] if index else marked


def has_sure_flags(files: Files, arrays: Sequence[HeldArray]) -> bool:
    """`done` often stays on from a success to the end of one episode."""
    lengths = np.diff(_bounds(files, arrays))
    rows = {one.shape[0] for one in arrays if len(one.shape) > 1}
    is_many = len(lengths) > 1 and lengths.sum() in rows
    return bool(is_many and np.median(lengths) > 2 and lengths[-1] > 1)


def by_index(files: Files, held: list[list[HeldArray]], notes: Notes) -> EpisodeKind | None:
    found = [index for arrays in held if (index := _index(files, arrays))]
    if len(found) < len(held):
        return None
    if all(_INDEX.search(array.label) and spans.is_whole for array, spans in found):
        return "flags"
    array, spans = found[0]
    what = (
        f"{array.label} in {array.path} marks {len(spans.rows)} runs of its {spans.row_count} rows"
    )
    cut = 'episodes = "flags"  # an episode a run'
    if is_a_file_a_split(held) and not EPISODE.search(array.path):
        notes.questions.append(f'{what}. Choose:\n{cut}\nepisodes = "files"  # one episode')
    else:
        notes.checks.append(f"{what}, which are read as one episode. If they are many:\n{cut}")
    return None


def listed(files: Files, arrays: Sequence[HeldArray]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each list of the episodes' lengths, starts or ends."""
    for one in arrays:
        is_a_list = len(one.shape) == 1 and one.shape[0] and one.header.dtype.kind in "iu"
        if is_a_list and _LISTED.search(one.label):
            with open_container(files, one.path) as container:
                yield one.label.rpartition("_")[2], read_array(container, one.key).astype(np.int64)


def _bounds(files: Files, arrays: Sequence[HeldArray]) -> list[int]:
    """The row at which each episode starts, and the end; none where no array marks them."""
    row_counts = {one.shape[0] for one in arrays if len(one.shape) > 1}
    for label, values in listed(files, arrays):
        ends = values.cumsum() if "len" in label else values
        if label.startswith("start"):
            ends = np.append(values[1:], max(row_counts, default=0))
        if ends[-1] in row_counts and (np.diff(ends, prepend=0) > 0).all():
            return [0, *ends.tolist()]
    marks = [
        a for a in arrays if a.shape[1:] in ((), (1,)) and a.shape and a.header.dtype.kind in "buif"
    ]
    for pattern in (_NUMBERS, _STARTS, _ENDS):
        starts, length = set(), 0
        for one in (one for one in marks if pattern.search(one.label)):
            with open_container(files, one.path) as container:
                values = np.nan_to_num(read_array(container, one.key).ravel())
            flags = values[1:] != values[:-1] if pattern is _NUMBERS else values
            if one.label.endswith("step_type"):  # dm_env's, in which 0 is the first step
                flags = values == 0
            starts.update((np.flatnonzero(flags) + (pattern is not _STARTS)).tolist())
            length = len(values)
        if length:
            return sorted({0, *starts, length})
    return []


def _index(files: Files, arrays: Sequence[HeldArray]) -> tuple[HeldArray, _Spans] | None:
    """An array with a (start, length) or (start, end) for each episode.

    A further axis in front counts the pieces of each episode, such as its context and its future.
    """
    row_count = max((length_of(one.header) for one in arrays if len(one.shape) > 1), default=0)
    for one in arrays:
        is_pairs = len(one.shape) in (2, 3) and one.shape[-1] == 2 and all(one.shape)
        if not (is_pairs and one.header.dtype.kind in "iu" and one.shape[-2] > 1):
            continue
        if np.prod(one.shape) > row_count:
            continue  # a pair for each step, such as a position
        with open_container(files, one.path) as container:
            pieces = read_array(container, one.key).astype(np.int64).reshape(-1, one.shape[-2], 2)
        starts, seconds = pieces[..., 0], pieces[..., 1]
        readings = [
            _Spans(list(zip(starts[0].tolist(), ends[-1].tolist(), strict=True)), row_count)
            for ends in (seconds, starts + seconds)
            if ((starts >= 0) & (starts < ends) & (ends <= row_count)).all()
            and (starts[1:] == ends[:-1]).all()
        ]
        whole = [spans for spans in readings if spans.is_whole]
        if whole or (readings and (_INDEX.search(one.label) or "ind" in one.label)):
            return one, (whole or readings)[0]
    return None
