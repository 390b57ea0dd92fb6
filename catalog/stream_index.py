"""Where one stream's rows lie, for every clip. Plain data, fit for a worker process."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.storage.reader import Reader


class Form(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class StreamIndex:
    """Parallel arrays by key. A clip that lacks the stream has the form -1."""

    name: str
    reader: Reader
    timed: bool
    first_frame: int
    forms: tuple[Form, ...]  # the distinct dtypes and shapes
    form: NDArray[np.int32]
    array: NDArray[np.int32]  # a position among the reader's arrays
    start: NDArray[np.int64]
    rows: NDArray[np.int64]
