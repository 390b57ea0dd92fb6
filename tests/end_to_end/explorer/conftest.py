import shutil

import pytest

import cliplake
from tests.end_to_end.explorer.client import Client, varied_lake


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """Shared, so never written to."""
    return varied_lake(tmp_path_factory.mktemp("varied"))


@pytest.fixture(scope="session")
def client(varied):
    with varied.explore() as explorer:
        yield Client(explorer.address)


@pytest.fixture
def own_lake(varied, tmp_path):
    return cliplake.open(shutil.copytree(varied.location, tmp_path / "lake"))
