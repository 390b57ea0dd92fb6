"""Where a source lake has each clip's arrays, banks, objects and events.

In these rows of `sources`, `path` is a stream's name in the source lake, `group` names its `owner`
there, a clip or a bank, and `version` changes with the content. It is NULL for an array that the
source lake has not fetched itself.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash
from msgspec.structs import replace

from cliplake.catalog.ingest.banks import key_banks, link_banks, streams_by_origin
from cliplake.catalog.ingest.from_lake.listing import renamed, stream_of
from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.sources.records import Records
from cliplake.catalog.sqltext import literal
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import observed_frames, stored_columns
from cliplake.catalog.tables.keys import as_ranges, keys_in
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.schemas import (
    BANK_FIELDS,
    DIGEST_KEY,
    IS_CLIP,
    SOURCES,
    TRACE,
    in_ranges,
    is_from,
    rows_of_clips,
)
from cliplake.catalog.tables.snapshot import UNNAMED, KeyRanges, id_prefix
from cliplake.storage.layout import StoredArray

# Banks of different kinds may have the same id.
_KIND = pl.col("origin").str.splitn("/", 3).struct[1]
_OWNER = pl.when(IS_CLIP).then("id").otherwise(_KIND + "/" + pl.col("id"))


def with_lake_assets(catalog: Catalog, name: str, lake: Catalog, clips: pl.DataFrame) -> Catalog:
    """`clips` has the `key` and `sample_id` here of the clips that the lake lists."""
    clips = clips.with_columns(owner=pl.col("sample_id").str.strip_prefix(id_prefix(name)))
    for table in ("objects", "events"):
        if lake.files(table):
            rows = lake.scan(table).filter(pl.col("sample_id").is_in(clips["owner"].implode()))
            rows = rows.with_columns(sample_id=id_prefix(name) + pl.col("sample_id"))
            catalog = catalog.with_own_file(table, rows, rows_of_clips(table, clips))

    assets = _assets(lake)
    specs = streams_by_origin(catalog.snapshot.sources[name].kept_recipe)
    by_path = {spec.path: origin for origin, spec in specs.items()}
    streams = {*assets["stream"].unique(), *lake.snapshot.streams}
    origins = {stream: by_path[literal(stream)] for stream in streams if literal(stream) in by_path}
    of_bank = FUTURES_PREFIX + _KIND + "/" + pl.col("stream").str.strip_prefix(FUTURES_PREFIX)
    origin = pl.when(IS_CLIP).then(pl.col("stream").replace(origins)).otherwise(of_bank)
    assets = assets.filter(pl.col("stream").is_in(list(origins))).with_columns(
        key_there="key", origin_there="origin", origin=origin
    )
    owners = clips.select("key", "owner", id="sample_id")
    of_clips = assets.filter(IS_CLIP).drop("key").join(owners, on="owner")
    catalog, of_banks = _with_banks(catalog, name, lake, clips, assets.filter(~IS_CLIP).drop("key"))
    listed = pl.concat([pl.DataFrame(schema=SOURCES), of_clips, *of_banks], how="diagonal")
    listed = listed.with_columns(path="stream", group="owner", missing=False)
    source = catalog.snapshot.sources[name]
    catalog = catalog.with_own_file(
        "sources", listed.lazy().select(SOURCES.names()).sort("origin", "key"), is_from(source)
    )

    # An added stream needs its record before its first array, or it would pass for a source's.
    added = {
        origins[stream]: replace(renamed(record, origins), origin=origins[stream], count=0)
        for stream, record in lake.snapshot.streams.items()
        if record.derived and stream in origins and origins[stream] not in catalog.snapshot.streams
    }
    catalog = catalog.changed(streams=catalog.snapshot.streams | added)
    return _with_traits(catalog, name, lake, clips, origins)


def held_arrays(lake: Catalog) -> pl.LazyFrame:
    """The lake's placements that have an array, with their `owner`."""
    # A clip's digest is to be the same in both lakes.
    is_renamed = IS_CLIP & (pl.col("stream") != DIGEST_KEY)
    source_key = pl.when(is_renamed).then(DIGEST_KEY).otherwise(pl.lit(""))
    rows = lake.scan("placements").drop_nulls("array")
    return rows.with_columns(owner=_OWNER, source_key=source_key)


def traces(lake: Catalog) -> pl.LazyFrame:
    """The lake's placements that have lost their array, but still count for their clip's digest."""
    rows = lake.scan("placements").filter(IS_CLIP, pl.col("array").is_null()).drop_nulls("digest")
    return rows.with_columns(owner="id", origin=pl.lit(TRACE), source_key=DIGEST_KEY)


def with_versions(held: pl.DataFrame) -> pl.DataFrame:
    """A row for each owner and stream. The version of a stream on ranges covers all its items."""
    is_whole, size = pl.col("item") == "", pl.selectors.by_name("size_bytes", require_all=False)
    of_items = held.filter(~is_whole).group_by("key", "origin", "owner", "stream")
    joined = of_items.agg(size.sum(), version=pl.concat_str("item", "digest").sort().str.join(" "))
    digests = [xxhash.xxh3_128_hexdigest(text.encode()) for text in joined["version"]]
    whole = held.filter(is_whole).with_columns(version="digest").select(joined.columns)
    return pl.concat([whole, joined.with_columns(version=pl.Series(digests, dtype=pl.String))])


def stored_bytes(arrays: list[StoredArray]) -> pl.Expr:
    """Of a placement, by its share of its array's rows."""
    row_bytes = {array.path: array.shard_bytes / max(array.read_rows, 1) for array in arrays}
    each = pl.col("array").replace_strict(row_bytes, return_dtype=pl.Float64)
    return (each * (pl.col("stop") - pl.col("start"))).cast(pl.Int64)


def _with_traits(
    catalog: Catalog, name: str, lake: Catalog, clips: pl.DataFrame, origins: Mapping[str, str]
) -> Catalog:
    """What the lake's own sources say of their clips, and one recipe cannot."""
    source = catalog.snapshot.sources[name]
    clocks = [origins[stream] for stream in lake.snapshot.clocks if stream in origins]
    aliases: dict[str, tuple[str, ...]] = {}
    for alias, streams_apart in lake.snapshot.namesakes.items():
        for own in (stream_of(origins[stream]) for stream in streams_apart if stream in origins):
            aliases[own] = (*aliases.get(own, ()), alias)
    return catalog.with_source(
        name,
        aliases=source.aliases | aliases,
        has_families=lake.snapshot.has_families,
        other_clocks=tuple(clock for clock in clocks if clock != source.recipe.timestamps),
        keys_by_observed_frames=_keys_by_observed_frames(catalog, name, lake, clips),
    )


def _keys_by_observed_frames(
    catalog: Catalog, name: str, lake: Catalog, clips: pl.DataFrame
) -> dict[int, KeyRanges]:
    """Clips that the lake no longer lists keep theirs."""
    there = stored_columns(lake, ["sample_id"]).select(owner="sample_id")
    listed = clips.join(there.with_columns(boundary=observed_frames(lake)), on="owner")
    boundaries = observed_frames(catalog)
    boundaries[listed["key"].to_numpy()] = listed["boundary"].to_numpy()
    keys = keys_in(catalog.snapshot.sources[name].keys)
    own = boundaries[keys]
    return {int(boundary): as_ranges(keys[own == boundary]) for boundary in np.unique(own)}


def _assets(lake: Catalog) -> pl.DataFrame:
    columns = ("key", "origin", "owner", "stream", "item", "digest")
    held = held_arrays(lake).select(*columns, size_bytes=stored_bytes(stored_arrays(lake)))
    assets = with_versions(held.collect())
    waiting = lake.unfetched().select("key", "origin", owner=_OWNER).collect()
    # A file of several streams stands for those that other clips' have, and for any it may add.
    names = {(origin, stream_of(origin)) for origin in waiting["origin"].unique()}
    names |= {(origin, name) for name, r in lake.snapshot.streams.items() for origin in r.origins}
    schema = {"origin": pl.String, "stream": pl.String}
    waiting = waiting.join(pl.DataFrame(list(names), schema, orient="row"), on="origin")
    waiting = waiting.join(assets, on=["owner", "stream"], how="anti").unique(["owner", "stream"])
    return pl.concat([assets, waiting], how="diagonal")


def _with_banks(
    catalog: Catalog, name: str, lake: Catalog, clips: pl.DataFrame, assets: pl.DataFrame
) -> tuple[Catalog, list[pl.DataFrame]]:
    """Key the banks, and link them to their clips. Also gives their assets, with `key` and `id`."""
    if not lake.files("futures"):
        return catalog.without("futures", in_ranges(catalog.snapshot.sources[name].keys)), []
    banks = lake.scan("banks").with_row_index("key_there").cast({"key_there": pl.Int32}).collect()
    parts = []
    for kind, futures in enumerate(catalog.snapshot.sources[name].recipe.futures):
        own = banks.filter(kind=kind)
        records = Records(pa.table({"id": own["id"].to_arrow()}), str)
        catalog, owners = key_banks(catalog, kind, futures, records, name)
        owners = owners.with_columns(own["key_there"])
        parts.append(part := assets.join(owners, on="key_there"))
        # Only then does `applies_to` mean the same here, and can be asked again after an update.
        if list(lake.snapshot.sources) == [UNNAMED] and lake.files(f"{BANK_FIELDS}/{kind}"):
            streams = part.group_by("key_there").agg(__streams=_short_name().sort())
            ours = owners.join(streams, on="key_there").rename({"key": "__key", "id": "__id"})
            fields = lake.scan(f"{BANK_FIELDS}/{kind}").rename({"__key": "key_there"})
            fields = fields.drop("__id", "__streams").join(ours.lazy(), on="key_there")
            table = f"{BANK_FIELDS}{name}/{kind}"
            catalog = catalog.replaced(table, fields.drop("key_there").sort("__key"))

    if all(catalog.files(f"{BANK_FIELDS}{name}/{kind}") for kind in range(len(parts))):
        return link_banks(catalog, name), parts  # which follows the updates that were made here
    held = pl.concat(parts).select(
        "key_there", "origin_there", "origin", bank_key="key", bank_id="id", stream=_short_name()
    )
    links = lake.scan("futures").select(
        owner="sample_id", key_there="bank_key", origin_there="origin"
    )
    links = links.join(held.lazy(), on=["key_there", "origin_there"]).join(clips.lazy(), on="owner")
    links = links.select("key", "sample_id", "bank_key", "bank_id", "stream", "origin")
    is_own = in_ranges(catalog.snapshot.sources[name].keys)
    return catalog.with_own_file("futures", links.sort("key", "stream"), is_own), parts


def _short_name() -> pl.Expr:
    """A bank's stream, without the `futures/<kind>/` of its origin."""
    return pl.col("origin").str.splitn("/", 3).struct[2]
