import shutil

import pytest

import cliplake
from tests.query.analysis.builders import build


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    return build(tmp_path_factory.mktemp("original")).location


@pytest.fixture
def lake(original, tmp_path):
    return cliplake.open(shutil.copytree(original, tmp_path / "lake"))
