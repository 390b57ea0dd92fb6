"""A map-style dataset of dicts of arrays. It pickles, and needs no SQL engine and no torch."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import IndexingError, UsageError
from cliplake.query.arguments import whole_number
from cliplake.query.arrays.indexing import as_array, narrow
from cliplake.query.training.identity import require_same_selection
from cliplake.query.training.parts import Batch, Part, keys_of
from cliplake.storage.threads import share_cores

# Each thread spreads a large read over its share of the cores, and fills the other's gaps.
_THREADS = 2
_REMOTE_THREADS = 8
_BYTES_AHEAD = 256 << 20
_THREAD_NAME = "cliplake-batches"


class Dataset:
    """Examples of a selection, in its order. Every example has the same keys and shapes."""

    def __init__(
        self, parts: dict[str, Part], length: int, fingerprint: str, *, is_remote: bool
    ) -> None:
        self._parts, self._length, self._fingerprint = parts, length, fingerprint
        self._threads = _REMOTE_THREADS if is_remote else _THREADS

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Batch:
        if not isinstance(index, Integral) and getattr(index, "ndim", None) != 0:
            raise IndexingError(
                f"a dataset takes one index, not {index!r:.60}; use dataset.read(indices) for a "
                "batch, or slice the selection"
            )
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Examples from one read; a DataLoader calls this, and collates the list."""
        batch = self.read(indices).items()
        return [{key: values[row, ...] for key, values in batch} for row in range(len(indices))]

    def __iter__(self) -> Iterator[Batch]:
        return (self[index] for index in range(self._length))

    def read(self, indices: Sequence[int] | NDArray[Any]) -> Batch:
        """These examples, stacked on a first axis."""
        return self._read(self._positions(indices))

    def batches(
        self, batch_size: int, sampler: Iterable[int] | None = None, with_index: bool = False
    ) -> Generator[Batch, None, None]:
        """One pass over the sampler, or over the items in order, read ahead on threads.

        The last batch may be short. `with_index` adds the items' positions as "index".
        """
        batch_size = whole_number("batch_size", batch_size, 1)
        require_same_selection(sampler, self._fingerprint)
        if with_index and "index" in self._parts:
            raise UsageError('with_index would hide the stream "index"; leave out one of the two')
        if sampler is not None and not isinstance(sampler, Iterable):
            raise UsageError(f"sampler must be a sampler or a list of indices, not {sampler!r}")
        indices = iter(range(self._length) if sampler is None else sampler)

        def read(wanted: list[int]) -> Batch:
            positions = self._positions(wanted)
            return self._read(positions) | ({"index": positions} if with_index else {})

        batch_bytes = batch_size * sum(part.item_bytes for part in self._parts.values())
        ahead = min(max(_BYTES_AHEAD // max(batch_bytes, 1), 1), self._threads)
        return _prefetched(read, iter(lambda: list(islice(indices, batch_size)), []), ahead)

    def __repr__(self) -> str:
        return f"<Dataset: {self._length:,} examples of {', '.join(keys_of(self._parts))}>"

    def _positions(self, indices: Sequence[int] | NDArray[Any]) -> NDArray[Any]:
        numbers = np.asarray(indices)
        if numbers.ndim != 1 or (numbers.dtype.kind not in "iu" and len(numbers)):
            raise IndexingError(f"indices must be a list of whole numbers, not {indices!r:.60}")
        if len(numbers):
            require_same_selection(indices[0], self._fingerprint)
        return as_array(narrow(range(self._length), numbers))

    def _read(self, positions: NDArray[Any]) -> Batch:
        batch: Batch = {}
        for name, part in self._parts.items():
            batch |= part.read(name, positions)
        return batch


def _prefetched(
    read: Callable[[list[int]], Batch], requests: Iterator[list[int]], ahead: int
) -> Generator[Batch, None, None]:
    """Batches in order. An error is raised in its batch's turn, and closing stops the threads."""
    pool = ThreadPoolExecutor(ahead, _THREAD_NAME, share_cores, (ahead,))
    pending: deque[Future[Batch]] = deque()
    try:
        for request in requests:
            pending.append(pool.submit(read, request))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The garbage collector may close this on one of the pool's threads, which cannot wait.
        is_reader = threading.current_thread().name.startswith(_THREAD_NAME)
        pool.shutdown(wait=not is_reader, cancel_futures=True)
