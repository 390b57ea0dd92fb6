"""What a repr says. It reads a few columns of the catalog, runs no SQL and decodes no frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from cliplake.catalog.tables.snapshot import RECORDED, Source
from cliplake.errors import ShapeError
from cliplake.messages import first_few, size_text
from cliplake.query.arrays.lookup import stream_names
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.display.document import Balance, Grid, Summary, counted, plain
from cliplake.query.display.stream_table import stream_table
from cliplake.query.select.columns import FRAME_COLUMNS
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import UNKNOWN, Integers
from cliplake.query.select.selected import Selected
from cliplake.query.sql.views import table_names

_MOST_FACTORS = 8
_MOST_VALUES = 6
_MOST_VARIANTS = 12
_MOST_NOTES = 12
_MOST_SOURCES = 12
_FIRST_ROWS = 5
_FIRST_COLUMNS = 6
_NO_FAMILIES = "the source names no families, so each trajectory is its own family"


class MatchedSets(NamedTuple):
    """What display needs to know of matched sets, besides their items."""

    same: Sequence[str]
    vary: Sequence[str]
    sets: pl.DataFrame
    variants: pl.DataFrame
    n_incomplete: int


def lake_summary(engine: Engine) -> Summary:
    catalog, snapshot, keys = engine.catalog, engine.snapshot, engine.live_keys
    # These are views, whose rows only a query can count.
    tables = [
        name if name in ("assets", "futures", "streams") else f"{name} {engine.row_count(name):,}"
        for name in table_names(catalog)
    ]
    sources = [_source_text(*pair) for pair in snapshot.sources.items()]
    facts = [("source", text) for text in sources[:_MOST_SOURCES]]
    if len(sources) > _MOST_SOURCES:
        facts.append(("source", f"{len(sources) - _MOST_SOURCES:,} more"))
    facts += [
        ("holds", _counts(engine.row_count("families"), len(keys), engine.n_frames[keys])),
        ("tables", ", ".join(tables)),
        ("fetched", _fetched(engine)),
    ]
    if (video := snapshot.video) and video != ("rgb",):
        facts.append(("rgb", f"names {', or else '.join(video)}"))
    if boundaries := sorted(set(np.unique(engine.observed_frames[keys]).tolist()) - {-1}):
        facts.append(("observed", f"frames before {' or '.join(map(str, boundaries))}"))
    all_notes = [note for source in snapshot.sources.values() for note in source.notes]
    notes = all_notes[:_MOST_NOTES]
    if hidden := len(all_notes) - len(notes):
        notes.append(f"{hidden:,} more in snapshots/{snapshot.number:08d}.json")
    if not snapshot.has_families:
        notes.append(_NO_FAMILIES)
    is_live = np.bincount(keys, minlength=len(engine.n_frames))
    streams, stream_notes = stream_table(catalog)
    return Summary(
        "Lake",
        f"{catalog.store.location}, snapshot {snapshot.number}",
        facts,
        _balances(engine.clips([*factors_of(engine), "cohorts"]), is_live),
        streams,
        stream_notes + notes,
    )


def _source_text(name: str, source: Source) -> str:
    if name == RECORDED:
        return "clips that were written into the lake"
    revision = f" at revision {source.revision}" if source.revision else ""
    text = f"{source.location}{revision} ({source.recipe.layout})"
    return f"{name}: {text}" if name else text


def selection_summary(selection: Selected) -> Summary:
    engine, items, provenance = selection.engine, selection.items, selection.provenance
    _, table = selection.by_block(["family_id", *factors_of(engine), "cohorts"])
    keys = np.flatnonzero(np.bincount(items.key))
    frames = items.count if items.offsets is None else items.count * items.block_sizes
    headline = counted(len(items), items.kind.removesuffix("s"))
    facts = [("covers", _counts(table["family_id"].n_unique(), len(keys), frames))]
    if short := provenance.left_out:
        facts.append(("left out", f"{counted(short, 'item')} too short for one window"))
    if provenance.sql:
        facts.append(("query", plain(" ".join(provenance.sql.split()), 200)))
    if provenance.steps:
        facts.append(("then", ", ".join(provenance.steps)))
    if engine.snapshot.unfetched and engine.snapshot.video:
        fetched = int((engine.index("rgb").form[keys] >= 0).sum())
        facts.append(("fetched", f"rgb of {fetched:,} of {counted(len(keys), 'clip')}"))
    facts.append(("streams", plain(", ".join(stream_names(engine)) or "none", 300)))
    return Summary(
        "Selection",
        f"{provenance.groups} → {headline}" if provenance.groups else headline,
        facts,
        _balances(table.drop("family_id"), items.block_sizes),
        _first_rows(selection),
        [] if engine.snapshot.has_families else [_NO_FAMILIES],
    )


def matched_summary(selection: Selected, matched: MatchedSets) -> Summary:
    items, sets, variants = selection_summary(selection), matched.sets, matched.variants
    named = first_few(["/".join(map(plain, row)) for row in variants.iter_rows()], _MOST_VARIANTS)
    varied = f"{', '.join(matched.vary)}: {named}" if matched.vary else "unlabelled"
    notes = list(items.notes)
    if left_out := matched.n_incomplete:
        notes.append(f"{counted(left_out, 'incomplete set')} left out; `incomplete` says why")
    return replace(
        items,
        kind="Matched",
        headline=f"{counted(len(sets), 'set')} × {counted(len(variants), 'variant')}",
        facts=[("same", ", ".join(matched.same)), ("vary", varied), items.facts[0]],
        grid=Grid(sets.columns, sets.head(_FIRST_ROWS).rows(), len(sets)),
        notes=notes,
    )


def array_summary(array: StreamArray) -> Summary:
    try:
        dtype, size = str(array.dtype), size_text(array.nbytes)
    except ShapeError as error:
        return Summary("LazyArray", f"{array.name} {array.shape}", notes=[str(error)])
    headline = f"{array.name} {array.shape} {dtype}, {size} to read"
    if None not in array.shape:
        return Summary("LazyArray", headline)
    note = "items differ on an axis of size None; slice it to a common size, or use read_padded()"
    return Summary("LazyArray", f"{headline} padded", notes=[note])


def factors_of(engine: Engine) -> list[str]:
    return list(dict.fromkeys(["split", *engine.snapshot.recipe.factors]))[:_MOST_FACTORS]


def _counts(family_count: int, clip_count: int, frames: Integers) -> str:
    text = f"{counted(family_count, 'family', 'families')}, {counted(clip_count, 'clip')}"
    unknown = int((frames == UNKNOWN).sum())
    if not unknown:
        return f"{text}, {counted(int(frames.sum()), 'frame')}"
    return f"{text} ({unknown:,} of unknown length until fetched)"


def _fetched(engine: Engine) -> str:
    waiting, listed, missing = sum(engine.snapshot.unfetched.values()), 0, 0
    if engine.catalog.files("sources"):
        counts = engine.catalog.scan("sources").select(pl.len(), pl.col("missing").sum())
        listed, missing = counts.collect().row(0)
    stored = sum(engine.snapshot.streams[name].count for name in engine.snapshot.streams)
    text = f"{listed - missing - waiting:,} of {counted(listed - missing, 'source asset')}"
    if stored:
        text += f", as {counted(stored, 'array')}"
    return f"{text}; {missing:,} more are missing from the source" if missing else text


def _balances(table: pl.DataFrame, sizes: Integers) -> list[Balance]:
    """How the items fall on each column's values. `sizes` counts the items of each row."""
    weights, balances = pl.Series("number", np.ascontiguousarray(sizes)), []
    for column in table:
        rows = pl.DataFrame([column.alias("value"), weights]).filter(pl.col("number") > 0)
        if isinstance(column.dtype, pl.List):
            rows = rows.explode("value").drop_nulls()
        counts = rows.group_by("value", maintain_order=True).sum()
        if counts["value"].null_count() < len(counts):
            top = counts.sort("number", descending=True, maintain_order=True)[:_MOST_VALUES]
            total = int(counts["number"].sum())
            balances.append(Balance(column.name, top.rows(), total, len(counts) - len(top)))
    return balances


def _first_rows(selection: Selected) -> Grid:
    engine, extras = selection.engine, selection.provenance.extras
    first = selection.items.take(np.arange(min(len(selection), _FIRST_ROWS)))
    computed = [] if extras is None else [n for n in extras.columns if n not in engine.clip_columns]
    names = list(dict.fromkeys([*computed, "family_id", *factors_of(engine)]))[:_FIRST_COLUMNS]
    table = replace(selection, items=first).columns(
        ["sample_id", *FRAME_COLUMNS[first.kind], *names]
    )
    return Grid(table.columns, table.rows(), len(selection))
