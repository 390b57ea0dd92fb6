"""From cohort weights and levels to the exact chance of each item."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.errors import UsageError
from cliplake.query.arguments import as_names, normalised
from cliplake.query.select.groups import nested_groups
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected
from cliplake.query.select.table import block_columns
from cliplake.query.training.identity import fingerprint
from cliplake.query.training.sampler import Sampler

DEFAULT_LEVELS = ("family_id", "cell_id", "trajectory_id")


def build_sampler(
    selection: Selected,
    draws: int,
    seed: int,
    levels: Sequence[str] | None,
    weights: Mapping[str, float] | None,
    rank: int,
    world_size: int,
) -> Sampler:
    engine, items = selection.engine, selection.items
    if not len(items):
        raise UsageError("the selection is empty, so there is nothing to draw; widen its query")
    defaults = engine.snapshot.recipe.sampler
    default_levels = DEFAULT_LEVELS if defaults.levels is None else defaults.levels
    names = as_names(default_levels if levels is None else levels)
    if weights is None:
        weights = defaults.weights if names or levels is None else {}

    columns = block_columns(engine, items, selection.provenance.extras, names)
    tree, sizes = list(nested_groups(columns.get_columns())), items.block_sizes
    chances = np.zeros(len(items.key))
    for weight, blocks in _routes(selection, weights):
        chances[blocks] += weight * _descend(tree, blocks, sizes[blocks])
    return Sampler(
        chances,
        items.offsets,
        fingerprint(engine, items),
        draws=draws,
        seed=seed,
        rank=rank,
        world_size=world_size,
    )


def _routes(selection: Selected, weights: Mapping[str, float]) -> list[tuple[float, Integers]]:
    """Each cohort's weight and blocks. Cohorts overlap, so a block may lie on several routes."""
    keys = selection.items.key
    if weights == {}:
        return [(1.0, np.arange(len(keys)))]
    cohorts = selection.engine.clips(["cohorts"]).to_series().cast(pl.List(pl.String))
    routes: list[tuple[float, Integers]] = []
    for cohort, weight in normalised("weights", weights).items():
        is_member = cohorts.list.contains(str(cohort)).fill_null(False).to_numpy()
        if not len(blocks := np.flatnonzero(is_member[keys])):
            present = sorted(set().union(*cohorts.gather(keys).drop_nulls().unique().to_list()))
            raise UsageError(
                f"cohort {cohort!r} has a weight, but no item of the selection, whose cohorts are "
                f"{present}; pass weights for those only, or weights={{}} to ignore cohorts"
            )
        routes.append((weight, blocks))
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
