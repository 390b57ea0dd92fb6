"""`families` and `cells`, which follow from `clips`.

A commit that goes through every clip stores both. A small one only keeps track of the columns that
vary within families, and leaves the grouping to the query.
"""

from collections.abc import Sequence

import pyarrow as pa

from cliplake.catalog.sqltext import quote, scratch_cursor
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import (
    clip_columns,
    column_names,
    edited_columns,
    keys_with,
    live_keys,
)
from cliplake.catalog.tables.keys import among
from cliplake.catalog.tables.schemas import Keys

GROUP_TABLES = ("families", "cells")
_NEVER_SHARED = ("sample_id", "family_id", "digest")
_GROUPED_BY = {"split", "cohorts", "family_id", "trajectory_id", "cell_id"}


def group_sql(catalog: Catalog, table: str, *, with_shared: bool = True) -> str:
    """One of the two tables, as a query on `clips`."""
    if table == "cells":
        factors = _first_values(catalog.snapshot.recipe.factors)
        return f"""
            select cell_id {factors}, count(*) as n_clips, count(distinct family_id) as n_families
            from clips group by cell_id order by cell_id"""
    return f"""
        select family_id, if(min(hash(split)) = max(hash(split)), min(split), null) as split,
            count(*) as n_clips, count(distinct trajectory_id) as n_trajectories,
            list_sort(list_distinct(flatten(list(cohorts)))) as any_cohorts
            {_first_values(_shared_columns(catalog) if with_shared else ())}
        from clips group by family_id order by family_id"""


def with_group_tables(catalog: Catalog, stored: pa.Table | None = None) -> Catalog:
    """Work out and store both tables. `stored` saves reading the rows that were just written."""
    clips = catalog.read("clips") if stored is None else stored
    for values in clip_columns(catalog, edited_columns(catalog)):
        others = [name for name in clips.column_names if name != values.name]
        clips = clips.select(others).append_column(values.name, values.to_arrow())
    if catalog.files("dropped"):
        clips = clips.take(live_keys(catalog))
    names = [name for name in column_names(catalog) if name not in _NEVER_SHARED]
    catalog = catalog.changed(varying_columns=varying(clips, "family_id", names))
    with scratch_cursor() as connection:
        connection.register("clips", clips)
        families, cells = (
            connection.sql(group_sql(catalog, table, with_shared=False)).to_arrow_table()
            for table in GROUP_TABLES
        )
    import pyarrow.compute as pc  # slow to import, and no query needs it

    # These stay in Arrow, since some types do not come back from DuckDB as they went in.
    first_clips = pc.index_in(families["family_id"], clips["family_id"].combine_chunks())
    for name in _shared_columns(catalog):
        families = families.append_column(name, clips[name].take(first_clips))
    return catalog.replaced("families", [families]).replaced("cells", [cells])


def following_clips(catalog: Catalog, keys: Keys) -> Catalog:
    """After these clips were added."""
    return _without_group_tables(_rechecked(catalog, keys, column_names(catalog)))


def following_drop(catalog: Catalog, keys: Keys) -> Catalog:
    """After these clips were dropped, which can make no column vary."""
    return _without_group_tables(_rechecked(catalog, keys, list(catalog.snapshot.varying_columns)))


def following_values(catalog: Catalog, keys: Keys, names: Sequence[str]) -> Catalog:
    """After these columns were set for these clips."""
    if "family_id" in names:
        return with_group_tables(catalog)
    factors = {factor.lower() for factor in catalog.snapshot.recipe.factors}
    if any(name.lower() in factors for name in names):
        names = [*names, "cell_id"]
    varied = catalog.snapshot.varying_columns
    catalog = _rechecked(catalog, keys, names)
    # Neither table has a column that varies within families, unless it is worked out from it.
    unseen = (varied.keys() & catalog.snapshot.varying_columns) - _GROUPED_BY
    return catalog if unseen.issuperset(names) else _without_group_tables(catalog)


def varying(rows: pa.Table, group: str, names: Sequence[str]) -> dict[str, str]:
    """Each column that varies within a group, with one such group.

    NULL counts as a value. In `n_frames` it stands for any length, and so varies by itself.
    """
    if not names:
        return {}

    def example(name: str) -> str:
        is_constant = f"min(hash({quote(name)})) = max(hash({quote(name)}))"
        if name == "n_frames":
            is_constant += " and count(n_frames) > 0"
        return f"if({is_constant}, null, {group})"

    with scratch_cursor() as connection:
        connection.register("clips", rows)
        groups = f"select {', '.join(map(example, names))} from clips group by {group}"
        found = connection.sql(f"select min(columns(*)) from ({groups})").fetchall()[0]
    return {name: one for name, one in zip(names, found, strict=True) if one is not None}


def _rechecked(catalog: Catalog, keys: Keys, names: Sequence[str]) -> Catalog:
    """Only the families of these clips can have begun or ceased to vary."""
    known = dict(catalog.snapshot.varying_columns)
    if not (names := [name for name in names if name not in _NEVER_SHARED]):
        return catalog
    touched = clip_columns(catalog, ["family_id"], keys).to_series()
    # A column whose known example is a touched family may vary no more.
    doubted = set(touched.filter(touched.is_in(list(known.values()))))
    in_doubt = [name for name in names if known.get(name) in doubted]
    constant = [name for name in names if name not in known]
    if not (constant or in_doubt):
        return catalog
    live = live_keys(catalog)
    members = among(keys_with(catalog, "family_id", touched.unique()), live)
    found = _varying_among(catalog, members, [*constant, *in_doubt])
    found |= _varying_among(catalog, live, [name for name in in_doubt if name not in found])
    kept = {name: family for name, family in known.items() if name not in in_doubt}
    return catalog.changed(varying_columns=kept | found)


def _varying_among(catalog: Catalog, keys: Keys, names: Sequence[str]) -> dict[str, str]:
    if not (names and len(keys)):
        return {}
    rows = clip_columns(catalog, ["family_id", *names], keys)
    return varying(rows.to_arrow(), "family_id", names)


def _without_group_tables(catalog: Catalog) -> Catalog:
    return catalog.with_files("families", []).with_files("cells", [])


def _shared_columns(catalog: Catalog) -> list[str]:
    left_out = {*_NEVER_SHARED, "split", *catalog.snapshot.varying_columns}
    return [name for name in column_names(catalog) if name not in left_out]


def _first_values(names: Sequence[str]) -> str:
    return "".join(f", first({quote(name)}) as {quote(name)}" for name in names)
