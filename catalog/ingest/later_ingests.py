"""What a later ingest owes to the arrays already converted, if the recipe or the source differs."""

from concurrent.futures import Executor

import polars as pl
from msgspec.structs import replace

from cliplake.catalog.ingest.banks import streams_by_origin
from cliplake.catalog.ingest.materialize import convert_assets
from cliplake.catalog.ingest.stream_records import with_spec
from cliplake.catalog.recipe import EVERY_KEY, Recipe, Stream
from cliplake.catalog.sources.files import Files
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.frames import derive_tables, placed_keys
from cliplake.catalog.tables.schemas import SOURCES
from cliplake.catalog.tables.snapshot import StreamInfo
from cliplake.errors import SourceError


def with_arrays_handed_over(base: Catalog, recipe: Recipe) -> Catalog:
    """A new stream of the recipe takes the arrays that it would otherwise convert a second time.

    That is a renamed stream, or one that claims a key of a file whose every key was taken.
    """
    before = base.snapshot.recipe.streams
    for new, spec in sorted(recipe.streams.items(), key=lambda pair: pair[1].key == EVERY_KEY):
        for old, was in before.items():
            if new in before or spec.key == was.key is None or _reading(spec) != _reading(was):
                continue
            if spec.key == was.key and old not in recipe.streams:
                base = _handed_over(base, old, new, spec, None)
            elif was.key == EVERY_KEY != spec.key:
                base = _handed_over(base, old, new, spec, spec.key or new)
    return base


def _reading(spec: Stream) -> tuple[object, ...]:
    return spec.path, spec.archive, spec.group, spec.index, spec.start, spec.stop, spec.time_axis


def _handed_over(base: Catalog, old: str, new: str, spec: Stream, key: str | None) -> Catalog:
    """As if the recipe had always had `new`, for one key of `old` or for all."""
    names: dict[str, str] = {}
    streams: dict[str, StreamInfo] = {}
    for name, info in base.snapshot.streams.items():
        if info.origin == old and key in (None, info.source_key):
            names[name] = new if key or name == old else name
            info = replace(info, origin=new, source_key="" if key else info.source_key)
        streams[names.get(name, name)] = info
    if not names or len(streams) < len(base.snapshot.streams):
        return base
    is_moved = pl.col("stream").is_in(list(names))
    placements = base.scan("placements").with_columns(
        stream=pl.col("stream").replace(names),
        origin=pl.when(is_moved).then(pl.lit(new)).otherwise("origin"),
        source_key=pl.when(is_moved & bool(key)).then(pl.lit("")).otherwise("source_key"),
    )
    sources = base.scan("sources").filter(origin=old).with_columns(origin=pl.lit(new))
    recipe = replace(base.snapshot.recipe, streams=base.snapshot.recipe.streams | {new: spec})
    base = base.replaced("placements", placements).appended("sources", sources)
    return base.changed(streams=streams, recipe=recipe)


def require_unchanged(
    base: Catalog, catalog: Catalog, files: Files, executor: Executor | None
) -> None:
    """Read again each converted asset whose file or location differs, and compare its content."""
    if not base.files("placements"):
        return
    before, after = (streams_by_origin(c.snapshot.recipe) for c in (base, catalog))
    where = ["key", "path", "sha256", "version", "group", "index", "start", "stop"]
    placements, parts = base.scan("placements"), [pl.DataFrame(schema=SOURCES)]
    for name, stream in after.items():  # one at a time, which bounds the joins
        rows = catalog.scan("sources").filter(~pl.col("missing"), origin=name)
        was = before.get(name)
        if was and (was.key, was.time_axis) == (stream.key, stream.time_axis):
            if base.files("sources") == catalog.files("sources"):
                continue
            same = base.scan("sources").filter(origin=name).select(where)
            rows = rows.join(same, on=where, how="anti", nulls_equal=True)
        parts.append(rows.join(placements.filter(origin=name), on="key", how="semi").collect())
    suspects = pl.concat(parts)
    now = convert_assets(
        catalog, files, suspects, executor, label="comparing", write=False
    ).placements
    then = placements.join(suspects.lazy(), on=["key", "origin"], how="semi").collect()
    content = ["id", "origin", "source_key", "digest"]
    changed = pl.concat([now, then]).select(content).filter(pl.struct(content).is_unique())
    if len(changed):
        clip, origin = changed.sort("id").row(0)[:2]
        raise SourceError(
            f"clip {clip!r} has changed in the source since it was ingested (stream {origin!r}; "
            f"{changed['id'].n_unique()} clips in all); restore it, give it a new id, or ingest "
            "into a new lake"
        )


def under_new_recipe(base: Catalog, catalog: Catalog) -> Catalog:
    """An edited recipe restates access, alignment and timing without converting anything again."""
    old, new = base.snapshot.recipe, catalog.snapshot.recipe
    specs = streams_by_origin(new)
    streams = {
        name: with_spec(info, specs[info.origin]) if info.origin in specs else info
        for name, info in catalog.snapshot.streams.items()
    }
    timings = [(recipe.fps, recipe.clips.fps, recipe.timestamps) for recipe in (old, new)]
    if not streams or (streams == base.snapshot.streams and timings[0] == timings[1]):
        return catalog
    keys = placed_keys(catalog)
    return derive_tables(catalog.changed(streams=streams), keys, revisited=keys)
