"""Where one stream's rows lie, for every clip. Plain data, fit for a worker process."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import ShapeError
from cliplake.storage.reader import Reader


class Form(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class StreamIndex:
    """Parallel arrays by key. A clip that lacks the stream has the form -1."""

    name: str
    reader: Reader
    record: StreamRecord
    row_axes: int  # how many of an array's leading axes run over stored rows
    forms: tuple[Form, ...]  # the distinct dtypes and shapes
    form: NDArray[np.int32]
    array: NDArray[np.int32]  # a position among the reader's arrays
    start: NDArray[np.int64]
    rows: NDArray[np.int64]

    @property
    def timed(self) -> bool:
        """Whether a stored row is a frame."""
        return self.record.timed and self.row_axes == 1 and not self.record.timestamps

    @property
    def first_frame(self) -> int:
        return self.record.first_frame


def widened(values: NDArray[Any], dtype: np.dtype[Any], stream: str) -> NDArray[Any]:
    """One clip's values in the dtype that they share with other clips', which must hold them."""
    would_round = values.dtype.kind in "iu" and values.itemsize > 4 and dtype.kind in "fc"
    if would_round and values.size and max(int(values.max()), -int(values.min())) > 2**53:
        raise ShapeError(
            f"{stream!r} differs in dtype between clips, and {dtype} would round its "
            f"{values.dtype} values; read those clips apart, or save one dtype in the source"
        )
    return values.astype(dtype, copy=False)
