"""How a selection's items spread over its factors, and what one factor gives away of another."""

import math
from itertools import permutations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.errors import TooLargeError, UsageError
from cliplake.query.analysis.columns import beside, by_cohort, count_distinct, number_rows
from cliplake.query.arguments import Names, as_names
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected
from cliplake.query.training.identity import fingerprint
from cliplake.query.training.sampler import Sampler

MOST_CELLS = 1_000_000
Shares = NDArray[Any]
_MEASURES = ("mutual_information", "target_entropy", "lookup_accuracy", "majority_accuracy")


def coverage(selected: Selected, factors: Names | None, sampler: Sampler | None) -> pl.DataFrame:
    names = _factors(selected, factors, least=1)
    table, clip, weights = _weighted(selected, as_names([*names, "family_id"]), sampler)
    family = number_rows(table.select("family_id"))[0]
    row, table = by_cohort(table[:, : len(names)])
    numbers, levels = zip(*(number_rows(column.to_frame()) for column in table), strict=True)
    shape = [len(level) for level in levels]
    if (size := math.prod(shape)) > MOST_CELLS:
        raise TooLargeError(
            f"factors with {dict(zip(names, shape, strict=True))} values make over {MOST_CELLS:,} "
            'cells; name fewer, or bin a continuous one, as in "round(mass, 1)"'
        )
    cell = np.ravel_multi_index(numbers, shape) if size else row
    counts = (count_distinct(cell, ids[row], size) for ids in (clip, family))
    results = pl.DataFrame(dict(zip(("n_clips", "n_families"), counts, strict=True)))
    for name, weight in zip(("share", "sampler_share"), weights.values(), strict=False):
        results = results.with_columns(pl.Series(name, np.bincount(cell, weight[row], size)))
    grid = np.indices(shape).reshape(len(shape), size)
    labels = [level.to_series().gather(at) for level, at in zip(levels, grid, strict=True)]
    return beside(pl.DataFrame(labels), results)


def shortcuts(selected: Selected, factors: Names | None, sampler: Sampler | None) -> pl.DataFrame:
    names = _factors(selected, factors, least=2)
    table, _, weights = _weighted(selected, names, sampler)
    rows = []
    if len(table):
        cell, cells = number_rows(table)
        numbers = {column.name: number_rows(column.to_frame())[0] for column in cells}
        shares = {weighting: np.bincount(cell, weight) for weighting, weight in weights.items()}
        rows = [
            (factor, target, weighting, *_dependence(numbers[factor], numbers[target], share))
            for factor, target in permutations(names, 2)
            for weighting, share in shares.items()
        ]
    schema = dict.fromkeys(("factor", "target", "weighting"), pl.String)
    return pl.DataFrame(rows, {**schema, **dict.fromkeys(_MEASURES, pl.Float64)}, orient="row")


def _factors(selected: Selected, factors: Names | None, least: int) -> tuple[str, ...]:
    names = selected.engine.snapshot.recipe.factors if factors is None else as_names(factors)
    if len(names) < least:
        giver = "the recipe" if factors is None else "the call"
        raise UsageError(
            f"this needs {least} or more factors, and {giver} names {len(names)}; pass columns, "
            "as in factors=['split', 'camera']"
        )
    return names


def _weighted(
    selected: Selected, names: tuple[str, ...], sampler: Sampler | None
) -> tuple[pl.DataFrame, Integers, dict[str, Shares]]:
    """Rows of factors, each row's clip, and its probability under each weighting."""
    items, table = selected.by_block(names)
    weights = {"uniform": items.block_sizes / max(len(items), 1)}
    if sampler is not None:
        if not hasattr(sampler, "probabilities"):
            raise UsageError(f"sampler must come from sel.sampler(), not be {sampler!r:.80}")
        probabilities: Shares = sampler.probabilities()
        own = fingerprint(selected.engine, selected.items)
        if len(probabilities) != len(items) or getattr(sampler, "fingerprint", own) != own:
            raise UsageError(
                f"the sampler draws from {len(probabilities):,} items that are not the selection's "
                f"{len(items):,}; make the sampler from this selection"
            )
        if items.offsets is not None:
            blocks = np.repeat(np.arange(len(items.key)), items.block_sizes)
            probabilities = np.bincount(blocks, probabilities, len(items.key))
        weights["sampler"] = probabilities
    return table, items.key, weights


def _dependence(factor: Integers, target: Integers, share: Shares) -> tuple[float, ...]:
    """The values of `_MEASURES`; information is in bits."""
    pairs, pair = np.unique(factor << 32 | target, return_inverse=True)
    joint, of_factor, of_target = (np.bincount(at, share) for at in (pair, factor, target))
    best = np.zeros(len(of_factor))
    np.maximum.at(best, pairs >> 32, joint)
    information = _entropy(of_factor) + _entropy(of_target) - _entropy(joint)
    return max(information, 0.0), _entropy(of_target), float(best.sum()), float(of_target.max())


def _entropy(shares: Shares) -> float:
    shares = shares[shares > 0]
    return abs(float(shares @ np.log2(shares)))
