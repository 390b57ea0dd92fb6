"""The `clips` table: its stored rows, and the edits that lie over them.

A clip's key is its row number. Rows are only ever added at the end, and a dropped clip leaves its
row behind, hidden, so keys never change.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.catalog.sqltext import literal, quote, scratch_cursor
from cliplake.catalog.tables.catalog import Catalog, split_tail
from cliplake.catalog.tables.schemas import EDITS, Keys
from cliplake.catalog.tables.snapshot import TableFile
from cliplake.catalog.tables.stacking import stacked

# Clips are stored in parts, so that a small change rewrites little.
_MOST_PARTS = 32
_LEAST_PART_ROWS = 32_768


def live_keys(catalog: Catalog) -> Keys:
    """The keys of the clips that are not dropped, in order."""
    return np.delete(np.arange(catalog.row_count("clips")), catalog.dropped()["key"].to_numpy())


def stored_schema(catalog: Catalog) -> pl.Schema:
    return _remembered_schema(tuple(catalog.paths(catalog.files("clips"))))


def column_names(catalog: Catalog) -> list[str]:
    return list(dict.fromkeys([*stored_schema(catalog), *catalog.snapshot.added_columns]))


def edited_columns(catalog: Catalog) -> list[str]:
    """The columns whose values are not, or not all, in the stored rows."""
    edited = [table.removeprefix(EDITS) for table in catalog.tables_under(EDITS)]
    return [*edited, "cell_id"] if _edited_factors(catalog) else edited


def clip_columns(catalog: Catalog, names: Sequence[str], keys: Keys | None = None) -> pl.DataFrame:
    """Columns as users see them: for these keys in rising order, or for every row by key."""
    schema = stored_schema(catalog)
    stored = stored_columns(catalog, [name for name in names if name in schema], keys)
    if not set(names) & set(edited_columns(catalog)):
        return stored
    keys = np.arange(catalog.row_count("clips")) if keys is None else keys
    columns = []
    for name in names:
        values = stored[name] if name in schema else pl.Series(name, [None]).clear(len(keys))
        columns.append(_with_edits(values, keys, _edits_of(catalog, name, keys)))
    return pl.DataFrame(columns)


def stored_columns(
    catalog: Catalog, names: Sequence[str], keys: Keys | None = None
) -> pl.DataFrame:
    if not names:
        return pl.DataFrame()
    wanted = pl.selectors.by_name(names)
    if keys is None:
        return catalog.scan_stored("clips").select(wanted).collect()
    schema = stored_schema(catalog)
    empty = pl.LazyFrame(schema={name: schema[name] for name in names})
    parts, positions, first = [empty], [np.empty(0, int)], 0
    for file, _, rows in _parts_holding(catalog, keys):
        if len(rows):
            parts.append(catalog.scan_stored("clips", [file]))
            positions.append(rows + first)
            first += file.rows
    table = pl.concat(parts, how="diagonal_relaxed").select(wanted).collect()
    return table if len(keys) == len(table) else table[np.concatenate(positions)]


def stored_rows(catalog: Catalog, keys: Keys) -> pa.Table:
    """Whole rows without edits, in their Arrow types, for at least one key, in rising order."""
    parts = _parts_holding(catalog, keys)
    return stacked(
        [catalog.read("clips", [file]).take(rows) for file, _, rows in parts if len(rows)]
    )


def write_rows(catalog: Catalog, clips: pa.Table) -> Catalog:
    """Replace every stored row."""
    part_rows = max(_LEAST_PART_ROWS, -(-len(clips) // _MOST_PARTS))
    parts = (clips.slice(start, part_rows) for start in range(0, len(clips), part_rows))
    return catalog.with_files("clips", [catalog.write("clips", [part]) for part in parts])


def append_rows(catalog: Catalog, clips: pa.Table) -> Catalog:
    files = catalog.files("clips")
    if len(files) > 2 * _MOST_PARTS:
        return write_rows(catalog, stacked([catalog.read("clips"), clips]))
    full = max(
        (at + 1 for at, file in enumerate(files) if file.rows >= _LEAST_PART_ROWS), default=0
    )
    kept, tail = split_tail(files[full:], len(clips))
    last = stacked([catalog.read("clips", tail), clips]) if tail else clips
    return catalog.with_files("clips", [*files[:full], *kept, catalog.write("clips", [last])])


def update_rows(catalog: Catalog, values: pl.DataFrame) -> Catalog:
    """Set stored columns for each `key`, rewriting only the parts that change."""
    values, files = values.sort("key"), []
    for file, first, rows in _parts_holding(catalog, values["key"].to_numpy()):
        if len(rows):
            old = part = catalog.read("clips", [file])
            for new in values.drop("key").slice(first, len(rows)):
                column = pl.Series(part[new.name]).scatter(rows, new).to_arrow()
                place = part.column_names.index(new.name)
                part = part.set_column(place, new.name, column.cast(part[new.name].type))
            if not part.select(values.columns[1:]).equals(old.select(values.columns[1:])):
                file = catalog.write("clips", [part])
        files.append(file)
    return catalog.with_files("clips", files)


def holds_rows(catalog: Catalog, clips: pa.Table) -> bool:
    """Whether `clips` is stored as it is, going by one part at a time."""
    first = 0
    for file in catalog.files("clips"):
        if catalog.read("clips", [file]) != clips.slice(first, file.rows):
            return False
        first += file.rows
    return first == len(clips)


def cell_ids(clips: pa.Table, factors: Sequence[str]) -> pa.ChunkedArray:
    """Values are escaped and NULL leaves its factor out, so distinct cells get distinct ids."""
    known = {name.lower() for name in clips.column_names}
    pairs = [
        rf"{literal(re.sub('[|=]', '_', factor) + '=')} || "
        rf"replace(replace({quote(factor)}::varchar, '\', '\\'), '|', '\|')"
        if factor.lower() in known
        else "null"
        for factor in factors
    ]
    with scratch_cursor() as connection:
        connection.register("clips", clips)
        cell_id = f"concat_ws('|', {', '.join(pairs)})" if pairs else "'all'"
        return connection.sql(f"select {cell_id} from clips").to_arrow_table()[0]


def _parts_holding(catalog: Catalog, keys: Keys) -> Iterator[tuple[TableFile, int, Keys]]:
    """Each part, the position of the first of the keys that it holds, and their rows in it."""
    first_key = 0
    for file in catalog.files("clips"):
        first, stop = keys.searchsorted([first_key, first_key + file.rows])
        yield file, int(first), keys[first:stop] - first_key
        first_key += file.rows


def _edited_factors(catalog: Catalog) -> list[str]:
    factors = {factor.lower() for factor in catalog.snapshot.recipe.factors}
    return [
        table
        for table in catalog.tables_under(EDITS)
        if table.removeprefix(EDITS).lower() in factors
    ]


def _edits_of(catalog: Catalog, name: str, keys: Keys) -> pl.DataFrame | None:
    """The `key` and `value` of each edit, oldest first. A cell follows from its factors."""
    if catalog.files(EDITS + name):
        return catalog.scan_stored(EDITS + name).collect()
    if name != "cell_id" or not (tables := _edited_factors(catalog)):
        return None
    edited = pl.concat(catalog.scan_stored(table).select("key") for table in tables).collect()
    keys = keys[np.isin(keys, edited["key"].to_numpy())]
    factors = catalog.snapshot.recipe.factors
    lowered = {factor.lower() for factor in factors}
    columns = clip_columns(
        catalog, [n for n in column_names(catalog) if n.lower() in lowered], keys
    )
    cells = pl.Series(cell_ids(columns.to_arrow(), factors))
    return pl.DataFrame({"key": pl.Series(keys, dtype=pl.Int32), "value": cells})


def _with_edits(values: pl.Series, keys: Keys, edits: pl.DataFrame | None) -> pl.Series:
    if edits is None:
        return values
    if isinstance(values.dtype, pl.Categorical | pl.Enum):  # an edit may be of no known category
        values = values.cast(pl.String)
    edited_keys = edits["key"].to_numpy()
    last_edit = np.full(max(keys.max(initial=0), edited_keys.max(initial=0)) + 1, -1)
    np.maximum.at(last_edit, edited_keys, np.arange(len(edits)))
    at = pl.Series(last_edit[keys]).replace(-1, None)
    rows = pl.DataFrame({"stored": values, "value": edits["value"].gather(at), "at": at})
    edited = pl.when(pl.col("at").is_not_null()).then("value").otherwise("stored")
    return rows.select(edited.alias(values.name)).to_series()


@lru_cache(maxsize=8)
def _remembered_schema(paths: tuple[Path, ...]) -> pl.Schema:
    scans = [pl.scan_parquet(path, glob=False) for path in paths]
    return pl.concat([pl.LazyFrame(), *scans], how="diagonal_relaxed").collect_schema()
