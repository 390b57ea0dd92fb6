"""Entering users' own streams in the catalog. A source's data is never replaced."""

from dataclasses import replace

import msgspec
import polars as pl

from cliplake.catalog.ingest.add_arrays import Converted, place
from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.schemas import RESERVED_COLUMNS
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.errors import UsageError


def kept_placements(
    catalog: Catalog, info: StreamRecord, items: pl.DataFrame, *, overwrite: bool
) -> pl.DataFrame:
    """What stays of a stream when it is stored for these `key` and `item` rows, if that may be."""
    snapshot, name = catalog.snapshot, info.origin
    old = snapshot.streams.get(name)
    if not (old and old.derived):
        # A small stream becomes a column of `frames`, where it must not displace another.
        recipe = snapshot.recipe
        taken = {*snapshot.streams, *recipe.streams, *snapshot.video, *snapshot.frame_columns}
        taken |= {"rgb", "sample_id", "time", *snapshot.clocks, *RESERVED_COLUMNS}
        if free_name(name, taken) != name or name.startswith(FUTURES_PREFIX):
            raise UsageError(
                f"the name {name!r} is reserved, or taken by another stream or a column of "
                "`frames`; choose another"
            )
    stored = catalog.scan("placements").filter(origin=name).collect()
    if len(stored) and not (old and old.derived):
        # The times of a dropped video are still filed under the video's name.
        holders = stored["stream"].drop_nulls()
        remedy = f"drop {holders[0]!r} too, or choose another" if len(holders) else "choose another"
        raise UsageError(
            f"the name {name!r} is taken by what came from the file of a dropped stream; {remedy}"
        )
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
    catalog: Catalog, info: StreamRecord, converted: Converted, *, overwrite: bool
) -> Catalog:
    name, new = info.origin, converted.placements
    if len(gone := new.join(catalog.dropped(), on="key")):
        raise UsageError(
            f"clip {gone['id'][0]!r} has been dropped since it was selected; select again"
        )
    kept = kept_placements(catalog, info, new, overwrite=overwrite)
    old, streams = catalog.snapshot.streams.get(name), catalog.snapshot.streams
    if old and len(kept):
        _require_alike(old, info, "timed", "first_frame", "every", "timestamps", "time_axis")
        stated = [word for word in ("role", "axes") if word not in info.guessed]
        _require_alike(old, info, *stated, *(["unit"] if info.unit else []))
        # What was guessed for the first items holds for the rest.
        info = msgspec.structs.replace(
            info, role=old.role, axes=old.axes, unit=old.unit, guessed=old.guessed
        )
        if len(kept) == old.count:
            return place(catalog, converted)
    catalog = catalog.changed(streams=streams | {name: info})
    if not old:
        return place(catalog, converted)

    replaced = catalog.scan("placements").filter(origin=name).collect()
    unused = replaced.join(kept, on="array", how="anti")["array"].unique().implode()
    catalog = catalog.without("placements", pl.col("origin") == name)
    catalog = catalog.without("arrays", pl.col("path").is_in(unused))
    return place(catalog, replace(converted, placements=pl.concat([kept, new])), replaced=replaced)


def _require_alike(old: StreamRecord, new: StreamRecord, *traits: str) -> None:
    for trait in traits:
        if getattr(old, trait) != getattr(new, trait):
            holds = f"has {trait}={getattr(old, trait)!r}"
            if trait == "per_item":
                holds = f"is stored for {'ranges or frames' if old.per_item else 'whole clips'}"
            raise UsageError(
                f"the stream {old.origin!r} {holds} elsewhere in the lake; store these items the "
                "same way, or choose another name"
            )
