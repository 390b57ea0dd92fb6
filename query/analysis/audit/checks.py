"""The outcome of one check, and what the checks need to know of a stream."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl
import xxhash

from cliplake.catalog.recipe import Quantity
from cliplake.query.analysis.columns import groups_of
from cliplake.query.arrays.batches import read_batches
from cliplake.query.arrays.lookup import stream_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.document import counted
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items

Status = Literal["failed", "passed", "partial", "skipped"]
FINDINGS = pl.Schema({"subject": pl.String(), "detail": pl.String(), "clips": pl.List(pl.String)})
FETCH_IT = "fetch them to check them"
READS_ARRAYS = "not checked: it reads arrays"
PHYSICAL: tuple[Quantity, ...] = ("state", "positions", "cube")


@dataclass(frozen=True)
class Check:
    name: str
    detail: str  # what was compared, or why nothing could be
    n_checked: int = 0  # clips
    n_unchecked: int = 0  # clips to which it applies, but on which it could not run
    findings: pl.DataFrame = field(default_factory=FINDINGS.to_frame)
    notes: pl.DataFrame = field(default_factory=FINDINGS.to_frame)  # worth knowing, and no fault

    @property
    def status(self) -> Status:
        if len(self.findings):
            return "failed"
        if not self.n_checked:
            return "skipped"
        return "partial" if self.n_unchecked else "passed"


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The outcomes of all checks, which `Audit` explains."""

    checks: pl.DataFrame
    findings: pl.DataFrame
    notes: pl.DataFrame
    reprojection: pl.DataFrame

    @property
    def ok(self) -> bool:
        """Whether something was checked, and nothing was found."""
        return self.findings.is_empty() and (self.checks["status"] != "skipped").any()

    @property
    def at_fault(self) -> pl.DataFrame:
        """A row for each clip of each finding."""
        rows = self.findings.explode("clips", empty_as_null=False)
        return rows.select(pl.col("clips").alias("sample_id"), "check", "subject", "detail")


def findings_of(rows: Iterable[tuple[str, str, list[str]]]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), FINDINGS, orient="row")


def gap(count: int, reason: str) -> str:
    """The end of a check's detail, where some clips were left out."""
    return f"; not checked: {counted(count, 'clip')} {reason}" if count else ""


def unfetched_note(engine: Engine) -> str:
    """The end of the detail of a check that found nothing to look at."""
    return f", though some files are unfetched; {FETCH_IT}" if engine.snapshot.unfetched else ""


def keyed_clips(engine: Engine, *columns: str) -> pl.DataFrame:
    """The clips that are not dropped."""
    clips = engine.clips(["sample_id", *columns]).with_columns(
        key=pl.int_range(pl.len(), dtype=pl.Int32)
    )
    return clips if len(clips) == len(engine.live_keys) else clips[engine.live_keys]


def streams_of(engine: Engine, *quantities: Quantity) -> list[str]:
    """The clips' streams, from a source, that hold one of these."""
    return [
        name
        for name, record in engine.snapshot.streams.items()
        if record.quantity in quantities and not record.derived and not record.continues
    ]


def holders(engine: Engine, *streams: str) -> Integers:
    """The keys of the clips that have all of these streams in the lake."""
    keys = engine.live_keys
    return keys[np.logical_and.reduce([engine.index(s).form[keys] >= 0 for s in streams])]


def clip_array(engine: Engine, keys: Integers, stream: str) -> StreamArray:
    return stream_array(engine, Items.whole_clips(keys, engine.n_frames[keys]), stream)


def observed_rows(engine: Engine, keys: Integers, stream: str) -> Integers:
    """How many of each clip's rows of a stream lie before its future."""
    record = engine.index(stream).record
    frames = engine.observed_frames[keys] - record.first_frame
    return np.maximum(-(-frames // record.every), 0)


def history_digests(engine: Engine, keys: Integers, stream: str, *, first: int = 0) -> pl.Series:
    """A hash of each clip's rows of a stream, from row `first` to the last observed frame."""
    digests, observed = np.empty(len(keys), object), observed_rows(engine, keys, stream)
    for at in groups_of(observed, engine.index(stream).form[keys]):
        array = clip_array(engine, keys[at], stream)[:, : observed[at[0]]][:, first:]
        for done, (batch,) in read_batches([array]):
            hashes = [xxhash.xxh3_128_hexdigest(item.tobytes()) for item in batch]
            digests[at[done : done + len(batch)]] = hashes
    return pl.Series("value", digests.tolist(), pl.String)
