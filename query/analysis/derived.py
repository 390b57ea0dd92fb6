"""Storing latents, rollouts and metrics beside the clips that they came from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import msgspec
import numpy as np
import polars as pl
import xxhash
from numpy.typing import ArrayLike

from cliplake.catalog.convert import (
    Placement,
    Receipt,
    adopt_receipt,
    leave_receipt,
    receipt_path,
    store_array,
)
from cliplake.catalog.recipe import FUTURES_PREFIX, Access
from cliplake.catalog.snapshot import StreamInfo
from cliplake.catalog.tables import Catalog, commit, latest_catalog, writing_to
from cliplake.catalog.tasks import progress_bar, run_tasks
from cliplake.catalog.witness import on_shared_files
from cliplake.errors import ShapeError, UsageError
from cliplake.query.analysis.batches import default_batch_size, item_bytes, read_batches
from cliplake.query.analysis.columns import as_data_frame, as_names, require_known
from cliplake.query.analysis.fingerprint import fingerprint
from cliplake.query.engine import Engine
from cliplake.query.items import UNKNOWN
from cliplake.query.lazy import LazyArray
from cliplake.query.resolve import GROUPS, describe_item
from cliplake.query.streams import item_labels
from cliplake.storage.store import Store
from cliplake.storage.writer import ArrayWriter

# `catalog.derived` and `catalog.place` load DuckDB, which a worker of `map` does not need.
if TYPE_CHECKING:
    from cliplake.catalog.place import Converted
    from cliplake.query.selection import Names, Selection

Owner = tuple[int, str, str]  # an item's clip key, sample_id and label
# A task is what an interruption loses, and also a file in the lake.
_TASKS = 256
_MOST_TASK_BYTES = 8 << 30


@dataclass(frozen=True)
class _Task:
    store: Store
    function: Callable[..., ArrayLike]
    name: str
    inputs: Sequence[LazyArray]
    owners: Sequence[Owner]
    batch_size: int
    receipt: str


def add_stream(
    selection: "Selection",
    name: str,
    arrays: ArrayLike | Iterable[ArrayLike],
    *,
    access: Access,
    timed: bool | None,
    overwrite: bool,
) -> Catalog:
    from cliplake.catalog.place import Converted

    store = selection.engine.catalog.store
    with writing_to(store):
        info, owners = _plan(selection, name, access, overwrite=overwrite)
        if isinstance(arrays, LazyArray) and arrays.ndim:
            arrays = (item for _, (batch,) in read_batches([arrays]) for item in batch)
        with ArrayWriter(store) as writer:
            placements = list(_store(writer, name, owners.rows(), arrays, "`arrays`"))
            converted = Converted.from_receipt(Receipt(placements, writer.close()))
        return _commit(selection, info, converted, timed=timed, overwrite=overwrite)


def map_stream(
    selection: "Selection",
    function: Callable[..., ArrayLike],
    name: str,
    streams: "Names",
    *,
    batch_size: int | None,
    access: Access,
    timed: bool | None,
    overwrite: bool,
    executor: Executor | None,
) -> Catalog:
    from cliplake.catalog.place import Converted

    store, streams = selection.engine.catalog.store, as_names(streams)
    if not callable(function) or not streams:
        raise UsageError('map takes a function, a name and streams, as in map(encode, "z", "rgb")')
    if batch_size is not None and not (isinstance(batch_size, int | np.integer) and batch_size > 0):
        raise UsageError(f"batch_size must be a positive integer, not {batch_size!r}")
    with writing_to(store):
        info, owners = _plan(selection, name, access, overwrite=overwrite)
        inputs = [selection[stream] for stream in streams]
        batch_size = int(batch_size or default_batch_size(inputs))
        wanted = min(len(owners) // _TASKS, _MOST_TASK_BYTES // item_bytes(inputs))
        size = batch_size * max(1, wanted // batch_size)
        work = name, fingerprint(function), _inputs_digest(selection, streams), batch_size, size
        receipts = {first: receipt_path(work, first) for first in range(0, len(owners), size)}
        tasks = (
            _Task(
                store,
                function,
                name,
                [array[first : first + size] for array in inputs],
                owners.slice(first, size).rows(),
                batch_size,
                receipt,
            )
            for first, receipt in receipts.items()
        )
        parts = []
        with (
            progress_bar(len(owners), name, "item") as bar,
            on_shared_files(_run, store, executor) as run,
        ):
            # The caller's thread keeps its GPU and autograd settings, and needs no thread safety.
            done = run_tasks(run, tasks, executor) if executor else ((t, run(t)) for t in tasks)
            for task, receipt in done:
                parts.append(Converted.from_receipt(receipt))
                bar.update(len(task.owners))
        converted = Converted.concat(parts, list(receipts.values()))
        catalog = _commit(selection, info, converted, timed=timed, overwrite=overwrite)
        for path in converted.receipts:
            store.delete(path)
    return catalog


def add_columns(engine: Engine, columns: Any, *, overwrite: bool) -> Catalog:
    from cliplake.catalog.derived import with_columns

    table = as_data_frame(columns, "columns")
    key = next((name for name in ("sample_id", *GROUPS) if name in table.columns), None)
    if key is None or table.width < 2:
        raise UsageError(
            f"the table has {', '.join(table.columns) or 'no columns'}; it needs sample_id, "
            "trajectory_id, family_id or cell_id, and at least one column to add"
        )
    ids = require_known(engine, table[key])
    for repeated in ids.filter(ids.is_duplicated()).head(1):
        raise UsageError(
            f"the table has several rows for {key} {repeated!r}; reduce them to one, or store "
            "values for frames or ranges with sel.add_stream()"
        )
    for name in (name for name, dtype in table.schema.items() if dtype == pl.Object):
        raise UsageError(f"the column {name!r} holds Python objects; give it one plain type")
    plain: dict[Any, Any] = {pl.Categorical: pl.String, pl.Enum: pl.String, pl.Float16: pl.Float32}
    plain |= {pl.Int128: pl.Decimal(38, 0)}
    table = pl.DataFrame(
        [c.cast(plain.get(c.dtype.base_type(), c.dtype)) for c in table.with_columns(ids)]
    )
    with writing_to(store := engine.catalog.store):
        return commit(store, lambda latest: with_columns(latest, table, key, overwrite=overwrite))


def _plan(
    selection: "Selection", name: str, access: Access, *, overwrite: bool
) -> tuple[StreamInfo, pl.DataFrame]:
    """The new stream and its owners. Refuses, before any work, what the commit would refuse."""
    from cliplake.catalog.derived import kept_placements

    engine, items = selection.engine, selection.items.explicit()
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise UsageError(f"a stream's name must be printable text, not {name!r:.80}")
    if access not in get_args(Access):
        raise UsageError(f"access must be one of {get_args(Access)}, not {access!r}")
    if not len(items):
        raise UsageError(f"the selection is empty, so there is nothing to store as {name!r}")
    owners = pl.DataFrame(
        {
            "key": pl.Series(items.key, dtype=pl.Int32),
            "id": engine.sample_ids.take(items.key),
            "item": item_labels(items),
        }
    )
    for position in owners.is_duplicated().arg_true().head(1):
        raise UsageError(
            f"the selection has {describe_item(engine, items, position)} twice, and a stream holds "
            "one array an item; select it once, and stack its arrays on a new axis"
        )
    per_item = items.kind != "clips"
    info = StreamInfo(origin=name, timed=False, access=access, derived=True, per_item=per_item)
    kept_placements(latest_catalog(engine.catalog.store), info, owners, overwrite=overwrite)
    return info, owners


def _run(task: _Task) -> Receipt:
    if receipt := adopt_receipt(task.store, task.receipt):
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
            placements += _store(writer, task.name, owners, results, "the function's result")
        receipt = Receipt(placements, writer.close())
    leave_receipt(task.store, task.receipt, receipt)
    return receipt


def _store(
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
        yield store_array(writer, Placement(key, sample_id, name, label), [array])
    if count < len(owners):
        raise misfit(f"ended after {count:,}")


def _commit(
    selection: "Selection",
    info: StreamInfo,
    converted: "Converted",
    *,
    timed: bool | None,
    overwrite: bool,
) -> Catalog:
    from cliplake.catalog.derived import with_stream

    items = selection.items.explicit()
    frames = pl.DataFrame({"key": pl.Series(items.key, dtype=pl.Int32), "frames": items.count})
    rows = frames.with_columns(item_labels(items)).join(converted.placements, on=["key", "item"])
    info = msgspec.structs.replace(info, timed_is_guess=timed is None)
    if timed is None:
        is_in_doubt = (pl.col("frames") == UNKNOWN) & pl.col("length").is_not_null()
        for clip in rows.filter(is_in_doubt)["id"].head(1):
            raise UsageError(
                f"stream {info.origin!r}: the length of clip {clip!r} is unknown, so the first "
                "axis may or may not be time; pass timed=True or timed=False"
            )
        timed = items.kind != "frames" and rows["length"].eq_missing(rows["frames"]).all()
    elif timed:
        is_longer = (pl.col("length") > pl.col("frames")) & (pl.col("frames") != UNKNOWN)
        for row in rows.filter(is_longer | pl.col("length").is_null()).head(1).rows(named=True):
            raise ShapeError(
                f"stream {info.origin!r}, clip {row['id']!r}: an array of shape {row['shape']} "
                f"does not fit {row['frames']} frames; put time first, or pass timed=False"
            )
    info = msgspec.structs.replace(info, timed=bool(timed))
    store = selection.engine.catalog.store
    return commit(store, lambda latest: with_stream(latest, info, converted, overwrite=overwrite))


def _inputs_digest(selection: "Selection", streams: Sequence[str]) -> str:
    """Covers the items, their order, and the content of the streams that they read."""
    engine, items, hasher = selection.engine, selection.items.explicit(), xxhash.xxh3_128()
    for numbers in (items.key, items.start, items.step, items.count, items.low, items.high):
        hasher.update(b"" if numbers is None else numbers.astype(np.int64).tobytes())
    is_selected = pl.col("key").is_in(pl.Series(items.key, dtype=pl.Int32).unique().implode())
    for name in (name for stream in streams for name in engine.stream_names(stream)):
        is_read = is_selected | name.startswith(FUTURES_PREFIX)  # a bank has a key of its own
        placed = engine.catalog.scan("placements").filter(is_read, stream=name)
        digests = placed.sort("key", "item").select(pl.col("digest").str.join()).collect().item()
        info = engine.snapshot.streams.get(name)
        timing = info and (info.timed, info.first_frame)
        hasher.update(f"{items.kind, name, timing, digests}".encode())
    return hasher.hexdigest()
