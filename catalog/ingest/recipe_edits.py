"""An edited recipe gives what a fresh ingest would, and converts nothing that is stored already."""

import polars as pl
from msgspec.structs import replace

from cliplake.catalog.ingest.add_arrays import Converted, place, unplaced
from cliplake.catalog.ingest.banks import streams_by_origin
from cliplake.catalog.ingest.convert import has_draws
from cliplake.catalog.recipe import EVERY_KEY, Recipe, Stream
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.dropping import count_unfetched
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.schemas import has_key, is_from


def changes_streams(before: Recipe, after: Recipe) -> bool:
    """Whether an edit bears on the streams' records, on clips' lengths, or on `frames`."""

    def bearing(recipe: Recipe) -> tuple[object, ...]:
        clock = recipe.fps, recipe.clips.fps, recipe.clips.n_frames, recipe.timestamps
        return streams_by_origin(recipe), recipe.video, recipe.observed_frames, clock

    return bearing(before) != bearing(after)


def with_arrays_handed_over(base: Catalog, source_name: str, recipe: Recipe) -> Catalog:
    """Give each stored array to the stream of the new recipe that would otherwise convert it again.

    A stream may be renamed, claim a key of a file whose every key was taken, or give one back.
    """
    source = base.snapshot.sources[source_name]
    # A stream that was dropped has no arrays, and its name may be an added stream's by now.
    before = streams_by_origin(source.kept_recipe)
    after = streams_by_origin(replace(source, recipe=recipe).kept_recipe)
    is_own, known = is_from(source), dict(source.recipe.streams)
    # A stream of one key takes its array before a stream of every key takes the rest.
    for new, spec in sorted(after.items(), key=lambda pair: pair[1].key == EVERY_KEY):
        for old, was in before.items():
            if new == old or not _read_alike(spec, was):
                continue
            is_old, key = is_own & (pl.col("origin") == old), pl.col("source_key")
            is_renamed = new not in before and old not in after and spec.key == was.key
            is_claimed = new not in before and was.key == EVERY_KEY and spec.key != EVERY_KEY
            is_given_back = old not in after and spec.key == EVERY_KEY and was.key != EVERY_KEY
            if is_renamed:
                base = _handed_over(base, is_old, new, key)
            elif is_claimed:
                is_stored = (key == (spec.key or new)) & pl.col("array").is_not_null()
                base = _handed_over(base, is_old & is_stored, new, pl.lit(""))
            elif is_given_back:
                # Only where the file's other arrays are stored, or it would pass for fetched.
                others = base.scan("placements").filter(is_own, origin=new).collect()["key"]
                is_stored = has_key(others) & pl.col("array").is_not_null()
                base = _handed_over(base, is_old & is_stored, new, pl.lit(was.key or old))
            if is_renamed or is_claimed:  # as if it had been listed so, or it would be read again
                listed = base.scan("sources").filter(is_old).with_columns(origin=pl.lit(new))
                base, known[new] = base.appended("sources", listed), spec
    stale = [
        old
        for old, was in before.items()
        if old not in after or has_draws(old, was) != has_draws(old, after[old])
    ]
    base = base.without("placements", is_own & pl.col("origin").is_in(stale))
    return base.with_source(source_name, recipe=replace(source.recipe, streams=known))


def restated(catalog: Catalog, source_name: str) -> Catalog:
    """Decide a source's records afresh, and all that follows from them."""
    placements = catalog.scan("placements").collect()
    arrays, streams = stored_arrays(catalog), {}
    for name, record in catalog.snapshot.streams.items():
        feeds = tuple(feed for feed in record.feeds if feed.source != source_name)
        if feeds or record.derived:
            streams[name] = replace(record, feeds=feeds, origin=feeds[0].origin if feeds else name)
    catalog = count_unfetched(unplaced(catalog.changed(streams=streams), placements))
    return place(catalog, Converted(placements, arrays), keep_guesses=True)


def _read_alike(one: Stream, other: Stream) -> bool:
    """Whether they read the same part of the same file, whatever its key."""
    if one.key is None and other.key is None:  # each reads the key that is named like itself
        return False
    words = ("path", "archive", "group", "index", "start", "stop", "time_axis")
    return all(getattr(one, word) == getattr(other, word) for word in words)


def _handed_over(catalog: Catalog, is_moved: pl.Expr, origin: str, key: pl.Expr) -> Catalog:
    return catalog.rewritten(
        "placements",
        is_moved,
        lambda rows: rows.with_columns(
            origin=pl.when(is_moved).then(pl.lit(origin)).otherwise("origin"),
            source_key=pl.when(is_moved).then(key).otherwise("source_key"),
        ),
    )
