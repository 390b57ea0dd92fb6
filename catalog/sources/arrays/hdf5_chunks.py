"""Inflating an HDF5 dataset's chunks ourselves.

h5py holds one lock for the whole process while it decodes, so threads would take turns.
"""

import math
from itertools import product
from typing import Any

import numpy as np
from isal import igzip_lib
from numpy.typing import NDArray

from cliplake.catalog.sources.arrays.container import BLOCK_BYTES

_DEFLATE, _SHUFFLE = 1, 2
_LEAST_CHUNK_BYTES = 4096  # Below this, a Python call for each chunk costs more than it frees.


def filters_of(dataset: Any) -> list[int]:
    creation = dataset.id.get_create_plist()
    return [creation.get_filter(index)[0] for index in range(creation.get_nfilters())]


def read_rows(dataset: Any, rows: range) -> NDArray[Any]:
    """The same as `dataset[rows.start : rows.stop]`."""
    chunk_shape, dtype = dataset.chunks, dataset.dtype
    chunk_bytes = math.prod(chunk_shape or (0,)) * dtype.itemsize
    filters = filters_of(dataset) if _LEAST_CHUNK_BYTES <= chunk_bytes <= BLOCK_BYTES else []
    if (
        filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE])
        or dtype.kind not in "iuf"
        or dataset.id.get_type().get_precision() != 8 * dtype.itemsize
        or chunk_shape[0] > 2 * len(rows)  # HDF5's cache serves the clips that share a chunk.
    ):
        return np.asarray(dataset[rows.start : rows.stop])
    block = np.empty((len(rows), *dataset.shape[1:]), dtype)
    first_row = rows.start - rows.start % chunk_shape[0]
    bounds = [(rows.start, rows.stop), *((0, size) for size in dataset.shape[1:])]
    origins = [first_row] + [0] * (block.ndim - 1)
    axes = [_cuts(*axis) for axis in zip(origins, chunk_shape, bounds, strict=True)]
    read_chunk = dataset.id.read_direct_chunk
    for cut in product(*axes):
        corner, in_chunk, in_block = zip(*cut, strict=True)
        try:
            skipped_filters, stored = read_chunk(corner)
        except RuntimeError:  # A chunk that was never written holds the fill value.
            skipped_filters = True
        if skipped_filters:
            return np.asarray(dataset[rows.start : rows.stop])
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
        plain = np.frombuffer(inflater.decompress(stored, chunk_bytes + 1), np.uint8)
        if not inflater.eof or len(plain) != chunk_bytes:
            raise OSError(f"the chunk at {corner} inflates to the wrong size")
        if _SHUFFLE in filters:
            plain = np.stack(list(plain.reshape(dtype.itemsize, -1)), axis=1)
        block[in_block] = plain.view(dtype).reshape(chunk_shape)[in_chunk]
    return block


def _cuts(origin: int, step: int, bounds: tuple[int, int]) -> list[tuple[int, slice, slice]]:
    """For each chunk along an axis: its corner, the part wanted, and where that part goes."""
    start, stop = bounds
    spans = ((at, max(at, start), min(at + step, stop)) for at in range(origin, stop, step))
    return [(at, slice(a - at, b - at), slice(a - start, b - start)) for at, a, b in spans]
