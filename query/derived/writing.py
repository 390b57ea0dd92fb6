"""Writing users' arrays. A worker of `map` imports this alone, and so no DuckDB."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.ingest import convert
from cliplake.catalog.ingest.convert import Placement, Receipt
from cliplake.errors import ShapeError, UsageError
from cliplake.query.arrays.batches import BLOCK_BYTES, item_bytes, read_batches, read_blocks
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.storage.stores.store import Store
from cliplake.storage.write.writer import ArrayWriter

_NARROW_FLOATS = re.compile("bfloat16|float8")
Owner = tuple[int, str, str]  # an item's clip key, sample_id and label


@dataclass(frozen=True)
class CopyTask:
    store: Store
    name: str
    array: StreamArray
    owners: Sequence[Owner]
    has_draws: bool


@dataclass(frozen=True)
class MapTask:
    store: Store
    function: Callable[..., Any]
    inputs: Sequence[StreamArray]
    owners: Sequence[Owner]
    # For each result, and each item: whether it is to be stored.
    wanted: Mapping[str, NDArray[np.bool_]]
    is_several: bool  # whether the function gives its results in a tuple or a dict
    has_draws: bool | None  # None: if a result starts with the draws and rows of an input
    batch_size: int
    receipt: str | None


def run_copy(task: CopyTask) -> Receipt:
    """Short items are read several at a time, and long ones in blocks."""
    items: Iterable[Iterable[NDArray[Any]]] = map(read_blocks, task.array)
    if (batch_size := BLOCK_BYTES // item_bytes([task.array])) > 1:
        batches = read_batches([task.array], batch_size)
        items = ([batch[at, ...]] for _, (batch,) in batches for at in range(len(batch)))
    placements = []
    with ArrayWriter(task.store) as writer:
        for (key, sample_id, label), blocks in zip(task.owners, items, strict=True):
            placement = Placement(key, sample_id, task.name, label)
            placements.append(
                convert.store_array(writer, placement, blocks, has_draws=task.has_draws)
            )
        return Receipt(placements, writer.close())


def run_map(task: MapTask) -> Receipt:
    if task.receipt and (receipt := convert.adopt_receipt(task.store, task.receipt)):
        return receipt
    placements: list[Placement] = []
    with ArrayWriter(task.store) as writer:
        for first, batches in read_batches(task.inputs, task.batch_size):
            owners = task.owners[first : first + len(batches[0])]
            drawn = [
                b.shape[1:3] for b, a in zip(batches, task.inputs, strict=True) if _is_drawn(a)
            ]
            try:
                results = task.function(*batches)
            except Exception as error:
                error.add_note(f"map failed on the batch that starts at clip {owners[0][1]!r}")
                raise
            for name, result in _by_name(task, results).items():
                arrays = each_array(name, owners, result, "the function's result")
                for at, (placement, array) in enumerate(arrays, first):
                    has_draws = (
                        array.shape[:2] in drawn if task.has_draws is None else task.has_draws
                    )
                    if task.wanted[name][at]:
                        convert.store_array(writer, placement, [array], has_draws=has_draws)
                        placements.append(placement)
        receipt = Receipt(placements, writer.close())
    if task.receipt:
        convert.leave_receipt(task.store, task.receipt, receipt)
    return receipt


def each_array(
    name: str, owners: Sequence[Owner], arrays: Any, what: str
) -> Iterator[tuple[Placement, NDArray[Any]]]:
    """What a user gave, as a NumPy array for each owner."""

    def misfit(found: str) -> ShapeError:
        return ShapeError(
            f"stream {name!r}: {what} {found}; give one array for each of the {len(owners):,} "
            "items, in their order"
        )

    is_table = isinstance(arrays, str | Mapping | set) or hasattr(arrays, "columns")
    if is_table or not isinstance(arrays, Iterable) or getattr(arrays, "ndim", 1) == 0:
        raise misfit(f"is a single {type(arrays).__name__}")
    if isinstance(arrays, Sized) and len(arrays) != len(owners):
        raise misfit(f"has length {len(arrays):,}")
    count = 0
    for count, value in enumerate(arrays, 1):
        if count > len(owners):
            raise misfit("has too many arrays")
        key, sample_id, label = owners[count - 1]
        try:
            array = _as_numpy(value)
            if array.dtype == object or np.ma.is_masked(value):
                raise TypeError("it holds Python objects or masked values")
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"stream {name!r}, clip {sample_id!r}: the value is not a plain array ({error}); "
                "convert it to NumPy"
            ) from error
        yield Placement(key, sample_id, name, label), array
    if count < len(owners):
        raise misfit(f"ended after {count:,}")


def _by_name(task: MapTask, results: Any) -> Mapping[str, Any]:
    names = list(task.wanted)
    if not task.is_several:
        if isinstance(results, tuple):  # one as long as the batch would pass for its items
            raise ShapeError(
                f"stream {names[0]!r}: the function gave a tuple; return one array, or a list "
                "with an array for each item, or give `map` a list with a name for each result"
            )
        return {names[0]: results}
    if isinstance(results, Mapping) and all(name in results for name in names):
        return {name: results[name] for name in names}
    if isinstance(results, tuple | list) and len(results) == len(names):
        return dict(zip(names, results, strict=True))
    found = type(results).__name__
    if isinstance(results, Mapping | tuple | list):
        found += f" of {list(results) if isinstance(results, Mapping) else len(results)}"
    raise ShapeError(
        f"the function gave a {found}; return a tuple with a result for each of {names}, or a dict "
        "with those keys"
    )


def _is_drawn(array: StreamArray) -> bool:
    return array.record.timed and array.axes[1:3] == ("draw", "time")


def _as_numpy(value: Any) -> NDArray[Any]:
    """NumPy and Zarr have no bfloat16 or float8, and float32 holds each of their values exactly."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        is_narrow = _NARROW_FLOATS.search(str(value.dtype))
        return np.asarray((value.float() if is_narrow else value).numpy(force=True))
    array = np.asarray(value)
    is_foreign = array.dtype.isbuiltin == 2  # as those of ml_dtypes and JAX are
    if is_foreign and _NARROW_FLOATS.search(array.dtype.name):
        return array.astype(np.float32)
    return array
