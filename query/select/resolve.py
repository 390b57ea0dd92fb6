"""From a query's result to items."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cliplake.catalog.sqltext import free_name
from cliplake.catalog.tables.schemas import IS_CLIP, has_key
from cliplake.errors import NotFetchedError, QueryError, UsageError
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import UNKNOWN, Integers, Items, first_true, repeated

GROUPS = {"trajectory_id": "trajectories", "family_id": "families", "cell_id": "cells"}
ADDRESS_COLUMNS = ("sample_id", "start", "stop", "step", "frame")
ITEM_COLUMNS = (*ADDRESS_COLUMNS, "pad_bounds", "is_pad", "digest")


@dataclass(frozen=True)
class Provenance:
    """What a selection keeps of its query."""

    sql: str | None = None
    params: object = None
    extras: pl.DataFrame | None = None  # the result's other columns, by `Items.row`
    groups: str | None = None  # such as "6 families", where the result named groups
    steps: tuple[str, ...] = ()  # the calls that narrowed it since
    left_out: int = 0  # how many items the last `windows` found too short


def resolve(
    engine: Engine,
    result: pl.DataFrame,
    *,
    is_ordered: bool,
    duplicates: str,
    locate: Callable[[int], str] = lambda row: "the query's result",
) -> tuple[Items, Provenance]:
    if duplicates not in ("error", "keep"):
        raise UsageError(f'duplicates must be "error" or "keep", not {duplicates!r}')
    patterns = [name for name in result.columns if free_name(name) != name]
    result = result.rename({name: free_name(name, result.columns) for name in patterns})
    # SQL ignores case, so `Split` is the column `split`.
    special = {name.lower(): name for name in reversed(result.columns)}
    known = (*ITEM_COLUMNS, *engine.clip_columns)
    absent = [name for name in known if name.lower() in special and name not in result]
    result = result.rename({special[name.lower()]: name for name in absent})
    result = result.drop(_inapplicable(result))
    for name in (*ADDRESS_COLUMNS, *GROUPS):
        if name in result.columns and result[name].dtype.is_nested():
            raise QueryError(f"`{name}` must hold one value a row; unnest() it, or rename it")
    groups = None
    if "sample_id" in result.columns:
        keys = engine.keys_of(result["sample_id"])
        if (row := first_true(keys < 0)) is not None:
            raise QueryError(f"{locate(row)}: {_why_absent(engine, result['sample_id'][row])}")
    else:
        result, keys, groups = _expand_groups(engine, result)
    items = _items(engine, result, keys)
    require_inside(engine, items, "keep ranges within 0 and the clip's n_frames", locate)

    if not is_ordered or duplicates == "error":
        order, repeat = _catalog_order(items)
        if repeat is not None and duplicates == "error":
            raise QueryError(
                f"the query names {describe_item(engine, items, repeat)} more than once; "
                'use SELECT DISTINCT, or pass duplicates="keep"'
            )
        if order is not None and not is_ordered:
            items = items.take_blocks(order)
    extras = result.drop(ITEM_COLUMNS, strict=False)
    if not is_ordered and duplicates == "keep" and extras.width:
        # Copies of one item would otherwise come in whatever order DuckDB gave them.
        rank = extras.hash_rows().to_numpy()[items.row]
        items = items.take_blocks(
            np.lexsort((rank, items.step, items.count, items.start, items.key))
        )
    return items, Provenance(extras=extras if extras.width else None, groups=groups)


def _why_absent(engine: Engine, sample_id: object) -> str:
    dropped = engine.catalog.dropped().filter(sample_id=str(sample_id))
    if dropped.is_empty():
        return (
            f"the lake has no clip with sample_id {sample_id!r}; check the id, and that this is "
            "the right lake"
        )
    seen = dropped["snapshot"].sort()[-1]
    return (
        f"clip {sample_id!r} has been dropped, and was last seen in snapshot {seen}; leave it "
        f"out, or open the lake with snapshot={seen}"
    )


def _inapplicable(result: pl.DataFrame) -> list[str]:
    """`assets` has the columns of every kind of item, with NULL in those that do not apply."""
    names = [name for name in ("start", "stop", "step", "frame", "pad_bounds") if name in result]
    if not {"start", "frame"} <= set(names):
        names = [name for name in names if name == "pad_bounds"]
    return [name for name in names if not result[name].count()]


def require_inside(
    engine: Engine, items: Items, remedy: str, locate: Callable[[int], str] | None = None
) -> None:
    """A clip of unknown length is checked again once it is fetched."""
    if items.kind == "clips":
        return
    low, high = (items.start, items.start) if items.kind == "frames" else items.extent()
    if low.min(initial=0) >= 0 and high.max(initial=0) < engine.least_frames:
        return
    n_frames = engine.n_frames[items.key]
    is_late = (high >= n_frames) & (n_frames != UNKNOWN)
    if is_late.any():
        is_late &= high >= _stream_ends(engine, items.key[is_late])[items.key]
    if (block := first_true((low < 0) | is_late)) is not None:
        where = f"{locate(int(items.row[block]))}: " if locate else ""
        length = "" if n_frames[block] == UNKNOWN else f", which has {n_frames[block]} frames"
        raise QueryError(
            f"{where}{describe_item(engine, items, block)} lies outside the clip{length}; {remedy}"
        )


def _stream_ends(engine: Engine, keys: Integers) -> Integers:
    """By key, for these clips: one past the last frame of any stream, as states outlast videos."""
    records, ends = engine.snapshot.streams, np.zeros(len(engine.n_frames), np.int64)
    timed = [n for n, r in records.items() if r.time_axis == 0 and not (r.timestamps or r.per_item)]
    is_wanted = IS_CLIP & has_key(np.unique(keys)) & pl.col("stream").is_in(timed)
    rows = engine.catalog.scan("placements").filter(is_wanted).select("key", "stream", "length")
    for (name,), part in rows.collect().group_by("stream"):
        end = records[str(name)].end_frame(part["length"].to_numpy())
        np.maximum.at(ends, part["key"].to_numpy(), end)
    return ends


def require_lengths(engine: Engine, items: Items) -> None:
    if engine.least_frames == UNKNOWN and len(keys := items.key[engine.n_frames[items.key] < 0]):
        clip = engine.sample_ids[keys[0]]
        if not engine.snapshot.unfetched:
            raise UsageError(
                f"clip {clip} has no timed stream, and so no frames; "
                'narrow the selection with where("n_frames is not null")'
            )
        raise NotFetchedError(
            f"the length of clip {clip} is unknown until it is fetched; use "
            f"sel.fetch(), or `cliplake fetch {engine.catalog.store.location} selection.jsonl`"
        )


def describe_item(engine: Engine, items: Items, block: int) -> str:
    clip, start = f"clip {str(engine.sample_ids[items.key[block]])!r}", items.start[block]
    if items.kind == "ranges":
        return f"range {start}:{start + items.step[block] * items.count[block]} of {clip}"
    return f"frame {start} of {clip}" if items.kind == "frames" else clip


def _items(engine: Engine, result: pl.DataFrame, key: Integers) -> Items:
    given = [name for name in ("frame", "start", "stop", "step") if name in result.columns]
    ones, row = repeated(1, len(key)), np.arange(len(key))
    if not given:
        return Items.whole_clips(key, engine.n_frames[key])
    if given == ["frame"]:
        return Items("frames", key, _whole_numbers(result["frame"]), ones, ones, row)
    if given[:2] != ["start", "stop"]:
        raise QueryError(
            f"the result has {' and '.join(given)}; give `frame` alone for single frames, or both "
            "`start` and `stop` (and `step` if wanted) for ranges, and rename the rest"
        )
    start, stop = _whole_numbers(result["start"]), _whole_numbers(result["stop"])
    step = _whole_numbers(result["step"]) if "step" in given else ones
    count = -((start - stop) // np.where(step == 0, 1, step))
    items = Items("ranges", key, start, step, count, row)
    if (at := first_true((step == 0) | (count <= 0))) is not None:
        raise QueryError(
            f"range({start[at]}, {stop[at]}, {step[at]}) of clip "
            f"{str(engine.sample_ids[key[at]])!r} has no frames; leave such rows out"
        )
    if "pad_bounds" in result.columns:
        if not isinstance(result["pad_bounds"].dtype, pl.List):
            raise QueryError("`pad_bounds` must list the first and last real frame; or rename it")
        # A range with no bounds has no padding.
        last = start + step * (count - 1)
        own = pl.Series(np.sort(np.column_stack([start, last]))).arr.to_list()
        bounds = result["pad_bounds"].fill_null(own).list
        low, high = (_whole_numbers(bounds.get(end, null_on_oob=True)) for end in (0, 1))
        return replace(items, low=low, high=high)
    return items


def _whole_numbers(column: pl.Series) -> Integers:
    numbers = column.cast(pl.Int64, strict=False)
    if not column.dtype.is_integer():
        is_whole = numbers.cast(pl.Float64) == column.cast(pl.Float64, strict=False)
        numbers = pl.select(pl.when(is_whole).then(numbers)).to_series()
    if numbers.has_nulls():
        value = column.filter(numbers.is_null())[0]
        raise QueryError(
            f"`{column.name}` must hold whole numbers, not {value!r}; divide with //, and leave "
            "out rows where it is NULL"
        )
    return numbers.to_numpy()


def _catalog_order(items: Items) -> tuple[Integers | None, int | None]:
    """The order that sorts the items, unless they are sorted; and one that is there twice."""
    key, start = items.key, items.start
    if ((key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & (start[1:] > start[:-1]))).all():
        return None, None
    if items.kind == "ranges":
        step = np.where(items.count == 1, 1, items.step)
        bounds = () if items.low is None else items.extent()
        traits = [*bounds, step, items.count, items.start, items.key]
        order = np.lexsort(traits)
    else:
        place = key.astype(np.int64) << 32 | start
        traits, order = [place], pl.Series(place).arg_sort().to_numpy()
    is_repeat = np.logical_and.reduce([np.diff(trait[order]) == 0 for trait in traits])
    return order, int(order[is_repeat.argmax()]) if is_repeat.any() else None


def _expand_groups(engine: Engine, result: pl.DataFrame) -> tuple[pl.DataFrame, Integers, str]:
    """One row for each clip that matches a row of the result."""
    names = [name for name in GROUPS if name in result.columns]
    if not names:
        raise QueryError(
            f"the result has {', '.join(result.columns[:8])}, which names no items; select "
            "sample_id, trajectory_id, family_id or cell_id, or use lake.sql() for a plain table"
        )
    key = free_name("key", result.columns)
    clips = engine.clips(names).with_row_index(key)[engine.live_keys]
    result = result.with_columns(pl.col(names).cast(pl.String))
    for name in names:
        if len(unknown := result.join(clips, on=name, how="anti")[name]):
            raise QueryError(f"the lake has no {name} {unknown[0]!r}; check the id")
    joined = result.join(clips, on=names, maintain_order="left_right")
    label = GROUPS[names[0]] if len(names) == 1 else "groups"
    # Each clip's own values stand, not its group's.
    rows = joined.drop(key, *engine.clip_columns, strict=False)
    rows = rows.with_columns(sample_id=joined[key])
    return rows, joined[key].cast(pl.Int32).to_numpy(), f"{result.n_unique(names):,} {label}"
