"""The outcome of one check, and what the checks need to know of a stream."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from cliplake.query.engine import Engine
from cliplake.query.items import Integers, Items
from cliplake.query.lazy import LazyArray
from cliplake.query.streams import stream_array

Status = Literal["passed", "failed", "partial", "skipped"]
FINDINGS = pl.Schema({"subject": pl.String(), "detail": pl.String(), "clips": pl.List(pl.String)})
FETCH_IT = "fetch them to check them"


@dataclass(frozen=True)
class Check:
    name: str
    detail: str  # what was compared, or why nothing could be
    n_checked: int = 0  # clips
    n_unchecked: int = 0  # clips to which it applies, but on which it could not run
    findings: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=FINDINGS))

    @property
    def status(self) -> Status:
        if len(self.findings):
            return "failed"
        if not self.n_checked:
            return "skipped"
        return "partial" if self.n_unchecked else "passed"


def findings_of(rows: Iterable[tuple[str, str, list[str]]]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), FINDINGS, orient="row")


def gap(count: int, reason: str) -> str:
    """The end of a check's detail, where some clips were left out."""
    return f"; not checked: {count:,} clip{'s' * (count != 1)} {reason}" if count else ""


def keyed_clips(engine: Engine, *columns: str) -> pl.DataFrame:
    clips = engine.clips(["sample_id", *columns])
    return clips.with_columns(key=pl.int_range(pl.len(), dtype=pl.Int32))


def holders(engine: Engine, *streams: str) -> Integers:
    """The keys of the clips that have all of these streams in the lake."""
    return np.flatnonzero(np.logical_and.reduce([engine.index(s).form >= 0 for s in streams]))


def clip_array(engine: Engine, keys: Integers, stream: str) -> LazyArray:
    return stream_array(engine, Items.whole_clips(keys, engine.n_frames[keys]), stream)


def unfetched_keys(engine: Engine, origins: Iterable[str]) -> Integers:
    """The clips that have yet to fetch one of these streams of the recipe."""
    waiting = [origin for origin in origins if origin in engine.snapshot.unfetched]
    if not waiting:
        return np.empty(0, np.int32)
    rows = engine.catalog.unfetched(pl.col("origin").is_in(waiting))
    return rows.select(pl.col("key").unique()).collect()["key"].to_numpy()
