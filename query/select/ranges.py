"""Ranges of frames made from other items: windows, runs, and ranges around frames."""

from dataclasses import replace

import numpy as np

from cliplake.errors import UsageError
from cliplake.query.arguments import frame_count
from cliplake.query.select.items import Integers, Items, repeated


def windows(items: Items, length: int, stride: int, step: int, pad: tuple[int, int]) -> Items:
    """`stride`, `step` and `pad` count the item's own frames, which may be several apart."""
    if not isinstance(pad, tuple | list) or len(pad) != 2:
        raise UsageError(f"pad must be (before, after), not {pad!r}")
    length, step = frame_count("length", length, 1), frame_count("step", step, 1)
    stride = frame_count("stride", stride, 1)
    pad = frame_count("pad", pad[0]), frame_count("pad", pad[1])
    if items.kind == "frames":
        raise UsageError("single frames have no windows; make ranges first with runs() or around()")
    items = items.explicit()
    least = (length - 1) * step + 1 - sum(pad)  # the frames that an item needs for one window
    if items.count.min(initial=max(least, 1)) < max(least, 1):
        items = items.take_blocks(items.count >= max(least, 1))
    # In place, since a pass over millions of clips costs what its memory does.
    offsets = np.empty(len(items.key) + 1, np.int64)
    offsets[0], sizes = 0, np.add(items.count, stride - least, out=offsets[1:])
    if stride > 1:
        sizes //= stride
    np.cumsum(sizes, out=sizes)
    if any(pad):
        low, high = items.extent()
        # An item that is all padding moves away from its edge frame, so that new padding, which
        # counts on from the item, never falls on that frame and passes for real.
        last = items.start + (items.count - 1) * items.step
        side = np.select(
            [np.minimum(items.start, last) > high, np.maximum(items.start, last) < low], [1, -1]
        )
        start = items.start + side * max(pad) * np.abs(items.step) - pad[0] * items.step
        items = replace(items, start=start, low=low, high=high)
    return replace(
        items,
        kind="ranges",
        step=items.step if step == 1 else items.step * step,
        count=repeated(length, len(sizes)),
        stride=items.step if stride == 1 else items.step * stride,
        offsets=offsets,
    )


def runs(items: Items, min_length: int) -> Items:
    min_length = frame_count("min_length", min_length, 1)
    _require_frames(items, "runs")
    frames = np.sort(items.key.astype(np.int64) << 32 | items.start)
    frames = frames[np.diff(frames, prepend=-1) > 0]  # np.unique hashes, which is far slower
    firsts = np.flatnonzero(np.diff(frames, prepend=-2) != 1)
    count = np.diff(firsts, append=len(frames))
    first, count = frames[firsts[count >= min_length]], count[count >= min_length]
    key, start, size = first >> 32, first & 0xFFFF_FFFF, len(count)
    return Items("ranges", key, start, repeated(1, size), count, np.arange(size))


def around(items: Items, n_frames: Integers, before: int, after: int, edge: str) -> Items:
    """With `edge="error"`, ranges that overhang are left for the caller to report."""
    before, after = frame_count("before", before), frame_count("after", after)
    _require_frames(items, "around")
    if edge not in ("error", "drop", "pad"):
        raise UsageError(f'edge must be "error", "drop" or "pad", not {edge!r}')
    n_frames = np.maximum(n_frames, items.start + 1)  # a last state may follow the last frame
    count = repeated(before + 1 + after, len(items))
    ranges = replace(items, kind="ranges", start=items.start - before, count=count)
    if edge == "pad":
        return replace(ranges, low=repeated(0, len(items)), high=n_frames - 1)
    if edge == "drop":
        return ranges.take_blocks((ranges.start >= 0) & (items.start + after < n_frames))
    return ranges


def _require_frames(items: Items, call: str) -> None:
    if items.kind != "frames":
        raise UsageError(
            f"{call}() takes single frames, and these items are {items.kind}; "
            "select `sample_id, frame` from frames"
        )
