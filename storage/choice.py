"""Which codec, and how many rows a chunk."""

import numpy as np
from numpy.typing import NDArray

from cliplake.storage.encoding import Encoder, Encoding
from cliplake.storage.layout import FRAME_BYTES


def sample_rows(row_bytes: int) -> int:
    """How many rows to collect before choosing."""
    return max(1, (64 << 10) // row_bytes)


def choose_encoding(sample: NDArray[np.uint8], width: int, encoder: Encoder) -> Encoding:
    row_bytes = sample.shape[1]
    return Encoding("lz4", 4, 1 if row_bytes >= FRAME_BYTES else 8192 // row_bytes)
