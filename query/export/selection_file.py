"""`selection.jsonl`, out and in."""

import io
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa

from cliplake.catalog.sources.expressions import cast, evaluate
from cliplake.catalog.sources.files import open_files
from cliplake.catalog.sources.records import read_records
from cliplake.catalog.tables.commit import open_catalog
from cliplake.catalog.tables.snapshot import RECORDED, id_prefix
from cliplake.errors import LakeError, QueryError, RecipeError, UsageError
from cliplake.query.export.table_text import write_json_lines
from cliplake.query.output import replacing
from cliplake.query.select.columns import FRAME_COLUMNS, item_batches, item_table
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Items, Kind, first_true
from cliplake.query.select.resolve import ITEM_COLUMNS, Provenance, resolve
from cliplake.query.select.selected import Selected

_FORMAT_VERSION = 1  # of this file, which need not change with a lake's
_MOST_SNAPSHOTS = 500
_OTHER_SUFFIXES = (".csv", ".tsv", ".parquet", ".gz", ".npz", ".lake", ".duckdb")


def write_selection(selected: Selected, path: Path) -> None:
    if path.suffix.lower() in _OTHER_SUFFIXES:
        raise UsageError(
            f"{path} would hold JSON lines; name it .jsonl. For NPZ files, a lake or DuckDB use "
            "to= (`cliplake export`), and for a table use sel.table (`cliplake sql --format csv`)"
        )
    selected = selected.without_copies()
    engine, items, provenance = selected.engine, selected.items, selected.provenance
    of_query = () if provenance.extras is None else provenance.extras.columns
    meta = {
        "format_version": _FORMAT_VERSION,
        "sql": provenance.sql,
        "params": provenance.params,
        "steps": provenance.steps,
        "items": len(items),
        "kind": items.kind,
        "snapshot": engine.snapshot.number,
        "revision": next((source.revision for source in engine.snapshot.sources.values()), None),
        "lake_columns": [name for name in engine.clip_columns if name not in of_query],
    }
    with replacing(path) as file, replacing(_meta_path(path)) as meta_file:
        for batch in item_batches(items):
            write_json_lines(item_table(engine, batch, provenance.extras), file)
        file.flush()  # a full disk then leaves both old files
        meta_file.write(msgspec.json.format(msgspec.json.encode(meta, enc_hook=str)) + b"\n")


def read_selection(engine: Engine, path: Path) -> tuple[Items, Provenance]:
    if not path.is_file():
        raise UsageError(f"{path}: no such file; name a selection.jsonl, as `export` writes")
    with open_files(path) as files:
        records = read_records(files, [path.name])
    if len(records.table):
        rows = pl.DataFrame(_with_sample_ids(engine, records.table, path))
    else:
        rows = pl.DataFrame(schema=["sample_id", *FRAME_COLUMNS[_read_meta(path).kind]])
    rows = rows.rename({n: n.lower() for n in rows.columns if n.lower() in ITEM_COLUMNS})
    items, provenance = resolve(
        engine, rows, is_ordered=True, duplicates="keep", locate=records.locate
    )
    if "digest" in rows.columns:
        stored = engine.clips(["digest"])["digest"].gather(items.key)
        if (
            row := first_true(rows["digest"].cast(pl.String).ne(stored).fill_null(False))
        ) is not None:
            raise QueryError(
                f"{records.locate(row)}: the digest of clip {rows['sample_id'][row]!r} does not "
                "match this lake's, so its content is not what was selected; use the lake that "
                "the file came from, or select again. For video, both lakes must have been "
                "ingested with the same decode="
            )
    extras = provenance.extras
    if extras is not None:
        extras = _query_columns(engine, items, extras, path, is_exported="digest" in rows.columns)
    return items, replace(provenance, extras=extras, steps=(f"load_selection({path.name!r})",))


class _Meta(msgspec.Struct):
    """What loading uses of a `.meta.json`."""

    kind: Kind = "clips"
    snapshot: int | None = None
    lake_columns: list[str] | None = None


def _meta_path(path: Path) -> Path:
    return path.resolve().with_suffix(".meta.json")


def _read_meta(path: Path) -> _Meta:
    try:
        return msgspec.json.decode(_meta_path(path).read_bytes(), type=_Meta)
    except (OSError, msgspec.DecodeError):
        return _Meta()


def _query_columns(
    engine: Engine, items: Items, extras: pl.DataFrame, path: Path, *, is_exported: bool
) -> pl.DataFrame | None:
    """The columns that the query made. The lake's own come from the lake, as it is now."""
    shared = [name for name in engine.clip_columns if name in extras]
    if not is_exported:
        of_lake = shared
    elif (meta := _read_meta(path)).lake_columns is not None:
        of_lake = meta.lake_columns
    else:
        of_lake = _once_in_lake(engine, items, extras[shared], meta.snapshot)
    extras = extras.drop(of_lake, strict=False)
    # JSON gives no type to a column of NULLs.
    untyped = [name for name in shared if name in extras and not extras[name].count()]
    extras = extras.with_columns(values.clear(len(extras)) for values in engine.clips(untyped))
    return extras if extras.width else None


def _once_in_lake(
    engine: Engine, items: Items, columns: pl.DataFrame, snapshot: int | None
) -> list[str]:
    """For a file that does not list the lake's columns: those whose values the lake has had."""
    now, unmatched = engine.snapshot.number, columns.columns
    earlier = range(now - 1, max(now - _MOST_SNAPSHOTS, 0), -1) if snapshot is None else [snapshot]
    for number in (now, *earlier):
        if not unmatched:
            break
        with suppress(LakeError):  # expired, or a snapshot of another lake
            then = engine if number == now else Engine(open_catalog(engine.catalog.store, number))
            held = then.clips(["sample_id", *(n for n in unmatched if n in then.clip_columns)])
            if items.key.max() < len(held):
                own = held[items.key].drop("sample_id")
                same = [values.name for values in own if _is_same(columns[values.name], values)]
                unmatched = [name for name in unmatched if name not in same]
    return [name for name in columns.columns if name not in unmatched]


def _is_same(loaded: pl.Series, own: pl.Series) -> bool:
    """Whether writing the lake's values gives the text that the loaded ones came from."""
    texts = [io.BytesIO(), io.BytesIO()]
    for values, text in zip((loaded, own), texts, strict=True):
        write_json_lines(values.to_frame(), text)
    first, second = (msgspec.json.Decoder().decode_lines(text.getvalue()) for text in texts)
    return first == second


def _with_sample_ids(engine: Engine, table: pa.Table, path: Path) -> pa.Table:
    """Rows of a source's own manifest get their ids as they did at ingest."""
    names = {name.lower() for name in table.column_names}
    has_ids = "sample_id" in names
    if has_ids and ("digest" in names or names <= set(ITEM_COLUMNS)):
        return table
    made = _ids_by_source(engine, table)
    fitting = [source for source, ids in made.items() if (engine.keys_of(ids) >= 0).all()]
    if has_ids and "" not in fitting:
        column = next(name for name in table.column_names if name.lower() == "sample_id")
        if not made or engine.keys_of(pl.Series([str(table[column][0])]))[0] >= 0:
            return table
    if not made:
        raise QueryError(
            f"{path}: its lines have no sample_id, nor the fields of the recipe's id "
            f"({engine.snapshot.recipe.clips.sample_id}); give each line one or the other"
        )
    if len(fitting) > 1 and not (has_ids and "" in fitting):
        raise QueryError(
            f"{path}: its lines fit clips of the sources {fitting[0]!r} and {fitting[1]!r}; give "
            "each line the sample_id that the lake has for it"
        )
    ids = made[min(fitting or made)]
    source_fields = {name.removeprefix("source_") for name in engine.clip_columns}
    others = [
        name for name in table.column_names if name.lower() not in {"sample_id", *source_fields}
    ]
    return pa.table({name: table[name] for name in others} | {"sample_id": ids.to_arrow()})


def _ids_by_source(engine: Engine, table: pa.Table) -> dict[str, pl.Series]:
    """The rows' ids in each source whose recipe can make them."""
    made = {}
    for name, source in engine.snapshot.sources.items():
        if name != RECORDED:
            with suppress(RecipeError):
                expression = cast(source.recipe.clips.sample_id)
                ids = pl.Series(evaluate("clips", table, {"sample_id": expression})[0])
                made[name] = id_prefix(name) + ids
    return made
