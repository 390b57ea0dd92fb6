"""The outcome of one check, and what the checks need to know of a stream."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl
import xxhash

from cliplake.query.arrays.batches import read_batches
from cliplake.query.arrays.lookup import stream_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.document import counted
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items

Status = Literal["failed", "passed", "partial", "skipped"]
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
    return f"; not checked: {counted(count, 'clip')} {reason}" if count else ""


def keyed_clips(engine: Engine, *columns: str) -> pl.DataFrame:
    clips = engine.clips(["sample_id", *columns])
    return clips.with_columns(key=pl.int_range(pl.len(), dtype=pl.Int32))


def holders(engine: Engine, *streams: str) -> Integers:
    """The keys of the clips that have all of these streams in the lake."""
    return np.flatnonzero(np.logical_and.reduce([engine.index(s).form >= 0 for s in streams]))


def clip_array(engine: Engine, keys: Integers, stream: str) -> StreamArray:
    return stream_array(engine, Items.whole_clips(keys, engine.n_frames[keys]), stream)


def same_forms(*forms: Integers) -> list[Integers]:
    """Positions in groups whose arrays agree in dtype and shape, and so can be read together."""
    rows = pl.DataFrame(list(forms), orient="col").with_row_index("at")
    groups = rows.group_by(pl.exclude("at"), maintain_order=True).agg("at")
    return [at.to_numpy().astype(np.int64) for at in groups["at"]]


def observed_rows(engine: Engine, stream: str) -> int:
    return max((engine.snapshot.recipe.observed_frames or 0) - engine.index(stream).first_frame, 0)


def history_digests(engine: Engine, keys: Integers, stream: str, *, first: int = 0) -> pl.Series:
    """A hash of each clip's rows of a stream, from row `first` to the last observed frame."""
    digests: list[str] = []
    if len(keys):
        array = clip_array(engine, keys, stream)[:, : observed_rows(engine, stream)][:, first:]
        for _, (batch,) in read_batches([array]):
            digests += (xxhash.xxh3_128_hexdigest(item.tobytes()) for item in batch)
    return pl.Series("value", digests, pl.String)
