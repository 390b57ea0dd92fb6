"""A lake's streams as rows of text: each one's record, and how much of it is fetched."""

import numpy as np
import polars as pl

from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.query.display.document import Grid

_GUESSES = "? marks what was guessed; a recipe's [streams.NAME], or add_stream, can state it"
_HEADER = ("stream", "role", "axes", "dtype", "frames", "access", "fetched")


def stream_table(catalog: Catalog) -> tuple[Grid, list[str]]:
    """The table, and the notes that explain it."""
    snapshot, compressed, rows = catalog.snapshot, _compressed_streams(catalog), []
    for name, record in snapshot.streams.items():
        waiting = sum(snapshot.unfetched.get(origin, 0) for origin in record.origins)
        count = (
            f"{record.count:,} of {record.count + waiting:,}" if waiting else f"{record.count:,}"
        )
        if record.derived:
            count += " (derived)"
        if name in compressed:
            count += f" (compressed: {', '.join(sorted(compressed[name]))})"
        rows.append((name, *_words(record), count))
    begun = {origin for record in snapshot.streams.values() for origin in record.origins}
    for name, waiting in snapshot.unfetched.items():
        if name not in begun:
            spec = snapshot.recipe.streams.get(name)
            role, access = (spec.role or "", spec.access or "") if spec else ("", "")
            axes = "a file of streams" if spec and spec.key == EVERY_KEY else ""
            rows.append((name, role, axes, "", "", access, f"0 of {waiting:,}"))
    rows.sort(key=lambda row: row[0].startswith(FUTURES_PREFIX))
    notes = [_GUESSES] if any(record.guessed for record in snapshot.streams.values()) else []
    if compressed:
        name = "rgb" if compressed.keys() & set(snapshot.video) else min(compressed)
        access = "student" if name == "rgb" else snapshot.streams[name].access
        notes.append(
            "compressed streams are decoded on each read; for a fast copy to train on, run "
            f'sel.add_stream("{name}128", sel["{name}"].resize(128, 128), access="{access}")'
        )
    return Grid(_HEADER, rows, len(rows)), notes


def _compressed_streams(catalog: Catalog) -> dict[str, set[str]]:
    """Each stream that is stored as it came, and its codecs."""
    if not catalog.files("arrays") or "video" not in catalog.scan("arrays").collect_schema():
        return {}
    videos = catalog.scan("arrays").filter(pl.col("video") != "")
    codecs = videos.select(array="path", codec=pl.col("video").str.json_path_match("$.codec"))
    if (found := codecs.collect()).is_empty():
        return {}
    placed = catalog.scan("placements").join(found.lazy(), "array")
    by_stream = placed.group_by("stream").agg(pl.col("codec").unique()).collect()
    return {name: set(own) for name, own in by_stream.rows() if name in catalog.snapshot.streams}


def _words(record: StreamRecord) -> tuple[str, str, str, str, str]:
    def marked(word: str, text: str) -> str:
        return f"{text}?" if word in record.guessed else text

    sizes = record.shape or [None] * len(record.axes)
    pairs = zip(record.axes, sizes, strict=False)
    axes = ", ".join(axis if size is None else f"{axis} {size}" for axis, size in pairs)
    dtypes = ", ".join(str(np.dtype(dtype)) for dtype in record.dtypes)
    return (
        marked("role", record.role),
        marked("axes", f"({axes})"),
        f"{dtypes} in {record.unit}" if record.unit else dtypes,
        marked("timed", _clock(record)),
        marked("access", record.access),
    )


def _clock(record: StreamRecord) -> str:
    """The frames that its rows belong to."""
    if not record.timed:
        return "static"
    if record.timestamps:
        return f"by {record.timestamps}"
    frames = f"{record.first_frame}, {record.first_frame + record.every}, …"
    return f"{frames} of an item" if record.per_item else frames
