"""Writing users' arrays. A worker of `map` imports this alone, and so no DuckDB."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cliplake.catalog.ingest import convert
from cliplake.catalog.ingest.convert import Placement, Receipt
from cliplake.errors import ShapeError, UsageError
from cliplake.query.arrays.batches import read_batches
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.storage.stores.store import Store
from cliplake.storage.write.writer import ArrayWriter

Owner = tuple[int, str, str]  # an item's clip key, sample_id and label


@dataclass(frozen=True)
class MapTask:
    store: Store
    function: Callable[..., ArrayLike]
    name: str
    inputs: Sequence[StreamArray]
    owners: Sequence[Owner]
    batch_size: int
    receipt: str


def run_task(task: MapTask) -> Receipt:
    if receipt := convert.adopt_receipt(task.store, task.receipt):
        return receipt
    placements: list[Placement] = []
    with ArrayWriter(task.store) as writer:
        for first, batches in read_batches(task.inputs, task.batch_size):
            owners = task.owners[first : first + len(batches[0])]
            try:
                results = task.function(*batches)
            except Exception as error:
                error.add_note(f"map failed on the batch that starts at clip {owners[0][1]!r}")
                raise
            if isinstance(results, tuple):  # one as long as the batch would pass for its items
                raise ShapeError(
                    f"stream {task.name!r}: the function gave a tuple; return one array, or a list "
                    "with an array for each item, and map again for each other output"
                )
            placements += store_arrays(writer, task.name, owners, results, "the function's result")
        receipt = Receipt(placements, writer.close())
    convert.leave_receipt(task.store, task.receipt, receipt)
    return receipt


def store_arrays(
    writer: ArrayWriter, name: str, owners: Sequence[Owner], arrays: Any, what: str
) -> Iterator[Placement]:
    def misfit(found: str) -> ShapeError:
        return ShapeError(
            f"stream {name!r}: {what} {found}; give one array for each of the {len(owners):,} "
            "items, in their order"
        )

    is_table = isinstance(arrays, str | Mapping | set) or hasattr(arrays, "columns")
    if is_table or not isinstance(arrays, Iterable) or getattr(arrays, "ndim", 1) == 0:
        raise misfit(f"is a single {type(arrays).__name__}")
    if hasattr(arrays, "__len__") and len(arrays) != len(owners):  # type: ignore[arg-type]
        raise misfit(f"has length {len(arrays):,}")  # type: ignore[arg-type]
    count = 0
    for count, value in enumerate(arrays, 1):
        if count > len(owners):
            raise misfit("has too many arrays")
        key, sample_id, label = owners[count - 1]
        try:
            array = np.asarray(value)
            if array.dtype == object or np.ma.is_masked(value):
                raise TypeError("it holds Python objects or masked values")
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"stream {name!r}, clip {sample_id!r}: the value is not a plain array ({error}); "
                "convert it to NumPy"
            ) from error
        yield convert.store_array(writer, Placement(key, sample_id, name, label), [array])
    if count < len(owners):
        raise misfit(f"ended after {count:,}")
