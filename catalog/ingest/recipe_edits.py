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
from cliplake.catalog.tables.schemas import is_from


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
    before, after = streams_by_origin(source.recipe), streams_by_origin(recipe)
    is_own, known = is_from(source), dict(source.recipe.streams)
    for new, spec in sorted(after.items(), key=lambda pair: pair[1].key == EVERY_KEY):
        for old, was in before.items():
            if new == old or spec.key == was.key is None or _reading(spec) != _reading(was):
                continue
            is_old, key = is_own & (pl.col("origin") == old), pl.col("source_key")
            if new not in before and spec.key == was.key and old not in after:
                base = _handed_over(base, is_old, new, key)
            elif new not in before and was.key == EVERY_KEY != spec.key:
                base = _handed_over(base, is_old & (key == (spec.key or new)), new, pl.lit(""))
            elif old not in after and spec.key == EVERY_KEY != was.key:
                # Only where the file's other arrays are stored, or it would pass for fetched.
                others = base.scan("placements").filter(is_own, origin=new).collect()["key"]
                is_given = (
                    is_old & pl.col("key").is_in(others.implode()) & pl.col("array").is_not_null()
                )
                base = _handed_over(base, is_given, new, pl.lit(was.key or old))
                continue
            else:
                continue
            listed = base.scan("sources").filter(is_old).with_columns(origin=pl.lit(new))
            base, known[new] = base.appended("sources", listed), spec
    stale = [
        o
        for o, was in before.items()
        if o not in after or has_draws(o, was) != has_draws(o, after[o])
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


def _reading(spec: Stream) -> tuple[object, ...]:
    return spec.path, spec.archive, spec.group, spec.index, spec.start, spec.stop, spec.time_axis


def _handed_over(catalog: Catalog, is_moved: pl.Expr, origin: str, key: pl.Expr) -> Catalog:
    return catalog.rewritten(
        "placements",
        is_moved,
        lambda rows: rows.with_columns(
            origin=pl.when(is_moved).then(pl.lit(origin)).otherwise("origin"),
            source_key=pl.when(is_moved).then(key).otherwise("source_key"),
        ),
    )
