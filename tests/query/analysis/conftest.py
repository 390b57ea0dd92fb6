import pytest

import cliplake
from cliplake.demo import write_pickcube
from tests.query.analysis.builders import build


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """Shared, so never written to."""
    return build(tmp_path_factory.mktemp("clean"))


@pytest.fixture(scope="session")
def pickcube(tmp_path_factory):
    source = write_pickcube(tmp_path_factory.mktemp("pickcube") / "source", trajs=3, frames=8)
    return cliplake.ingest(source, source.with_name("lake"))
