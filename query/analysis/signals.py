"""`add_signals`: the brightness, sharpness and motion of each frame, as columns of `frames`."""

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.recipe import Words
from cliplake.catalog.tables.catalog import Catalog
from cliplake.errors import UsageError
from cliplake.messages import progress_bar
from cliplake.query.analysis.columns import groups_of
from cliplake.query.analysis.kernels import Values, picture_signals, pictures_last, working_dtype
from cliplake.query.arrays.batches import default_batch_size
from cliplake.query.arrays.lookup import stream_array
from cliplake.query.arrays.stream_array import StreamArray
from cliplake.query.derived.add_stream import add_streams
from cliplake.query.derived.new_stream import NewStream
from cliplake.query.select.items import Items
from cliplake.query.select.selected import Selected

SIGNALS = ("brightness", "sharpness", "motion")
_Signals = NDArray[np.float32]  # (..., frames, signals)


def add_signals(selected: Selected, stream: str, prefix: str, *, overwrite: bool) -> Catalog:
    engine, names = selected.engine, [f"{prefix}{signal}" for signal in SIGNALS]
    keys = np.unique(selected.items.key)
    clips = Items.whole_clips(keys, engine.n_frames[keys])
    if not len(keys):
        raise UsageError("the selection is empty, so there is nothing to measure; widen it")
    videos = stream_array(engine, clips, stream)
    record = videos.record
    if not record.is_picture or record.time_axis != 0 or record.timestamps:
        raise UsageError(
            f"signals need a picture for each frame, but {stream!r} has the axes {record.axes}; "
            "name a video stream"
        )
    words = Words(role="data", axes=("time",), first_frame=record.first_frame, every=record.every)
    of_clips = selected.with_items(clips, "clips")
    for name in names:  # so that a name which is taken shows before the reading
        NewStream.plan(of_clips, engine.catalog, name, words).require_room(
            engine.catalog, overwrite=overwrite
        )
    signals: dict[int, _Signals] = {}
    forms = videos.parts[0].view_numbers
    with progress_bar(len(keys), "signals", "clip") as bar:
        for alike in groups_of(np.zeros_like(keys) if forms is None else forms):
            step = default_batch_size([videos[alike]])
            for batch in np.split(alike, range(step, len(alike), step)):
                signals |= zip(batch.tolist(), _of_clips(videos[batch]), strict=True)
                bar.update(len(batch))
    arrays = {
        name: [signals[clip][:, column] for clip in range(len(keys))]
        for column, name in enumerate(names)
    }
    return add_streams(of_clips, arrays, words, overwrite=overwrite)


def _of_clips(videos: StreamArray) -> _Signals:
    """A long clip is read in parts, each with the frame before it."""
    length = videos.shape[1] or 0
    step = length if len(videos) > 1 else max(8, default_batch_size([videos[0]]))
    signals = np.zeros((len(videos), length, len(SIGNALS)), np.float32)
    for first in range(0, length, max(step, 1)):
        before = max(first - 1, 0)
        frames = videos[:, before : first + step].read()
        measured = _measured(frames, videos.record.axes)
        signals[:, first : first + step] = measured[:, first - before :]
    # The first frame has none before it. With the second's motion, it stays in a run of either.
    signals[:, :1, -1] = signals[:, 1:2, -1] if length > 1 else 0
    return signals


def _measured(frames: Values, axes: tuple[str, ...]) -> _Signals:
    """The mean over the views, for a luma from 0 to 1."""
    by_view = pictures_last(frames, axes[1:]).swapaxes(1, 2)
    colours = by_view[..., : 3 if by_view.shape[-1] >= 3 else 1]
    images = np.ascontiguousarray(colours, working_dtype(frames.dtype))
    signals = picture_signals(images.reshape(-1, *images.shape[3:]))
    white = float(np.iinfo(frames.dtype).max) if frames.dtype.kind == "u" else 1
    means = signals.reshape(*images.shape[:3], -1).mean(axis=1)
    return np.asarray(means / (white, white**2, white), np.float32)
