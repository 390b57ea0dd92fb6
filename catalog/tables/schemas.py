"""The columns of a lake's tables."""

import polars as pl

from cliplake.catalog.recipe import FUTURES_PREFIX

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
# In both tables, the other rows belong to future banks, which have keys of their own.
IS_CLIP = ~pl.col("origin").str.starts_with(FUTURES_PREFIX)
