"""Toy v2.1's manifests and asset index at their published size, with no archives."""

import os
from pathlib import Path

import numpy as np
import polars as pl

from cliplake.demo.toy import write_manifests
from cliplake.demo.toy_clips import Studio
from cliplake.demo.toy_plan import (
    FULL_SCALE,
    Row,
    bank_row,
    file_kinds,
    file_paths,
    plan_banks,
    plan_clips,
)

_ARCHIVES = {"core": 507, "extension": 2398, "references": 144}
# These bring the index to about 2.4 million rows.
_FURTHER_CORE_FILES = ("flow", "boxes", "contacts")
_FURTHER_EXTENSION_FILES = ("flow",)
_ROWS_A_BATCH = 20_000


def write_toy_metadata(folder: str | os.PathLike[str], *, seed: int = 0) -> Path:
    """237,150 clips of 11,904 families in 3,049 absent archives. Hashes and sizes are random."""
    folder = Path(folder)
    studio = Studio(seed=seed, size=256, frames=96, look="textured")
    core, extension = plan_clips(FULL_SCALE)
    for rows, further in ((core, _FURTHER_CORE_FILES), (extension, _FURTHER_EXTENSION_FILES)):
        for row in rows:
            row |= file_paths(row, file_kinds(row) + further)
    legacy, canonical = plan_banks(core, extension)
    legacy_banks = [bank_row(row, state_draws=128, rgb_draws=0) for row in legacy]
    banks = [bank_row(row, state_draws=128, rgb_draws=32) for row in canonical]
    archive_count = sum(_ARCHIVES.values())
    write_manifests(folder, studio, (core, extension), (legacy_banks, banks), archive_count)

    rng = np.random.default_rng(seed)
    with (folder / "asset_index.jsonl").open("wb") as index:
        for part, rows in zip(_ARCHIVES, (core, extension, legacy_banks + banks), strict=True):
            count = _ARCHIVES[part]
            names = pl.Series([f"archives/{part}-{number:04}.tar" for number in range(count)])
            hashes = _random_hashes(rng, count)
            archive_of_row = np.arange(len(rows)) * count // len(rows)
            for start in range(0, len(rows), _ROWS_A_BATCH):
                batch = slice(start, start + _ROWS_A_BATCH)
                own = [_paths(row) for row in rows[batch]]
                paths = pl.Series([path for row in own for path in row])
                archive = archive_of_row[batch].repeat([len(row) for row in own])
                columns = {
                    "path": paths,
                    "archive": names.gather(archive),
                    "member": paths,
                    "size_bytes": rng.integers(1_000, 735_000, len(paths)),
                    "sha256": _random_hashes(rng, len(paths)),
                    "archive_sha256": hashes.gather(archive),
                }
                pl.DataFrame(columns).write_ndjson(index)
    return folder


def _paths(row: Row) -> list[str]:
    return [value for name, value in row.items() if name.endswith("_path")]


def _random_hashes(rng: np.random.Generator, count: int) -> pl.Series:
    return pl.Series(rng.bytes(32 * count).hex(" ", 32).split())
