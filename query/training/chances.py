"""From weights and levels to the exact chance that a draw is each item."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from cliplake.errors import UsageError
from cliplake.messages import first_few
from cliplake.query.arguments import as_names, normalised
from cliplake.query.select.groups import nested_groups
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected
from cliplake.query.training.identity import fingerprint
from cliplake.query.training.orders import Chances, EachOnce
from cliplake.query.training.sampler import Sampler

DEFAULT_LEVELS = ("family_id", "cell_id", "trajectory_id")
Weights = Mapping[Any, float] | ArrayLike | None


def build_sampler(
    selection: Selected,
    draws: int,
    seed: int,
    levels: Sequence[str] | None,
    weights: Weights,
    rank: int | None,
    world_size: int | None,
    by: str | None = None,
) -> Sampler:
    chances = chances_of(selection, levels, weights, by)
    identity = fingerprint(selection.engine, selection.items)
    return Sampler(chances, identity, draws=draws, seed=seed, rank=rank, world_size=world_size)


def build_epoch(
    selection: Selected, seed: int, shuffle: bool, rank: int | None, world_size: int | None
) -> Sampler:
    _require_items(selection)
    order = EachOnce(len(selection), bool(shuffle))
    identity = fingerprint(selection.engine, selection.items)
    return Sampler(order, identity, draws=len(order), seed=seed, rank=rank, world_size=world_size)


def chances_of(
    selection: Selected,
    levels: Sequence[str] | None,
    weights: Weights = None,
    by: str | None = None,
) -> Chances:
    _require_items(selection)
    if not (weights is None or isinstance(weights, Mapping)):
        if levels or by is not None:
            raise UsageError("a weight for each item is its whole chance; leave out levels and by")
        return _in_proportion(weights, len(selection))
    if not isinstance(by, str | None):
        raise UsageError(f"`by` must be one column or SQL expression, not {by!r}")

    defaults = selection.engine.snapshot.recipe.sampler
    default_levels = DEFAULT_LEVELS if defaults.levels is None else defaults.levels
    names = as_names(default_levels if levels is None else levels)
    uses_recipe = weights is None and by is None and (levels is None or bool(names))
    if uses_recipe:
        weights = defaults.weights
    is_weighted = bool(weights) or (weights is None and by is not None)
    by = by or "cohorts"

    items, columns = selection.by_block(as_names([*names, by]) if is_weighted else names)
    tree, sizes = list(nested_groups([columns[name] for name in names])), items.block_sizes
    routes = _routes(columns[by], weights) if is_weighted else [(1.0, np.arange(len(sizes)))]
    chances = np.zeros(len(sizes))
    for weight, blocks in routes:
        chances[blocks] += weight * _descend(tree, blocks, sizes[blocks])
    if uses_recipe and (never := int(sizes[chances == 0].sum())):
        warnings.warn(
            f"{never:,} of the {len(selection):,} items are never drawn, as the dataset's weights "
            f"{weights} omit their cohorts; pass weights= to choose your own, or {{}} for none",
            stacklevel=4,
        )
    return Chances(chances, items.offsets)


def _require_items(selection: Selected) -> None:
    if not len(selection):
        raise UsageError("the selection is empty, so there is nothing to draw; widen its query")


def _in_proportion(weights: ArrayLike, length: int) -> Chances:
    numbers = np.asarray(weights)
    if numbers.shape != (length,) or numbers.dtype.kind not in "biuf":
        raise UsageError(
            f"weights must be a dict, or one number for each of the {length:,} items; got "
            f"{weights!r:.60}"
        )
    numbers = numbers.astype(np.float64)
    if not (np.isfinite(numbers).all() and numbers.min() >= 0 and numbers.any()):
        raise UsageError("weights must be finite numbers, none negative and not all zero")
    numbers /= numbers.max()  # so that the sum cannot overflow
    return Chances(numbers / numbers.sum(), None)


def _routes(column: pl.Series, weights: Mapping[Any, float] | None) -> list[tuple[float, Integers]]:
    """Each value's weight and blocks. A block that has a list of values lies on several routes."""
    rows = pl.DataFrame({"value": column}).with_row_index("block")
    if isinstance(column.dtype, pl.List | pl.Array):
        rows = rows.explode("value").drop_nulls()
    if rows["value"].dtype.is_nested():
        raise UsageError(f"{column.name!r} holds {column.dtype}; weigh by one field of it")
    groups = rows.group_by("value", maintain_order=True).agg("block")
    blocks_of = dict(zip(groups["value"], groups["block"], strict=True))
    routes: list[tuple[float, Integers]] = []
    weights = dict.fromkeys(blocks_of, 1) if weights is None else weights
    for value, weight in normalised("weights", weights).items():
        blocks = blocks_of.get(value, blocks_of.get(str(value)))
        if blocks is None:
            raise UsageError(
                f"{value!r} has a weight, but no item has it in {column.name!r}, whose values are "
                f"{first_few(sorted(map(str, blocks_of)), 20) or 'all empty'}; pass weights for "
                "those only, or weights={} for none"
            )
        numbers = blocks.to_numpy().astype(np.int64)
        is_new = np.diff(numbers, prepend=-1) > 0  # a list may hold a value twice
        routes.append((weight, numbers[is_new]))
    return routes


def _descend(tree: list[Integers], blocks: Integers, sizes: Integers) -> NDArray[np.float64]:
    """The chance of each of these blocks, choosing evenly at each level and then among items."""
    routes = np.ones(len(blocks))
    parent: Integers = np.zeros(len(blocks), np.int64)
    for level in tree:
        child = level[blocks]
        parent_of = np.full(len(level), -1)
        parent_of[child] = parent
        routes *= np.bincount(parent_of[parent_of >= 0])[parent]
        parent = child
    return np.asarray(sizes / (routes * np.bincount(parent, sizes)[parent]))
