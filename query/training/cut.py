"""Cutting items into input and target. It is arithmetic on blocks, so windows stay implicit."""

from dataclasses import dataclass, replace

import numpy as np

from cliplake.errors import UsageError
from cliplake.query.arguments import frame_count
from cliplake.query.select.engine import Engine
from cliplake.query.select.items import Integers, Items, repeated
from cliplake.query.select.resolve import describe_item

_NO_BOUNDARY = 1 << 62


@dataclass(frozen=True)
class Span:
    """`count` frames of each block's items, after their first `skip`."""

    whole: Items
    skip: Integers
    count: Integers

    @property
    def items(self) -> Items:
        whole = self.whole
        kind = "frames" if whole.kind == "frames" else "ranges"
        start = whole.start + self.skip * whole.step
        return replace(whole, kind=kind, start=start, count=self.count)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Cut:
    inputs: Span
    targets: Span
    both: Span
    boundary: Integers  # by block: the frame at which the future starts
    may_see_future: bool


def cut_items(
    engine: Engine,
    items: Items,
    context: int | None,
    horizon: int | None,
    *,
    needs_targets: bool,
    may_see_future: bool,
) -> Cut:
    observed, blocks = engine.observed_frames[items.key], len(items.key)
    boundary = np.where(observed < 0, _NO_BOUNDARY, observed)
    context = None if context is None else frame_count("context", context, 1)
    horizon = None if horizon is None else frame_count("horizon", horizon)
    least_targets = max(horizon or 0, int(needs_targets))
    if items.kind == "frames" and (least_targets or context not in (None, 1)):
        raise UsageError("single frames cannot be cut; make ranges with around() or windows()")

    inputs = repeated(context, blocks) if context else items.count - (horizon or 0)
    if context is None and (observed >= 0).any():
        inputs = _at_boundary(engine, items, boundary, inputs, may_see_future=may_see_future)
    if (is_short := (inputs < 1) | (inputs + least_targets > items.count)).any():
        block = int(is_short.argmax())
        remedy = (
            "pass context= or horizon= to say where the targets start"
            if context is None and horizon is None and needs_targets
            else "shorten context or horizon, or select longer items"
        )
        raise UsageError(
            f"{describe_item(engine, items, block)} has {items.count[block]} frames, too few for "
            f"an input of {max(inputs[block], 1)} and a target of {least_targets}; {remedy}"
        )
    if needs_targets and horizon == 0:
        raise UsageError("horizon=0 leaves no targets; leave out horizon or include_targets")

    zeros = repeated(0, blocks)
    targets = items.count - inputs if horizon is None else repeated(horizon, blocks)
    shown = Span(items, zeros, inputs)
    both = Span(items, zeros, inputs + targets)
    if not may_see_future:
        _require_observed(engine, shown.items, boundary)
    return Cut(shown, Span(items, inputs, targets), both, boundary, may_see_future)


def _at_boundary(
    engine: Engine, items: Items, boundary: Integers, uncut: Integers, *, may_see_future: bool
) -> Integers:
    """The default input: each item's frames before the boundary."""
    first = _observed_frames(items, items.start, boundary)
    last = first
    if items.stride is not None:
        last_start = items.start + (items.block_sizes - 1) * items.stride
        last = _observed_frames(items, last_start, boundary)
    is_even = bool((first == last).all())
    if may_see_future and items.kind != "clips":
        if not (is_even and 0 < first.min() == first.max()):
            return uncut
    elif not (first.all() and last.all()):
        return uncut  # some item starts in the future, which the caller reports
    elif not is_even:
        block = np.argmax(first != last)
        raise UsageError(
            f"frame {boundary[block]}, where the future starts, falls at different places in the "
            f"windows of clip {str(engine.sample_ids[items.key[block]])!r}; "
            "pass context=, or take windows of a range that stops there"
        )
    return np.where(first == items.count, uncut, first)


def _observed_frames(items: Items, start: Integers, boundary: Integers) -> Integers:
    """How many frames come before the first that shows the future, in items that start here."""
    rising = (-((start - boundary) // items.step)).clip(0, items.count)
    count = np.where(items.step > 0, rising, np.where(start < boundary, items.count, 0))
    if items.low is None or items.high is None:
        return count
    return np.where(items.high < boundary, items.count, np.where(items.low < boundary, count, 0))


def _require_observed(engine: Engine, inputs: Items, boundary: Integers) -> None:
    highest = inputs.extent()[1]
    if (is_late := highest >= boundary).any():
        block = is_late.argmax()
        raise UsageError(
            f"an input from clip {str(engine.sample_ids[inputs.key[block]])!r} reaches frame "
            f"{highest[block]}, but frames from {boundary[block]} on are the future "
            "(observed_frames); select earlier frames, shorten context, or pass "
            "allow_future_inputs=True"
        )
