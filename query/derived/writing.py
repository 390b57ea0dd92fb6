"""Writing users' arrays. A worker of `map` imports this alone, and so no DuckDB."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
    has_draws: bool | None  # None: if a result starts with the draws and rows of an input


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
            drawn = (b.shape[1:3] for b, a in zip(batches, task.inputs, strict=True) if is_drawn(a))
            has_draws = next(drawn, False) if task.has_draws is None else task.has_draws
            what = "the function's result"
            placements += store_arrays(writer, task.name, owners, results, what, has_draws)
        receipt = Receipt(placements, writer.close())
    convert.leave_receipt(task.store, task.receipt, receipt)
    return receipt


def is_drawn(array: StreamArray) -> bool:
    return array.record.timed and array.axes[1:3] == ("draw", "time")


def store_arrays(
    writer: ArrayWriter,
    name: str,
    owners: Sequence[Owner],
    arrays: Any,
    what: str,
    has_draws: bool | tuple[int, ...],
) -> Iterator[Placement]:
    """`has_draws` may be the draws and rows that an array must start with to count as drawn."""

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
            array = _as_numpy(value)
            if array.dtype == object or np.ma.is_masked(value):
                raise TypeError("it holds Python objects or masked values")
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"stream {name!r}, clip {sample_id!r}: the value is not a plain array ({error}); "
                "convert it to NumPy"
            ) from error
        is_drawn = has_draws is True or array.shape[:2] == has_draws
        placement = Placement(key, sample_id, name, label)
        yield convert.store_array(writer, placement, [array], has_draws=is_drawn)
    if count < len(owners):
        raise misfit(f"ended after {count:,}")


def _as_numpy(value: Any) -> NDArray[Any]:
    """NumPy and Zarr have no bfloat16 or float8, and float32 holds each of their values exactly."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
    if not re.search("bfloat16|float8", str(getattr(value, "dtype", ""))):
        return np.asarray(value)
    return np.asarray(value.float() if hasattr(value, "float") else value).astype(np.float32)
