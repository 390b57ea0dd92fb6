"""A lake's streams as rows of text: each one's record, and how much of it is fetched."""

import numpy as np

from cliplake.catalog.recipe import EVERY_KEY, FUTURES_PREFIX
from cliplake.catalog.tables.snapshot import Snapshot
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.query.display.document import Grid

GUESSES = "? marks what was guessed; a recipe's [streams.NAME], or add_stream, can state it"
_HEADER = ("stream", "role", "axes", "dtype", "frames", "access", "fetched")


def stream_table(snapshot: Snapshot) -> Grid:
    rows = []
    for name, record in snapshot.streams.items():
        waiting = sum(snapshot.unfetched.get(origin, 0) for origin in record.origins)
        count = (
            f"{record.count:,} of {record.count + waiting:,}" if waiting else f"{record.count:,}"
        )
        rows.append((name, *_words(record), f"{count} (derived)" if record.derived else count))
    begun = {origin for record in snapshot.streams.values() for origin in record.origins}
    for name, waiting in snapshot.unfetched.items():
        if name not in begun:
            spec = snapshot.recipe.streams.get(name)
            role, access = (spec.role or "", spec.access or "") if spec else ("", "")
            axes = "a file of streams" if spec and spec.key == EVERY_KEY else ""
            rows.append((name, role, axes, "", "", access, f"0 of {waiting:,}"))
    rows.sort(key=lambda row: row[0].startswith(FUTURES_PREFIX))
    return Grid(_HEADER, rows, len(rows))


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
