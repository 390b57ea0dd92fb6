"""Checks of the stored values themselves: blank and frozen videos, NaN and infinity."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.tables.stream_record import StreamRecord
from cliplake.query.analysis.audit.checks import (
    FETCH_IT,
    PHYSICAL,
    READS_ARRAYS,
    Check,
    clip_array,
    findings_of,
    gap,
    holders,
    streams_of,
    unfetched_note,
)
from cliplake.query.analysis.columns import groups_of
from cliplake.query.arrays.banks import bank_keys
from cliplake.query.arrays.batches import default_batch_size, read_batches
from cliplake.query.arrays.lookup import origins_of, unfetched_keys
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers

_JITTER = 0.01  # a simulated body at rest moves by less than this


def video_checks(engine: Engine, *, read_arrays: bool) -> list[Check]:
    if not read_arrays:
        return [Check(name, READS_ARRAYS) for name in ("blank", "frozen")]
    index, keys = engine.index("rgb"), holders(engine, "rgb")
    keys = keys[index.rows[keys] > 0]
    if not (len(keys) and index.record.is_picture and index.timed):
        detail = f"the lake has no video{unfetched_note(engine)}"
        return [Check(name, detail) for name in ("blank", "frozen")]
    blank, frozen = _blank_and_frozen(engine, keys)
    waiting = len(np.setdiff1d(unfetched_keys(engine, origins_of(engine, "rgb")), keys))
    left = gap(waiting, f"whose video is not in the lake; {FETCH_IT}")
    stuck = {key: name for key in frozen if (name := _changing_state(engine, key))}
    faults = [
        ("rgb", f"never changes, although {name} does", [k for k in stuck if stuck[k] == name])
        for name in dict.fromkeys(stuck.values())
    ]
    still = [key for key in frozen if key not in stuck]
    return [
        Check(
            "blank",
            f"no video is one flat colour in every frame{left}",
            len(keys),
            waiting,
            _named(engine, [("rgb", "is one flat colour in every frame", blank)]),
        ),
        Check(
            "frozen",
            f"no video stands still while its states change{left}",
            len(keys),
            waiting,
            _named(engine, faults),
            _named(engine, [("rgb", "never changes, as in a scene at rest", still)]),
        ),
    ]


def finite_check(engine: Engine, *, read_arrays: bool) -> Check:
    streams = {
        name: record
        for name, record in engine.snapshot.streams.items()
        if any(np.dtype(dtype).kind in "fc" for dtype in record.dtypes) and not record.per_item
    }
    if not streams:
        return Check("finite", f"no stream holds floats{unfetched_note(engine)}")
    if not read_arrays:
        return Check("finite", READS_ARRAYS)
    faults: list[tuple[str, str, list[int]]] = []
    notes, is_checked = faults.copy(), np.zeros(len(engine.n_frames), bool)
    for name, record in streams.items():
        keys, kinds = _non_finite(engine, name)
        is_checked[keys] = True
        for kind, is_found in kinds.items():
            found = notes if _may_be_unknown(record) else faults
            found.append((name, f"holds {kind} values", keys[is_found].tolist()))
    of_clips = {name for name in engine.snapshot.unfetched if not name.startswith(FUTURES_PREFIX)}
    waiting = len(np.unique(unfetched_keys(engine, of_clips)))
    detail = "no stream holds NaN or infinity" + gap(waiting, f"with unfetched files; {FETCH_IT}")
    count = int(is_checked.sum())
    return Check("finite", detail, count, waiting, _named(engine, faults), _named(engine, notes))


def _may_be_unknown(record: StreamRecord) -> bool:
    """The sky has no depth, and a point out of view no place in the image."""
    return record.role == "depth" or record.quantity in ("points_2d", "image_positions")


def _non_finite(engine: Engine, name: str) -> tuple[Integers, dict[str, NDArray[np.bool_]]]:
    """The clips that have a stream, or a bank with it, and which hold each kind of value."""
    owners: Integers = np.arange(len(engine.n_frames))
    forms = engine.stored_index((name,)).form
    if name.startswith(FUTURES_PREFIX):
        owners = bank_keys(engine, name.removeprefix(FUTURES_PREFIX))
    keys = engine.live_keys[owners[engine.live_keys] >= 0]
    keys = keys[forms[owners[keys]] >= 0]
    # Clips that share a bank need one reading of it.
    _, firsts, owner = np.unique(owners[keys], return_index=True, return_inverse=True)
    has_nan, has_infinity = np.zeros((2, len(firsts)), bool)
    for at in groups_of(forms[owners[keys[firsts]]]):
        for first, values in _pieces(clip_array(engine, keys[firsts[at]], name)):
            if not np.isfinite(values).all():
                rows, items = values.reshape(len(values), -1), at[first : first + len(values)]
                has_nan[items] |= np.isnan(rows).any(axis=1)
                has_infinity[items] |= np.isinf(rows).any(axis=1)
    return keys, {"NaN": has_nan[owner], "infinite": has_infinity[owner]}


def _pieces(array: StreamArray) -> Iterator[tuple[int, NDArray[Any]]]:
    """Batches of items of one shape, each with its first position. Large items come in parts."""
    if array.ndim < 2 or default_batch_size([array]) > 1:
        yield from ((first, values) for first, (values,) in read_batches([array]))
        return
    for position, item in enumerate(array):
        yield from ((position, values[None]) for _, (values,) in read_batches([item]))


def _blank_and_frozen(engine: Engine, keys: Integers) -> tuple[list[int], list[int]]:
    """The first and last frames alone clear nearly every clip, at a fraction of the reading."""
    blank, frozen = [], []
    for at in groups_of(engine.index("rgb").form[keys]):
        videos = clip_array(engine, keys[at], "rgb")
        axes = videos.record.axes
        for first, (ends,) in read_batches([videos[:, [0, -1]]]):
            for position, pair in enumerate(ends, first):
                key, video = int(keys[at[position]]), videos[position]
                later = (frames for _, (frames,) in read_batches([video]))
                if _is_flat(pair, axes) and all(_is_flat(frames, axes) for frames in later):
                    blank.append(key)
                elif len(video) > 1 and np.array_equal(*pair) and _repeats(video, pair[0]):
                    frozen.append(key)
    return sorted(blank), sorted(frozen)


def _is_flat(frames: NDArray[Any], axes: tuple[str, ...]) -> bool:
    pixels = np.moveaxis(frames, (axes.index("y"), axes.index("x")), (0, 1))
    # One row nearly always settles it.
    return all((row == pixels[0, 0]).all() for row in (pixels[len(pixels) // 2], pixels))


def _repeats(video: StreamArray, frame: NDArray[Any]) -> bool:
    return all((frames == frame).all() for _, (frames,) in read_batches([video]))


def _changing_state(engine: Engine, key: int) -> str | None:
    """A stream that says that the clip's scene is not at rest."""
    for name in streams_of(engine, *PHYSICAL):
        index = engine.index(name)
        if index.timed and index.rows[key] and index.record.role != "action":
            values = clip_array(engine, np.array([key]), name)[0].read()
            if values.dtype.kind in "iuf" and not np.allclose(
                values, values[0], _JITTER, _JITTER, equal_nan=True
            ):
                return name
    return None


def _named(engine: Engine, rows: list[tuple[str, str, list[int]]]) -> pl.DataFrame:
    """Findings, from those of the rows that have some keys."""
    return findings_of(
        (subject, detail, engine.sample_ids.take(keys).to_pylist())
        for subject, detail, keys in rows
        if keys
    )
