"""Evaluating a recipe's expressions over a source's records."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sources.records import Records
from cliplake.catalog.sources.records.spill import spilled
from cliplake.catalog.sqltext import free_name, literal, quote, scratch_cursor
from cliplake.catalog.tables.clips import cell_ids
from cliplake.catalog.tables.schemas import CORE_COLUMNS, RESERVED_COLUMNS
from cliplake.errors import RecipeError, SourceError

SLICE_ROWS = 122_880  # of a large table, mapped at once
_SLICE_BYTES = 16 << 20
_ROW = "__cliplake_row"
_NAME = re.compile(r'"[^"]+"|(?!(null|true|false)$)[a-z_]\w*', re.IGNORECASE)
_SQL_TYPES = {pa.string(): "varchar", pa.int64(): "bigint"}


@contextmanager
def recipe_sql(section: str, **tables: pa.Table) -> Iterator[duckdb.DuckDBPyConnection]:
    """A closed-off connection whose errors name the recipe's section."""
    try:
        with scratch_cursor() as connection:
            for name, table in tables.items():
                connection.register(name, table)
            yield connection
    except duckdb.Error as error:
        reason = str(error).split("\n\nLINE")[0]
        names = next(iter(tables.values())).column_names
        fields = ", ".join([name for name in names if not name.startswith("__")][:40])
        raise RecipeError(
            f"recipe [{section}]: {reason}\nCorrect the expression; the fields are: {fields}"
        ) from error


def evaluate(section: str, table: pa.Table, expressions: Mapping[str, str]) -> pa.Table:
    """One column an expression, and one row a record, in order."""
    if len(table) > SLICE_ROWS and not spans_records(*expressions.values()):
        return by_slices(table, lambda part: evaluate(section, part, expressions))
    numbers = np.arange(len(table))
    with recipe_sql(section, records=table.append_column(_ROW, pa.array(numbers))) as connection:
        columns = ", ".join(f"{sql} as {quote(name)}" for name, sql in expressions.items())
        # A projection, unlike a statement, cannot be ended early by the expression's own text.
        result = connection.table("records").project(f"{_ROW}, {columns}").to_arrow_table()
    if len(result) != len(table):
        raise RecipeError(f"recipe [{section}]: each expression must give one value a record")
    rows, result = result[0].to_numpy(), result.remove_column(0)
    # Window functions and subqueries leave the rows in an order of their own.
    return result if np.array_equal(rows, numbers) else result.take(np.argsort(rows))


def slices(table: pa.Table) -> Iterator[pa.Table]:
    """At least one, so that even an empty table has its expressions checked."""
    return (table.slice(first, SLICE_ROWS) for first in range(0, len(table) or 1, SLICE_ROWS))


def field_column(
    section: str, table: pa.Table, sql: str | None, kind: pa.DataType
) -> pa.ChunkedArray:
    """The value of one of the recipe's expressions for each record, as text or as an integer."""
    if sql is None:
        return pa.chunked_array([pa.nulls(len(table), kind)])
    # Most just name a field, and a copy through DuckDB would cost more than all that follows.
    name = sql.strip('"')
    is_field = _NAME.fullmatch(sql) and name in table.column_names
    if is_field and table[name].type in (kind, pa.dictionary(pa.int32(), kind)):
        return table[name].cast(kind)
    return evaluate(section, table, {"value": cast(sql, _SQL_TYPES[kind])})[0]


def path_column(section: str, table: pa.Table, sql: str | None) -> pa.Array:
    """With forward slashes and no leading `./`; NULL where it is empty."""
    texts = field_column(section, table, sql, pa.string()).combine_chunks()
    # Looking costs a tenth of replacing, and few sources need either.
    if ord("\\") in np.frombuffer(texts.buffers()[2] or b"", np.uint8):
        texts = pc.replace_substring(texts, "\\", "/")
    if pc.starts_with(texts, "./").true_count:
        texts = pc.replace_substring_regex(texts, r"^\./", "")
    if (is_empty := pc.equal(texts, "")).true_count:
        texts = pc.if_else(is_empty, None, texts)
    return texts


def texts_of(table: pa.Table, section: str, sql: str) -> list[str | None]:
    return list(field_column(section, table, sql, pa.string()).to_pylist())


def spans_records(*expressions: str) -> bool:
    """Whether a value may depend on other records, so that a slice would give another."""
    return any(re.search(r"\b(over|records)\b", sql, re.IGNORECASE) for sql in expressions)


def cast(expression: str | None, sql_type: str = "varchar") -> str:
    return f"cast(({expression or 'null'}\n) as {sql_type})"


def core_expression(recipe: Recipe, table: pa.Table, name: str) -> str | None:
    """The recipe's expression for a core column, or else the source field of that name."""
    same_name = (quote(field) for field in table.column_names if field.lower() == name)
    return getattr(recipe.clips, name) or next(same_name, None)


def map_clips(records: Records, recipe: Recipe) -> pa.Table:
    """The `clips` table, as far as the records alone tell it."""
    table = records.table
    if not len(table):
        raise SourceError("the source lists no clips; check the path and the recipe's `files`")
    given = {n: core_expression(recipe, table, n) for n in CORE_COLUMNS if n != "cell_id"}
    sample_id = cast(given["sample_id"])
    trajectory_id = f"coalesce({cast(given['trajectory_id'])}, {sample_id})"
    n_frames, fps = cast(given["n_frames"], "bigint"), cast(given["fps"], "double")
    core = {
        "sample_id": sample_id,
        "family_id": f"coalesce({cast(given['family_id'])}, {trajectory_id})",
        "trajectory_id": trajectory_id,
        "split": cast(given["split"]),
        "cohorts": _cohorts(table, given["cohorts"]),
        # Recorders write -1 for a length, and 0 or NaN for a rate, that they do not know.
        "n_frames": f"if({n_frames} >= 0, {n_frames}, null)",
        "fps": f"if({fps} > 0 and isfinite({fps}), {fps}, {recipe.fps or 'null'})",
    }
    for name in recipe.clips.columns:
        if free_name(name, (*CORE_COLUMNS, *RESERVED_COLUMNS)) != name:
            raise RecipeError(f"recipe [clips.columns]: {name!r} is reserved; rename it")
    clips = evaluate("clips", table, core | {n: f"({e})" for n, e in recipe.clips.columns.items()})
    require_unique(clips["sample_id"], records, "sample_id")

    claimed = [*CORE_COLUMNS, *RESERVED_COLUMNS, *recipe.clips.columns]
    for field in table.column_names:
        is_copied = (given.get(field.lower()) or "").strip('"').lower() == field.lower()
        is_number_id = field.lower().endswith(("_id", "split")) and pa.types.is_primitive(
            table[field].type
        )
        if field not in records.hidden and not (is_copied and not is_number_id):
            others = [name for name in table.column_names if name != field]
            name = free_name(field, [*claimed, *clips.column_names, *others])
            clips = clips.append_column(name, table[field])
    clips = _with_cells(clips, recipe.factors)
    return clips.append_column("digest", pa.nulls(len(clips), pa.string()))


def row_hashes(*columns: pa.ChunkedArray) -> NDArray[np.uint64]:
    """Counting these takes a tenth of the memory of a set of the values."""
    table = pa.table({str(at): column for at, column in enumerate(columns)})
    return np.concatenate([pl.DataFrame(part).hash_rows().to_numpy() for part in slices(table)])


def distinct_count(hashes: NDArray[np.uint64]) -> int:
    ordered = np.sort(hashes)
    return len(ordered) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def may_repeat(ids: pa.ChunkedArray) -> bool:
    return distinct_count(row_hashes(ids)) < len(ids)


def require_unique(ids: pa.ChunkedArray, records: Records, name: str, first_row: int = 0) -> None:
    blank = pc.index(pc.equal(pc.fill_null(ids, ""), ""), True).as_py()
    if blank >= 0:
        raise SourceError(f"{records.locate(first_row + blank)}: {name} is empty; give it a value")
    if not may_repeat(ids):
        return
    first_seen = pc.index_in(ids, ids.combine_chunks()).to_numpy()
    if len(repeats := np.flatnonzero(first_seen != np.arange(len(ids)))):
        row = int(repeats[0])
        here, there = (records.locate(first_row + at) for at in (row, int(first_seen[row])))
        raise SourceError(
            f"{here}: duplicate {name} {ids[row].as_py()!r}, first seen at {there}; remove one, or "
            f"map {name} to a unique value"
        )


def map_listed_rows(
    table: pa.Table, sample_ids: pa.ChunkedArray, name: str, sql: str
) -> Iterator[pa.Table]:
    """`objects` or `events`: one row for each struct in each clip's list, a few clips at a time."""
    step = max(1, len(table) * _SLICE_BYTES // max(1, table.nbytes))
    step = len(table) if spans_records(sql) else step
    for first in range(0, len(table), step):
        lists = evaluate("clips", table.slice(first, step), {name: f"({sql})"})[0].combine_chunks()
        if not pa.types.is_list(lists.type):
            raise RecipeError(f"recipe [clips]: {name} must be a list of structs, not {lists.type}")
        owners = sample_ids.slice(first, step).take(pc.list_parent_indices(lists))
        columns, values = {"sample_id": owners}, lists.flatten()
        if pa.types.is_struct(values.type):
            for field, column in zip(values.type, values.flatten(), strict=True):
                columns[free_name(field.name, columns)] = column
        else:
            columns["value"] = values
        yield pa.table(columns)


def _cohorts(table: pa.Table, expression: str | None) -> str:
    kind = evaluate("clips", table.slice(0, 0), {"c": f"({expression or 'null'})"})["c"].type
    if pa.types.is_nested(kind):
        return f"coalesce({cast(expression, 'varchar[]')}, [])"
    # A spreadsheet cell holds a list as `a;b`, `a, b` or `['a', 'b']`.
    name = literal(r"""[^\[\]'",;|\s](?:[^\[\]",;|]*[^\[\]'",;|\s])?""")
    return f"coalesce(regexp_extract_all({cast(expression)}, {name}), [])"


def _with_cells(clips: pa.Table, factors: tuple[str, ...]) -> pa.Table:
    for factor in factors:
        if factor.lower() not in map(str.lower, clips.column_names):
            clips = clips.append_column(factor, evaluate("factors", clips, {"f": f"({factor})"})[0])
    cells = by_slices(clips, lambda part: pa.table({"id": cell_ids(part, factors)}))
    return clips.add_column(4, "cell_id", cells[0])


def by_slices(table: pa.Table, function: Callable[[pa.Table], pa.Table]) -> pa.Table:
    """For a function that takes each row by itself. A large result stays out of memory."""
    results = map(function, slices(table))
    parts = (dict(zip(one.column_names, one.columns, strict=True)) for one in results)
    return pa.concat_tables(map(pa.table, spilled(parts, "the source's records")))
