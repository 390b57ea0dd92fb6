import pytest

import cliplake
from tests.sources import RECIPE, clip_arrays, write_source


def make_lake(tmp_path_factory, clips):
    folder = tmp_path_factory.mktemp("query")
    return cliplake.ingest(write_source(folder / "source", clips), folder / "lake", RECIPE)


@pytest.fixture(scope="session")
def clips():
    return [clip_arrays(number) for number in range(6)]


@pytest.fixture(scope="session")
def lake(tmp_path_factory, clips):
    return make_lake(tmp_path_factory, clips)


@pytest.fixture(scope="session")
def ragged_clips():
    sizes = [(12, 3), (9, 5), (15, 4), (9, 3), (20, 5)]
    return [clip_arrays(number, *size) for number, size in enumerate(sizes)]


@pytest.fixture(scope="session")
def ragged_lake(tmp_path_factory, ragged_clips):
    return make_lake(tmp_path_factory, ragged_clips)
