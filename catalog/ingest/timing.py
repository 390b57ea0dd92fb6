"""Which streams run over time, and how long each clip is.

Both follow from all that is placed, so the order of fetches makes no lasting difference.
"""

import polars as pl

from cliplake.catalog.tables.locate import main_video
from cliplake.catalog.tables.snapshot import Snapshot
from cliplake.errors import SourceError

# Under this many frames, a length one off the clip's is as likely that of a 3×3 matrix.
_LEAST_FRAMES_TO_TELL = 6


def guess_timed(snapshot: Snapshot, held: pl.DataFrame, listed: pl.Series) -> dict[str, bool]:
    """For each held stream that the recipe leaves open: whether its length follows its clips'.

    `held` has placements of whole clips, and `listed` the source's own lengths by clip key.
    """
    video, length = main_video(snapshot), pl.col("length")
    shape = pl.col("shape").list
    is_picture = (shape.len() == 3) & (pl.col("dtype") == "|u1") & shape.last().is_in([1, 3, 4])
    size = shape.eval(pl.element().product()).list.first()
    # With no video and no listed length, a clip's largest array stands in.
    references = (
        held.filter(length > 0)
        .with_columns(is_video=pl.col("stream").is_in(video))
        .sort("is_video", ~is_picture, size, length)
        .group_by("key")
        .agg(pl.last("is_video"), frames=length.last())
    )
    known = listed.gather(references["key"])
    references = references.with_columns(
        frames=known.fill_null(references["frames"]),
        is_sure=known.is_not_null() | references["is_video"],
    )
    if snapshot.unfetched:
        references = references.filter(
            pl.col("is_sure") | (pl.col("frames") >= _LEAST_FRAMES_TO_TELL)
        )

    guessed = [
        name for name, info in snapshot.streams.items() if info.timed_is_guess and not info.derived
    ]
    rows = held.filter(pl.col("stream").is_in(guessed)).join(references, on="key")
    rows = rows.filter(pl.col("is_sure") | ~pl.col("is_sure").any().over("stream"))
    varies = length.n_unique() > 1
    tolerance = (varies | (pl.max("frames") >= _LEAST_FRAMES_TO_TELL)).cast(pl.Int64)
    fits = ((length - pl.col("frames")).abs() <= tolerance).fill_null(False)
    # A few recordings that were cut off must not make a signal static in every clip.
    verdicts = rows.group_by("stream").agg(timed=fits.all() | (varies & (fits.mean() > 0.5)))
    timed = {*verdicts.filter("timed")["stream"], *video}
    return {name: name in timed for name in set(guessed) & set(held["stream"].unique())}


def clip_lengths(snapshot: Snapshot, held: pl.DataFrame, listed: pl.Series) -> pl.DataFrame:
    """A clip is as long as its video; without that, as listed, or as its longest timed stream."""
    first = {name: info.first_frame for name, info in snapshot.streams.items() if info.timed}
    video = {name: rank for rank, name in enumerate(main_video(snapshot))}
    stream = pl.col("stream")
    end = pl.col("length") + stream.replace_strict(first, default=None, return_dtype=pl.Int64)
    rank = stream.replace_strict(video, default=None, return_dtype=pl.Int64)
    lengths = (
        held.with_columns(end=end, rank=rank)
        .group_by("key")
        .agg(
            pl.first("id"),
            video=pl.col("end").filter(pl.col("rank") == pl.min("rank")).first(),
            longest=pl.max("end"),
        )
    )
    lengths = lengths.with_columns(listed=listed.gather(lengths["key"]))
    wrong = lengths.filter(pl.col("video") != pl.col("listed"))
    if len(wrong) and snapshot.recipe.clips.n_frames is not None:
        row = wrong.row(0, named=True)
        raise SourceError(
            f"clip {row['id']!r}: the source lists {row['listed']} frames, but its video has "
            f"{row['video']}; correct the file, or remove `n_frames` from the recipe"
        )
    return lengths.select("key", n_frames=pl.coalesce("video", "listed", "longest"))
