"""Getting a batch through torch's DataLoader without copying it.

A DataLoader asks for a list of examples, and stacks them. Ours are views of one batch, so they
register with `default_collate`, which then hands on that batch. In a worker, the batch lies in
shared memory that is used again once the training process has let go of it.
"""

import math
import multiprocessing
import os
import sys
import weakref
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.query.training.parts import Allocator
from cliplake.storage import buffers
from cliplake.storage.threads import share_cores

# torch's own way to share a tensor is as quick for less than this.
_LEAST_SHARED_BYTES = 256 << 10
_MOST_BLOCKS = 32  # of one worker
_HEADER_BYTES = 64  # its first byte says whether the training process holds the block


def row_of(batch: dict[str, Any], row: int) -> dict[str, Any]:
    """One example. Numbers stay arrays, and text becomes `str`, which torch can collate."""
    example = {}
    for key, values in batch.items():
        if not isinstance(values, np.ndarray):
            example[key] = values[row]
        elif values.dtype.kind in "OUT" and values.ndim == 1:
            example[key] = values.item(row)
        else:
            example[key] = values[row, ...]
    return example


class Example(dict[str, Any]):
    """An example that remembers the batch of which it is a row."""

    __slots__ = ("batch", "given", "row")

    def __init__(self, batch: dict[str, Any], row: int) -> None:
        self.batch, self.row, self.given = batch, row, row_of(batch, row)
        super().__init__(self.given)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def prepare_for_torch() -> Allocator:
    """Set up this process, if it has torch, and give the allocator for a DataLoader's batches."""
    data = sys.modules.get("torch.utils.data")
    if data is None:
        return buffers.empty
    data._utils.collate.default_collate_fn_map[Example] = _collate  # torch documents this hook
    if (worker := data.get_worker_info()) is None:
        return buffers.empty
    share_cores(worker.num_workers)
    return _shared_empty


def _collate(examples: Sequence[dict[str, Any]], *, collate_fn_map: Any) -> dict[str, Any]:
    torch = sys.modules["torch"]
    in_worker = torch.utils.data.get_worker_info() is not None
    collated = _WorkerBatch() if in_worker else {}
    for key in examples[0]:
        values = _whole_batch(examples, key)
        if values is None:
            rows = [example[key] for example in examples]
            collated[key] = torch.utils.data._utils.collate.collate(
                rows, collate_fn_map=collate_fn_map
            )
        else:
            collated[key] = torch.from_numpy(_shared(values) if in_worker else values)
    return collated


def _whole_batch(examples: Sequence[Any], key: str) -> NDArray[Any] | None:
    """The array whose rows the examples hold, unless a wrapper or a collate_fn has changed them."""
    batch = examples[0].batch
    # Taken out, so that a second collation of the same examples gets its own copy.
    values = batch.pop(key, None)
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biufc":
        return None
    is_whole = len(values) == len(examples) and all(
        getattr(example, "batch", None) is batch
        and example.row == row
        and example.get(key) is example.given[key]
        for row, example in enumerate(examples)
    )
    return values if is_whole and values.flags.c_contiguous and values.flags.writeable else None


class _Block:
    """Shared memory that a worker fills, and lends to the training process."""

    def __init__(self, size_bytes: int) -> None:
        torch = sys.modules["torch"]
        self.tensor = torch.empty(_HEADER_BYTES + size_bytes, dtype=torch.uint8).share_memory_()
        self.tensor[0] = 0
        self.size_bytes, self.address = size_bytes, self.tensor.data_ptr() + _HEADER_BYTES

    def lease(self) -> NDArray[np.uint8]:
        memory: NDArray[np.uint8] = self.tensor.numpy()
        self._in_worker = weakref.ref(memory)  # the base of every view of it
        return memory[_HEADER_BYTES:]

    @property
    def is_free(self) -> bool:
        return self._in_worker() is None and not self.tensor[0]


_blocks: list[_Block] = []
os.register_at_fork(after_in_child=_blocks.clear)


def _shared_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    size_bytes = math.prod(shape) * dtype.itemsize
    if size_bytes < _LEAST_SHARED_BYTES or dtype.kind not in "biufc":
        return np.empty(shape, dtype)
    fitting = (b for b in _blocks if size_bytes <= b.size_bytes <= 2 * size_bytes and b.is_free)
    if (block := next(fitting, None)) is None:
        _blocks.append(block := _Block(size_bytes))
        del _blocks[:-_MOST_BLOCKS]
    return block.lease()[:size_bytes].view(dtype).reshape(shape)


def _shared(values: NDArray[Any]) -> NDArray[Any]:
    """What a transform has made is not yet in a block."""
    if any(block.address == values.ctypes.data for block in _blocks):
        return values
    shared = _shared_empty(values.shape, values.dtype)
    shared[...] = values
    return shared


class _WorkerBatch(dict[str, Any]):
    """A collated batch. It reaches the training process as a plain dict."""

    def __copy__(self) -> dict[str, Any]:
        return _WorkerBatch(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return deepcopy(dict(self), memo)

    def __reduce__(self) -> tuple[Any, ...]:
        torch, sent = sys.modules["torch"], dict(self)
        unlent = {block.address: block for block in _blocks.copy() if not block.tensor[0]}
        for key, value in self.items():
            is_plain = type(value) is torch.Tensor and value.layout == torch.strided
            if is_plain and value.is_contiguous() and value.data_ptr() in unlent:
                sent[key] = _Loan(unlent.pop(value.data_ptr()), value)
        return dict, (sent,)


class _Loan:
    """Unpickles as the tensor that lies in a block."""

    def __init__(self, block: _Block, tensor: Any) -> None:
        block.tensor[0] = 1
        self._arguments = (
            os.getpid(),
            block.tensor,
            tensor.nbytes,
            tensor.dtype,
            tuple(tensor.shape),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _borrowed, self._arguments


# By worker, and so only for as long as its loader keeps it: its blocks, by their addresses here.
_mapped: weakref.WeakKeyDictionary[Any, dict[int, Any]] = weakref.WeakKeyDictionary()


def _keep_mapped(block: Any, lender: int) -> None:
    """torch maps a block anew unless a tensor of it is alive, and each page would then fault."""
    workers = (worker for worker in multiprocessing.active_children() if worker.pid == lender)
    if worker := next(workers, None):
        blocks = _mapped.setdefault(worker, {})
        blocks[block.data_ptr()] = block
        if len(blocks) > _MOST_BLOCKS:
            del blocks[next(iter(blocks))]


def _borrowed(lender: int, block: Any, size_bytes: int, dtype: Any, shape: tuple[int, ...]) -> Any:
    _keep_mapped(block, lender)
    memory = block.numpy()
    weakref.finalize(memory, _give_back, block, os.getpid())
    values = sys.modules["torch"].from_numpy(memory[_HEADER_BYTES : _HEADER_BYTES + size_bytes])
    return values.view(dtype).view(shape)


def _give_back(block: Any, borrower: int) -> None:
    if os.getpid() == borrower:  # a forked child's copy of the batch is not the loan
        block[0] = 0
