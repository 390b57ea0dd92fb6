"""Ranges of frames made from other items: windows, runs, and ranges around frames."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from cliplake.errors import UsageError
from cliplake.query.items import Integers, Items, offsets_of, repeated


def require_whole(least: int, **numbers: object) -> None:
    for name, number in numbers.items():
        if not isinstance(number, Integral) or not least <= int(number) < 2**31:
            raise UsageError(f"{name} must be a whole number from {least} up, not {number!r}")


def windows(items: Items, length: int, stride: int, step: int, pad: tuple[int, int]) -> Items:
    """`stride`, `step` and `pad` count the item's own frames, which may be several apart."""
    if not isinstance(pad, tuple | list) or len(pad) != 2:
        raise UsageError(f"pad must be (before, after), not {pad!r}")
    require_whole(1, length=length, stride=stride, step=step)
    require_whole(0, pad_before=pad[0], pad_after=pad[1])
    if items.kind == "frames":
        raise UsageError("single frames have no windows; make ranges first with runs() or around()")
    items = items.explicit()
    sizes = items.count + (sum(pad) - (length - 1) * step - 1 + stride)
    if stride > 1:
        sizes //= stride
    if min(sizes.min(initial=1), items.count.min(initial=1)) <= 0:
        has_windows = (sizes > 0) & (items.count > 0)
        items, sizes = items.take_blocks(has_windows), sizes[has_windows]
    if any(pad):
        low, high = items.extent()
        items = replace(items, start=items.start - pad[0] * items.step, low=low, high=high)
    return replace(
        items,
        kind="ranges",
        step=items.step if step == 1 else items.step * step,
        count=repeated(length, len(sizes)),
        stride=items.step if stride == 1 else items.step * stride,
        offsets=offsets_of(sizes),
    )


def runs(items: Items, min_length: int) -> Items:
    require_whole(1, min_length=min_length)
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
    require_whole(0, before=before, after=after)
    _require_frames(items, "around")
    if edge not in ("error", "drop", "pad"):
        raise UsageError(f'edge must be "error", "drop" or "pad", not {edge!r}')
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
