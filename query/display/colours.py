"""From a stream's values to RGB. All the clips of a stream share one scale."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Style = Literal["image", "depth", "labels", "flow"]
Values = NDArray[Any]  # (time, y, x, channel)
Pixels = NDArray[np.uint8]  # (time, y, x, 3)
Painter = Callable[[Values], Pixels]

_STYLES: dict[str, Style] = {"depth": "depth", "labels": "labels", "flow": "flow"}
_NEAR_TO_FAR = np.array(
    [(252, 236, 150), (240, 140, 60), (186, 56, 100), (84, 36, 130), (24, 24, 70)]
)
_RAMP = np.column_stack(
    [np.interp(np.linspace(0, 4, 256), range(5), channel) for channel in _NEAR_TO_FAR.T]
).astype(np.uint8)
# Renderers write a huge distance where a ray meets nothing.
_NO_HIT_DEPTH = 1e6
_MOST_SAMPLE_VALUES = 50_000


def style_of(role: str, channels: int) -> Style:
    """One component of flow, picked by an index, has no direction."""
    return "image" if role == "flow" and channels == 1 else _STYLES.get(role, "image")


def channel_groups(style: Style, channels: int, *, is_channel_last: bool) -> list[range]:
    """The channels of each picture in a frame. A fourth, last channel is alpha, and is left out."""
    if style == "flow":
        width = 2
    elif style == "image" and (channels % 3 == 0 or (channels == 4 and is_channel_last)):
        width = 3
    else:
        width = 1
    return [range(first, first + width) for first in range(0, channels - width + 1, width)]


def painter(style: Style, clips: Sequence[Values]) -> tuple[Painter, str]:
    """A function that colours each of these clips, and what its colours mean."""
    if style == "labels":
        return _paint_labels, "a colour for each id, black for 0"
    return {"image": _image, "depth": _depth, "flow": _flow}[style](clips)


def distinct_colours(numbers: NDArray[Any]) -> Pixels:
    """Hues a golden angle apart, so that neighbouring numbers differ most."""
    hue = (0.58 - numbers * 0.618034) % 1
    brightness = 0.9 - 0.15 * (numbers // 5 % 2)
    return _bytes((1 - 0.75 * (1 - _pure(hue))) * brightness[..., None], 0, 1)


def colour_of(number: int) -> str:
    return f"#{distinct_colours(np.array([number])).tobytes().hex()}"


def _image(clips: Sequence[Values]) -> tuple[Painter, str]:
    low, high = 0.0, 255.0
    if any(clip.dtype != np.uint8 for clip in clips):
        finite = [clip[np.isfinite(clip)] for clip in clips]
        low = min((float(values.min()) for values in finite if values.size), default=0)
        high = max((float(values.max()) for values in finite if values.size), default=0)
        # A model's output overshoots its range a little.
        usual = [(0, 1, 0.25), (-1, 1, 0.25)] if clips[0].dtype.kind == "f" else []
        if low > -0.25 or high > 32:
            usual.append((0, 255, 32))
        fitting = ((a, b) for a, b, slack in usual if a - slack <= low and high <= b + slack)
        low, high = next(fitting, (low, high))

    def paint(values: Values) -> Pixels:
        pixels = values if values.dtype == np.uint8 else _bytes(values, low, high)
        return np.broadcast_to(pixels, (*pixels.shape[:3], 3))

    return paint, "" if (low, high) == (0, 255) else f"black {low:.3g} to white {high:.3g}"


def _depth(clips: Sequence[Values]) -> tuple[Painter, str]:
    def is_hit(values: Values) -> NDArray[np.bool_]:
        is_near = np.abs(_floats(values)) < _NO_HIT_DEPTH
        return np.asarray(is_near & (values != 0))

    hits = np.concatenate([sample[is_hit(sample)] for sample in map(_sample, clips)])
    low, high = np.percentile(hits.astype(float), (1, 99)) if hits.size else (0, 1)

    def paint(values: Values) -> Pixels:
        pixels = _RAMP.take(_bytes(values[..., 0], low, high), 0)
        pixels[~is_hit(values[..., 0])] = 0
        return pixels

    return paint, f"light {low:.3g} to dark {high:.3g}, black for no value"


def _paint_labels(values: Values) -> Pixels:
    ids = np.nan_to_num(values[..., 0], posinf=0, neginf=0).astype(np.int64)
    table = distinct_colours(np.arange(4093))
    pixels = table.take((ids - 1) % len(table), 0)
    pixels[ids == 0] = 0
    return pixels


def _flow(clips: Sequence[Values]) -> tuple[Painter, str]:
    # Unsigned flow is stored with an offset, which only the still background gives away.
    has_offset = clips[0].dtype.kind == "u"

    def motion(values: Values) -> NDArray[np.float32]:
        vectors = np.nan_to_num(_floats(values), posinf=0, neginf=0)
        return vectors - np.median(_sample(vectors), 0) if has_offset else vectors

    speeds = np.concatenate([np.hypot(*_sample(motion(clip)).T) for clip in clips])
    top = float(np.percentile(speeds[speeds > 0], 95)) if speeds.any() else 1

    def paint(values: Values) -> Pixels:
        first, second = np.moveaxis(motion(values), -1, 0)
        strength = np.minimum(np.hypot(first, second) / top, 1)[..., None]
        return _bytes(1 - strength * (1 - _pure(np.arctan2(second, first) / (2 * np.pi))), 0, 1)

    white = "each clip's median" if has_offset else "no motion"
    return paint, f"hue for direction, white for {white}, full colour at {top:.3g}"


def _pure(hue: NDArray[Any]) -> NDArray[Any]:
    """The saturated colour of a hue, in 0..1."""
    sectors = (hue[..., None] * 6 + np.array([0, 4, 2], np.float32)) % 6
    return np.asarray(np.abs(sectors - 3) - 1).clip(0, 1)


def _bytes(values: Values, low: float, high: float) -> Pixels:
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (_floats(values) - float(low)) * float(255 / ((high - low) or 1))
    return np.fmin(np.fmax(scaled + 0.5, 0), 255).astype(np.uint8)


def _floats(values: Values) -> NDArray[np.float32]:
    """The largest double, which some renderers write for no value, becomes infinite."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _sample(values: Values) -> Values:
    rows = values.reshape(-1, values.shape[-1])
    return rows[:: len(rows) // _MOST_SAMPLE_VALUES | 1]
