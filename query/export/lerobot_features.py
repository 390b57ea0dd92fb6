"""Which streams of a selection become LeRobot features, and which of their rows an episode has.

LeRobot has one table, in which every feature has a value of one shape at every frame.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.errors import ShapeError, UsageError
from cliplake.query.arrays.lookup import holds_stream, stored_records, stream_array, stream_record
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items
from cliplake.storage.any_array import AnyReader
from cliplake.storage.video.packets import JPEG, Packets

log = logging.getLogger("cliplake")
# An export counts these afresh.
COUNTERS = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_MOST_TABLE_AXES = 5
_BATCH_BYTES = 64 << 20


@dataclass(frozen=True)
class Feature:
    """Its array has an item for each episode: the whole clip, or a range that was stored."""

    key: str
    array: StreamArray
    kind: Literal["colour", "depth", "values"]

    @property
    def shape(self) -> tuple[int, ...]:
        """As LeRobot declares it."""
        sizes = dict(zip(self.array.axes[2:], (n or 0 for n in self.array.shape[2:]), strict=True))
        if self.kind == "values":
            return tuple(sizes.values()) or (1,)
        return sizes["y"], sizes["x"], 3 if self.kind == "colour" else 1

    def rows(self, items: Items, episode: int) -> Integers:
        """Its row at each frame of an item; -1 where it has none."""
        record = self.array.record
        places = np.arange(items.count[episode]) if record.per_item else items.frames_of(episode)
        rows = places - record.first_frame
        return np.where((rows >= 0) & (rows < len(self.array[episode])), rows, -1)

    def batches(self, episode: int, rows: Integers) -> Iterator[NDArray[Any]]:
        """Values of the declared shape, a bounded number at a time."""
        item = self.array[episode]
        count = max(1, _BATCH_BYTES * len(item) // max(item.nbytes, 1))
        for first in range(0, len(rows), count):
            values = item[rows[first : first + count]].read()
            if self.kind != "values":
                order = [
                    item.axes.index(a) for a in ("time", "y", "x", "channel") if a in item.axes
                ]
                values = values.transpose(order).reshape(len(values), *self.shape[:2], -1)
                values = np.broadcast_to(values, (len(values), *self.shape))
            yield (
                self._as_bytes(values) if self.kind == "colour" else values.reshape(-1, *self.shape)
            )

    def packets(self, episode: int, rows: Integers) -> Packets | None:
        """Those of a run of JPEG frames, or of a video that is whole but for an end frame."""
        stream = self.array.parts[0]
        index, key = stream.index, stream.items.key[episode]
        if not isinstance(index.reader, AnyReader) or (np.diff(rows) != 1).any():
            return None
        first = int(index.start[key] + rows[0])
        packets = index.reader.packets(int(index.array[key]), range(first, first + len(rows)))
        is_whole = len(rows) >= index.rows[key] - 1
        return packets if packets and (is_whole or packets.track.codec == JPEG) else None

    def _as_bytes(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        with np.errstate(invalid="ignore"):
            pixels = values.astype(np.uint8, copy=False)
        if pixels is not values and not np.array_equal(pixels, values):
            raise UsageError(
                f"{self.array.name!r} has values other than the whole numbers 0 to 255, which "
                "LeRobot's cameras hold; store it as uint8 with map(), and export that stream"
            )
        return pixels


def choose_features(engine: Engine, items: Items, named: Sequence[str] | None) -> list[Feature]:
    """The streams named or, by default, all that fit LeRobot. `items` has a block for each item."""
    arrays, reasons = {}, []
    for name in named or _candidates(engine, items):
        if named is None and not holds_stream(engine, items, name).all():
            reasons.append(f"{name!r}, which some of the clips lack")
            continue
        array = whole_clips(engine, items, name)
        if not (misfit := _misfit(array)):
            stored = list(stored_records(engine, items, name))
            arrays[stored[0] if len(stored) == 1 else name] = array
        elif named:
            raise ShapeError(f"{name!r} does not fit LeRobot, as it {misfit}; leave it out")
        else:
            reasons.append(f"{name!r}, which {misfit}")
    actions = [name for name, array in arrays.items() if array.record.role == "action"]
    if len(actions) == 1 and "action" not in arrays:
        arrays["action"] = arrays.pop(actions[0])
    for name in [] if named else _partial(arrays, items):
        reasons.append(f"{name!r}, which covers only a part of the frames")
        del arrays[name]
    if reasons:
        log.warning("LeRobot cannot hold these streams: %s", "; ".join(reasons))
    features = [one for name, array in arrays.items() for one in _features(name, array)]
    keys = [*COUNTERS, *(feature.key for feature in features)]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise UsageError(f"two features would be called {twice[0]!r}; name the streams to export")
    if not features:
        raise UsageError("no stream has a row for each frame, so LeRobot can hold none of them")
    return features


def whole_clips(engine: Engine, items: Items, name: str) -> StreamArray:
    """An item for each of `items`, with all of its clip's rows unless it has its own."""
    if name.startswith(FUTURES_PREFIX) or stream_record(engine, items, name).per_item:
        return stream_array(engine, items, name)
    return stream_array(engine, Items.whole_clips(items.key, engine.n_frames[items.key]), name)


def _candidates(engine: Engine, items: Items) -> list[str]:
    snapshot = engine.snapshot
    names = [
        name
        for name in snapshot.streams
        if name not in (*COUNTERS, *snapshot.clocks) and not name.startswith(FUTURES_PREFIX)
        if holds_stream(engine, items, name).any()
    ]
    # Clips may have their video under different names, which `rgb` joins.
    videos = [name for name in snapshot.video if name in names]
    if videos and not any(holds_stream(engine, items, name).all() for name in videos):
        return ["rgb", *(name for name in names if name not in videos)]
    return names


def _misfit(array: StreamArray) -> str | None:
    record, row_shape = array.record, array.shape[2:]
    if record.time_axis != 0 or record.every > 1 or record.timestamps:
        return "does not have one row for each frame"
    if None in row_shape or 0 in row_shape or len(row_shape) > _MOST_TABLE_AXES:
        return f"has rows of the shape {row_shape}"
    if array.dtype.kind not in "biuf" and (array.dtype.kind, row_shape) != ("U", ()):
        return f"holds {array.dtype}"
    return None


def _partial(arrays: dict[str, StreamArray], items: Items) -> list[str]:
    """The streams that would cost an episode more than one frame, among those with an action."""
    features = {name: Feature(name, array, "values") for name, array in arrays.items()}
    partial = set()
    for episode in range(len(items)):
        frames = items.frames_of(episode)
        lacks = {name: one.rows(items, episode) < 0 for name, one in features.items()}
        has_action = ~lacks.get("action", np.zeros(len(frames), bool))
        partial |= {name for name in lacks if len(set(frames[lacks[name] & has_action])) > 1}
    return [name for name in arrays if name in partial]


def _features(name: str, array: StreamArray) -> Iterator[Feature]:
    key = re.sub(r"[^\w.-]+", "_", name.replace("/", "."))
    sizes, role = dict(zip(array.axes[2:], array.shape[2:], strict=True)), array.record.role
    channels, has_views = sizes.get("channel", 1), array.axes[2:3] == ("view",)
    is_picture = set(array.axes[3 if has_views else 2 :]) - {"channel"} == {"y", "x"}
    is_depth = role == "depth" and channels == 1 and array.dtype.str[1:] in ("u2", "f4")
    if not is_picture or not (is_depth or (role == "video" and channels in (1, 3, 4))):
        yield Feature(key, array, "values")
        return
    if channels == 4:
        log.warning("LeRobot's cameras have three channels, so %r loses its fourth", name)
        array = array[tuple(slice(3 if axis == "channel" else None) for axis in array.axes)]
    key = key if key.startswith("observation.") else f"observation.images.{key}"
    views = {f"{key}_{n}": array[:, :, n] for n in range(sizes.get("view") or 0)} or {key: array}
    yield from (Feature(key, one, "depth" if is_depth else "colour") for key, one in views.items())
