import numpy as np

from cliplake.catalog.sources.arrays import open_container
from cliplake.catalog.sources.files import open_files


def joined(blocks):
    blocks = list(blocks)
    return np.concatenate(blocks, dtype=blocks[0].dtype) if blocks[0].ndim else blocks[0]


def read(folder, path, key="", start=None, stop=None):
    with open_files(folder) as files, open_container(files, path) as container:
        return joined(container.read(key, start, stop))


def read_all(folder, path):
    """Every array, each checked against its header."""
    with open_files(folder) as files, open_container(files, path) as container:
        arrays = {key: joined(container.read(key)) for key in container.headers()}
        assert {key: (a.dtype, a.shape) for key, a in arrays.items()} == container.headers()
        return arrays


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()
