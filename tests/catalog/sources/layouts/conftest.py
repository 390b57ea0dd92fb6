import pytest

import cliplake


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def ingest(tmp_path):
    return lambda source, **options: cliplake.ingest(source, tmp_path / "lake", **options)
