"""The things to score: stored forecasts and the baselines, each lined up with the truth."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import ShapeError
from cliplake.query.analysis.columns import groups_of
from cliplake.query.analysis.evaluation.batch import Draws
from cliplake.query.analysis.evaluation.tracks import Track, track_of
from cliplake.query.analysis.evaluation.truth import Truth
from cliplake.query.analysis.kernels import Values
from cliplake.query.arrays.lookup import stream_names
from cliplake.query.select.items import Integers, Items, offsets_of
from cliplake.query.select.selected import Selected

Read = Callable[[Integers, Integers], Draws]  # of some items, at (items, frames) frame numbers


class Targets(NamedTuple):
    """The frames to score, item after item. Each item's are evenly spaced."""

    item: Integers
    frame: Integers
    horizon: Integers

    def take(self, rows: NDArray[np.bool_]) -> "Targets":
        return Targets(self.item[rows], self.frame[rows], self.horizon[rows])


@dataclass(frozen=True)
class Model:
    name: str
    forecast: Track  # says when it starts. For a baseline, it is the forecast to stand beside
    targets: Targets
    form: Integers  # by item: equal where the arrays that `read` needs are alike
    read: Read
    read_truth: Read


def stored_model(selected: Selected, name: str, truth: Truth) -> Model:
    forecast = track_of(selected, name, may_lack=True)
    forecast.require_frames()
    targets = _targets(selected.items, forecast)
    if len(selected) and not len(targets.item):
        item = int(np.argmax(forecast.form >= 0))
        low, high = (frames[item] for frames in selected.items.extent())
        raise ShapeError(
            f"{forecast.name_clip(item)}: {forecast.describe(item)}, but the selection has its "
            f"frames {low} to {high}; select frames that were predicted"
        )
    if not (is_covered := truth.track.covers(targets.item, targets.frame)).all():
        remedy = (
            "store it with the right first_frame and every, or select the frames that both have"
        )
        raise _misfit(forecast, truth.track, targets.item[np.argmin(is_covered)], remedy)
    read = _fitted(selected, forecast, truth.track)

    def read_draws(items: Integers, frames: Integers) -> Draws:
        return _one_sample(read(items, frames))

    return Model(name, forecast, targets, forecast.form, read_draws, truth.read)


def baseline_models(selected: Selected, model: Model, truth: Truth) -> Iterator[Model]:
    """Each predicts the frames that `model` does, from those before them."""
    past_name = truth.track.record.continues if truth.is_bank else truth.track.name
    if past_name == truth.track.name or past_name in stream_names(selected.engine):
        past = track_of(selected, str(past_name), may_lack=True)
        past.require_frames()
        yield _extrapolation("copy_last", selected, model, past, truth, frame_count=1)
        if not past.record.is_picture:  # a pixel's brightness has no velocity
            yield _extrapolation("constant_velocity", selected, model, past, truth, frame_count=2)
    if truth.is_bank:
        least = [
            truth.track.draw_count[truth.banks_of(item)].min() for item in range(len(selected))
        ]
        # With one draw in a half, its own spread is unknown, and the floor would be too high.
        targets = model.targets.take(np.array(least, int)[model.targets.item] >= 4)
        first, second = (partial(truth.read, half=half) for half in ("first", "second"))
        yield Model("bank_floor", model.forecast, targets, truth.track.form, first, second)


def _extrapolation(
    name: str, selected: Selected, model: Model, past: Track, truth: Truth, *, frame_count: int
) -> Model:
    # The frames that a model was given are as far apart as the item's, or as the stream's rows.
    step = model.forecast.stride // model.forecast.record.every
    gap = np.sign(step) * np.maximum(np.abs(step), np.abs(past.stride))
    seen = model.forecast.first[:, None] - gap[:, None] * np.arange(frame_count, 0, -1)
    is_possible = np.logical_and.reduce(past.covers(np.arange(len(seen)), seen.T))
    read = _fitted(selected, past, truth.track)

    def predict(items: Integers, frames: Integers) -> Draws:
        given = read(items, seen[items])
        if frame_count == 1:
            return _one_sample(given.repeat(frames.shape[1], axis=2))
        before, last = np.split(given.astype(np.float64), 2, axis=2)
        steps = (frames - seen[items, -1:]) / gap[items, None]
        steps = np.expand_dims(steps, (1, *range(3, given.ndim)))
        return _one_sample(last + steps * (last - before))

    targets = model.targets.take(is_possible[model.targets.item])
    return replace(model, name=name, targets=targets, form=past.form, read=predict)


def _one_sample(values: Values) -> Draws:
    return Draws(values, (values.shape[1],))


def _targets(items: Items, forecast: Track) -> Targets:
    """All of a forecast that was stored for the item, or the part of its clip's that it covers."""
    is_whole = forecast.is_by_item or items.kind == "clips"
    first, stride, count = forecast.first, forecast.stride, forecast.length
    if not is_whole:
        first, stride, count = items.start, items.step, items.count
    item = np.repeat(np.arange(len(count)), count)
    frame = first[item] + stride[item] * (np.arange(len(item)) - offsets_of(count)[item])
    is_kept = forecast.covers(item, frame)
    if items.low is not None and items.high is not None:  # padding has no truth
        is_kept &= (frame >= items.low[item]) & (frame <= items.high[item])
    horizon = forecast.rows_at(item, frame) * forecast.record.every + 1
    return Targets(item, frame, horizon).take(is_kept)


def _fitted(
    selected: Selected, track: Track, truth: Track
) -> Callable[[Integers, Integers], Values]:
    """Reads a track with its axes in the truth's order, and without its padding."""
    own_axes, axes = track.frame_axes, truth.frame_axes
    order = list(range(len(own_axes)))
    if sorted(own_axes) == sorted(axes):
        order = [own_axes.index(axis) for axis in axes]
    may_be_padded = _ragged_axes(selected, truth)
    for alike in groups_of(track.form, truth.form):
        if track.form[item := alike[0]] >= 0:
            given, wanted = [track.frame_shape(item)[at] for at in order], truth.frame_shape(item)
            fits = len(given) == len(wanted) and all(
                size == true or (size > true and axis in may_be_padded)
                for size, true, axis in zip(given, wanted, axes, strict=True)
            )
            if not fits:
                remedy = 'store frames of that shape, and samples with axes=("draw", "time", ...)'
                raise _misfit(track, truth, item, remedy)

    def read(items: Integers, frames: Integers) -> Values:
        values = track.read(items, frames).transpose(0, 1, 2, *(3 + at for at in order))
        return values[tuple(map(slice, (*values.shape[:3], *truth.frame_shape(items[0]))))]

    return read


def _ragged_axes(selected: Selected, truth: Track) -> set[str]:
    """Where the lake's clips differ in their number of objects, a batch pads them."""
    streams, ragged = selected.engine.snapshot.streams, set()
    for record in (truth.record, streams.get(truth.record.continues or "", truth.record)):
        sizes = zip(record.axes, record.shape or (), strict=False)
        ragged |= {axis for axis, size in sizes if size is None}
    return ragged - {"y", "x", "channel"}


def _misfit(track: Track, truth: Track, item: int, remedy: str) -> ShapeError:
    return ShapeError(
        f"{track.name_clip(item)}: {track.describe(item)}, but {truth.describe(item)}; {remedy}"
    )
