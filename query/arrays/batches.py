"""Reading lazy arrays side by side, in bounded memory."""

from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from cliplake.query.arrays.stream_array import StreamArray

_BATCH_BYTES = 64 << 20
_MOST_BATCH_ITEMS = 256
BLOCK_BYTES = 32 << 20


def item_bytes(arrays: Sequence[StreamArray]) -> int:
    return max(1, sum(array.nbytes for array in arrays) // max(len(arrays[0]), 1))


def default_batch_size(arrays: Sequence[StreamArray]) -> int:
    return min(max(1, _BATCH_BYTES // item_bytes(arrays)), _MOST_BATCH_ITEMS)


def read_batches(
    arrays: Sequence[StreamArray], batch_size: int | None = None
) -> Iterator[tuple[int, list[NDArray[Any]]]]:
    """Each batch's first position, and its values.

    A batch is halved until its shapes and dtypes agree, so no item's depend on its neighbours'.
    """
    batch_size, first = batch_size or default_batch_size(arrays), 0
    count = batch_size
    while first < len(arrays[0]):
        parts = [array[first : first + count] for array in arrays]
        if not all(map(_is_uniform, parts)):
            count = len(parts[0]) // 2
            continue
        yield first, [part.read() for part in parts]
        first, count = first + count, min(2 * count, batch_size)


def _is_uniform(array: StreamArray) -> bool:
    return None not in array.shape and len({view.dtype for view in array.parts[2].values()}) == 1


def read_blocks(item: StreamArray) -> Iterator[NDArray[Any]]:
    """One item's values in consecutive blocks along its first axis; at least one block."""
    if item.nbytes <= BLOCK_BYTES or not item.ndim:
        yield item.read()
        return
    rows = max(1, len(item) * BLOCK_BYTES // item.nbytes)
    for first in range(0, len(item), rows):
        yield item[first : first + rows].read()
