"""A lake's history: listing its snapshots, comparing two, tagging one, and going back to one."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl

from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import (
    append_rows,
    clip_columns,
    column_names,
    edited_columns,
    live_keys,
    stored_columns,
)
from cliplake.catalog.tables.commit import (
    commit,
    open_earlier_catalog,
    reporting_faults,
    writing_to,
)
from cliplake.catalog.tables.dropping import hidden_ids
from cliplake.catalog.tables.format_1 import upgraded
from cliplake.catalog.tables.keys import among, outside
from cliplake.catalog.tables.schemas import DROPPED, ID_COLUMNS, IS_CLIP, Keys, has_key
from cliplake.catalog.tables.snapshot import Snapshot
from cliplake.catalog.tables.snapshot_files import read_snapshot
from cliplake.errors import DamageError, LakeError, UsageError
from cliplake.storage.stores.overlap import side_by_side
from cliplake.storage.stores.store import Store

_COUNTS = ("added", "changed", "moved", "dropped")
_LOG: dict[str, Any] = {
    "snapshot": pl.Int64,
    "time": pl.Datetime("us", "UTC"),
    "action": pl.String,
    "clips": pl.Int64,
    **dict.fromkeys(_COUNTS, pl.Int64),
    "tags": pl.List(pl.String),
}
_MOST_REQUESTS = 32


def log(latest: Catalog) -> pl.DataFrame:
    store, tags = latest.store, latest.snapshot.tags

    def row(number: int) -> tuple[object, ...]:
        snapshot = Snapshot(action="(damaged)")
        with suppress(DamageError):
            snapshot = read_snapshot(store, number)
        catalog = Catalog(store, snapshot)
        clips = catalog.row_count("clips") - catalog.row_count("dropped")
        # Format 1 did not record what a commit did.
        counts = (snapshot.counts.get(name, 0) if snapshot.time else None for name in _COUNTS)
        named = [name for name in tags if tags[name] == number]
        return number, snapshot.time, snapshot.action or None, clips, *counts, named

    numbers = filter(latest.snapshot.keeps, range(1, latest.snapshot.number + 1))
    with reporting_faults(store):
        rows = side_by_side(row, numbers, _MOST_REQUESTS if store.remote else 1)
    return pl.DataFrame(rows, schema=_LOG, orient="row")


def diff(before: Catalog, after: Catalog) -> pl.DataFrame:
    old, new = live_keys(before), live_keys(after)
    both = among(old, new)
    changes = pl.concat(
        [
            pl.DataFrame(schema={"key": pl.Int64, "columns": pl.String, "streams": pl.String}),
            *_changed_columns(before, after, both),
            _changed_streams(before, after, both),
        ],
        how="diagonal_relaxed",
    )
    changed = changes.group_by("key").agg(pl.all().drop_nulls().unique().sort()).sort("key")
    parts = [
        _named(after, outside(new, old), "added"),
        _named(before, outside(old, new), "dropped"),
        _named(after, changed["key"].to_numpy(), "changed").hstack(changed.drop("key")),
    ]
    return pl.concat(parts, how="diagonal").with_columns(pl.col("columns", "streams").fill_null([]))


def restore(store: Store, which: int | str) -> Catalog:
    with writing_to(store):  # so `gc` cannot expire it meanwhile
        earlier = open_earlier_catalog(store, which)
        action = f"restore {earlier.snapshot.number}"
        return commit(store, lambda latest: _restored(latest, earlier.snapshot), action)


def tag(store: Store, name: str, number: int) -> Catalog:
    if not isinstance(name, str) or not name.strip() or name.isdigit() or not name.isprintable():
        raise UsageError(
            f'a tag must be printable text that is no number, such as "paper", not {name!r}'
        )

    def change(latest: Catalog) -> Catalog:
        tags = latest.snapshot.tags
        if tags.get(name, number) != number:
            raise UsageError(
                f"the tag {name!r} already names snapshot {tags[name]}; untag it first"
            )
        open_earlier_catalog(store, number)
        return latest.changed(tags=tags | {name: number})

    with writing_to(store):
        return commit(store, change, f"tag {name}")


def untag(store: Store, name: str) -> Catalog:
    def change(latest: Catalog) -> Catalog:
        open_earlier_catalog(store, str(name))
        return latest.changed(tags={t: n for t, n in latest.snapshot.tags.items() if t != name})

    with writing_to(store):
        return commit(store, change, f"untag {name}")


def _restored(latest: Catalog, earlier: Snapshot) -> Catalog:
    """The earlier content. Clips that came later stay as hidden rows, so no key is used twice."""
    now = latest.snapshot
    catalog = Catalog(latest.store, earlier, latest.written)
    if now.given_up != earlier.given_up:
        _require_whole(catalog, now.given_up)
    catalog = upgraded(catalog).changed(
        number=now.number,
        time=now.time,
        action=now.action,
        tags=now.tags,
        oldest_kept=now.oldest_kept,
        given_up=now.given_up,
    )
    old, new = live_keys(latest), live_keys(catalog)
    counts = {"added": len(outside(new, old)), "dropped": len(outside(old, new))}
    return _with_later_clips_hidden(catalog, latest).changed(counts=counts)


def _with_later_clips_hidden(catalog: Catalog, latest: Catalog) -> Catalog:
    """They count as lost, so that the next ingest brings them back."""
    keys = np.arange(catalog.row_count("clips"), latest.row_count("clips"))
    if not len(keys):
        return catalog
    ids = stored_columns(latest, ["sample_id"], keys).with_columns(key=keys)
    known = latest.dropped().select("key", had="sample_id", seen="snapshot")
    dropped = ids.join(known, on="key", how="left").select(
        "key",
        sample_id=pl.coalesce("had", "sample_id"),
        snapshot=pl.col("seen").fill_null(latest.snapshot.number),
        is_lost=True,
        is_purged=True,
    )
    hidden = dict.fromkeys((*ID_COLUMNS, "cell_id"), hidden_ids(keys))
    rows = pl.DataFrame(hidden).with_columns(cohorts=pl.lit([], pl.List(pl.String)))
    catalog = append_rows(catalog, rows.to_arrow())
    return catalog.appended("dropped", [dropped.cast(DROPPED).to_arrow()])


def _require_whole(catalog: Catalog, given_up: tuple[str, ...]) -> None:
    paths = {file.path for files in catalog.snapshot.tables.values() for file in files}
    if paths.isdisjoint(given_up) and catalog.files("arrays"):
        paths = set(catalog.scan("arrays").select("path").collect()["path"])
    if damaged := paths.intersection(given_up):
        raise LakeError(
            f"snapshot {catalog.snapshot.number} needs {min(damaged)}, which was damaged and has "
            "been given up; restore a snapshot from after the repair"
        )


def _named(catalog: Catalog, keys: Keys, change: str) -> pl.DataFrame:
    return stored_columns(catalog, ["sample_id"], keys).with_columns(change=pl.lit(change))


def _changed_columns(before: Catalog, after: Catalog, keys: Keys) -> Iterator[pl.DataFrame]:
    """Stored rows are compared only from the first part that the snapshots do not share."""
    pairs = zip(before.files("clips"), after.files("clips"), strict=False)
    shared_rows = sum(file.rows for file, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    edited = {*edited_columns(before), *edited_columns(after)}
    names = dict.fromkeys([*column_names(before), *column_names(after)])
    groups = (
        ([name for name in names if name in edited], keys),
        ([name for name in names if name not in edited], keys[keys >= shared_rows]),
    )
    for group, compared in groups:
        if not (group and len(compared)):
            continue
        old, new = (
            clip_columns(side, [name for name in group if name in column_names(side)], compared)
            for side in (before, after)
        )
        nothing = pl.Series([None]).clear(len(compared))
        for name in group:
            was, now = (side.get_column(name, default=nothing) for side in (old, new))
            yield pl.DataFrame({"key": compared[_differs(was, now)]}).with_columns(
                columns=pl.lit(name)
            )


def _differs(was: pl.Series, now: pl.Series) -> Any:
    if was.dtype == now.dtype or (was.dtype.is_numeric() and now.dtype.is_numeric()):
        return was.ne_missing(now).to_numpy()
    if not (was.count() and now.count()):
        return (was.is_not_null() | now.is_not_null()).to_numpy()
    return np.array([one != other for one, other in zip(was.to_list(), now.to_list(), strict=True)])


def _changed_streams(before: Catalog, after: Catalog, keys: Keys) -> pl.DataFrame:
    """Only the files of placements that the snapshots do not share are read."""
    content = ("key", "stream", "item", "digest")
    sides = []
    for own, other in ((before, after), (after, before)):
        files = [file for file in own.files("placements") if file not in other.files("placements")]
        rows = own.scan_stored("placements", files).filter(IS_CLIP, has_key(keys))
        sides.append(rows.drop_nulls("stream").select(content))
    differing = pl.concat(sides).unique(content, keep="none")
    return differing.select("key", streams="stream").collect()
