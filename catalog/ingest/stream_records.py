"""Naming newly converted streams, and keeping the snapshot's summary of each."""

from collections.abc import Sequence

import msgspec
import polars as pl

from cliplake.catalog.ingest.banks import streams_by_origin
from cliplake.catalog.recipe import FUTURES_PREFIX, Stream
from cliplake.catalog.tables.snapshot import Snapshot, StreamInfo


def name_streams(snapshot: Snapshot, placements: pl.DataFrame) -> pl.DataFrame:
    """Fill in `stream`. An array found in a file takes its key as its name, where that is free."""
    specs = streams_by_origin(snapshot.recipe)
    names = {(info.origin, info.source_key): name for name, info in snapshot.streams.items()}
    found = placements.filter(pl.col("array").is_not_null()).select("origin", "source_key")
    order = {origin: position for position, origin in enumerate(specs)}
    pairs = sorted(found.unique(maintain_order=True).rows(), key=lambda p: order.get(p[0], 0))
    for origin, key in (pair for pair in pairs if pair not in names):
        name = "" if key == "arr_0" else key  # what NumPy calls an array saved without a name
        if origin.startswith(FUTURES_PREFIX):
            names[origin, key] = FUTURES_PREFIX + (name or origin.split("/", 2)[2])
            continue
        name, taken = name or origin, {*names.values(), "is_pad", *(set(specs) - {origin})}
        if key and (specs[origin].table or name in taken or name.startswith(FUTURES_PREFIX)):
            name = f"{origin}/{key}"
        names[origin, key] = name
    named = pl.DataFrame(
        [(*pair, names[pair]) for pair in pairs],
        schema=dict.fromkeys(("origin", "source_key", "stream"), pl.String),
        orient="row",
    )
    joined = placements.drop("stream").join(named, on=["origin", "source_key"], how="left")
    stream = pl.when(pl.col("array").is_not_null()).then("stream")
    return joined.with_columns(stream=stream).select(placements.columns)


def summarise(snapshot: Snapshot, new: pl.DataFrame) -> dict[str, StreamInfo]:
    """The snapshot's streams with the new placements counted in."""
    specs, streams = streams_by_origin(snapshot.recipe), dict(snapshot.streams)
    for (name,), rows in new.drop_nulls("stream").group_by("stream", maintain_order=True):
        info = streams.get(str(name))
        if info is None:
            origin, key = rows.select("origin", "source_key").row(0)
            info = with_spec(StreamInfo(origin=origin, source_key=key, timed=False), specs[origin])
        shapes = rows["shape"].unique().to_list() + ([info.shape] if info.count else [])
        streams[str(name)] = msgspec.structs.replace(
            info,
            dtypes=tuple(sorted({*info.dtypes, *rows["dtype"].unique()})),
            shape=common_shape(shapes),
            count=info.count + len(rows),
        )
    return streams


def with_spec(info: StreamInfo, spec: Stream) -> StreamInfo:
    """What the recipe states wins over what was inferred."""
    stated = spec.timed
    if spec.table or info.origin.startswith(FUTURES_PREFIX):
        stated = False
    elif stated is None and spec.time_axis not in (0, "auto"):
        stated = True
    return msgspec.structs.replace(
        info,
        timed=info.timed if stated is None else stated,
        timed_is_guess=stated is None,
        first_frame=spec.first_frame,
        access=spec.access,
        columns=spec.columns,
        table=spec.table,
    )


def common_shape(shapes: Sequence[Sequence[int | None] | None]) -> tuple[int | None, ...] | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len({len(shape) for shape in known}) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True))
