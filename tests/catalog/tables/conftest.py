import pytest

import cliplake
from tests.sources import RECIPE, clip_arrays, write_source


@pytest.fixture
def source(tmp_path):
    return write_source(tmp_path / "source", [clip_arrays(number) for number in range(6)])


@pytest.fixture
def lake(source, tmp_path):
    return cliplake.ingest(source, tmp_path / "lake", RECIPE)
