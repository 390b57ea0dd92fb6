import shutil

import pytest

import cliplake
from tests.query.display.lakes import counting_lake


@pytest.fixture(scope="session")
def lake(tmp_path_factory):
    return counting_lake(tmp_path_factory.mktemp("counting"))


@pytest.fixture
def frameless_lake(lake, tmp_path):
    """The same lake without its arrays, so that any read of a frame fails."""
    shutil.copytree(lake.location, tmp_path / "lake", ignore=shutil.ignore_patterns("arrays"))
    return cliplake.open(tmp_path / "lake")
