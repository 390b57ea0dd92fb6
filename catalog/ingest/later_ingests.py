"""What has become of a source's clips since it was last ingested: added, moved, changed or lost."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import numpy as np
import polars as pl

from cliplake.catalog.ingest.add_arrays import clip_digests, is_added
from cliplake.catalog.ingest.banks import streams_by_origin
from cliplake.catalog.ingest.indexing import Indexed, ListedSource, index
from cliplake.catalog.ingest.materialize import convert_assets
from cliplake.catalog.ingest.merging import own_clips
from cliplake.catalog.ingest.recipe_edits import changes_streams, restated, with_arrays_handed_over
from cliplake.catalog.ingest.stream_records import with_narrowed_records
from cliplake.catalog.recipe import Recipe
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import stored_columns
from cliplake.catalog.tables.dropping import (
    count_unfetched,
    drop_clips,
    forget_arrays,
    rename_clips,
)
from cliplake.catalog.tables.frames import derive_tables, placed_keys
from cliplake.catalog.tables.keys import among, distinct
from cliplake.catalog.tables.schemas import IS_CLIP, SOURCES, Keys, has_key, is_from
from cliplake.catalog.tables.snapshot import LAKE_LAYOUT, Source
from cliplake.errors import SourceError
from cliplake.messages import first_few

log = logging.getLogger("cliplake")

_READING = ("key", "time_axis", "depth_codes")
_REMEDY = "restore it, or pass sync=True (--sync) to make the lake's clips match the source's"
# Reads rows of `sources` without storing anything, and gives their placements, with the digests.
_Hash = Callable[[pl.DataFrame], pl.DataFrame]


def follow_source(
    base: Catalog,
    name: str,
    listing: ListedSource,
    executor: Executor | None,
    *,
    sync: bool,
    convert_now: bool,
) -> Catalog:
    """Index a source, with the `counts` of what was found. Only `sync` replaces or drops a clip."""
    size, files = base.row_count("clips"), listing.files
    index_onto = partial(index, name=name, listing=listing, require_files=convert_now)
    if name not in base.snapshot.sources:
        catalog = index_onto(base).catalog
        return catalog.changed(counts={"added": catalog.row_count("clips") - size})

    recipe_before = base.snapshot.sources[name].recipe
    is_edited = changes_streams(recipe_before, listing.recipe)
    if is_edited:
        base = with_arrays_handed_over(base, name, listing.recipe)
    # Each finding below is put right in `base`, and the listing is then laid over that again.
    indexed = index_onto(base)
    _require_same_source(base, name, listing, indexed.lost, sync=sync)
    source = indexed.catalog.snapshot.sources[name]
    _check_columns(base.snapshot.sources[name], source, sync=sync)

    def hashed(assets: pl.DataFrame) -> pl.DataFrame:
        return convert_assets(
            base, source, files, assets, executor, label="comparing", write=False
        ).placements

    moves = _moves(base, name, indexed, hashed, may_read=convert_now or not files.remote)
    if len(moves):
        base = rename_clips(base, moves["key"].to_numpy(), moves["sample_id"])
        indexed = index_onto(base)

    fields = indexed.changed.join(moves, on="key", how="anti")
    if _record_parts(recipe_before) != _record_parts(listing.recipe):
        fields = fields.remove("is_gone")
    arrays = _changed_arrays(base, name, indexed, hashed, sync=sync)
    if not sync:
        _require_unchanged(base, fields, arrays)
    # A bank's array, or one that was added to a source lake, changes without its clip.
    stands_alone = ~IS_CLIP | is_added(base)
    replaced_clips, replaced_alone = _keys(arrays.remove(stands_alone)), arrays.filter(stands_alone)
    if len(arrays):
        _report_added_streams(base, name, replaced_clips)
        base = forget_arrays(base, replaced_clips)
        pairs = replaced_alone.select("key", "origin").to_struct().implode()
        base = base.without("placements", pl.struct("key", "origin").is_in(pairs))
        indexed = index_onto(base)

    catalog, lost = indexed.catalog, _keys(indexed.lost.remove("is_dropped"))
    counts = {"added": catalog.row_count("clips") - size, "moved": len(moves)}
    if sync:
        catalog = drop_clips(catalog, lost, is_lost=True)
        changed = distinct(_keys(fields), _keys(arrays.filter(IS_CLIP)))
        counts |= {"changed": len(changed), "dropped": len(lost), "lost": 0}
    else:
        counts["lost"] = len(lost)
    if is_edited or len(replaced_alone):  # which counts the arrays again, too
        catalog = restated(catalog, name)
    else:
        if len(replaced_clips) or counts.get("dropped"):
            catalog = with_narrowed_records(catalog)
        if len(indexed.changed):  # `frames` takes its times from the clips' fields
            keys = among(_keys(indexed.changed), placed_keys(catalog))
            catalog = derive_tables(catalog, keys, revisited=keys)
    return count_unfetched(catalog).changed(counts=counts)


def _keys(rows: pl.DataFrame) -> Keys:
    return distinct(rows["key"].to_numpy())


def _record_parts(recipe: Recipe) -> tuple[object, ...]:
    """The parts of a recipe that decide which fields its clips have."""
    return recipe.layout, recipe.clips, recipe.sidecars, recipe.parts


def _report_added_streams(base: Catalog, name: str, replaced: Keys) -> None:
    """What was worked out from a clip's old arrays goes with them."""
    is_users = ~pl.col("origin").is_in(list(base.snapshot.sources[name].recipe.streams))
    rows = base.scan("placements").filter(has_key(replaced), is_added(base), is_users).collect()
    if len(rows):
        log.warning(
            "the replaced clips %s lose the added streams %s; snapshot %d still has those",
            first_few(rows["id"].unique().sort().to_list()),
            first_few(rows["origin"].unique().sort().to_list()),
            base.snapshot.number,
        )


def _require_same_source(
    base: Catalog, name: str, listing: ListedSource, lost: pl.DataFrame, *, sync: bool
) -> None:
    source = base.snapshot.sources[name]
    before, after = source.recipe.clips.sample_id, listing.recipe.clips.sample_id
    is_same = (source.location, before) == (listing.files.location, after)
    lost_here = lost.remove("is_dropped")
    shares_clips = len(lost) < len(own_clips(base, name))
    if len(lost_here) and not is_same and not (sync and shares_clips):
        raise SourceError(
            f"{base.store.location} has {len(lost_here)} clips from {source.location} that "
            f"{listing.files.location} does not list under the same id, such as "
            f"{lost_here['sample_id'][0]!r}; to add another source, give it a name "
            "(name=, or --name)"
        )


def _check_columns(before: Source, after: Source, *, sync: bool) -> None:
    """A field whose type has changed must leave a column that it shares with another source."""
    for field, old in before.columns.items():
        if (new := after.columns[field]) == old:
            continue
        found = f"the source's field {field!r} no longer has the type of the column {old!r}"
        if not sync:
            raise SourceError(
                f"{found}, which another source shares; restore it, or pass sync=True (--sync) "
                f"to move this source's values to a column {new!r}"
            )
        log.warning("%s, so its values are now in the column %r", found, new)


def _moves(
    base: Catalog, name: str, indexed: Indexed, hashed: _Hash, *, may_read: bool
) -> pl.DataFrame:
    """The `key` and new `sample_id` of each lost clip that has the content of a new one."""
    catalog, lost, size = indexed.catalog, indexed.lost, base.row_count("clips")
    if lost.is_empty() or catalog.row_count("clips") == size:
        return lost.clear().select("key", "sample_id")
    # A stream that has come or gone since says nothing of whether two clips are the same.
    before, after = (c.snapshot.sources[name].kept_recipe.streams for c in (base, catalog))
    is_compared = pl.col("origin").is_in([origin for origin in after if origin in before])
    is_there = is_compared & ~pl.col("missing")
    new = catalog.scan("sources").filter(is_there, pl.col("key") >= size).collect()

    moves = pl.DataFrame(schema={"key": pl.Int32, "new_key": pl.Int32})
    whole = lost.drop_nulls("digest") if may_read else lost.clear()
    if len(whole):
        held = base.scan_stored("placements").filter(is_compared, has_key(whole["key"])).collect()
        # Of a clip whose rows `gc` has purged, only its own digest is left.
        old = whole.update(clip_digests(held), on="key").rename({"digest": "mark"})
        moves = _paired(old, clip_digests(hashed(new)).rename({"digest": "mark"}))
    unread = lost.join(whole, on="key", how="anti")
    listed = base.scan_stored("sources").filter(is_there, has_key(unread["key"])).collect()
    new = new.join(moves, left_on="key", right_on="new_key", how="anti")
    by_files = _paired(unread.join(_file_marks(listed), on="key"), _file_marks(new))
    moves = pl.concat([moves, by_files]).sort("key")
    ids = stored_columns(catalog, ["sample_id"]).to_series()
    return moves.select("key", sample_id=ids.gather(moves["new_key"]))


def _file_marks(assets: pl.DataFrame) -> pl.DataFrame:
    """For clips that are not read: their files' hashes or stamps, and their places in them."""
    mark = pl.coalesce("sha256", "version")
    where = [
        pl.col(name).cast(pl.String).fill_null("") for name in ("group", "index", "start", "stop")
    ]
    # Members of one archive share its stamp.
    member = pl.when(pl.col("sha256").is_null() & pl.col("archive").is_not_null()).then("path")
    entry = pl.concat_str("origin", mark, *where, member.otherwise(pl.lit("")), separator=" ")
    marks = assets.group_by("key").agg(mark=entry.sort().str.join("\n", ignore_nulls=False))
    return marks.drop_nulls()


def _paired(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Clips with the same `mark` pair up in their order, and those that were kept come first."""
    turn = pl.int_range(pl.len()).over("mark")
    old = old.sort("is_dropped", "key").with_columns(turn=turn)
    new = new.sort("key").with_columns(turn=turn).rename({"key": "new_key"})
    return old.join(new, on=["mark", "turn"]).select("key", "new_key")


def _changed_arrays(
    base: Catalog, name: str, indexed: Indexed, hashed: _Hash, *, sync: bool
) -> pl.DataFrame:
    """The `key`, `id` and `origin` of each stored asset that differs from the source's."""
    catalog = indexed.catalog
    source = catalog.snapshot.sources[name]
    placements = base.scan("placements").filter(is_from(source))
    listed = catalog.scan("sources").filter(is_from(source), ~pl.col("missing"))
    suspects = _suspects(base, catalog, name, listed)
    then = placements.join(suspects.lazy(), on=["key", "origin"], how="semi").collect()
    content = ["key", "id", "origin", "source_key", "digest"]
    both = pl.concat([hashed(suspects), then]).select(content)
    changed = [both.filter(pl.struct(content).is_unique())]
    if sync:  # an array whose file is gone, of a clip that is still there
        is_expected = pl.col("origin").is_in(list(source.kept_recipe.streams)) & ~is_added(base)
        if source.recipe.layout == LAKE_LAYOUT:  # dropping a whole stream changes no clip
            origins = listed.select(pl.col("origin").unique()).collect().to_series()
            is_expected &= pl.col("origin").is_in(origins.implode())
        stored = placements.filter(is_expected, ~has_key(indexed.lost["key"])).drop_nulls("array")
        gone = stored.join(listed, on=["key", "origin"], how="anti")
        changed.append(gone.select(content).collect())
    return pl.concat(changed).select("key", "id", "origin").unique().sort("id", "origin")


def _suspects(base: Catalog, catalog: Catalog, name: str, listed: pl.LazyFrame) -> pl.DataFrame:
    """The listed assets that are stored, but whose file, place or way of reading is another now."""
    parts = [pl.DataFrame(schema=SOURCES)]
    if not base.files("placements"):
        return parts[0]
    before = streams_by_origin(base.snapshot.sources[name].kept_recipe)
    after = streams_by_origin(catalog.snapshot.sources[name].kept_recipe)
    where = ["key", "path", "sha256", "version", "group", "index", "start", "stop"]
    for origin, stream in after.items():  # one at a time bounds the joins
        rows, was = listed.filter(origin=origin), before.get(origin)
        if was and all(getattr(was, word) == getattr(stream, word) for word in _READING):
            if base.files("sources") == catalog.files("sources"):
                continue
            same = base.scan("sources").filter(origin=origin).select(where)
            rows = rows.join(same, on=where, how="anti", nulls_equal=True)
        stored = base.scan("placements").filter(origin=origin)
        parts.append(rows.join(stored, on="key", how="semi").collect())
    return pl.concat(parts)


def _require_unchanged(base: Catalog, fields: pl.DataFrame, arrays: pl.DataFrame) -> None:
    if len(fields):
        key, column = fields.select("key", "column").row(0)
        clip = stored_columns(base, ["sample_id"], np.array([key])).item()
        what = f"its {column!r} differs; {fields['key'].n_unique()} clips in all"
    elif len(arrays):
        _, clip, origin = arrays.row(0)
        what = f"stream {origin!r}; {arrays['id'].n_unique()} clips in all"
    else:
        return
    raise SourceError(
        f"clip {clip!r} has changed in the source since it was ingested ({what}); {_REMEDY}"
    )
