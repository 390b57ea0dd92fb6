"""The columns of a lake's tables."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.tables.snapshot import KeyRanges, Source

Keys = NDArray[np.integer[Any]]
# A table for each edited column of `clips`, each added column of `frames`, each saved selection.
EDITS, FRAME_VALUES, SAVED = "clips:", "frames:", "saved:"
BANK_FIELDS = "banks:"  # and one for each kind of bank of each source
# A fetch writes its columns as edits. What users set in those lies over them, in a second table.
UPDATES = "updates:"
EDIT_LAYERS = (EDITS, UPDATES)
ID_COLUMNS = ("sample_id", "family_id", "trajectory_id")  # which start with their source's name

CORE_COLUMNS = (
    *("sample_id", "family_id", "trajectory_id", "split"),
    *("cell_id", "cohorts", "n_frames", "fps"),
)
# Selections, exports and the grouped tables give these names a meaning of their own.
RESERVED_COLUMNS = (
    *("start", "stop", "step", "frame", "digest", "is_pad", "pad_bounds"),
    *("n_clips", "n_families", "n_trajectories", "any_cohorts"),
)

SOURCES = pl.Schema(
    {"key": pl.Int32, "id": pl.String, "origin": pl.String, "path": pl.String}
    | dict.fromkeys(("archive", "sha256", "archive_sha256", "group", "version"), pl.String)
    | dict.fromkeys(("index", "start", "stop", "size_bytes"), pl.Int64)
    | {"missing": pl.Boolean}
)
# A row without an array records that the clip's file does not hold an optional stream.
PLACEMENTS = pl.Schema(
    {"key": pl.Int32}
    | dict.fromkeys(("id", "item", "origin", "stream", "source_key", "array"), pl.String)
    | dict.fromkeys(("start", "stop", "length"), pl.Int64)
    | {"dtype": pl.String, "shape": pl.List(pl.Int64), "digest": pl.String}
)
# The origin of the placements that a dropped stream leaves behind, empty, for its clips' digests.
TRACE = "(dropped)"
# What a clip's digest knows an array by.
DIGEST_KEY = pl.when(pl.col("source_key") == "").then("origin").otherwise("source_key")
# In both tables, the other rows belong to future banks, which have keys of their own.
IS_CLIP = ~pl.col("origin").str.starts_with(FUTURES_PREFIX)
# `snapshot` is the last one that had the clip. A clip that its source has lost, unlike one that a
# user has dropped, may come back. A purged one has no rows left in the other tables.
DROPPED = pl.Schema(
    {"key": pl.Int32, "sample_id": pl.String, "snapshot": pl.Int64}
    | {"is_lost": pl.Boolean, "is_purged": pl.Boolean}
)


def has_key(keys: Keys | pl.Series) -> pl.Expr:
    """The bounds let a scan skip row groups."""
    series = pl.Series(keys).cast(pl.Int32)
    if series.is_empty():
        return pl.col("key") < 0
    is_near = pl.col("key").is_between(pl.lit(series.min()), pl.lit(series.max()))
    return is_near & pl.col("key").is_in(series.implode())


def in_ranges(ranges: KeyRanges) -> pl.Expr:
    key = pl.col("key")
    return pl.any_horizontal(key < 0, *(key.is_between(*pair, closed="left") for pair in ranges))


def is_from(source: Source) -> pl.Expr:
    """For `sources` and `placements`: whether a row is of one of a source's clips or banks."""
    return (IS_CLIP & in_ranges(source.keys)) | (~IS_CLIP & in_ranges(source.bank_keys))


def rows_of_clips(table: str, clips: pl.DataFrame) -> pl.Expr | None:
    """Which rows of a table belong to the clips with this `key` and `sample_id`, if any can."""
    if clips.is_empty():
        return None
    if table in ("sources", "placements"):
        return IS_CLIP & has_key(clips["key"])
    if table == "futures" or table.startswith(EDIT_LAYERS):
        return has_key(clips["key"])
    if table in ("frames", "objects", "events") or table.startswith((FRAME_VALUES, SAVED)):
        return pl.col("sample_id").is_in(clips["sample_id"].implode())
    return None
