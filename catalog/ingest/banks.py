"""Banks of reference futures, and the renders to which each applies."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.catalog.recipe import FUTURES_PREFIX, Futures, Recipe, Stream
from cliplake.catalog.sources.expressions import (
    SLICE_ROWS,
    cast,
    evaluate,
    recipe_sql,
    require_unique,
)
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records import Records, read_records
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import clip_columns, column_names, live_keys
from cliplake.catalog.tables.schemas import BANK_FIELDS, ID_COLUMNS, Keys, in_ranges
from cliplake.catalog.tables.snapshot import LAKE_LAYOUT, Source, extended, id_prefix
from cliplake.errors import RecipeError, UsageError


def bank_origin(kind: int, stream: str) -> str:
    return f"{FUTURES_PREFIX}{kind}/{stream}"


def streams_by_origin(recipe: Recipe) -> dict[str, Stream]:
    """Every stream of a recipe, the banks' included."""
    return recipe.streams | {
        bank_origin(kind, name): stream
        for kind, futures in enumerate(recipe.futures)
        for name, stream in futures.streams.items()
    }


def read_banks(files: Files, futures: Futures) -> Records:
    records = read_records(files, futures.files, records=futures.records)
    if futures.where is None:
        return records
    wanted = evaluate("futures", records.table, {"w": f"coalesce(({futures.where}), false)"})[0]
    rows = np.flatnonzero(wanted.to_numpy())
    return replace(
        records, table=records.table.take(rows), locate=lambda row: records.locate(int(rows[row]))
    )


def key_banks(
    catalog: Catalog, kind: int, futures: Futures, records: Records, source_name: str
) -> tuple[Catalog, pl.DataFrame]:
    """The `key` and `id` of each bank. As with clips, a key is a row number that never changes."""
    ids = evaluate("futures", records.table, {"id": cast(futures.bank_id)})[0]
    require_unique(ids, records, "bank_id")
    listed = pl.DataFrame({"id": id_prefix(source_name) + pl.Series(ids)}).with_columns(
        kind=pl.lit(kind, pl.Int32)
    )
    known = [catalog.scan("banks").collect()] if catalog.files("banks") else []
    banks = pl.concat([*known, listed]).unique(maintain_order=True)
    keyed = listed.join(banks.with_row_index("key"), on=["id", "kind"], maintain_order="left")
    bank_keys = catalog.snapshot.sources[source_name].bank_keys
    catalog = catalog.with_source(
        source_name, bank_keys=extended(bank_keys, catalog.row_count("banks"), len(banks))
    )
    owners = keyed.select(pl.col("key").cast(pl.Int32), "id")
    return catalog.replaced("banks", [banks.to_arrow()]), owners


def with_bank_fields(
    catalog: Catalog, source_name: str, kind: int, records: Records, owners: pl.DataFrame
) -> Catalog:
    """Keep what `applies_to` needs of the banks, so that it can be asked again without the source.

    `owners` has each bank's `key` and `id`, and the `streams` that it has.
    """
    futures = catalog.snapshot.sources[source_name].recipe.futures[kind]
    fields = records.table.select(_mentioned(records.table.column_names, futures))
    own = owners.select(__key="key", __id="id", __streams="streams").to_arrow()
    columns = zip(fields.column_names + own.column_names, fields.columns + own.columns, strict=True)
    return catalog.replaced(_fields_table(source_name, kind), [pa.table(dict(columns))])


def link_banks(catalog: Catalog, source_name: str) -> Catalog:
    """Work out to which of a source's clips, as they now are, each of its banks applies."""
    source = catalog.snapshot.sources[source_name]
    kinds = range(len(source.recipe.futures))
    if not kinds:
        return catalog.without("futures", in_ranges(source.keys))
    links = pl.concat(part for kind in kinds for part in _links(catalog, source_name, kind))
    _require_one_bank(links := links.sort("key", "stream", "bank_key"))
    return catalog.with_own_file("futures", [links.to_arrow()], in_ranges(source.keys))


def following_update(catalog: Catalog, names: Sequence[str]) -> Catalog:
    """After these columns of `clips` were set, a bank may apply to other renders."""
    for source_name, source in catalog.snapshot.sources.items():
        if not (fields := _deciding_fields(source, names)):
            continue
        if not catalog.files(_fields_table(source_name, 0)):
            remedy = "ingest the source again (--catalog-only is enough), and then update"
            if source.recipe.layout == LAKE_LAYOUT:
                remedy = "update the lake that this one copies, and ingest that with sync=True"
            raise UsageError(
                f"which banks apply depends on {fields[0]!r}, and the lake does not hold their "
                f"fields; {remedy}"
            )
        catalog = link_banks(catalog, source_name)
    return catalog


def require_not_deciding(catalog: Catalog, names: Sequence[str]) -> None:
    """Before these columns of `clips` are dropped: every later ingest links the banks again."""
    for source in catalog.snapshot.sources.values():
        if fields := _deciding_fields(source, names):
            raise UsageError(
                f"which banks apply depends on {fields[0]!r}; to drop that column, first take it "
                "out of the recipe's `applies_to`, and ingest"
            )


def _deciding_fields(source: Source, names: Sequence[str]) -> list[str]:
    """The source's fields that these columns hold, and that an `applies_to` may use."""
    lowered = {name.lower() for name in names}
    fields = [field for field, name in source.columns.items() if name.lower() in lowered]
    return [field for futures in source.recipe.futures for field in _mentioned(fields, futures)]


def _links(catalog: Catalog, source_name: str, kind: int) -> Iterator[pl.DataFrame]:
    source = catalog.snapshot.sources[source_name]
    rule = source.recipe.futures[kind].applies_to
    keys = pl.DataFrame({"key": live_keys(catalog)}).filter(in_ranges(source.keys))["key"]
    banks = catalog.read(_fields_table(source_name, kind))
    # A subquery may look at all the clips.
    step = len(keys) + 1 if re.search(r"\bfrom\b", rule, re.IGNORECASE) else SLICE_ROWS
    for first in range(0, len(keys) or 1, step):
        clips = _as_in_source(catalog, source_name, kind, keys.slice(first, step).to_numpy())
        with recipe_sql("futures", bank=banks, clip=clips) as connection:
            pairs = connection.table("clip").join(connection.table("bank"), rule)
            columns = """clip.__key as key, clip.__id as sample_id, bank.__key as bank_key,
                bank.__id as bank_id, unnest(bank.__streams) as stream"""
            links = pl.DataFrame(pairs.project(columns).to_arrow_table())
        yield links.with_columns(origin=bank_origin(kind, "") + pl.col("stream"))


def _as_in_source(catalog: Catalog, source_name: str, kind: int, keys: Keys) -> pa.Table:
    """What `applies_to` uses of these clips. It knows the source's own names and ids."""
    source, known = catalog.snapshot.sources[source_name], set(column_names(catalog))
    mentioned = _mentioned(source.columns, source.recipe.futures[kind])
    fields = {source.columns[field]: field for field in mentioned if source.columns[field] in known}
    rows = clip_columns(catalog, list({"sample_id", *fields}), keys)
    clips = pl.DataFrame(
        [
            pl.Series("__key", keys, pl.Int32),
            rows["sample_id"].alias("__id"),
            *(rows[name].alias(field) for name, field in fields.items()),
        ]
    )
    ids = pl.selectors.by_name(ID_COLUMNS, require_all=False)
    return clips.with_columns(ids.str.strip_prefix(id_prefix(source_name))).to_arrow()


def _fields_table(source_name: str, kind: int) -> str:
    return f"{BANK_FIELDS}{source_name}/{kind}"


def _mentioned(names: Iterable[str], futures: Futures) -> list[str]:
    """The names that `applies_to` may use."""
    text = futures.applies_to.lower().replace('""', '"')
    return [name for name in names if re.search(rf"(?<!\w){re.escape(name.lower())}(?!\w)", text)]


def _require_one_bank(links: pl.DataFrame) -> None:
    doubled = links.filter(pl.struct("key", "stream").is_duplicated())
    if len(doubled):
        first, second = doubled.head(2).rows(named=True)
        raise RecipeError(
            f"recipe [futures]: banks {first['bank_id']!r} and {second['bank_id']!r} both apply to "
            f"clip {first['sample_id']!r} for stream {first['stream']!r}; narrow `applies_to`"
        )
