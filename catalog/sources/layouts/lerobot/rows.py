"""Which rows of which Parquet file belong to each LeRobot episode."""

from collections import Counter

import numpy as np

from cliplake.catalog.sources.arrays import parquet, read_array
from cliplake.catalog.sources.layouts.lerobot.dataset import ROWS, Dataset, Episode, Span
from cliplake.errors import SourceError


def find_rows(dataset: Dataset, episodes: dict[int, Episode]) -> None:
    """Give each episode its rows and length, and add those that only the files know."""
    (_in_shared_files if dataset.shares_files else _in_own_files)(dataset, episodes)


def _in_own_files(dataset: Dataset, episodes: dict[int, Episode]) -> None:
    paths = dataset.by_episode(dataset.data_files, "data_path")
    spans = {index: Span(path) for index, path in paths.items()}
    lengths = {}
    for index, path in paths.items():
        # A request for each of thousands of remote files would make the catalog slow to build.
        if not dataset.files.remote or index not in episodes:
            with parquet.open(dataset.files, path) as table:
                lengths[index] = table.row_count
    _reconcile(dataset, episodes, spans, lengths)


def _in_shared_files(dataset: Dataset, episodes: dict[int, Episode]) -> None:
    spans = _declared_rows(dataset, episodes) if dataset.files.remote else {}
    for path in dataset.data_files if not spans else ():
        with parquet.open(dataset.files, path) as table:
            if not table.row_count:
                continue
            column = read_array(table, "episode_index").ravel()
        starts = np.flatnonzero(np.diff(column, prepend=column[0] - 1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(column)], strict=True):
            index = int(column[start])
            if index in spans:
                raise SourceError(
                    f"{dataset.files.describe(path)}: episode {index} has rows here and also "
                    f"earlier, in {spans[index].path}; remove the stale rows or file"
                )
            spans[index] = Span(path, start, stop)
    lengths = {index: (one.stop or 0) - (one.start or 0) for index, one in spans.items()}
    _reconcile(dataset, episodes, spans, lengths)


def _declared_rows(dataset: Dataset, episodes: dict[int, Episode]) -> dict[int, Span]:
    """The rows by the metadata, if it accounts for every row of every file; else nothing."""
    spans: dict[int, Span] = {}
    ends: Counter[str] = Counter()
    for index in sorted(episodes):
        path = dataset.shared_file(episodes[index], ROWS, dataset.data_files)
        spans[index] = Span(path, ends[path], ends[path] + (episodes[index].length or 0))
        ends[path] += episodes[index].length or 0
    if ends.keys() != set(dataset.data_files):
        return {}
    for path, end in ends.items():
        with parquet.open(dataset.files, path) as table:
            if table.row_count != end:
                return {}
    return spans


def _reconcile(
    dataset: Dataset,
    episodes: dict[int, Episode],
    spans: dict[int, Span],
    lengths: dict[int, int],
) -> None:
    dataset.note("have rows but no entry under meta/", sorted(spans.keys() - episodes.keys()))
    for index in spans:
        episodes.setdefault(index, Episode(index, {}, lengths.get(index)))
    wrong = [index for index, rows in lengths.items() if episodes[index].length != rows]
    dataset.note("have another number of rows than their length says, so the rows count", wrong)
    dataset.note("have no rows, so their signals are missing", sorted(episodes.keys() - spans))
    for index, episode in episodes.items():
        episode.length = lengths.get(index, episode.length)
        episode.spans[ROWS] = spans.get(index) or dataset.expected_span(episode, ROWS)
