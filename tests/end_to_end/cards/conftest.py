import pytest

import cliplake


@pytest.fixture
def ingest(tmp_path_factory):
    """Ingest a source into a new lake."""
    return lambda source, **options: cliplake.ingest(
        source, tmp_path_factory.mktemp("lake"), **options
    )
