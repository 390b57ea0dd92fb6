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


@pytest.fixture(scope="session")
def windows(bounded_lake):
    return bounded_lake.select().windows(5)[:32]


@pytest.fixture(scope="session")
def unbroken(windows):
    """The items of three epochs in one process."""
    sampler, items = windows.epoch(), []
    for epoch in range(3):
        sampler.set_epoch(epoch)
        items += sampler
    return items
