"""The public tables, as SQL over the stored ones."""

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.sqltext import literal
from cliplake.catalog.tables.catalog import Catalog

# A bank may hold the frames that its draws share, and those have no draws.
_SHARED_PAST = f"^{FUTURES_PREFIX}(observation$|observed_)"
_NO_PLACEMENTS = """(
    select 0 as key, '' as id, '' as item, '' as origin, '' as stream, '' as "array",
        0::bigint as start, 0::bigint as stop, 0::bigint as length, '' as dtype,
        []::bigint[] as shape, '' as digest
    limit 0)"""


def table_names(catalog: Catalog) -> list[str]:
    promised = {stream.table for stream in catalog.snapshot.recipe.streams.values()}
    listed = [name for name in ("objects", "events") if catalog.files(name) or name in promised]
    return ["clips", "families", "cells", "frames", "assets", *listed, "futures"]


def view_sql(catalog: Catalog, table: str) -> str:
    if table == "assets":
        return f"""
            select coalesce(placed.id, listed.id) as sample_id,
                coalesce(placed.stream, listed.origin) as stream, placed.shape, placed.dtype,
                coalesce(listed.archive || ':', '') || listed.path as source,
                case when placed."array" is not null then 'ready'
                    when listed.missing then 'missing' else 'unfetched' end as status,
                placed."array" as zarr_path, placed.start as zarr_start, placed.stop as zarr_stop,
                placed.digest
            from {catalog.sql_source("sources")} as listed
            full join {_placements(catalog)} as placed using (key, origin)
            where not starts_with(origin, {literal(FUTURES_PREFIX)})
                and (placed.key is null or placed."array" is not null)"""
    if table == "futures" and catalog.files(table):
        return f"""
            select link.sample_id, link.bank_id,
                coalesce(placed.stream[{len(FUTURES_PREFIX) + 1}:], link.stream) as stream,
                if(regexp_matches(placed.stream, {literal(_SHARED_PAST)}), null, placed.length)
                    as n_draws
            from {catalog.sql_source("futures")} as link
            left join {_placements(catalog)} as placed
                on placed.key = link.bank_key and placed.origin = link.origin
            where placed.key is null or placed."array" is not null"""
    if catalog.files(table):
        return f"from {catalog.sql_source(table)}"
    others = {
        "frames": ", 0::bigint as frame, 0::double as time",
        "futures": ", '' as bank_id, '' as stream, 0::bigint as n_draws",
    }
    return f"select '' as sample_id {others.get(table, '')} limit 0"


def _placements(catalog: Catalog) -> str:
    return catalog.sql_source("placements") if catalog.files("placements") else _NO_PLACEMENTS
