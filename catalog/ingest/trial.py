"""What a conversion will store, judged by converting a few of its assets."""

import math
import tempfile
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from cliplake.catalog.ingest.convert import Asset, Task, convert
from cliplake.catalog.recipe import Stream
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.tables.frames import MOST_VALUES_A_FRAME
from cliplake.errors import SourceError
from cliplake.storage.stores.local import LocalStore

_MOST_CLIPS, _MOST_ARCHIVES = 32, 2
_MOST_BYTES = 64 << 20  # to store, and of an archive that has to be inflated
_PLACEMENT_BYTES = 40  # in Parquet


def trial_bytes(
    files: Files, streams: Mapping[str, Stream], assets: pl.DataFrame, rough_bytes: int
) -> int | None:
    """The bytes to store for rows of `sources`; None where a trial would be costly, or fails."""
    count = min(_MOST_CLIPS, _MOST_BYTES * assets["key"].n_unique() // max(rough_bytes, 1))
    if files.remote or not count:
        return None
    total = 0.0
    for rows in assets.partition_by("origin"):
        archives = spread(rows["archive"].unique().sort().to_list(), _MOST_ARCHIVES)
        if not all(_is_quick_to_open(files, archive) for archive in archives if archive):
            return None
        near = rows.filter(pl.col("archive").is_in(archives, nulls_equal=True))
        sample = near[spread(range(len(near)), max(count, 2))[:count]]
        try:
            stored = _stored_bytes(files, streams, sample)
        except (SourceError, OSError):  # the conversion itself reports it
            return None
        total += stored * _weight_ratio(rows, sample)
    return round(total)


def _is_quick_to_open(files: Files, archive: str) -> bool:
    info = files.stat(archive)
    return archive.endswith((".tar", ".zip")) or info is None or info.size_bytes <= _MOST_BYTES


def _stored_bytes(files: Files, streams: Mapping[str, Stream], sample: pl.DataFrame) -> int:
    unchecked = sample.with_columns(sha256=None, archive_sha256=None).sort("archive", "path", "key")
    with tempfile.TemporaryDirectory() as folder:
        store = LocalStore(Path(folder))
        receipt = convert(Task(files, store, streams, Asset.from_rows(unchecked)))
    # Small rows are stored again, as rows of `frames`, `objects` or `events`.
    return _PLACEMENT_BYTES * len(receipt.placements) + sum(
        array.shard_bytes * (2 if math.prod(array.row_shape) <= MOST_VALUES_A_FRAME else 1)
        for array in receipt.arrays
    )


def _weight_ratio(rows: pl.DataFrame, sample: pl.DataFrame) -> float:
    """How many times the sample all the rows are: by length, by size, or else by count."""
    for weight in (pl.col("stop") - pl.col("start"), pl.col("size_bytes")):
        whole, part = (table.select(weight).to_series() for table in (rows, sample))
        if not whole.null_count() and part.sum():
            return float(whole.sum()) / float(part.sum())
    return len(rows) / len(sample)
