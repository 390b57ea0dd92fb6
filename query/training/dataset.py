"""A map-style dataset of dicts of arrays. It pickles, and needs no SQL engine and no torch."""

import pickle
import threading
from collections import deque
from collections.abc import (
    Callable,
    Container,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Sized,
)
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import IndexingError, UsageError
from cliplake.query.arguments import whole_number
from cliplake.query.arrays.indexing import as_array, narrow
from cliplake.query.select.items import Integers
from cliplake.query.training.collate import Example, prepare_for_torch, row_of
from cliplake.query.training.identity import require_same_selection
from cliplake.query.training.parts import Allocator, Batch, Part, keys_of
from cliplake.query.training.sampler import Indices
from cliplake.storage import buffers
from cliplake.storage.callers import for_this_caller
from cliplake.storage.threads import share_cores

if TYPE_CHECKING:
    from cliplake.query.select.selected import Selected

Transform = Callable[[Batch], Mapping[str, Any]]
# Each thread spreads a large read over its share of the cores, and fills the other's gaps.
_THREADS = 2
_REMOTE_THREADS = 8
_BYTES_AHEAD = 256 << 20
_THREAD_NAME = "cliplake-batches"


class Origin:
    """The selection behind a dataset. It travels as bytes, so that workers need not load it."""

    def __init__(self, selection: "Selected | bytes") -> None:
        self._selection = selection

    def __reduce__(self) -> tuple[Any, ...]:
        selection = self._selection
        return Origin, (selection if isinstance(selection, bytes) else pickle.dumps(selection),)

    @property
    def selection(self) -> "Selected":
        selection = self._selection
        return pickle.loads(selection) if isinstance(selection, bytes) else selection


class Dataset:
    """The examples of a selection, in its order, as dicts of arrays.

    It comes from `Selection.dataset`. Every example has the same keys, shapes and dtypes.
    `dataset[i]` is one example, and a torch DataLoader takes the dataset as it is.

    Examples
    --------
    >>> dataset = sel.dataset(include_targets=True)
    >>> sorted(dataset[0])
    ['rgb', 'target_rgb', 'timestamps']
    """

    def __init__(
        self,
        parts: dict[str, Part],
        origin: Origin | None,
        length: int,
        fingerprint: str,
        *,
        is_remote: bool,
        transform: Transform | None = None,
    ) -> None:
        self._parts, self._origin, self._length = parts, origin, length
        self._fingerprint, self._is_remote, self._transform = fingerprint, is_remote, transform

    def read(self, indices: Sequence[int] | NDArray[Any]) -> Batch:
        """Read some examples as one batch.

        Parameters
        ----------
        indices : list of int

        Returns
        -------
        dict of numpy.ndarray
            The examples, stacked on a first axis.

        Examples
        --------
        >>> sel.dataset().read([3, 0])["timestamps"].shape
        (2, 36)
        """
        return self._read(self._positions(indices), buffers.empty)

    def batches(
        self, batch_size: int, sampler: Iterable[int] | None = None, with_index: bool = False
    ) -> "Batches":
        """Make one pass in batches, reading ahead on threads.

        A batch's memory is used again only when nothing refers to it, so `torch.from_numpy` is
        safe.

        Parameters
        ----------
        batch_size : int
            The last batch may be shorter.
        sampler : Sampler or iterable of int, optional
            The examples to give. By default all of them, in order.
        with_index : bool
            Add the examples' indices, as `index`.

        Returns
        -------
        Batches
            An iterator of dicts of arrays, which has a length.

        Examples
        --------
        >>> batches = sel.dataset().batches(4, sel.sampler(10))
        >>> len(batches), [len(batch["rgb"]) for batch in batches]
        (3, [4, 4, 2])
        """
        batch_size = whole_number("batch_size", batch_size, 1)
        require_same_selection(sampler, self._fingerprint)
        if with_index and "index" in self._keys():
            raise UsageError('with_index would hide the stream "index"; leave out one of the two')
        if sampler is not None and not isinstance(sampler, Iterable):
            raise UsageError(f"sampler must be a sampler or a list of indices, not {sampler!r}")

        def read(wanted: list[int]) -> Batch:
            positions = self._positions(wanted)
            batch = self._read(positions, buffers.empty)
            return batch | {"index": positions} if with_index else batch

        threads = _REMOTE_THREADS if self._is_remote else _THREADS
        ahead = min(max(_BYTES_AHEAD // max(batch_size * self._example_bytes(), 1), 1), threads)
        return Batches(read, range(self._length) if sampler is None else sampler, batch_size, ahead)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Batch:
        if not isinstance(index, Integral) and getattr(index, "ndim", None) != 0:
            raise IndexingError(
                f"a dataset takes one index, not {index!r:.60}; use dataset.read(indices) for a "
                "batch, or slice the selection"
            )
        return row_of(self.read([index]), 0)

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Examples from one read; a DataLoader calls this, and collates the list."""
        batch = self._read(self._positions(indices), prepare_for_torch())
        return [Example(batch, row) for row in range(len(indices))]

    def __iter__(self) -> Iterator[Batch]:
        return (self[index] for index in range(self._length))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._length:,} examples of {', '.join(self._keys())}>"

    def _keys(self) -> list[str]:
        return keys_of(self._parts)

    def _example_bytes(self) -> int:
        return sum(part.item_bytes for part in self._parts.values())

    def _positions(self, indices: Sequence[int] | NDArray[Any]) -> Integers:
        numbers = np.asarray(indices)
        if numbers.ndim != 1 or (numbers.dtype.kind not in "iu" and len(numbers)):
            raise IndexingError(f"indices must be a list of whole numbers, not {indices!r:.60}")
        if len(numbers):
            require_same_selection(indices[0], self._fingerprint)
        return as_array(narrow(range(self._length), numbers))

    def _read(self, positions: Integers, empty: Allocator, but: Container[str] = ()) -> Batch:
        """The batch, without the parts named in `but`."""
        batch: Batch = {}
        for name, part in self._parts.items():
            if name not in but:
                batch |= part.read(name, positions, empty)
        if self._transform is None:
            return batch
        result = self._transform(batch)
        if not isinstance(result, Mapping):
            raise UsageError(f"transform must return the batch as a dict, not {result!r:.60}")
        return dict(result)


class Batches:
    """One pass over a dataset, from `Dataset.batches`. `len` counts all its batches."""

    def __init__(
        self,
        read: Callable[[list[int]], Batch],
        sampler: Iterable[int],
        batch_size: int,
        ahead: int,
    ) -> None:
        indices = iter(sampler)
        self._length = -(-len(sampler) // batch_size) if isinstance(sampler, Sized) else None
        self._batches = _prefetched(
            read, iter(lambda: list(islice(indices, batch_size)), []), ahead
        )
        self._indices, self._batch_size, self._given = indices, batch_size, 0

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("these batches have no length, as their indices have none")
        return self._length

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        batch = next(self._batches)
        self._given += 1
        if isinstance(self._indices, Indices):
            self._indices.report_used(self._given * self._batch_size)
        return batch

    def close(self) -> None:
        """Stop the threads now. They also stop when the pass is let go."""
        self._batches.close()


def _prefetched(
    read: Callable[[list[int]], Batch], requests: Iterator[list[int]], ahead: int
) -> Generator[Batch, None, None]:
    """Batches in order. An error is raised in its batch's turn, and closing stops the threads."""
    pool = ThreadPoolExecutor(ahead, _THREAD_NAME, share_cores, (ahead,))
    pending: deque[Future[Batch]] = deque()
    try:
        with for_this_caller(read) as wanted:
            for request in requests:
                pending.append(pool.submit(wanted, request))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        # The garbage collector may close this on one of the pool's threads, which cannot wait.
        is_reader = threading.current_thread().name.startswith(_THREAD_NAME)
        pool.shutdown(wait=not is_reader, cancel_futures=True)
