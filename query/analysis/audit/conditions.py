"""The checks that users write in SQL: holdouts and invariants."""

import re

import polars as pl

from cliplake.catalog.sqltext import quote
from cliplake.errors import NotFetchedError, QueryError
from cliplake.query.analysis.audit.checks import Check, findings_of, gap, keyed_clips
from cliplake.query.analysis.audit.nan_comparisons import null_on_nan
from cliplake.query.select.engine import Engine

_IS_QUERY = re.compile(r"(\s|--[^\n]*\n|/\*.*?\*/)*(select|with|from)\b", re.IGNORECASE | re.DOTALL)
_IS_TRAINING = pl.col("split").str.contains("(?i)(^|[^a-z])(pre)?train")
_UNDECIDED = "for which it is NULL or compares a NaN, or needs frames that are not in the lake"


def holdout_check(engine: Engine, condition: str) -> Check:
    try:
        clips = _verdicts(engine, f"({null_on_nan(engine, condition)}\n)")
    except NotFetchedError as error:
        return Check("holdout", f"{condition}; not checked: {error}")
    training = clips.filter(_IS_TRAINING)
    if not len(training):
        return Check("holdout", f"{condition}; not checked: no split is named like `train`")
    splits = ", ".join(training["split"].unique().sort())
    others = clips.filter("holds").height - training.filter("holds").height
    detail = f"no clip of {splits} has {condition} (other clips that do: {others:,})"
    return _check("holdout", detail, training, condition, "met by training clips")


def invariant_check(engine: Engine, sql: str) -> Check:
    """`sql` is a condition that must hold, or a query for the clips at fault."""
    try:
        if not _IS_QUERY.match(sql):
            # A NaN breaks it, where a NULL leaves it open.
            holds = f"cast(({null_on_nan(engine, sql)}\n) as boolean)"
            clips = _verdicts(engine, f"if(({sql}\n) is null, null, {holds} is not true)")
            return _check("invariant", sql, clips, sql, "does not hold")
        at_fault = engine.sql(sql)
    except NotFetchedError as error:
        return Check("invariant", f"{sql}; not checked: {error}")
    if "sample_id" not in at_fault.columns:
        raise QueryError(f"the invariant {sql!r} must select the sample_id of each clip at fault")
    named = at_fault["sample_id"].cast(pl.String).unique().sort().to_list()
    findings = findings_of([(sql, "gave rows", named)] if named else [])
    return Check("invariant", sql, len(engine.live_keys), 0, findings)


def _check(name: str, detail: str, clips: pl.DataFrame, subject: str, fault: str) -> Check:
    named, undecided = clips.filter("holds")["sample_id"].to_list(), clips["holds"].null_count()
    findings = findings_of([(subject, fault, named)] if named else [])
    detail += gap(undecided, _UNDECIDED)
    return Check(name, detail, len(clips) - undecided, undecided, findings)


def _verdicts(engine: Engine, condition: str) -> pl.DataFrame:
    """Every clip, and whether the condition `holds` for it or, failing that, for any frame.

    A name that both tables have needs no qualifier where both readings give the same verdicts.
    """
    per_frame = {"time", *map(str.lower, engine.snapshot.frame_columns)}
    text = condition.lower().replace('""', '"')
    shared = [n for n in engine.clip_columns if n.lower() in per_frame and n.lower() in text]
    if not shared or (name := _ambiguous_name(engine, condition)) is None:
        return _tested(engine, condition)
    doubt = (
        f"{name!r} is a column of both `clips` and `frames`; write clips.{quote(name)} for the "
        f"clip's value, or frames.{quote(name)} to test every frame"
    )
    without = f"(select * exclude ({', '.join(map(quote, shared))}) from "
    try:
        by_clip = _tested(engine, condition, frames=f"{without}frames)")
        by_frame = _tested(engine, condition, clips=f"{without}clips)")["holds"]
    except QueryError as error:
        raise QueryError(doubt) from error
    if len(torn := by_clip["sample_id"].filter(by_clip["holds"] != by_frame)):
        raise QueryError(f"the condition has two answers for clip {torn[0]!r}: {doubt}")
    return by_clip.with_columns(by_clip["holds"] | by_frame)


def _ambiguous_name(engine: Engine, condition: str) -> str | None:
    query = f"select {condition} from frames join clips using (sample_id) limit 0"
    try:
        engine.sql(query, partial=True)
    except QueryError as error:
        if found := re.search(r'Ambiguous reference to column name "(.+?)" \(', str(error)):
            return found[1]
    return None


def _tested(
    engine: Engine, condition: str, *, clips: str = "clips", frames: str = "frames"
) -> pl.DataFrame:
    def query(source: str) -> str:
        rows = f"select sample_id, cast({condition} as boolean) as holds from {source}"
        return f"select sample_id, bool_or(holds) as holds from ({rows}) group by sample_id"

    try:
        holds = engine.sql(query(f"{clips} as clips"))
    except QueryError as error:
        if "not found" not in str(error):
            raise
        joined = f"{frames} as frames join {clips} as clips using (sample_id)"
        holds = engine.sql(query(joined), partial=True)
    every = keyed_clips(engine, "split")
    return every.join(holds, on="sample_id", how="left", maintain_order="left")
