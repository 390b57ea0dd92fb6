"""Selections as sets of items."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cliplake.catalog.tables.commit import require_same_lake
from cliplake.errors import UsageError
from cliplake.query.select.items import Integers, Items, offsets_of, repeated
from cliplake.query.select.resolve import Provenance, require_inside
from cliplake.query.select.selected import Selected
from cliplake.query.select.thinning import thinned

Operator = Literal["|", "&", "-"]


def combine(first: Selected, second: Selected, operator: Operator) -> Selected:
    """Each item once, in the first's order and then the second's, on the later snapshot."""
    if first.engine.catalog.store.location != second.engine.catalog.store.location:
        raise UsageError("the selections are of different lakes; use cliplake.mix to train on both")
    if first.kind != second.kind:
        raise UsageError(
            f"`{operator}` takes selections of one kind, not {first.kind} and {second.kind}; to "
            "keep the items of certain clips, use where()"
        )
    is_of_one_snapshot = first.engine.snapshot == second.engine.snapshot
    if not is_of_one_snapshot:  # keys hold only within one history
        require_same_lake(first.engine.catalog)
        require_same_lake(second.engine.catalog)
    engine = max(first.engine, second.engine, key=lambda one: one.snapshot.number)
    items = combined_items(first.items, second.items, operator)
    if not is_of_one_snapshot:
        items = items.take_blocks(np.isin(items.key, engine.live_keys))
        if items.kind == "clips":
            items = replace(items, count=engine.n_frames[items.key])
        require_inside(engine, items, "its length has changed since; select again")
    if operator == "|":
        # The two queries' own columns need not be the same, so neither's are kept.
        return Selected(engine, items, Provenance(steps=("a | b",)))
    kept = first if engine is first.engine else first.without_copies()
    return replace(kept.with_items(items, f"a {operator} b"), engine=engine)


def combined_items(ones: Items, others: Items, operator: Operator) -> Items:
    """Blocks are compared whole. Only a clip with unlike blocks of windows has them listed."""
    both = _joined(ones, others)
    is_of_ones = np.arange(len(both.key)) < len(ones.key)
    first_equal = _first_equal(both)
    is_doubtful = np.zeros(len(both.key), bool)
    if both.offsets is not None:
        distinct_blocks = np.bincount(both.key[first_equal == np.arange(len(both.key))])
        has_windows = np.isin(both.key, both.key[both.block_sizes > 1])
        is_doubtful = has_windows & (distinct_blocks[both.key] > 1)

    def test(blocks: Integers) -> NDArray[np.bool_]:
        part = both.take_blocks(blocks)
        is_own = np.repeat(is_of_ones[blocks], part.block_sizes)
        return _is_kept(_first_equal(part.explicit()), is_own, operator)

    items = thinned(both, _is_kept(first_equal, is_of_ones, operator), is_doubtful, test)
    if operator == "|":
        return items
    # What is left is of `ones` alone, so it has no more padding or windows than that has.
    if ones.low is None:
        items = replace(items, low=None, high=None)
    return replace(items, stride=None, offsets=None) if ones.offsets is None else items


def _is_kept(
    first_equal: Integers, is_of_ones: NDArray[np.bool_], operator: Operator
) -> NDArray[np.bool_]:
    is_first: NDArray[np.bool_] = first_equal == np.arange(len(first_equal))
    if operator == "|":
        return is_first
    is_shared = np.zeros(len(first_equal), bool)
    is_shared[first_equal[~is_of_ones]] = True
    return is_first & is_of_ones & (is_shared if operator == "&" else ~is_shared)


def _joined(*sides: Items) -> Items:
    names = ("key", "start", "step", "count", "row")
    items = Items(sides[0].kind, *(_chained(*(getattr(s, name) for s in sides)) for name in names))
    if any(side.low is not None for side in sides):
        bounds = (side.extent() if side.low is None else (side.low, side.high) for side in sides)
        low, high = map(np.concatenate, zip(*bounds, strict=True))
        items = replace(items, low=low, high=high)
    if any(side.offsets is not None for side in sides):
        stride = _chained(*(side.step if side.stride is None else side.stride for side in sides))
        offsets = offsets_of(np.concatenate([side.block_sizes for side in sides]))
        items = replace(items, stride=stride, offsets=offsets)
    return items


def _chained(*columns: Integers) -> Integers:
    """A column of one value stays without memory, also when its windows are listed."""
    whole = np.concatenate(columns)
    return repeated(whole[0], len(whole)) if len(whole) and not np.ptp(whole) else whole


def _first_equal(items: Items) -> Integers:
    """For each block, the first that has the same items, with the same padding."""
    traits = [items.key]
    if items.kind != "clips":
        traits += [items.start, np.where(items.count == 1, 1, items.step), items.count]
    if items.low is not None:
        low, high = items.extent()
        traits += [low - items.start, high - low]
    if items.stride is not None:
        traits += [items.block_sizes, np.where(items.block_sizes == 1, 0, items.stride)]
    # The traits are the digits of one number, as hashing whole rows takes many times as long.
    identity = np.zeros(len(items.key), np.int64)
    for trait in traits:
        least = int(trait.min(initial=0))
        base = int(trait.max(initial=0)) - least + 1
        if (int(identity.max(initial=0)) + 1) * base >= 2**63:
            identity = np.unique(identity, return_inverse=True)[1]
        identity *= base
        identity += trait - least
    # Items mostly come in order, so sorting beats hashing.
    _, firsts, which = np.unique(identity, return_index=True, return_inverse=True)
    return firsts[which]
