"""Sampling and splitting whole groups, by a hash of each group's name."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cliplake.errors import UsageError
from cliplake.query.arguments import normalised, whole_number
from cliplake.query.select.items import Integers, Items
from cliplake.query.select.selected import Selected


def sample(selected: Selected, n: int, by: str, seed: int) -> Items:
    """The `n` groups of lowest hash, so a larger sample holds a smaller one."""
    items, group, hashes = _hashed_groups(selected, by, f"sample/{whole_number('seed', seed)}")
    if whole_number("n", n) > len(hashes):
        raise UsageError(
            f"cannot sample {n:,} groups: the selection has {len(hashes):,} values of {by!r}; "
            'ask for fewer, or sample clips with by="sample_id"'
        )
    return items.take_blocks(_ranks(hashes)[group] < n)


def split(
    selected: Selected, shares: Mapping[str, float], by: str, seed: int, exact: bool
) -> dict[str, Items]:
    """A group's part follows from its name alone or, if `exact`, from its rank among the others."""
    wanted = normalised("shares", shares)
    if not math.isclose(total := sum(shares.values()), 1, abs_tol=0.02):
        raise UsageError(f"shares must add up to 1, but {dict(shares)} adds up to {total:g}")
    items, group, hashes = _hashed_groups(selected, by, f"split/{whole_number('seed', seed)}")
    names = sorted(wanted, key=str)  # the order of a dict must not move any group
    sizes = np.array([wanted[name] for name in names])
    if exact:
        part = np.cumsum(_counts(sizes, len(hashes))).searchsorted(_ranks(hashes), "right")
    else:
        part = np.cumsum(sizes)[:-1].searchsorted((hashes >> 11) * 2.0**-53, "right")
    empty = [name for number, name in enumerate(names) if not (part == number).any()]
    if empty and len(hashes):
        remedy = "split by a finer column" if len(hashes) < len(names) else "pass exact=True"
        message = f"{empty[0]!r} gets none of the {len(hashes)} values of {by!r}; {remedy}"
        warnings.warn(message, stacklevel=3)
    numbers, part = {name: number for number, name in enumerate(names)}, part[group]
    return {name: items.take_blocks(part == numbers.get(name, -1)) for name in shares}


def nested_groups(columns: Sequence[pl.Series]) -> Iterator[Integers]:
    """For each column, the first row that agrees with each row on it and on the columns before.

    NULL counts as a value.
    """
    outer: list[pl.Series] = []
    for column in columns:
        table = pl.DataFrame([*outer, column.alias("value")])
        first = table.with_row_index().select(pl.col("index").first().over(table.columns))
        outer = [first.to_series().alias("outer")]
        yield outer[0].to_numpy().astype(np.int64)


def _hashed_groups(
    selected: Selected, by: str, salt: str
) -> tuple[Items, Integers, NDArray[np.uint64]]:
    """The items, each block's group, and each group's hash, on which users' splits depend."""
    if not isinstance(by, str):
        raise UsageError(f"`by` must be one column or SQL expression, not {by!r}")
    items, (column,) = selected.by_block([by])
    firsts, group = np.unique(next(nested_groups([column])), return_inverse=True)
    texts = map(json.JSONEncoder(default=str).encode, column.gather(firsts).to_list())
    digests = (blake2b(f"{salt}/{text}".encode(), digest_size=8).digest() for text in texts)
    return items, group, np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def _ranks(hashes: NDArray[np.uint64]) -> Integers:
    return hashes.argsort(kind="stable").argsort()


def _counts(shares: NDArray[np.float64], total: int) -> Integers:
    """Whole numbers nearest to the shares of `total`; at least 1 each, if there are enough."""
    counts = np.floor(shares * total).astype(np.int64).clip(int(total >= len(shares)))
    while excess := counts.sum() - total:
        surplus = counts - shares * total
        if excess < 0:
            counts[surplus.argmin()] += 1
        else:
            counts[np.where(counts > 1, surplus, -np.inf).argmax()] -= 1
    return counts
