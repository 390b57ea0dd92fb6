"""Naming newly converted streams, and keeping the snapshot's summary of each."""

from collections.abc import Sequence

import msgspec
import polars as pl

from cliplake.catalog.futures import streams_by_origin
from cliplake.catalog.locate import main_video
from cliplake.catalog.recipe import FUTURES_PREFIX, Stream
from cliplake.catalog.snapshot import Snapshot, StreamInfo

# Under this many frames, a length one off the clip's is as likely that of a 3×3 matrix.
_LEAST_FRAMES_TO_TELL = 6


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


def summarise(snapshot: Snapshot, new: pl.DataFrame, n_frames: pl.Series) -> dict[str, StreamInfo]:
    """The snapshot's streams with the new placements counted in. `n_frames` is by clip key."""
    specs, streams = streams_by_origin(snapshot.recipe), dict(snapshot.streams)
    new = new.filter(pl.col("stream").is_not_null())
    lengths = _likely_lengths(snapshot, new, n_frames)
    for (name,), rows in new.group_by("stream", maintain_order=True):
        info = streams.get(str(name))
        if info is None:
            origin = rows["origin"][0]
            timed = _follows_clips(str(name), rows, lengths, main_video(snapshot))
            info = StreamInfo(origin=origin, source_key=rows["source_key"][0], timed=timed)
            info = with_spec(info, specs[origin])
        shapes = [*rows["shape"].unique().to_list(), *[info.shape] * bool(info.count)]
        streams[str(name)] = msgspec.structs.replace(
            info,
            dtypes=tuple(sorted({*info.dtypes, *rows["dtype"].unique()})),
            shape=common_shape(shapes),
            count=info.count + len(rows),
        )
    return streams


def with_spec(info: StreamInfo, spec: Stream) -> StreamInfo:
    """What the recipe states wins over what was inferred."""
    timed = info.timed or spec.time_axis not in (0, "auto") if spec.timed is None else spec.timed
    return msgspec.structs.replace(
        info,
        timed=timed and not spec.table and not info.origin.startswith(FUTURES_PREFIX),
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


def _likely_lengths(snapshot: Snapshot, new: pl.DataFrame, n_frames: pl.Series) -> pl.DataFrame:
    """Each clip's length if known, else that of its video, else that of its largest array."""
    own = new.filter(~pl.col("origin").str.starts_with(FUTURES_PREFIX), pl.col("length") > 0)
    size = pl.col("shape").list.eval(pl.element().product()).list.first()
    ranked = own.sort(pl.col("stream").is_in(main_video(snapshot)), size, "length")
    lengths = ranked.group_by("key").agg(n_frames=pl.col("length").last())
    return lengths.with_columns(n_frames.gather(lengths["key"]).fill_null(lengths["n_frames"]))


def _follows_clips(
    name: str, rows: pl.DataFrame, lengths: pl.DataFrame, video: Sequence[str]
) -> bool:
    if rows["length"].null_count() or name.startswith(FUTURES_PREFIX):
        return False
    rows = rows.join(lengths, on="key")
    offsets = set(rows["length"] - rows["n_frames"])
    if name in video or offsets == {0}:
        return True
    is_telling = (rows["n_frames"] >= _LEAST_FRAMES_TO_TELL).any() or rows["length"].n_unique() > 1
    return bool(offsets) and offsets <= {-1, 0, 1} and is_telling
