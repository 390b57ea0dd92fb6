"""Tables as text: JSON lines, CSV, and a table for a terminal."""

from collections.abc import Iterator
from typing import IO, Any

import polars as pl

_MOST_PRINTED_ROWS = 200
_BATCH_ROWS = 50_000


def write_json_lines(table: pl.DataFrame, file: IO[bytes]) -> None:
    """The one JSON writer. Its output is strict: numbers that are not finite become null."""
    table = _plain_table(table)
    if file.seekable():  # Polars then writes by itself, in half the time
        file.flush()
        table.write_ndjson(file)
        return
    for rows in table.iter_slices(_BATCH_ROWS):
        file.write(rows.write_ndjson().encode())


def write_csv(table: pl.DataFrame, file: IO[bytes], *, with_header: bool) -> None:
    """Lists and structs become JSON. Text that a spreadsheet would run gets a leading quote."""
    cells = []
    for position, dtype in enumerate((table := _plain_table(table)).dtypes):
        cell = pl.nth(position)
        if dtype.is_nested():
            wrapped = pl.struct(cell.alias("v")).struct.json_encode()
            cell = pl.when(cell.is_not_null()).then(wrapped.str.slice(5).str.head(-1))
        elif dtype in (pl.String, pl.Categorical, pl.Enum, pl.Duration):
            cell = _inert(cell.dt.to_string() if dtype == pl.Duration else cell.cast(pl.String))
        cells.append(cell.alias(table.columns[position]))
    if with_header:
        header = pl.select(_inert(pl.lit(pl.Series(table.columns)))).transpose()
        file.write(header.write_csv(include_header=False).encode())
    file.write(table.select(cells).write_csv(include_header=False).encode())


def table_text(batches: Iterator[pl.DataFrame]) -> str:
    """The first rows. Only as many batches are taken as they need."""
    table = next(batches)
    while len(table) <= _MOST_PRINTED_ROWS and (more := next(batches, None)) is not None:
        table = pl.concat([table, more], how="vertical_relaxed")
    with pl.Config(
        tbl_rows=_MOST_PRINTED_ROWS,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=200,
        fmt_table_cell_list_len=12,
        fmt_float="full",
        tbl_hide_dataframe_shape=True,
        tbl_hide_column_data_types=True,
    ):
        text = str(table.head(_MOST_PRINTED_ROWS))
    # Control characters in a value must not reach the terminal.
    text = "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
    if len(table) > _MOST_PRINTED_ROWS:
        return f"{text}\nthe first {_MOST_PRINTED_ROWS} rows; --format csv or jsonl prints them all"
    return f"{text}\n{len(table):,} {'row' if len(table) == 1 else 'rows'}"


def _inert(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(r"^[=+\-@\t\r]") & text.cast(pl.Float64, strict=False).is_null()
    return pl.when(is_formula).then("'" + text).otherwise(text)


def _plain_table(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(_plain(pl.nth(at), dtype) for at, dtype in enumerate(table.dtypes))


def _plain(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Polars cannot write bytes, and would write `0.5` from SQL as text."""
    if dtype == pl.Binary:
        return value.bin.encode("base64")
    if isinstance(dtype, pl.Decimal):
        return value.cast(pl.Float64 if dtype.scale else pl.Int128)
    if isinstance(dtype, pl.Map) and (dtype.key != pl.String or _needs_change(dtype.value)):
        entry = pl.Struct({"key": dtype.key, "value": dtype.value})
        return _plain(value.map.entries(), pl.List(entry))
    if not _needs_change(dtype):
        return value
    if isinstance(dtype, pl.Struct):
        # By number, since Polars would take a field named `*` as a pattern.
        fields: dict[str, Any] = {str(at): field.dtype for at, field in enumerate(dtype.fields)}
        numbered = value.struct.rename_fields(list(fields))
        plain = numbered.struct.with_fields(_plain(pl.field(at), fields[at]) for at in fields)
        return plain.struct.rename_fields([field.name for field in dtype.fields])
    if isinstance(dtype, pl.List | pl.Array):
        return value.cast(pl.List(dtype.inner)).list.eval(_plain(pl.element(), dtype.inner))  # type: ignore[arg-type]
    return value


def _needs_change(dtype: object) -> bool:
    return any(name in str(dtype) for name in ("Binary", "Decimal", "Map"))
