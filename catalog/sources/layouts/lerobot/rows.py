"""Which rows of which Parquet file belong to each LeRobot episode."""

from collections import Counter

import numpy as np

from cliplake.catalog.sources.arrays import parquet, read_array
from cliplake.catalog.sources.layouts.lerobot.dataset import ROWS, Dataset, Episode, Place
from cliplake.errors import SourceError


def place_rows(dataset: Dataset, episodes: dict[int, Episode]) -> None:
    """Give each episode its rows and length, and add those that only the files know."""
    (_place_shared if dataset.shares_files else _place_own)(dataset, episodes)


def _place_own(dataset: Dataset, episodes: dict[int, Episode]) -> None:
    paths = dataset.by_episode(dataset.data_files, "data_path")
    places = {index: Place(path) for index, path in paths.items()}
    lengths = {}
    for index, path in paths.items():
        # A request for each of thousands of remote files would make the catalog slow to build.
        if not dataset.files.remote or index not in episodes:
            with parquet.open(dataset.files, path) as table:
                lengths[index] = table.row_count
    _settle(dataset, episodes, places, lengths)


def _place_shared(dataset: Dataset, episodes: dict[int, Episode]) -> None:
    places = _declared_rows(dataset, episodes) if dataset.files.remote else {}
    for path in dataset.data_files if not places else ():
        with parquet.open(dataset.files, path) as table:
            if not table.row_count:
                continue
            column = read_array(table, "episode_index").ravel()
        starts = np.flatnonzero(np.diff(column, prepend=column[0] - 1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(column)], strict=True):
            index = int(column[start])
            if index in places:
                raise SourceError(
                    f"{dataset.files.describe(path)}: episode {index} has rows here and also "
                    f"earlier, in {places[index].path}; remove the stale rows or file"
                )
            places[index] = Place(path, start, stop)
    lengths = {index: (one.stop or 0) - (one.start or 0) for index, one in places.items()}
    _settle(dataset, episodes, places, lengths)


def _declared_rows(dataset: Dataset, episodes: dict[int, Episode]) -> dict[int, Place]:
    """The rows by the metadata, if it accounts for every row of every file; else nothing."""
    places: dict[int, Place] = {}
    ends: Counter[str] = Counter()
    for index in sorted(episodes):
        path = dataset.shared_file(episodes[index], ROWS, dataset.data_files)
        places[index] = Place(path, ends[path], ends[path] + (episodes[index].length or 0))
        ends[path] += episodes[index].length or 0
    if ends.keys() != set(dataset.data_files):
        return {}
    for path, end in ends.items():
        with parquet.open(dataset.files, path) as table:
            if table.row_count != end:
                return {}
    return places


def _settle(
    dataset: Dataset,
    episodes: dict[int, Episode],
    places: dict[int, Place],
    lengths: dict[int, int],
) -> None:
    dataset.note("have rows but no entry under meta/", sorted(places.keys() - episodes.keys()))
    for index in places:
        episodes.setdefault(index, Episode(index, {}, lengths.get(index)))
    wrong = [index for index, rows in lengths.items() if episodes[index].length != rows]
    dataset.note("have another number of rows than their length says, so the rows count", wrong)
    dataset.note("have no rows, so their signals are missing", sorted(episodes.keys() - places))
    for index, episode in episodes.items():
        episode.length = lengths.get(index, episode.length)
        episode.places[ROWS] = places.get(index) or dataset.nowhere(episode, ROWS)
