"""`selection.jsonl`, out and in."""

from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa

from cliplake.catalog.sources.expressions import cast, evaluate
from cliplake.catalog.sources.files import open_files
from cliplake.catalog.sources.records import read_records
from cliplake.errors import QueryError, RecipeError, UsageError
from cliplake.query.export.table_text import write_json_lines
from cliplake.query.output import replacing
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items, first_true
from cliplake.query.select.resolve import ITEM_COLUMNS, Provenance, resolve
from cliplake.query.select.selected import Selected
from cliplake.query.select.table import item_tables

_FORMAT_VERSION = 1  # of this file, which need not change with a lake's
_OTHER_SUFFIXES = (".csv", ".tsv", ".parquet", ".gz", ".npz", ".lake", ".duckdb")


def write_selection(selected: Selected, path: Path) -> None:
    if path.suffix.lower() in _OTHER_SUFFIXES:
        raise UsageError(
            f"{path} would hold JSON lines; name it .jsonl. For NPZ files, a lake or DuckDB use "
            "to= (`cliplake export`), and for a table use sel.table (`cliplake sql --format csv`)"
        )
    engine, items, provenance = selected.engine, selected.items, selected.provenance
    meta = {
        "format_version": _FORMAT_VERSION,
        "sql": provenance.sql,
        "params": provenance.params,
        "steps": provenance.steps,
        "items": len(items),
        "kind": items.kind,
        "snapshot": engine.snapshot.number,
        "revision": next(iter(engine.snapshot.sources.values())).revision,
    }
    with replacing(path) as file, replacing(path.resolve().with_suffix(".meta.json")) as meta_file:
        for table in item_tables(engine, items, provenance.extras):
            write_json_lines(table, file)
        file.flush()  # a full disk then leaves both old files
        meta_file.write(msgspec.json.format(msgspec.json.encode(meta, enc_hook=str)) + b"\n")


def read_selection(engine: Engine, path: Path) -> tuple[Items, Provenance]:
    if not path.is_file():
        raise UsageError(f"{path}: no such file; name a selection.jsonl, as `export` writes")
    with open_files(path) as files:
        records = read_records(files, [path.name])
    rows = pl.DataFrame(_with_sample_ids(engine, records.table, path))
    rows = rows.rename({n: n.lower() for n in rows.columns if n.lower() in ITEM_COLUMNS})
    items, provenance = resolve(
        engine, rows, is_ordered=True, duplicates="keep", locate=records.locate
    )
    if provenance.extras is not None:
        extras = _without_clip_columns(engine, items, provenance.extras, "digest" in rows.columns)
        provenance = replace(provenance, extras=extras if extras.width else None)
    if "digest" in rows.columns:
        stored = engine.clips(["digest"])["digest"].gather(items.key)
        if (
            row := first_true(rows["digest"].cast(pl.String).ne(stored).fill_null(False))
        ) is not None:
            raise QueryError(
                f"{records.locate(row)}: the digest of clip {rows['sample_id'][row]!r} does not "
                "match this lake's, so its content is not what was selected; use the lake that "
                "the file came from, or select again"
            )
    return items, replace(provenance, steps=(f"load_selection({path.name!r})",))


def _without_clip_columns(
    engine: Engine, items: Items, extras: pl.DataFrame, is_exported: bool
) -> pl.DataFrame:
    """The lake's values stand for a clip's columns, but for those that the query had replaced."""
    of_clips = {name.lower(): name for name in engine.clip_columns}
    copies = [values for values in extras if values.name.lower() in of_clips]
    if is_exported:
        copies = [c for c in copies if not _differs(c, engine, of_clips[c.name.lower()], items)]
    return extras.drop(values.name for values in copies)


def _differs(values: pl.Series, engine: Engine, column: str, items: Items) -> bool:
    """Only plain values come back from JSON in a form that can be compared."""
    if values.dtype.is_nested() or not values.count():
        return False
    own = engine.clips([column]).to_series().gather(items.key)
    if own.dtype.is_numeric() and values.dtype.is_numeric():
        values = values.cast(own.dtype) if own.dtype.is_float() else values
    elif own.dtype != values.dtype:
        return own.dtype.is_numeric() or own.dtype in (pl.String, pl.Boolean)
    return (values.ne_missing(own) & values.is_not_null()).any()


def _with_sample_ids(engine: Engine, table: pa.Table, path: Path) -> pa.Table:
    """Rows of a source's own manifest get their ids as they did at ingest."""
    names = {name.lower() for name in table.column_names}
    if not len(table):
        return pa.table({"sample_id": pa.array([], pa.string())})
    if "sample_id" in names and ("digest" in names or names <= set(ITEM_COLUMNS)):
        return table
    expression = engine.snapshot.recipe.clips.sample_id
    try:
        ids = evaluate("clips", table, {"sample_id": cast(expression)})[0]
    except RecipeError:
        if "sample_id" in names:
            return table
        raise QueryError(
            f"{path}: its lines have no sample_id, nor the fields of the recipe's id "
            f"({expression}); give each line one or the other"
        ) from None
    source_fields = {name.removeprefix("source_") for name in engine.clip_columns}
    others = [
        name for name in table.column_names if name.lower() not in {"sample_id", *source_fields}
    ]
    return pa.table({name: table[name] for name in others} | {"sample_id": ids})
