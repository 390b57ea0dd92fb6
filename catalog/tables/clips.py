"""The `clips` table: its stored rows, and the edits that lie over them.

A clip's key is its row number. Rows are only ever added at the end, and a dropped clip leaves its
row behind, hidden, so keys never change.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from cliplake.catalog.sqltext import literal, quote, scratch_cursor
from cliplake.catalog.tables.catalog import Catalog, split_tail
from cliplake.catalog.tables.schemas import EDIT_LAYERS, EDITS, Keys, has_key
from cliplake.catalog.tables.snapshot import TableFile
from cliplake.catalog.tables.stacking import stacked
from cliplake.errors import SourceError

# Clips are stored in parts, so that a small change rewrites little.
_MOST_PARTS = 32
_LEAST_PART_ROWS = 32_768


def live_keys(catalog: Catalog) -> Keys:
    """The keys of the clips that are not dropped, in order."""
    return np.delete(np.arange(catalog.row_count("clips")), catalog.dropped()["key"].to_numpy())


def observed_frames(catalog: Catalog) -> Keys:
    """By key: the frame at which a clip's future starts, or -1 where its source has none."""
    boundaries = np.full(catalog.row_count("clips"), -1)
    for source in catalog.snapshot.sources.values():
        usual = (source.recipe.observed_frames or -1, source.keys)
        for boundary, ranges in (usual, *source.keys_by_observed_frames.items()):
            for start, stop in ranges:
                boundaries[start:stop] = boundary
    return boundaries


def stored_schema(catalog: Catalog) -> pl.Schema:
    return catalog.schema("clips")


def column_names(catalog: Catalog) -> list[str]:
    return list(dict.fromkeys([*stored_schema(catalog), *catalog.snapshot.added_columns]))


def edited_columns(catalog: Catalog) -> list[str]:
    """The columns whose values are not, or not all, in the stored rows."""
    edited = [table.removeprefix(EDITS) for table in catalog.tables_under(EDITS)]
    factors = {factor.lower() for factor in catalog.snapshot.recipe.factors}
    if any(name.lower() in factors for name in edited):
        return [*edited, "cell_id"]
    return edited


def clip_columns(catalog: Catalog, names: Sequence[str], keys: Keys | None = None) -> pl.DataFrame:
    """Columns as users see them: for these keys in rising order, or for every row by key."""
    schema, edited = stored_schema(catalog), edited_columns(catalog)
    stored = stored_columns(catalog, [name for name in names if name in schema], keys)
    if not set(names) & set(edited):
        return stored
    size = catalog.row_count("clips") if keys is None else len(keys)
    columns = []
    for name in names:
        values = stored[name] if name in schema else pl.Series(name, [None]).clear(size)
        if name == "cell_id" and name in edited:
            values = _edited_cells(catalog, keys)
        elif name in edited:
            values = _with_edits(catalog, values, keys)
        columns.append(values)
    return pl.DataFrame(columns)


def column_type(catalog: Catalog, name: str) -> pl.DataType:
    return clip_columns(catalog, [name], np.empty(0, int)).dtypes[0]


def keys_with(catalog: Catalog, name: str, values: pl.Series) -> Keys:
    """The keys, dropped ones too, at which a column has one of these values."""
    is_wanted = pl.col(name).is_in(values.implode())
    if name in edited_columns(catalog):
        return clip_columns(catalog, [name]).select(is_wanted.arg_true()).to_series().to_numpy()
    # Scanned by itself, a part is passed over where its statistics rule the values out.
    parts, first_key = [pl.LazyFrame(schema={"key": pl.get_index_type()})], 0
    for file in catalog.files("clips"):
        rows = catalog.scan_stored("clips", [file]).select(name).with_row_index("key", first_key)
        parts.append(rows.filter(is_wanted).select("key"))
        first_key += file.rows
    return pl.concat(parts).collect()["key"].to_numpy()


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


def append_edits(catalog: Catalog, table: str, keys: Keys, values: pl.Series) -> Catalog:
    """Files that merge keep each clip's last value, so the table never far outgrows `clips`."""
    edits = pl.DataFrame({"key": pl.Series(keys, dtype=pl.Int32), "value": values})
    kept, tail = split_tail(catalog.files(table), len(edits), ratio=2)
    if tail:
        edits = pl.concat([catalog.scan(table, tail).collect(), edits], how="vertical_relaxed")
        edits = edits.unique("key", keep="last").sort("key")
    return catalog.with_files(table, [*kept, catalog.write(table, [edits.to_arrow()])])


def holds_rows(catalog: Catalog, clips: pa.Table) -> bool:
    """Whether `clips` is stored as it is, going by one part at a time."""
    first = 0
    for file in catalog.files("clips"):
        if catalog.read("clips", [file]) != clips.slice(first, file.rows):
            return False
        first += file.rows
    return first == len(clips)


def cell_ids(clips: pa.Table, factors: Sequence[str]) -> pa.ChunkedArray:
    cell_id = cell_sql(factors, {name: quote(name) for name in clips.column_names})
    with scratch_cursor() as connection:
        connection.register("clips", clips)
        return connection.sql(f"select {cell_id} from clips").to_arrow_table()[0]


def cell_sql(factors: Sequence[str], columns: Mapping[str, str]) -> str:
    """A clip's `cell_id`, given the SQL of each column.

    Values are escaped and NULL leaves its factor out, so distinct cells get distinct ids.
    """
    values = {name.lower(): sql for name, sql in columns.items()}
    pairs = [
        rf"{literal(re.sub('[|=]', '_', factor) + '=')} || "
        rf"replace(replace({values.get(factor.lower(), 'null')}::varchar, '\', '\\'), '|', '\|')"
        for factor in factors
    ]
    return f"concat_ws('|', {', '.join(pairs)})" if pairs else "'all'"


def _parts_holding(catalog: Catalog, keys: Keys) -> Iterator[tuple[TableFile, int, Keys]]:
    """Each part, the position of the first of the keys that it holds, and their rows in it."""
    first_key = 0
    for file in catalog.files("clips"):
        first, stop = keys.searchsorted([first_key, first_key + file.rows])
        yield file, int(first), keys[first:stop] - first_key
        first_key += file.rows


def _edited_cells(catalog: Catalog, keys: Keys | None) -> pl.Series:
    """Every clip's is worked out, as an edit may have widened the type of a whole factor."""
    factors = catalog.snapshot.recipe.factors
    lowered = {factor.lower() for factor in factors}
    names = [name for name in column_names(catalog) if name.lower() in lowered]
    return pl.Series("cell_id", cell_ids(clip_columns(catalog, names, keys).to_arrow(), factors))


def _with_edits(catalog: Catalog, values: pl.Series, keys: Keys | None) -> pl.Series:
    if isinstance(values.dtype, pl.Categorical | pl.Enum):  # an edit may be of no known category
        values = values.cast(pl.String)
    tables = [layer + values.name for layer in EDIT_LAYERS if catalog.files(layer + values.name)]
    is_wanted = True if keys is None else has_key(keys)
    layers = [catalog.scan_stored(table).filter(is_wanted).collect() for table in tables]
    parts = [values.to_frame("value"), *(layer.select("value") for layer in layers)]
    try:
        candidates = pl.concat(parts, how="vertical_relaxed", rechunk=True).to_series()
    except pl.exceptions.PolarsError:
        raise SourceError(
            f"the column {values.name!r} has been set to values of type {parts[-1].dtypes[0]}, "
            "and the source's are now of another; restore their type, or drop the column"
        ) from None
    edited_keys = np.concatenate([layer["key"].to_numpy() for layer in layers])
    rows = edited_keys if keys is None else keys.searchsorted(edited_keys)
    # Each row takes the last of its candidates.
    chosen = np.arange(len(values), dtype=np.uint32)
    np.maximum.at(chosen, rows, np.arange(len(values), len(candidates), dtype=np.uint32))
    return candidates.gather(chosen).alias(values.name)
