"""Correcting a lake: setting columns, and dropping things."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from cliplake.catalog.ingest.add_arrays import with_due_digests
from cliplake.catalog.ingest.banks import following_update, require_not_deciding
from cliplake.catalog.ingest.stream_records import with_narrowed_records
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import column_type
from cliplake.catalog.tables.commit import commit, open_catalog, require_same_lake, writing_to
from cliplake.catalog.tables.dropping import drop_clips, drop_streams
from cliplake.catalog.tables.edits import spelled, with_values, without_columns
from cliplake.catalog.tables.keys import among, distinct
from cliplake.catalog.tables.schemas import SAVED
from cliplake.errors import UsageError
from cliplake.messages import first_few
from cliplake.query.derived.add_columns import storable
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected


def update(selected: Selected, columns: Mapping[str, Any]) -> Catalog:
    engine, items = selected.engine, selected.items
    if not columns:
        raise UsageError('update takes columns and their values, as in update(split="val")')
    if not len(items):
        return open_catalog(engine.catalog.store)
    keys = distinct(items.key)
    values = pl.DataFrame(
        [_by_clip(selected, keys, name, value) for name, value in columns.items()]
    )

    def change(latest: Catalog) -> Catalog:
        require_kept(engine, latest, keys)
        catalog = following_update(with_values(latest, keys, values), values.columns)
        return catalog.changed(counts={"changed": len(keys)})

    return commit_change(engine, change, f"update {first_few(values.columns)}")


def drop(
    engine: Engine,
    selected: Selected | None,
    streams: Sequence[str],
    columns: Sequence[str],
    saved: Sequence[str],
) -> Catalog:
    named = {"streams": streams, "columns": columns, "saved": saved}
    what = [f"{kind} {first_few(names)}" for kind, names in named.items() if names]
    if (selected is None) == (not what):
        raise UsageError(
            "drop takes either a selection of clips, or streams=, columns= or saved=, which leave "
            "the whole lake"
        )
    if selected is not None:
        return _drop_clips(engine, selected)

    def change(catalog: Catalog) -> Catalog:
        if streams:
            catalog = with_due_digests(drop_streams(catalog, streams))
        if columns:
            catalog = without_columns(catalog, columns)
            require_not_deciding(catalog, columns)
        for name in saved:
            if not catalog.files(SAVED + name):
                known = first_few(saved_names(catalog), 10) or "none"
                raise UsageError(f"the lake has no saved selection {name!r}; it has: {known}")
            catalog = catalog.with_files(SAVED + name, [])
        return catalog

    return commit_change(engine, change, f"drop {'; '.join(what)}")


def _drop_clips(engine: Engine, selected: Selected) -> Catalog:
    if selected.engine.catalog.store.location != engine.catalog.store.location:
        raise UsageError("the selection is of another lake; select from this one")
    if selected.kind != "clips":
        raise UsageError(
            f"only whole clips can be dropped, and these items are {selected.kind}; "
            "select their distinct sample_id"
        )
    require_same_lake(selected.engine.catalog)

    def change(latest: Catalog) -> Catalog:
        catalog = with_narrowed_records(drop_clips(latest, selected.items.key))
        count = catalog.row_count("dropped") - latest.row_count("dropped")
        return catalog.changed(counts={"dropped": count})

    return commit_change(engine, change, "drop clips")


def saved_names(catalog: Catalog) -> list[str]:
    return [table.removeprefix(SAVED) for table in catalog.tables_under(SAVED)]


def commit_change(engine: Engine, change: Callable[[Catalog], Catalog], action: str) -> Catalog:
    require_same_lake(engine.catalog)
    with writing_to(store := engine.catalog.store):
        return commit(store, change, action)


def require_kept(engine: Engine, latest: Catalog, keys: Integers) -> None:
    if len(gone := among(keys, latest.dropped()["key"].to_numpy())):
        raise UsageError(
            f"clip {str(engine.sample_ids[gone[0]])!r} has been dropped since it was selected; "
            "select again"
        )


def _by_clip(selected: Selected, keys: Integers, name: str, value: Any) -> pl.Series:
    """A value for each key, from a constant or from one value an item."""
    engine = selected.engine
    if _is_constant(value):
        return _typed(name, _as_one_value(value)).new_from_index(0, len(keys))
    values = _typed(name, value)
    # For a column of lists, a flat list is one value. So is an empty one, but not one of Nones.
    is_flat = not isinstance(values.dtype, pl.List | pl.Array)
    if is_flat and (values.count() or values.is_empty()) and _holds_lists(engine, name):
        return values.implode().new_from_index(0, len(keys))
    if len(values) != len(selected):
        raise UsageError(
            f"{name!r} has {len(values):,} values for {len(selected):,} items; give one an item, "
            "or a constant"
        )
    rows = pl.DataFrame({"key": selected.items.explicit().key, "value": values})
    by_clip = rows.unique().sort("key")
    if len(by_clip) > len(keys):
        key = by_clip.filter(pl.col("key").is_duplicated())["key"][0]
        raise UsageError(
            f"items of clip {str(engine.sample_ids[key])!r} get different values for {name!r}, "
            "and a column holds one a clip; use sel.add_stream() for values of ranges or frames"
        )
    return by_clip["value"].alias(name)


def _is_constant(value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping):
        return True
    return not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _as_one_value(constant: Any) -> Any:
    if getattr(constant, "ndim", None) != 0:
        return [constant]
    # Python has no nanoseconds, so `item` would give such a time as a number.
    is_nanoseconds = str(getattr(constant, "dtype", "")).endswith("64[ns]")
    return constant.reshape(1) if is_nanoseconds else [constant.item()]


def _typed(name: str, given: Any) -> pl.Series:
    try:
        values = pl.Series(name, given, strict=False)  # whole numbers may stand among fractions
        if isinstance(given, list | tuple):
            has_lost_some = values.null_count() > sum(value is None for value in given)
            if has_lost_some or values.dtype == pl.String:  # numbers would have become text
                values = pl.Series(name, given)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise UsageError(
            f"the values for {name!r} have no one type ({error}); convert them"
        ) from error
    return storable(values)


def _holds_lists(engine: Engine, name: str) -> bool:
    (name,) = spelled(engine.catalog, [name])
    if name not in engine.clip_columns:
        return False
    return isinstance(column_type(engine.catalog, name), pl.List)
