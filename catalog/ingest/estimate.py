"""How many bytes a conversion will read and store: by files' sizes, or by converting a sample."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from cliplake.catalog.ingest.convert import Asset, Task, convert
from cliplake.catalog.recipe import Stream
from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.sampling import spread
from cliplake.catalog.tables.frames import MOST_VALUES_A_FRAME
from cliplake.errors import SourceError
from cliplake.storage.stores.local import LocalStore

# Stored bytes for each byte of source.
_DECODED_RATIOS = {"video": 40.0, "jpg": 12.0, "jpeg": 12.0}
_RATIOS = {"png": 2.0} | dict.fromkeys(("npy", "h5", "hdf5", *_DECODED_RATIOS), 1.0)
_OTHER_RATIO = 1.35
_SIZED_LOCAL, _SIZED_REMOTE, _SIZED_SEQUENCES = 4096, 64, 8
_SAMPLED_CLIPS, _SAMPLED_ARCHIVES = 32, 2
_SAMPLE_BYTES = 64 << 20  # the most to store for a sample, or to inflate for it
_PLACEMENT_BYTES = 40  # in Parquet


@dataclass(frozen=True)
class Estimate:
    transfer_bytes: int  # read from the source, or downloaded
    store_bytes: int  # added to the lake


def estimate_bytes(files: Files, assets: pl.DataFrame, *, decode: bool = False) -> Estimate:
    """Estimate the conversion of `assets`, with no download and without opening an archive.

    `assets` has a row an array, with the nullable columns stream, path (the member's name where
    archive is set), archive, size_bytes (of the file at path), group, index, start and stop.
    Past a few thousand files of unknown size, a sample stands for the rest.
    """
    is_loose = pl.col("archive").is_null()
    parts = (
        assets.lazy()
        .filter(pl.col("path").is_not_null())
        .cast({"stream": pl.String, "path": pl.String, "archive": pl.String})
        .cast(dict.fromkeys(("size_bytes", "index", "start", "stop"), pl.Float64))
        .with_columns(rows=pl.col("stop") - pl.col("start").fill_null(0))
        .with_columns(pl.col("stream").cast(pl.Categorical))
        # Hashes group several times faster than millions of paths do.
        .group_by(file=pl.col("path").hash() ^ pl.col("archive").hash(1), maintain_order=True)
        .agg(
            pl.col("archive", "path", "stream").first(),
            pl.col("size_bytes", "stop", "index").max(),
            pl.col("rows").sum(),
            pl.col("stream").n_unique().alias("streams"),
            pl.len(),
        )
        .with_columns(kind=pl.col("path").str.tail(4).cast(pl.Categorical))
        .collect()
    )
    # An archive that is not there is at least as large as the members that are wanted.
    archives = parts.filter(~is_loose).group_by("archive").agg(pl.sum("size_bytes")).sort("archive")
    archive_bytes = archives.select(
        "archive", archive_bytes=pl.max_horizontal("size_bytes", _sizes(files, archives["archive"]))
    )
    # A member of unknown size takes an equal part of its archive.
    members = (
        parts.filter(~is_loose)
        .join(archive_bytes, on="archive")
        .with_columns(
            pl.col("size_bytes").fill_null(pl.col("archive_bytes") / pl.len().over("archive"))
        )
        .drop("archive_bytes")
    )
    loose = [_sized(files, part) for part in parts.filter(is_loose).partition_by("stream")]
    sizes = [archive_bytes["archive_bytes"], *(part["size_bytes"] for part in loose)]
    transfer = sum(float(size.sum()) for size in sizes)
    by_kind = pl.concat([members, *loose]).partition_by("stream", "kind")
    ratios = _RATIOS | _DECODED_RATIOS if decode else _RATIOS
    return Estimate(round(transfer), round(sum(_store_bytes(part, ratios) for part in by_kind)))


def _sized(files: Files, loose: pl.DataFrame) -> pl.DataFrame:
    unknown = loose.filter(pl.col("size_bytes").is_null())
    known = loose.filter(pl.col("size_bytes").is_not_null())
    return pl.concat([known, unknown.with_columns(size_bytes=_sizes(files, unknown["path"]))])


def _sizes(files: Files, paths: pl.Series) -> pl.Series:
    sizes = np.zeros(len(paths))
    count = _SIZED_REMOTE if files.remote else _SIZED_LOCAL
    if len(paths) and "*" in paths[0]:
        count = _SIZED_SEQUENCES
    if chosen := spread(range(len(paths)), count):
        measured = [_size(files, paths[position]) for position in chosen]
        sizes[:] = np.mean(measured)
        sizes[chosen] = measured
    return pl.Series(sizes)


def _size(files: Files, path: str) -> float:
    """The bytes of a file, an image sequence or a Zarr folder; 0 where there is none."""
    if "*" not in path and path != ".":
        if info := files.stat(path):
            return info.size_bytes
        if "." in path.removesuffix(".zarr").rpartition("/")[2]:  # named like a file, not a folder
            return 0
    names = files.glob(path if "*" in path else f"{path}/**/*".removeprefix("./"))
    infos = [files.stat(name) for name in spread(names, _SIZED_REMOTE)]
    return sum(info.size_bytes for info in infos if info) * len(names) / max(len(infos), 1)


def _store_bytes(part: pl.DataFrame, ratios: Mapping[str, float]) -> float:
    """The stored size of the files of one stream and kind."""
    # Clips may take only a part of a file. Its length is taken to be the last row that they name.
    share = pl.coalesce(pl.col("rows") / pl.col("stop"), pl.col("len") / (pl.col("index") + 1))
    share = (share / pl.col("streams")).fill_nan(0).fill_null(1).clip(0, 1)
    kind = part["kind"][0].rpartition(".")[2].lower()
    ratio = ratios.get("video" if kind_of(f".{kind}") == "video" else kind, _OTHER_RATIO)
    return float(part.select((pl.col("size_bytes") * share).sum()).item()) * ratio


def measure_bytes(
    files: Files,
    streams: Mapping[str, Stream],
    assets: pl.DataFrame,
    rough_bytes: int,
    *,
    decode: bool,
) -> int | None:
    """Convert a few rows of `sources` and scale up. None where that is costly, or fails."""
    count = min(_SAMPLED_CLIPS, _SAMPLE_BYTES * assets["key"].n_unique() // max(rough_bytes, 1))
    if files.remote or not count:
        return None
    total = 0.0
    for rows in assets.partition_by("origin"):
        archives = spread(rows["archive"].unique().sort().to_list(), _SAMPLED_ARCHIVES)
        if not all(_is_quick_to_open(files, archive) for archive in archives if archive):
            return None
        near = rows.filter(pl.col("archive").is_in(archives, nulls_equal=True))
        sample = near[spread(range(len(near)), max(count, 2))[:count]]
        try:
            stored = _sample_bytes(files, streams, sample, decode=decode)
        except (SourceError, OSError):  # the conversion itself reports it
            return None
        total += stored * _weight_ratio(rows, sample)
    return round(total)


def _is_quick_to_open(files: Files, archive: str) -> bool:
    info = files.stat(archive)
    return archive.endswith((".tar", ".zip")) or info is None or info.size_bytes <= _SAMPLE_BYTES


def _sample_bytes(
    files: Files, streams: Mapping[str, Stream], sample: pl.DataFrame, *, decode: bool
) -> int:
    unchecked = sample.with_columns(sha256=None, archive_sha256=None).sort("archive", "path", "key")
    with tempfile.TemporaryDirectory() as folder:
        store = LocalStore(Path(folder))
        receipt = convert(Task(files, store, streams, Asset.from_rows(unchecked), decode))
    # Small rows are stored again, as rows of `frames`, `objects` or `events`.
    return _PLACEMENT_BYTES * len(receipt.placements) + sum(
        array.shard_bytes * (2 if math.prod(array.read_type.shape) <= MOST_VALUES_A_FRAME else 1)
        for array in receipt.arrays
    )


def _weight_ratio(rows: pl.DataFrame, sample: pl.DataFrame) -> float:
    """How many times the sample all the rows are: by length, by size, or else by count."""
    for weight in (pl.col("stop") - pl.col("start"), pl.col("size_bytes")):
        whole, part = (table.select(weight).to_series() for table in (rows, sample))
        if not whole.null_count() and part.sum():
            return float(whole.sum()) / float(part.sum())
    return len(rows) / len(sample)
