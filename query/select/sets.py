"""Selections as sets of items."""

from dataclasses import replace
from typing import Literal

import numpy as np

from cliplake.catalog.tables.commit import require_same_lake
from cliplake.errors import UsageError
from cliplake.query.select.items import Integers, Items
from cliplake.query.select.resolve import Provenance
from cliplake.query.select.selected import Selected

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
    if first.engine.snapshot != second.engine.snapshot:  # keys hold only within one history
        require_same_lake(first.engine.catalog)
        require_same_lake(second.engine.catalog)
    engine = max(first.engine, second.engine, key=lambda one: one.snapshot.number)
    ones, others = first.items.explicit(), second.items.explicit()
    both = _joined(ones, others)
    if both.kind == "clips":
        both = replace(both, count=engine.n_frames[both.key])
    first_equal = _first_equal(_identities(both))
    is_kept = (first_equal == np.arange(len(both))) & np.isin(both.key, engine.live_keys)
    if operator == "|":
        items = both.take_blocks(is_kept)
        # The two queries' own columns need not be the same, so neither's are kept.
        return Selected(engine, items, Provenance(steps=("a | b",)))
    is_shared = np.zeros(len(both), bool)
    is_shared[first_equal[len(ones) :]] = True
    is_wanted = is_shared if operator == "&" else ~is_shared
    items = replace(ones, count=both.count[: len(ones)]).take_blocks(
        (is_kept & is_wanted)[: len(ones)]
    )
    kept = first if engine is first.engine else first.without_copies()
    return replace(kept.with_items(items, f"a {operator} b"), engine=engine)


def _joined(ones: Items, others: Items) -> Items:
    def column(name: str) -> Integers:
        return np.concatenate([getattr(ones, name), getattr(others, name)])

    items = Items(ones.kind, *map(column, ("key", "start", "step", "count", "row")))
    if ones.low is None and others.low is None:
        return items
    low, high = map(np.concatenate, zip(ones.extent(), others.extent(), strict=True))
    return replace(items, low=low, high=high)


def _first_equal(values: Integers) -> Integers:
    """Where each value first occurs. Items mostly come in order, so sorting beats hashing."""
    _, firsts, which = np.unique(values, return_index=True, return_inverse=True)
    return firsts[which]


def _identities(items: Items) -> Integers:
    """Equal for items that read the same frames, with the same padding."""
    if items.kind == "clips":
        return items.key
    low, high = items.extent()
    step = np.where(items.count == 1, 1, items.step)
    # The traits are the digits of one number, as hashing whole rows takes many times as long.
    identity = np.zeros(len(items), np.int64)
    for trait in (items.key, items.start, step, items.count, low - items.start, high - low):
        least = int(trait.min(initial=0))
        base = int(trait.max(initial=0)) - least + 1
        if (int(identity.max(initial=0)) + 1) * base >= 2**63:
            identity = np.unique(identity, return_inverse=True)[1]
        identity *= base
        identity += trait - least
    return identity
