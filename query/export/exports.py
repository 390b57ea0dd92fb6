"""A selection as `selection.jsonl`, NPZ files, a lake of its own, or a DuckDB file."""

import logging
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import duckdb
import numpy as np
import polars as pl

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.sqltext import connect, literal
from cliplake.catalog.tables.schemas import IS_CLIP
from cliplake.catalog.tasks import run_tasks
from cliplake.errors import NotFetchedError, UsageError
from cliplake.query.arguments import Names, as_names
from cliplake.query.arrays.batches import read_blocks
from cliplake.query.arrays.fetching import origins_to_fetch
from cliplake.query.arrays.indexing import as_array
from cliplake.query.arrays.item_rows import IS_PAD
from cliplake.query.arrays.lookup import blocks_by_stream, holds_stream, stream_array, stream_names
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.export.selection_file import write_selection
from cliplake.query.export.table_text import write_json_lines
from cliplake.query.output import creating
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items
from cliplake.query.select.selected import Selected
from cliplake.query.sql.views import Views, table_names
from cliplake.storage.stores.locations import open_store

log = logging.getLogger("cliplake")


def export(selected: Selected, path: Path, form: str, streams: Names | None) -> None:
    writers = {
        "npz": _write_npz,
        "lerobot": _write_lerobot,
        "lake": _write_lake,
        "duckdb": _write_duckdb,
    }
    if form not in ("jsonl", *writers):
        raise UsageError(f"cannot export to {form!r}; use one of jsonl, {', '.join(writers)}")
    if streams is not None and form in ("jsonl", "duckdb"):
        raise UsageError(f'{form} holds no arrays; leave out the streams, or export to "npz"')
    if form == "jsonl":
        return write_selection(selected, path)
    if not len(selected):
        raise UsageError("the selection is empty, so there is nothing to export; check the query")
    with creating(path) as draft:
        try:
            writers[form](selected, draft, None if streams is None else as_names(streams))
        except duckdb.IOException as error:
            raise OSError(str(error)) from error


def _fetched_origins(selected: Selected, streams: Sequence[str] | None) -> set[str]:
    engine, catalog = selected.engine, selected.engine.catalog
    origins = origins_to_fetch(engine, streams, None, references=False)
    if streams is None:
        origins |= {name for name, info in engine.snapshot.streams.items() if info.derived}
    keys = pl.Series(selected.items.key, dtype=pl.Int32).implode()
    wanted = IS_CLIP & pl.col("key").is_in(keys) & pl.col("origin").is_in(list(origins))
    waiting = catalog.unfetched(wanted)
    if len(first := waiting.select("id", "origin").head(1).collect()):
        clip, origin = first.row(0)
        raise NotFetchedError(
            f"clip {clip!r} has not fetched {origin!r}; run `cliplake fetch "
            f"{catalog.store.location} selection.jsonl` first, or name the streams to export"
        )
    return origins


def _write_npz(selected: Selected, folder: Path, streams: Sequence[str] | None) -> None:
    engine, items = selected.engine, selected.items.explicit()
    arrays = []
    for name in _npz_names(selected, streams):
        for positions in _items_read_together(engine, items, name):
            places = np.full(len(items), -1)
            places[positions] = np.arange(len(positions))
            arrays.append((name, places, stream_array(engine, items.take(positions), name)))
    table = selected.table
    # The number keeps names distinct, and the id is only a hint, so it cannot steer the path.
    hints = (re.sub(r"[^A-Za-z0-9_.-]+", "_", clip)[:100] for clip in table["sample_id"])
    paths = [f"{position:06d}_{hint}.npz" for position, hint in enumerate(hints)]

    def write(position: int) -> None:
        with zipfile.ZipFile(folder / paths[position], "x", zipfile.ZIP_DEFLATED) as archive:
            for name, places, lazy in arrays:
                place = places[position]
                if place >= 0 and (part := _stored_part(lazy, place)) is not None:
                    member = re.sub(r"(^|/)\.*(?=/)", r"\1_", name)
                    with archive.open(f"{member}.npy", "w", force_zip64=True) as file:
                        _write_npy(part, file)

    folder.mkdir()
    for _ in run_tasks(write, range(len(items)), None):
        pass
    with (folder / "selection.jsonl").open("wb") as file:
        write_json_lines(table.with_columns(npz=pl.Series(paths)), file)


def _npz_names(selected: Selected, streams: Sequence[str] | None) -> list[str]:
    engine, is_padded = selected.engine, selected.items.low is not None
    if streams is not None and is_padded:  # it comes unasked, and from no source
        streams = [name for name in streams if name != IS_PAD]
    origins, named = _fetched_origins(selected, streams), streams or ()
    names = [n for n in named if n in stream_names(engine) or n.startswith(FUTURES_PREFIX)] + [
        name
        for name, info in engine.snapshot.streams.items()
        if info.origin in origins and name not in named and (not named or info.origin in named)
    ]
    # A source's stream that the lake keeps apart, such as `sim/action`, is written as `action`.
    apart = {other for n in names if n != "rgb" for other in engine.stored_streams(n) if other != n}
    names = [name for name in names if name in named or name not in apart]
    return [*names, IS_PAD] if is_padded else names


def _items_read_together(engine: Engine, items: Items, name: str) -> list[Integers]:
    """The items that have a stream, apart for each of the stored streams that it stands for."""
    if name == IS_PAD:
        return [np.arange(len(items))]
    held = np.flatnonzero(holds_stream(engine, items, name))
    parts = [held]
    if len(engine.stored_streams(name)) > 1:
        parts = [held[at] for _, at in blocks_by_stream(engine, items.take(held), name)]
    return [part for part in parts if len(part)]


def _write_npy(array: StreamArray, file: IO[bytes]) -> None:
    """As `np.save`, without holding a long clip whole."""
    descr = np.lib.format.dtype_to_descr(array.dtype)
    header = {"descr": descr, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for block in read_blocks(array):
        file.write(block.tobytes())


def _stored_part(lazy: StreamArray, position: int) -> StreamArray | None:
    """The item's frames that the stream has rows for: no action leads from a clip's last frame."""
    item, (stream, _, views) = lazy[position], lazy[position].parts
    if not stream.by_frame or stream.name == IS_PAD:
        return item
    (view,), time_axis = views.values(), lazy.record.time_axis or 0
    (has_row,) = stream.has_rows(np.array([position]), as_array(view.axes[time_axis]))
    if has_row.all():
        return item
    if not has_row.any():
        return None
    return item[:, has_row] if time_axis else item[has_row]


def _write_lerobot(selected: Selected, folder: Path, streams: Sequence[str] | None) -> None:
    from cliplake.query.export.lerobot import write_lerobot  # slow to import, and needed only here

    _fetched_origins(selected, streams)
    write_lerobot(selected, folder, streams)


def _write_lake(selected: Selected, folder: Path, streams: Sequence[str] | None) -> None:
    from cliplake.catalog.ingest.subset import write_subset  # slow to import, and needed only here

    origins, keys = _fetched_origins(selected, streams), np.unique(selected.items.key)
    write_subset(selected.engine.catalog, keys, origins, open_store(folder))
    write_selection(selected, folder / "selection.jsonl")


def _write_duckdb(selected: Selected, path: Path, streams: Sequence[str] | None) -> None:
    engine, catalog = selected.engine, selected.engine.catalog
    chosen = engine.clips(["sample_id", "family_id", "cell_id"])[np.unique(selected.items.key)]
    with connect(catalog.store.local_root / "tables", path.parent) as connection:
        connection.register("chosen", chosen)
        # This storage version opens in DuckDB 1.x too.
        connection.execute(f"attach {literal(str(path))} as target (storage_version 'v1.2.0')")
        views = Views(connection, catalog)
        for table in table_names(catalog):
            try:
                engine.sql(f"from {table} limit 1")
            except NotFetchedError:
                log.warning("`%s` is left out, since some clips are not fetched", table)
                continue
            key = {"families": "family_id", "cells": "cell_id"}.get(table, "sample_id")
            views.create(table)
            rows = f"from {table}"
            if len(chosen) < len(engine.live_keys) and table != "streams":
                rows += f" where {key} in (select {key} from chosen)"
            connection.execute(f"create table target.{table} as {rows}")
        connection.execute("detach target")
