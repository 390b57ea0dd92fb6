"""Which streams run over time, and by which clock, where nobody states it: from their lengths.

The answers follow from all that is stored, so the order of fetches makes no lasting difference.
`held` always has placements of whole clips of one source.
"""

import re
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from cliplake.catalog.tables.stream_record import StreamRecord

# Under this many frames, a length one off the clip's is as likely that of a 3×3 matrix.
_LEAST_FRAMES_TO_TELL = 6
_TIMES = re.compile(r"(^|[_/.\-])(time_?stamps?|stamps?|times?|ts?)(_[mnu]?s)?$", re.I)


def follows_frames() -> pl.Expr:
    """Of rows with a `length` and their clip's or item's `frames`: whether the stream is timed."""
    length = pl.col("length")
    varies = length.n_unique() > 1
    tolerance = (varies | (pl.max("frames") >= _LEAST_FRAMES_TO_TELL)).cast(pl.Int64)
    fits = ((length - pl.col("frames")).abs() <= tolerance).fill_null(False)
    # A few recordings that were cut off must not make a signal static in every clip.
    return fits.all() | (varies & (fits.mean() > 0.5))


def guess_timed(
    held: pl.DataFrame, listed: pl.Series, video: Sequence[str], *, is_partial: bool
) -> set[str]:
    """The streams whose lengths follow their clips'. `listed` has the source's own, by key."""
    length, shape = pl.col("length"), pl.col("shape").list
    is_picture = (shape.len() == 3) & (pl.col("dtype") == "|u1") & shape.last().is_in([1, 3, 4])
    size = shape.eval(pl.element().product()).list.first()
    # With no video and no listed length, a clip's largest array stands in.
    references = (
        held.filter(length > 0)
        .with_columns(is_video=pl.col("stream").is_in(list(video)))
        .sort("is_video", ~is_picture, size, length)
        .group_by("key")
        .agg(pl.last("is_video"), frames=length.last())
    )
    known = listed.gather(references["key"])
    references = references.with_columns(
        frames=known.fill_null(references["frames"]),
        is_sure=known.is_not_null() | references["is_video"],
    )
    if is_partial:
        is_long = pl.col("frames") >= _LEAST_FRAMES_TO_TELL
        references = references.filter(pl.col("is_sure") | is_long)
    rows = held.join(references, on="key")
    rows = rows.filter(pl.col("is_sure") | ~pl.col("is_sure").any().over("stream"))
    verdicts = rows.group_by("stream").agg(timed=follows_frames())
    return {*verdicts.filter("timed")["stream"], *video}


def guess_clock(
    records: Mapping[str, StreamRecord], timed: Collection[str], video: Sequence[str], stated: str
) -> str | None:
    """The stream with each frame's time: the one stated, unless its rate is not the frames'."""
    if stated in timed:
        return stated
    times = [name for name in timed if _holds_times(name, records[name])]
    of_video = [name for name in times if _TIMES.sub("", name) in video]
    if of_video:
        return min(of_video, key=lambda name: video.index(_TIMES.sub("", name)))
    if stated not in records:
        return stated  # it may yet be fetched
    return times[0] if len(times) == 1 else None


def guess_own_times(
    held: pl.DataFrame, records: Mapping[str, StreamRecord], untimed: Collection[str]
) -> dict[str, str]:
    """Each stream that runs at a rate of its own, and the stream of times that is as long."""
    found: dict[str, str] = {}
    lengths = held.filter(pl.col("stream").is_in(list(untimed))).select("key", "stream", "length")
    for times in sorted(name for name in untimed if _holds_times(name, records[name])):
        own = lengths.filter(stream=times).select("key", times="length")
        is_as_long = pl.col("length").eq_missing(pl.col("times")).all()
        fits = is_as_long & (pl.max("times") >= _LEAST_FRAMES_TO_TELL)
        verdicts = lengths.join(own, on="key", how="left").group_by("stream").agg(fits=fits)
        for name in verdicts.filter("fits")["stream"]:
            is_named_after = name in (times, _TIMES.sub("", times))
            if name not in found or is_named_after:
                found[name] = times
    return found


def _holds_times(name: str, record: StreamRecord) -> bool:
    is_a_number_a_row = bool(record.shape) and (record.shape or ())[1:] in ((), (1,))
    are_numbers = all(dtype[1] in "iuf" for dtype in record.dtypes)
    return is_a_number_a_row and are_numbers and bool(_TIMES.search(name))
