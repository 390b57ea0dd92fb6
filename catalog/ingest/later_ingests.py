"""What has become of a source's clips since it was last ingested: added, moved, changed or lost."""

from concurrent.futures import Executor

import numpy as np
import polars as pl

from cliplake.catalog.ingest.add_arrays import clip_digests
from cliplake.catalog.ingest.banks import streams_by_origin
from cliplake.catalog.ingest.indexing import Indexed, ListedSource, index
from cliplake.catalog.ingest.materialize import convert_assets
from cliplake.catalog.ingest.merging import own_clips
from cliplake.catalog.ingest.recipe_edits import changes_streams, restated, with_arrays_handed_over
from cliplake.catalog.sources.files import Files
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import stored_columns
from cliplake.catalog.tables.dropping import (
    count_unfetched,
    drop_clips,
    forget_arrays,
    rename_clips,
)
from cliplake.catalog.tables.frames import derive_tables, placed_keys
from cliplake.catalog.tables.schemas import IS_CLIP, SOURCES, has_key, is_from
from cliplake.errors import SourceError

_READING = ("key", "time_axis", "depth_codes")
_REMEDY = "restore it, or pass sync=True (--sync) to make the lake's clips match the source's"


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
    if name not in base.snapshot.sources:
        catalog = index(base, name, listing, require_files=convert_now).catalog
        return catalog.changed(counts={"added": catalog.row_count("clips") - size})

    is_edited = changes_streams(base.snapshot.sources[name].recipe, listing.recipe)
    if is_edited:
        base = with_arrays_handed_over(base, name, listing.recipe)
    indexed = index(base, name, listing, require_files=convert_now)
    _require_same_source(base, name, listing, indexed.lost, sync=sync)
    moves = _moves(base, name, indexed, files, executor, may_read=convert_now or not files.remote)
    if len(moves):
        base = rename_clips(base, moves["key"].to_numpy(), moves["sample_id"])
        indexed = index(base, name, listing, require_files=convert_now)
    fields = indexed.changed.join(moves, on="key", how="anti")
    arrays = _changed_arrays(base, name, indexed, files, executor, sync=sync)
    if not sync:
        _require_unchanged(base, fields, arrays)
    if len(arrays):
        is_stale = ~IS_CLIP & has_key(arrays.filter(~IS_CLIP)["key"])
        base = forget_arrays(base, np.unique(arrays.filter(IS_CLIP)["key"]))
        is_edited |= not arrays.filter(~IS_CLIP).is_empty()  # the banks' records are to recount
        base = base.without("placements", is_stale)
        indexed = index(base, name, listing, require_files=convert_now)

    catalog = indexed.catalog
    lost = indexed.lost.join(catalog.dropped(), on="key", how="anti")["key"].to_numpy()
    if sync:
        catalog = drop_clips(catalog, lost, is_lost=True)
    if is_edited:
        catalog = restated(catalog, name)
    elif len(indexed.changed):  # `frames` takes its times from the clips' fields
        keys = np.intersect1d(indexed.changed["key"], placed_keys(catalog))
        catalog = derive_tables(catalog, keys, revisited=keys)
    counts = {"added": catalog.row_count("clips") - size, "moved": len(moves)}
    if sync:
        changed = np.union1d(fields["key"], arrays.filter(IS_CLIP)["key"])
        counts |= {"changed": len(changed), "dropped": len(lost)}
    return count_unfetched(catalog).changed(counts=counts | {"lost": 0 if sync else len(lost)})


def _require_same_source(
    base: Catalog, name: str, listing: ListedSource, lost: pl.DataFrame, *, sync: bool
) -> None:
    source = base.snapshot.sources[name]
    before, after = source.recipe.clips.sample_id, listing.recipe.clips.sample_id
    is_same = (source.location, before) == (listing.files.location, after)
    lost_here = lost.join(base.dropped(), on="key", how="anti")
    shares_clips = len(lost) < len(own_clips(base, name))
    if len(lost_here) and not is_same and not (sync and shares_clips):
        raise SourceError(
            f"{base.store.location} has {len(lost_here)} clips from {source.location} that "
            f"{listing.files.location} does not list under the same id, such as "
            f"{lost_here['sample_id'][0]!r}; to add another source, give it a name "
            "(name=, or --name)"
        )


def _moves(
    base: Catalog,
    name: str,
    indexed: Indexed,
    files: Files,
    executor: Executor | None,
    *,
    may_read: bool,
) -> pl.DataFrame:
    """The `key` and new `sample_id` of each lost clip that has the content of a new one."""
    catalog, lost, size = indexed.catalog, indexed.lost, base.row_count("clips")
    moves = pl.DataFrame(schema={"key": pl.Int32, "new_key": pl.Int32})
    if len(lost) and catalog.row_count("clips") > size:
        new = (
            catalog.scan("sources")
            .filter(IS_CLIP, ~pl.col("missing"), pl.col("key") >= size)
            .collect()
        )
        known = lost.drop_nulls("digest").select("key", mark="digest") if may_read else lost.clear()
        if len(known):
            source = catalog.snapshot.sources[name]
            hashed = convert_assets(
                catalog, source, files, new, executor, label="comparing", write=False
            )
            moves = _paired(known, clip_digests(hashed.placements).rename({"digest": "mark"}))
        unread = lost.join(known, on="key", how="anti")["key"]
        old = (
            base.scan_stored("sources")
            .filter(IS_CLIP, ~pl.col("missing"), has_key(unread))
            .collect()
        )
        new = new.join(moves, left_on="key", right_on="new_key", how="anti")
        moves = pl.concat([moves, _paired(_file_marks(old), _file_marks(new))]).sort("key")
    ids = stored_columns(catalog, ["sample_id"]).to_series() if len(moves) else pl.Series([""])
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
    """Clips with the same `mark` pair up in their order."""
    turn = pl.int_range(pl.len()).over("mark")
    old, new = (side.sort("key").with_columns(turn=turn) for side in (old, new))
    return old.join(new.rename({"key": "new_key"}), on=["mark", "turn"]).select("key", "new_key")


def _changed_arrays(
    base: Catalog,
    name: str,
    indexed: Indexed,
    files: Files,
    executor: Executor | None,
    *,
    sync: bool,
) -> pl.DataFrame:
    """The `key`, `id` and `origin` of each stored asset that differs from the source's.

    Only those whose file or location differs are read again.
    """
    catalog = indexed.catalog
    source = catalog.snapshot.sources[name]
    before, after = (
        streams_by_origin(c.snapshot.sources[name].kept_recipe) for c in (base, catalog)
    )
    where = ["key", "path", "sha256", "version", "group", "index", "start", "stop"]
    placements, parts = (
        base.scan("placements").filter(is_from(source)),
        [pl.DataFrame(schema=SOURCES)],
    )
    listed = catalog.scan("sources").filter(is_from(source), ~pl.col("missing"))
    for origin, stream in (
        after.items() if base.files("placements") else ()
    ):  # one at a time bounds the joins
        rows, was = listed.filter(origin=origin), before.get(origin)
        if was and all(getattr(was, word) == getattr(stream, word) for word in _READING):
            if base.files("sources") == catalog.files("sources"):
                continue
            same = base.scan("sources").filter(origin=origin).select(where)
            rows = rows.join(same, on=where, how="anti", nulls_equal=True)
        parts.append(rows.join(placements.filter(origin=origin), on="key", how="semi").collect())
    suspects = pl.concat(parts)
    now = convert_assets(catalog, source, files, suspects, executor, label="comparing", write=False)
    then = placements.join(suspects.lazy(), on=["key", "origin"], how="semi").collect()
    content = ["key", "id", "origin", "source_key", "digest"]
    both = pl.concat([now.placements, then]).select(content)
    changed = [both.filter(pl.struct(content).is_unique())]
    if sync:  # an array whose file is gone, of a clip that is still there
        stored = placements.filter(
            IS_CLIP, pl.col("origin").is_in(list(after)), ~has_key(indexed.lost["key"])
        )
        stored = stored.drop_nulls("array").join(listed, on=["key", "origin"], how="anti")
        changed.append(stored.select(content).collect())
    return pl.concat(changed).select("key", "id", "origin").unique().sort("id", "origin")


def _require_unchanged(base: Catalog, fields: pl.DataFrame, arrays: pl.DataFrame) -> None:
    if len(fields):
        key, column = fields.row(0)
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
