"""A stream that is about to be stored: its items, its record, and its commit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import replace
from numpy.typing import NDArray

from cliplake.catalog.ingest.add_arrays import Converted
from cliplake.catalog.ingest.add_derived import kept_placements, with_stream
from cliplake.catalog.recipe import Words
from cliplake.catalog.sources.guess.stream_clocks import follows_frames
from cliplake.catalog.sources.guess.stream_meaning import describe, stated_timed
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import stored_columns
from cliplake.catalog.tables.commit import commit
from cliplake.catalog.tables.schemas import IS_CLIP, has_key
from cliplake.catalog.tables.stream_record import StreamRecord, common_shape
from cliplake.errors import ShapeError, UsageError
from cliplake.messages import first_few
from cliplake.query.arrays.item_streams import as_stored, item_owners
from cliplake.query.derived.writing import Owner
from cliplake.query.select.items import UNKNOWN, Integers, Kind
from cliplake.query.select.resolve import describe_item
from cliplake.query.select.selected import Selected


@dataclass(frozen=True)
class NewStream:
    name: str
    words: Words
    kind: Kind
    owners: pl.DataFrame  # a row an item: its clip's `key` and `id`, its `item` label and `frames`

    @staticmethod
    def plan(selected: Selected, latest: Catalog, name: str, words: Words) -> "NewStream":
        engine, items = selected.engine, selected.items.explicit()
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UsageError(f"a stream's name must be printable text, not {name!r:.80}")
        if not len(items):
            raise UsageError(f"the selection is empty, so there is nothing to store as {name!r}")
        if words.timestamps and items.kind != "clips":
            raise UsageError(f"`timestamps` is for whole clips, and these items are {items.kind}")
        owners = item_owners(items)
        if len(twice := owners.is_duplicated().arg_true()):
            raise UsageError(
                f"the selection has {describe_item(engine, items, twice[0])} twice, and a stream "
                "holds one array an item; select it once, and stack its arrays on a new axis"
            )
        stored = latest.scan("placements").filter(origin=name).select("key", "item").collect()
        ids = engine.sample_ids.take(items.key)
        owners = as_stored(owners, stored).with_columns(id=pl.Series(ids), frames=items.count)
        stream = NewStream(name, words, items.kind, owners)
        stream.require_same_content(engine.catalog, latest)
        return stream

    def only(self, positions: Integers) -> "NewStream":
        return NewStream(self.name, self.words, self.kind, self.owners[positions])

    def owner_rows(self, first: int, count: int) -> list[Owner]:
        return self.owners.slice(first, count).select("key", "id", "item").rows()

    def absent(self, latest: Catalog) -> NDArray[np.bool_]:
        """For each item: whether it lacks the stream."""
        stored = latest.scan("placements").filter(origin=self.name).select("key", "item", "array")
        rows = self.owners.join(
            stored.collect(), on=["key", "item"], how="left", maintain_order="left"
        )
        return rows["array"].is_null().to_numpy()

    def placed(self, converted: Converted) -> pl.DataFrame:
        """Each item's placement, with its `frames`."""
        placements = converted.placements.filter(origin=self.name)
        return self.owners.drop("id").join(placements, on=["key", "item"], maintain_order="left")

    def require_room(self, latest: Catalog, *, overwrite: bool) -> None:
        """Refuses, before any work, what the commit would refuse."""
        access, per_item = self.words.access or "oracle", self.kind != "clips"
        record = StreamRecord(origin=self.name, access=access, derived=True, per_item=per_item)
        kept_placements(latest, record, self.owners, overwrite=overwrite)
        if self.words.timestamps not in (None, self.name, *latest.snapshot.streams):
            raise UsageError(
                f"timestamps={self.words.timestamps!r} names no stream of the lake; store or "
                "fetch the times first"
            )

    def require_same_content(self, seen: Catalog, latest: Catalog) -> None:
        """A sync may have replaced the arrays from which the new ones were worked out."""
        if all(seen.files(table) == latest.files(table) for table in ("clips", "placements")):
            return
        keys = self.owners["key"].unique().sort().to_numpy()
        then, now = (stored_columns(c, ["sample_id", "digest"], keys) for c in (seen, latest))
        is_replaced = then["digest"].is_not_null() & then["digest"].ne_missing(now["digest"])
        # A clip that is fetched in part has no digest yet, but each of its arrays has one.
        if len(partial := keys[then["digest"].is_null().to_numpy()]):
            is_replaced |= pl.Series(np.isin(keys, _with_lost_arrays(seen, latest, partial)))
        if len(changed := then.filter(is_replaced)):
            raise UsageError(
                f"the arrays of clip {changed['sample_id'][0]!r} have been replaced since it was "
                "selected; select again"
            )

    def added_to(self, latest: Catalog, converted: Converted, *, overwrite: bool) -> Catalog:
        rows, timed = self.placed(converted), stated_timed(self.words)
        looks_timed = timed is None and self._looks_timed(rows)
        shape = common_shape(rows["shape"].unique().to_list())
        dtypes = rows["dtype"].unique().sort().to_list()
        record = describe(self.name, self.words, dtypes, shape, looks_timed=looks_timed)
        record = replace(record, derived=True, per_item=self.kind != "clips")
        if timed:
            self._require_fit(latest, record, rows)
        converted = Converted(rows.select(converted.placements.columns), converted.arrays)
        return with_stream(latest, record, converted, overwrite=overwrite)

    def _looks_timed(self, rows: pl.DataFrame) -> bool:
        is_in_doubt = (pl.col("frames") == UNKNOWN) & pl.col("length").is_not_null()
        if len(clips := rows.filter(is_in_doubt)["id"]):
            raise UsageError(
                f"stream {self.name!r}: the length of clip {clips[0]!r} is unknown, so the "
                "first axis may or may not be time; pass timed=True or timed=False"
            )
        has_rows = self.kind != "frames" and not rows["length"].has_nulls()
        return has_rows and bool(rows.select(follows_frames()).item())

    def _require_fit(self, latest: Catalog, record: StreamRecord, rows: pl.DataFrame) -> None:
        """A stream may have a row after its item's last frame, and a forecast any number."""
        length = pl.col("shape").list.get(record.time_axis or 0, null_on_oob=True)
        if record.time_axis == 1 and len(clips := rows.filter(length=0)["id"]):
            raise ShapeError(
                f"stream {self.name!r}, clip {clips[0]!r}: the array has no draws; leave such "
                "items out of the selection"
            )
        misfits, against = length.is_null(), "{frames} frames"
        if record.timestamps not in (None, self.name):
            times = latest.scan("placements").filter(stream=record.timestamps, item="")
            rows = rows.join(times.select("key", times="length").collect(), on="key", how="left")
            misfits, against = length.ne_missing(pl.col("times")), "{times} timestamps"
        elif not record.timestamps and record.first_frame <= 0:
            last = record.first_frame + (length - 1) * record.every
            misfits |= (last >= pl.col("frames") + record.every) & (pl.col("frames") != UNKNOWN)
        if len(wrong := rows.filter(misfits)):
            row = wrong.row(0, named=True)
            raise ShapeError(
                f"stream {self.name!r}, clip {row['id']!r}: an array of shape {row['shape']} does "
                f"not fit {against.format(**row)}; put time first, or pass timed=False"
            )


def _with_lost_arrays(seen: Catalog, latest: Catalog, keys: Integers) -> Integers:
    """The clips among these that have lost an array of a stream which their source still lists."""
    is_listed = IS_CLIP & pl.col("origin").is_in(list(latest.snapshot.recipe.streams))
    then = seen.scan("placements").filter(is_listed, has_key(keys)).drop_nulls("array")
    now = latest.scan("placements").filter(IS_CLIP, has_key(keys))
    lost = then.join(now, on=["key", "digest"], how="anti").select("key").collect()
    return np.setdiff1d(lost["key"], latest.dropped()["key"])


def commit_streams(
    seen: Catalog, streams: Sequence[NewStream], converted: Converted, *, overwrite: bool
) -> Catalog:
    def change(catalog: Catalog) -> Catalog:
        for stream in streams:
            stream.require_same_content(seen, catalog)
            catalog = stream.added_to(catalog, converted, overwrite=overwrite)
        return catalog

    names = first_few([stream.name for stream in streams])
    return commit(seen.store, change, f"add stream {names}")
