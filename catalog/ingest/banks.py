"""Banks of reference futures, and the renders to which each applies."""

from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.catalog.recipe import FUTURES_PREFIX, Futures, Recipe, Stream
from cliplake.catalog.sources.expressions import cast, evaluate, recipe_sql, require_unique
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records import Records, read_records
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.snapshot import extended, id_prefix
from cliplake.errors import RecipeError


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


def link_banks(
    clips: pa.Table, futures: Futures, records: Records, owners: pl.DataFrame
) -> pl.DataFrame:
    """A row for each clip, by its position, and each bank that applies to it."""
    bank = records.table.append_column("__key", owners["key"].to_arrow())
    clip = clips.append_column("__key", pa.array(np.arange(len(clips), dtype=np.int32)))
    with recipe_sql("futures", bank=bank, clip=clip) as connection:
        pairs = connection.table("clip").join(connection.table("bank"), futures.applies_to)
        columns = "clip.__key as position, bank.__key as bank_key"
        links = pl.DataFrame(pairs.project(columns).to_arrow_table())
    return links.join(owners.rename({"key": "bank_key", "id": "bank_id"}), on="bank_key")


def require_one_bank(links: pl.DataFrame) -> None:
    doubled = links.filter(pl.struct("key", "stream").is_duplicated())
    if len(doubled):
        first, second = doubled.head(2).rows(named=True)
        raise RecipeError(
            f"recipe [futures]: banks {first['bank_id']!r} and {second['bank_id']!r} both apply to "
            f"clip {first['sample_id']!r} for stream {first['stream']!r}; narrow `applies_to`"
        )
