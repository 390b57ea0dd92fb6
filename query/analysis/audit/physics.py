"""Checks that renders of one trajectory, and the banks that continue them, agree."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.query.analysis.audit.checks import (
    FETCH_IT,
    PHYSICAL,
    READS_ARRAYS,
    Check,
    clip_array,
    findings_of,
    gap,
    history_digests,
    holders,
    keyed_clips,
    observed_rows,
    streams_of,
    unfetched_note,
)
from cliplake.query.analysis.columns import groups_of
from cliplake.query.arrays.batches import default_batch_size, read_batches
from cliplake.query.arrays.lookup import unfetched_keys
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.engine import Engine


def physics_check(engine: Engine) -> Check:
    snapshot = engine.snapshot
    clips = keyed_clips(engine, "trajectory_id").filter(pl.col("trajectory_id").is_duplicated())
    if not len(clips):
        return Check("physics", "no trajectory has two renders")
    streams = streams_of(engine, *PHYSICAL)
    if not streams:
        return Check(
            "physics", f"no stream in the lake is a physical state{unfetched_note(engine)}"
        )
    origins = {origin for name in streams for origin in snapshot.streams[name].origins}
    placed = engine.catalog.scan("placements").filter(pl.col("stream").is_in(streams))
    pairs = (
        placed.select("key", "stream", pl.col("digest").hash())
        .join(clips.lazy().select("key", "trajectory_id"), on="key")
        .group_by("trajectory_id", "stream")
        .agg("key", differs=pl.col("digest").min() < pl.col("digest").max())
        .filter(pl.col("key").list.len() > 1)
        .collect()
    )
    differences = "its renders differ in " + pl.col("stream").sort().str.join(", ")
    differing = pairs.filter("differs").group_by("trajectory_id").agg(detail=differences)
    renders = clips.join(differing, on="trajectory_id", maintain_order="left")
    by_trajectory = renders.group_by(subject="trajectory_id", maintain_order=True)
    findings = by_trajectory.agg(pl.first("detail"), clips="sample_id")
    compared = pairs["key"].explode().unique().to_numpy() if len(pairs) else np.empty(0, int)
    count = len(np.setdiff1d(compared, unfetched_keys(engine, origins)))
    detail = f"renders of a trajectory have identical {', '.join(streams)}"
    detail += gap(len(clips) - count, "whose states, or whose partners', are not all in the lake")
    return Check("physics", detail, len(compared), len(clips) - count, findings)


def futures_check(engine: Engine, *, read_arrays: bool) -> Check:
    snapshot = engine.snapshot
    if not engine.row_count("futures"):
        return Check("futures", "the lake has no future banks")
    if not (engine.observed_frames > 0).any():
        return Check("futures", "the recipe sets no observed_frames")
    if not read_arrays:
        return Check("futures", READS_ARRAYS)
    links = engine.catalog.scan("futures").collect()
    placed = engine.catalog.scan("placements").select("origin", "stream", bank_key="key")
    stored = links.lazy().drop("stream").join(placed, on=["origin", "bank_key"])
    stored = stored.drop_nulls("stream").sort("stream", "key")
    checked: set[int] = set()
    rows: list[tuple[str, str, list[str]]] = []
    for (name,), users in stored.collect().group_by("stream", maintain_order=True):
        rows += _bank_findings(engine, name, users, checked)
    left = links["key"].n_unique() - len(checked)
    reason = "whose bank holds no observed frames"
    if any(origin.startswith(FUTURES_PREFIX) for origin in snapshot.unfetched):
        reason += f", or is not fetched; {FETCH_IT}"
    detail = "a bank's observed frames are those of its clips" + gap(left, reason)
    return Check("futures", detail, len(checked), left, findings_of(rows))


def _bank_findings(
    engine: Engine, name: str, users: pl.DataFrame, checked: set[int]
) -> Iterator[tuple[str, str, list[str]]]:
    """Compares one stream of the banks with the clips that use them, and notes those `checked`."""
    bank = engine.index(name)
    stream, has_draws = bank.record.continues or "", "draw" in bank.record.axes
    index = engine.index(stream)
    keys = holders(engine, stream)
    users = users.filter(np.isin(users["key"].to_numpy(), keys[engine.observed_frames[keys] > 0]))
    if not len(users) or not index.timed or not bank.record.timed:
        return
    keys = users["key"].to_numpy()
    observed, differs = observed_rows(engine, keys, stream), np.zeros(len(keys), bool)
    # A bank with the observed frames has them in the same rows as its clips.
    if not has_draws or bank.first_frame <= index.first_frame:
        every_clip, every_bank = clip_array(engine, keys, stream), clip_array(engine, keys, name)
        for at in groups_of(index.form[keys], bank.form[users["bank_key"].to_numpy()], observed):
            past = slice(observed[at[0]])
            clips, banks = every_clip[at][:, past], every_bank[at]
            if has_draws:
                step = default_batch_size([clips])
                for first in range(0, len(banks[0]), step):
                    differs[at] |= _differ(
                        clips, banks[:, first : first + step, past], has_draws=True
                    )
            else:
                differs[at] = _differ(clips, banks[:, past], has_draws=False)
        checked.update(keys.tolist())
    for bank_id, named in _clips_by_bank(users.filter(differs)):
        short = name.removeprefix(FUTURES_PREFIX)
        yield bank_id, f"its {short} is not these clips' observed {stream}", named
    # Whatever a bank holds, it cannot continue two different histories.
    sharing = users.filter(pl.col("bank_key").is_duplicated() & has_draws)
    sharing = sharing.with_columns(history_digests(engine, sharing["key"].to_numpy(), stream))
    torn = sharing.filter(pl.col("value").n_unique().over("bank_key") > 1)
    for bank_id, named in _clips_by_bank(torn):
        yield bank_id, f"it applies to clips that differ in their observed {stream}", named


def _differ(clips: StreamArray, banks: StreamArray, *, has_draws: bool) -> NDArray[np.bool_]:
    """For each clip: whether its bank, or any draw of it, has other values. NaN equals NaN."""
    differs = np.ones(len(clips), bool)
    if clips.shape[1:] == banks.shape[1 + has_draws :]:
        for first, (own, other) in read_batches([clips, banks]):
            own = own[:, None] if has_draws else own
            unequal = own != other
            if own.dtype.kind == "f" and unequal.any():
                unequal &= (own == own) | (other == other)
            differs[first : first + len(own)] = unequal.reshape(len(own), -1).any(1)
    return differs


def _clips_by_bank(users: pl.DataFrame) -> list[tuple[str, list[str]]]:
    return users.group_by("bank_id", maintain_order=True).agg("sample_id").rows()
