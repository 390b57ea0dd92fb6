"""Leaks: what two splits, or two selections, have in common."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.errors import UsageError
from cliplake.query.analysis.audit.checks import (
    FETCH_IT,
    FINDINGS,
    READS_ARRAYS,
    Check,
    gap,
    history_digests,
    holders,
    keyed_clips,
)
from cliplake.query.arrays.lookup import origins_of, unfetched_keys
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items, offsets_of
from cliplake.query.select.selected import Selected

_LEAKS = ("family", "trajectory", "content", "history")
_OVERLAP = pl.Schema({"check": pl.String(), **FINDINGS, "other_clips": pl.List(pl.String)})
_SIDES = ("clips", "other_clips")
_ITEMS_AT_ONCE = 1 << 20


def leak_checks(engine: Engine, *, read_arrays: bool) -> list[Check]:
    """What splits share, and the duplicates within each."""
    clips = keyed_clips(engine, "family_id", "trajectory_id", "split").rename({"split": "side"})
    clips = _with_content(engine, clips)
    return [*_split_checks(engine, clips, read_arrays=read_arrays), _duplicates_check(clips)]


def _split_checks(engine: Engine, clips: pl.DataFrame, *, read_arrays: bool) -> Iterator[Check]:
    sides = clips.drop_nulls("side")
    if sides["side"].n_unique() < 2:
        yield from (Check(name, "the lake has fewer than two splits") for name in _LEAKS)
        return
    unsplit = len(clips) - len(sides)
    for check, shared in _leaks(engine, sides, read_arrays=read_arrays):
        splits = pl.col("side").list.unique().list.sort().list.join(", ")
        findings = shared.select("subject", detail="in splits " + splits, clips="sample_id")
        detail = check.detail
        if check.n_checked:
            detail = f"between splits, {detail}" + gap(unsplit, "without a split")
        yield Check(check.name, detail, check.n_checked, check.n_unchecked + unsplit, findings)


def _duplicates_check(clips: pl.DataFrame) -> Check:
    """Within a family, rerenders and futures of zero strength coincide by design."""
    check = _content_check(clips, "no two families of one split have an identical video")
    rows = clips.drop_nulls("content").filter(pl.col("content").is_duplicated())
    groups = rows.group_by("content", "side", maintain_order=True).agg(
        subject=pl.first("sample_id"), clips="sample_id", families=pl.n_unique("family_id")
    )
    groups = groups.filter(pl.col("clips").list.len() > 1)
    across = pl.format("the same content in {} families", "families")
    within = pl.lit("the same content within one family")
    findings = groups.filter(pl.col("families") > 1).select("subject", detail=across, clips="clips")
    notes = groups.filter(families=1).select("subject", detail=within, clips="clips")
    return replace(check, name="duplicates", findings=findings, notes=notes)


def overlap(first: Selected, second: Selected, *, read_arrays: bool) -> pl.DataFrame:
    if first.engine.catalog.store.location != second.engine.catalog.store.location:
        raise UsageError("overlap compares two selections of one lake")
    engine = max(first.engine, second.engine, key=lambda engine: engine.snapshot.number)
    sides = pl.concat(map(_side, (first, second), _SIDES))
    parts = [pl.DataFrame(schema=_OVERLAP)]
    if not (len(first) and len(second)):
        return parts[0]
    for check, shared in _leaks(engine, _with_content(engine, sides), read_arrays=read_arrays):
        rows = shared.explode("sample_id", "side").group_by("subject", maintain_order=True)
        named = (
            pl.col("sample_id").filter(side=side).unique(maintain_order=True).alias(side)
            for side in _SIDES
        )
        found = rows.agg(named).with_columns(detail=pl.lit("in both"))
        if check.n_unchecked:
            found = pl.concat([found, pl.DataFrame({"detail": [check.detail]})], how="diagonal")
        parts.append(found.with_columns(check=pl.lit(check.name)))
    parts.insert(3, _shared_frames(engine, first.items, second.items))
    return pl.concat(parts, how="diagonal_relaxed")


def _side(selected: Selected, side: str) -> pl.DataFrame:
    """Its clips, in the families and trajectories that the selection itself gives them."""
    items, ids = selected.by_block(["sample_id", "family_id", "trajectory_id"])
    rows = ids.cast(pl.String).with_columns(key=pl.Series(items.key, dtype=pl.Int32))
    return rows.unique(maintain_order=True).sort("key").with_columns(side=pl.lit(side))


def _leaks(
    engine: Engine, sides: pl.DataFrame, *, read_arrays: bool
) -> Iterator[tuple[Check, pl.DataFrame]]:
    """Each kind of leak, with a row for each value that clips of several `side`s share."""
    count = sides["key"].n_unique()
    sides = sides.with_columns(side_number=pl.col("side").rank("dense"))
    detail = "no family is shared"
    if not engine.snapshot.has_families:
        detail += "; the source names no families, so each trajectory is its own"
    yield Check("family", detail, count), _by_id(sides, "family_id")
    yield Check("trajectory", "no trajectory is shared", count), _by_id(sides, "trajectory_id")
    content = _content_check(sides, "no identical video is shared")
    yield content, _by_digest(sides.with_columns(value="content"))
    yield _history(engine, sides, read_arrays=read_arrays)


def _crossing(rows: pl.DataFrame, *also_differing: str) -> pl.DataFrame:
    """The rows whose `value` occurs on more than one side."""
    differing = ("side_number", *also_differing)
    groups = rows.select("value", *differing).drop_nulls("value").group_by("value")
    crossing = groups.agg(pl.col(n).min() < pl.col(n).max() for n in differing).filter(*differing)
    return rows.join(crossing, on="value", how="semi", maintain_order="left")


def _by_id(sides: pl.DataFrame, column: str) -> pl.DataFrame:
    rows = _crossing(sides.with_columns(value=column))
    return rows.group_by(subject="value", maintain_order=True).agg("sample_id", "side")


def _by_digest(rows: pl.DataFrame) -> pl.DataFrame:
    """A hash means nothing to a reader, so a group is named after its first clip."""
    groups = _crossing(rows, "key").group_by("value", maintain_order=True).agg("sample_id", "side")
    return groups.select(pl.col("sample_id").list.first().alias("subject"), "sample_id", "side")


def _with_content(engine: Engine, clips: pl.DataFrame) -> pl.DataFrame:
    """Adds `content`: a hash of each clip's main video or, without one, of all its arrays."""
    catalog, names = engine.catalog, list(engine.stored_streams("rgb"))
    placed = catalog.scan("placements").filter(pl.col("stream").is_in(names))
    placed = placed.sort(pl.col("stream").cast(pl.Enum(names)), maintain_order=True)
    videos = placed.select("key", content="digest").unique("key", keep="first").collect()
    rows = clips.join(videos, on="key", how="left", maintain_order="left")
    content = rows["content"]
    if content.has_nulls():
        content = content.fill_null(engine.clips(["digest"]).to_series().gather(rows["key"]))
    rows = rows.with_columns(content, is_waiting=content.is_null())
    if not content.has_nulls():
        return rows
    # Equal files are equal content, so the asset index can show a leak before any fetch.
    place = pl.concat_str("origin", "group", "index", "start", separator="/", ignore_nulls=True)
    files = (
        catalog.scan("sources")
        .filter(pl.col("origin").is_in(list(origins_of(engine, "rgb") & set(names))))
        .select("key", file=pl.col("sha256") + place)
        .unique("key", keep="first")
    )
    rows = rows.join(files.collect(), on="key", how="left", maintain_order="left")
    twins = rows.select("file", twin="content").drop_nulls().unique("file")
    rows = rows.join(twins, on="file", how="left", maintain_order="left")
    return rows.with_columns(content=pl.coalesce("content", "twin", "file")).drop("file", "twin")


def _content_check(clips: pl.DataFrame, detail: str) -> Check:
    waiting = clips.select("key", "content").filter(clips["is_waiting"])
    unchecked, hashed = waiting["key"].n_unique(), waiting.drop_nulls()["key"].n_unique()
    by_file = f", {hashed:,} of them compared by their files' SHA256 alone" if hashed else ""
    detail += gap(unchecked, f"whose arrays are not in the lake{by_file}; {FETCH_IT}")
    return Check("content", detail, clips["key"].n_unique() - unchecked + hashed, unchecked)


def _history(
    engine: Engine, sides: pl.DataFrame, *, read_arrays: bool
) -> tuple[Check, pl.DataFrame]:
    nothing = _by_id(sides.clear(), "sample_id")
    keys = sides["key"].unique().to_numpy()
    keys = keys[engine.observed_frames[keys] > 0]
    if not len(keys):
        return Check("history", "the recipe sets no observed_frames"), nothing
    if not read_arrays:
        return Check("history", READS_ARRAYS, 0, len(keys)), nothing
    ready = np.intersect1d(keys, holders(engine, "rgb"))
    unfetched = np.intersect1d(keys, unfetched_keys(engine, origins_of(engine, "rgb")))
    waiting = len(np.setdiff1d(unfetched, ready))
    if not len(ready) and not waiting:
        return Check("history", "these clips have no video"), nothing
    rows = sides.filter(pl.col("key").is_in(pl.Series(ready, dtype=pl.Int32).implode()))
    # The last observed frame alone clears nearly every clip, at a fraction of the reading.
    for first in (-1, 0):
        suspects = rows["key"].unique().sort()
        digests = suspects.to_frame().with_columns(
            history_digests(engine, suspects.to_numpy(), "rgb", first=first)
        )
        rows = rows.drop("value", strict=False).join(digests, on="key", maintain_order="left")
        rows = _crossing(rows, "key")
    ends = " or ".join(map(str, np.unique(engine.observed_frames[keys]) - 1))
    detail = f"no identical observation (frames 0 to {ends}) is shared"
    detail += gap(waiting, f"whose video is not in the lake; {FETCH_IT}")
    return Check("history", detail, len(ready), waiting), _by_digest(rows)


def _shared_frames(engine: Engine, first: Items, second: Items) -> pl.DataFrame:
    keys = np.intersect1d(first.key, second.key)
    both = [items.take_blocks(np.isin(items.key, keys)) for items in (first, second)]
    # A clip of unknown length reaches at least as far as any of its items.
    lengths = np.maximum(engine.n_frames[keys], 1)
    for items in (items for items in both if items.kind != "clips"):
        np.maximum.at(lengths, keys.searchsorted(items.key), items.extent()[1] + 1)
    offsets = offsets_of(lengths)
    shared = _covered(both[0], keys, offsets) & _covered(both[1], keys, offsets)
    counts = np.add.reduceat(shared, offsets[:-1], dtype=np.int64) if len(keys) else keys
    rows = pl.DataFrame({"subject": engine.sample_ids.take(keys), "count": counts})
    detail = pl.format("{} of its frames in both", "count")
    if first.kind == second.kind == "clips":
        detail = pl.lit("all of its frames in both")
    clips = pl.concat_list("subject")
    return rows.filter(pl.col("count") > 0).select(
        "subject", check=pl.lit("frames"), detail=detail, clips=clips, other_clips=clips
    )


def _covered(items: Items, keys: Integers, offsets: Integers) -> NDArray[np.bool_]:
    """Which frames the items read, with the frames of the clips `keys` laid end to end."""
    if items.kind == "clips":
        return np.ones(offsets[-1], bool)
    covered = np.zeros(offsets[-1], bool)
    for first in range(0, len(items), _ITEMS_AT_ONCE):
        part = items.take(np.arange(first, min(first + _ITEMS_AT_ONCE, len(items))))
        base, (low, high) = offsets[keys.searchsorted(part.key)], part.extent()
        at = np.arange(len(part))
        for position in range(int(part.count.max())):
            at = at[part.count[at] > position]
            frames = (part.start[at] + position * part.step[at]).clip(low[at], high[at])
            covered[base[at] + frames] = True
    return covered
