import pytest

from tests.query.training.lakes import coded_lake


@pytest.fixture(scope="session")
def bounded_lake(tmp_path_factory):
    """Five clips of 20 frames, of which 8 are observed."""
    return coded_lake(tmp_path_factory.mktemp("bounded"), [20] * 5, observed_frames=8, fps=10)


@pytest.fixture(scope="session")
def episodes_lake(tmp_path_factory):
    """Five clips of unequal lengths, with no boundary."""
    return coded_lake(tmp_path_factory.mktemp("episodes"), [12, 9, 15, 10, 7])
