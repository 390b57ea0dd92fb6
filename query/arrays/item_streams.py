"""Streams that hold an array for each range or single frame, and not for each clip."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.catalog.tables.locate import LOCATION_COLUMNS, build_index
from cliplake.catalog.tables.stream_index import Form, StreamIndex
from cliplake.errors import ShapeError, UnknownStreamError
from cliplake.query.arrays.indexing import Positions, as_array, shape_of
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items, offsets_of

_FRAMES_A_CHECK = 1 << 20


def item_labels(items: Items) -> pl.Series:
    """What tells apart the items of one clip, in `placements`.

    It is `start:step:count:kind`, and then the first and last real frame if any frame is padding.
    """
    if items.kind == "clips":
        return pl.repeat("", len(items), eager=True).alias("item")
    items = items.explicit()
    low, high = items.extent()
    last = items.start + (items.count - 1) * items.step
    is_padded = (np.minimum(items.start, last) != low) | (np.maximum(items.start, last) != high)
    fields = pl.DataFrame({"start": items.start, "step": items.step, "count": items.count})
    bounds = (pl.when(pl.Series(is_padded)).then(pl.Series(edge)) for edge in (low, high))
    kind = pl.lit("frame" if items.kind == "frames" else "range")
    label = pl.concat_str(pl.all(), kind, *bounds, separator=":", ignore_nulls=True)
    return fields.select(item=label).to_series()


def item_placements(engine: Engine, items: Items, stream: str) -> pl.DataFrame:
    """A row an item, with no `array` where the stream is not stored for it."""
    stored = engine.catalog.scan("placements").filter(stream=stream)
    rows = stored.select("key", "item", *LOCATION_COLUMNS).collect()
    owners = as_stored(item_owners(items), rows)
    return owners.join(rows, on=["key", "item"], how="left", maintain_order="left")


def item_owners(items: Items) -> pl.DataFrame:
    keys = pl.Series("key", items.explicit().key, pl.Int32)
    return pl.DataFrame([keys, item_labels(items)])


def as_stored(owners: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """The owners, with the labels that they have among these placements.

    A stored label that ends after the count does not say its kind or padding, and so fits any.
    """
    short = stored.filter(pl.col("item").str.count_matches(":") == 2)
    if short.is_empty():
        return owners
    matched = owners.with_columns(short=pl.col("item").str.extract(r"^([^:]*:[^:]*:[^:]*)")).join(
        short.select("key", short="item", found="item"),
        on=["key", "short"],
        how="left",
        maintain_order="left",
    )
    return matched.with_columns(item=pl.coalesce("found", "item")).select(owners.columns)


def reads_by_frame(engine: Engine, items: Items, stream: str) -> bool:
    """Whether arrays that were stored for single frames are to be stacked into these items."""
    if items.kind == "frames" or engine.snapshot.streams[stream].timed:
        return False
    # A label without a kind is that of a frame, or of a range of one frame.
    is_one_frame = items.kind == "ranges" and (items.count == 1).all()
    pattern = r":frame$" if is_one_frame else r":frame$|^[^:]*:1:1$"
    stored = engine.catalog.scan("placements").filter(stream=stream)
    return bool(stored.select(pl.col("item").str.contains(pattern).all()).collect().item())


@dataclass(frozen=True)
class FrameReader:
    """Reads single frames' arrays as rows. An array's number is a clip key, and a row a frame."""

    addresses: Integers  # key << 32 | frame, sorted
    frames: StreamIndex  # by position in `addresses`

    @staticmethod
    def of(engine: Engine, stream: str) -> "FrameReader":
        frame = pl.col("item").str.split(":").list.first().cast(pl.Int64)
        stored = engine.catalog.scan("placements").filter(stream=stream)
        rows = stored.select(
            *LOCATION_COLUMNS, address=frame + pl.col("key").cast(pl.Int64) * 2**32
        )
        placements = rows.sort("address").with_row_index("key").collect()
        frames = build_index(engine.catalog, stream, placements, len(placements))
        return FrameReader(placements["address"].to_numpy(), frames)

    def read(
        self,
        array: Integers,
        rows: Integers,
        *,
        within: tuple[Positions, ...] = (),
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        index = self.frames
        slots = self.addresses.searchsorted(array.astype(np.int64)[:, None] << 32 | rows).ravel()
        shape = index.forms[index.form[slots[0]]].shape
        within = (*within, *map(range, shape[len(within) :]))
        own_rows = index.start[slots, None] + as_array(within[0] if within else 0)
        values = index.reader.read(index.array[slots], own_rows, within=within[1:])
        values = values.reshape(*rows.shape, *(size for a in within for size in shape_of(a)))
        if out is None:
            return values
        out[...] = values
        return out

    def holds(self, items: Items) -> NDArray[np.bool_]:
        """For each block: whether every frame of its items is stored."""
        (low, high), keys = items.extent(), items.key.astype(np.int64) << 32
        found = self.addresses.searchsorted([keys | low, keys | high + 1])
        holds: NDArray[np.bool_] = (found[1] - found[0] == high - low + 1) & (items.count > 0)
        # An item that skips frames may not need those that are absent.
        doubtful = np.flatnonzero(~holds & (found[1] > found[0]))
        size = max(1, _FRAMES_A_CHECK // int((items.count * items.block_sizes).max(initial=1)))
        for first in range(0, len(doubtful), size):
            blocks = items.take_blocks(at := doubtful[first : first + size])
            part = blocks.explicit()
            steps = np.minimum(np.arange(part.count.max()), part.count[:, None] - 1)
            frames = part.start[:, None] + part.step[:, None] * steps
            first_real, last_real = part.extent()
            frames = frames.clip(first_real[:, None], last_real[:, None])
            wanted = part.key.astype(np.int64)[:, None] << 32 | frames
            slots = self.addresses.searchsorted(wanted).clip(max=len(self.addresses) - 1)
            is_whole = (self.addresses[slots] == wanted).all(axis=1)
            holds[at] = np.logical_and.reduceat(is_whole, offsets_of(blocks.block_sizes)[:-1])
        return holds


def frames_index(engine: Engine, items: Items, stream: str) -> StreamIndex:
    """Single frames' arrays as a timed stream of these items' clips."""
    reader = FrameReader.of(engine, stream)
    if len(lacking := items.key[~reader.holds(items)]):
        raise UnknownStreamError(
            f"{stream!r} is stored for single frames, but not for all those selected of clip "
            f"{engine.sample_ids[lacking[0]]}; store the others, or use having({stream!r})"
        )
    stored, size = reader.frames, len(engine.n_frames)
    keys, frames = np.divmod(reader.addresses, 2**32)
    lengths, frame_form = np.maximum(engine.n_frames, 0).astype(np.int64), np.full(size, -1)
    frame_form[keys] = stored.form
    if len(uneven := np.intersect1d(keys[frame_form[keys] != stored.form], items.key)):
        raise ShapeError(
            f"{stream!r} differs in shape or dtype between the frames of clip "
            f"{engine.sample_ids[uneven[0]]}, so they cannot be stacked; select single frames"
        )
    if items.kind != "clips":
        np.maximum.at(lengths, keys, frames + 1)
    held, form = np.unique(keys), np.full(size, -1, np.int32)
    traits = np.column_stack([frame_form[held], lengths[held]])
    distinct, numbers = np.unique(traits, axis=0, return_inverse=True)
    form[held] = numbers.reshape(-1)
    forms = [(stored.forms[number], length) for number, length in distinct.tolist()]
    record = stored.record
    return replace(
        stored,
        reader=reader,
        record=msgspec.structs.replace(
            record,
            axes=("time", *record.axes),
            shape=None if record.shape is None else (None, *record.shape),
            timed=True,
            per_item=False,
        ),
        forms=tuple(Form(dtype, (length, *shape)) for (dtype, shape), length in forms),
        form=form,
        array=np.arange(size, dtype=np.int32),
        start=np.zeros(size, np.int64),
        rows=lengths,
    )
