"""Entering users' own streams and columns in the catalog. A source's data is never replaced."""

from dataclasses import replace

import numpy as np
import polars as pl

from cliplake.catalog.ingest.add_arrays import Converted, place
from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import write_clips
from cliplake.catalog.tables.frames import derive_tables
from cliplake.catalog.tables.schemas import IS_CLIP, RESERVED_COLUMNS
from cliplake.catalog.tables.snapshot import StreamInfo
from cliplake.catalog.tables.stream_index import widened
from cliplake.errors import UsageError


def kept_placements(
    catalog: Catalog, info: StreamInfo, items: pl.DataFrame, *, overwrite: bool
) -> pl.DataFrame:
    """What stays of a stream when it is stored for these `key` and `item` rows, if that may be."""
    snapshot, name = catalog.snapshot, info.origin
    old = snapshot.streams.get(name)
    if not (old and old.derived):
        # A small stream becomes a column of `frames`, where it must not displace another.
        recipe = snapshot.recipe
        taken = {*snapshot.streams, *recipe.streams, *recipe.video, *snapshot.frame_columns}
        taken |= {"rgb", "sample_id", "time", recipe.timestamps, *RESERVED_COLUMNS}
        if free_name(name, taken) != name or name.startswith(FUTURES_PREFIX):
            raise UsageError(
                f"the name {name!r} is reserved, or taken by another stream or a column of "
                "`frames`; choose another"
            )
    stored = catalog.scan("placements").filter(origin=name).collect()
    kept = stored.join(items, on=["key", "item"], how="anti")
    if len(kept) < len(stored) and not overwrite:
        raise UsageError(
            f"the stream {name!r} already exists for {len(stored) - len(kept):,} of these items; "
            "choose another name, or pass overwrite=True"
        )
    if old and len(kept):
        _require_alike(old, info, "access", "per_item")
    return kept


def with_stream(
    catalog: Catalog, info: StreamInfo, converted: Converted, *, overwrite: bool
) -> Catalog:
    name, new = info.origin, converted.placements
    kept = kept_placements(catalog, info, new, overwrite=overwrite)
    old, streams = catalog.snapshot.streams.get(name), catalog.snapshot.streams
    if old and len(kept):
        _require_alike(old, info, "timed")
        if len(kept) == old.count:
            return place(catalog, converted)
    catalog = catalog.changed(streams=streams | {name: info})
    if not old:
        return place(catalog, converted)

    replaced = catalog.scan("placements").filter(origin=name).select("array").collect()["array"]
    unused = replaced.filter(~replaced.is_in(kept["array"].implode())).unique().implode()
    catalog = _without(catalog, "placements", pl.col("origin") == name)
    catalog = _without(catalog, "arrays", pl.col("path").is_in(unused))
    others = catalog.scan("placements").filter(IS_CLIP).select("key").collect()
    rows = pl.concat([kept, new])
    catalog = place(catalog, replace(converted, placements=rows))
    # `place` took the clips that hold nothing else for new ones, but they have rows in `frames`.
    alone = rows.join(others, on="key", how="anti")["key"].unique().sort().to_numpy()
    return derive_tables(catalog, alone, revisited=alone) if len(alone) else catalog


def with_columns(catalog: Catalog, table: pl.DataFrame, key: str, *, overwrite: bool) -> Catalog:
    """Give each clip the values of the row with its `key`. Clips without one keep theirs."""
    clips, added = catalog.read("clips"), list(catalog.snapshot.added_columns)
    ids = pl.Series(key, clips[key]).to_frame()
    rows = ids.join(table, on=key, how="left", maintain_order="left").drop(key)
    is_named = ids[key].is_in(table[key].implode())
    added_by = dict(catalog.snapshot.added_by)
    for values in rows:
        name = values.name
        if name in added:
            old = pl.Series(name, clips[name])
            values = _merged(old, values, is_named, overwrite=overwrite)
            if added_by.pop(name, None) == key or not old.filter(~is_named).count():
                added_by[name] = key
            clips = clips.set_column(clips.column_names.index(name), name, values.to_arrow())
            continue
        if not name or free_name(name, (*clips.column_names, *RESERVED_COLUMNS)) != name:
            raise UsageError(
                f"the column name {name!r} is reserved, or `clips` already has it; rename or drop "
                "that column. Values for frames or ranges go in sel.add_stream()"
            )
        clips = clips.append_column(name, values.to_arrow())
        added.append(name)
        added_by[name] = key
    return write_clips(catalog.changed(added_columns=tuple(added), added_by=added_by), clips)


def _merged(old: pl.Series, new: pl.Series, is_named: pl.Series, *, overwrite: bool) -> pl.Series:
    if (count := old.filter(is_named).count()) and not overwrite:
        raise UsageError(
            f"the column {old.name!r} already exists for {count:,} of these clips; rename it, or "
            "pass overwrite=True"
        )
    if not old.filter(~is_named).count():
        return new
    are_alike = old.dtype == new.dtype or (old.dtype.is_numeric() and new.dtype.is_numeric())
    if not are_alike and new.count():
        raise UsageError(
            f"the column {old.name!r} holds {old.dtype} for other clips, not {new.dtype}; cast "
            "or rename the new values"
        )
    if old.dtype.is_float() != new.dtype.is_float() and new.count():
        whole = old.filter(~is_named) if new.dtype.is_float() else new
        widened(whole.drop_nulls().to_numpy(), np.dtype(float), old.name)
    return pl.select(pl.when(is_named).then(new).otherwise(old)).to_series()


def _require_alike(old: StreamInfo, new: StreamInfo, *traits: str) -> None:
    for trait in traits:
        if getattr(old, trait) != getattr(new, trait):
            holds = f"has {trait}={getattr(old, trait)!r}"
            if trait == "per_item":
                holds = f"is stored for {'ranges or frames' if old.per_item else 'whole clips'}"
            raise UsageError(
                f"the stream {old.origin!r} {holds} elsewhere in the lake; store these items the "
                "same way, or choose another name"
            )


def _without(catalog: Catalog, table: str, is_stale: pl.Expr) -> Catalog:
    rows = catalog.scan(table).filter(~is_stale.fill_null(False))
    if not rows.select(pl.len()).collect().item():
        return catalog.with_files(table, [])
    return catalog.replaced(table, rows)
