"""Exact quantiles in bounded memory, by reading a stream a few times.

Values become unsigned keys that sort as they do. Each pass counts the next few bits of the keys
that can still be a wanted one, and so learns those bits of each.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cliplake.errors import UsageError
from cliplake.query.select.items import Integers
from cliplake.query.select.selected import Selected
from cliplake.query.training.statistics import Axis, Floats, RealValues

_MOST_COUNTERS = 1 << 22
_MOST_BITS_A_PASS = 16


class _Digit(NamedTuple):
    """The bits that one pass has counted."""

    shift: int
    bits: int
    # By `group << bits | digit`: the group of the next pass, or -1 where no wanted key lies.
    next_group: Integers


def quantiles(selection: Selected, stream: str, q: ArrayLike, axis: Axis) -> Floats:
    shares = np.asarray(q)
    is_valid = shares.dtype.kind in "iuf" and shares.ndim < 2 and shares.size > 0
    if not (is_valid and ((shares >= 0) & (shares <= 1)).all()):
        raise UsageError(f"q must be a number from 0 to 1, or a list of them, not {q!r:.60}")
    values = RealValues(selection, stream, axis)
    dtype = values.dtype.newbyteorder("=")
    if dtype.itemsize > 8:
        dtype = np.dtype(np.float64)
    places = math.prod(values.shape)

    # A group is the keys of one place that share the bits known so far.
    groups, shift = places, 8 * dtype.itemsize
    digits: list[_Digit] = []
    while shift:
        bits = min(shift, _MOST_BITS_A_PASS, max((_MOST_COUNTERS // groups).bit_length() - 1, 1))
        shift -= bits
        counts = _count(values, dtype, digits, shift, bits, groups)
        if not digits:
            totals = counts.reshape(places, -1).sum(1)
            position = shares.reshape(-1, 1).astype(float) * np.maximum(totals - 1, 0)
            rank = np.array([np.floor(position), np.ceil(position)], np.int64)
            group = np.broadcast_to(np.arange(places), rank.shape)
            keys = np.zeros(rank.shape, f"u{dtype.itemsize}")
        before = np.cumsum(counts) - counts
        overall = before[group << bits] + rank
        cell = (before.searchsorted(overall, "right") - 1).clip(max=((group + 1) << bits) - 1)
        rank = overall - before[cell]
        keys |= (cell % 2**bits).astype(keys.dtype) << shift
        wanted, group = np.unique(cell, return_inverse=True)
        next_group = np.full(len(counts), -1, np.int32)
        next_group[wanted], groups = np.arange(len(wanted)), len(wanted)
        digits.append(_Digit(shift, bits, next_group))

    with np.errstate(invalid="ignore"):  # from infinite values, and from places that have none
        low, high = _values_of(keys, dtype).astype(np.float64)
        result = np.where(low == high, low, low + (high - low) * (position % 1))
    result[:, totals == 0] = np.nan
    shaped: Floats = result.reshape(shares.shape + values.shape)
    return shaped[()]


def _count(
    values: RealValues,
    dtype: np.dtype[Any],
    digits: list[_Digit],
    shift: int,
    bits: int,
    groups: int,
) -> Integers:
    """How many keys of each group have each value of these bits."""
    counts = np.zeros(groups << bits, np.int64)
    places = np.arange(math.prod(values.shape)).reshape(values.shape)
    for piece in values:
        keys = _keys_of(piece.values.astype(dtype, copy=False))
        group: Integers = np.broadcast_to(places[piece.places].reshape(-1, 1), keys.shape)
        if piece.is_real is not None:
            keys, group = keys[piece.is_real], group[piece.is_real]
        for digit in digits:
            group = digit.next_group[_cells(group, keys, digit.shift, digit.bits)]
            is_wanted = group >= 0
            keys, group = keys[is_wanted], group[is_wanted]
        np.add.at(counts, _cells(group, keys, shift, bits).reshape(-1), 1)
    return counts


def _cells(group: Integers, keys: NDArray[Any], shift: int, bits: int) -> Integers:
    cells: Integers = (keys >> shift & 2**bits - 1).astype(np.int64)
    cells += group.astype(np.int64, copy=False) << bits
    return cells


def _keys_of(values: NDArray[Any]) -> NDArray[Any]:
    """Signed numbers get their sign bit flipped, and negative floats all their bits."""
    keys, sign = values.view(f"u{values.itemsize}"), 1 << 8 * values.itemsize - 1
    if values.dtype.kind == "f":
        return np.where(keys < sign, keys ^ sign, ~keys)
    return keys ^ sign if values.dtype.kind == "i" else keys


def _values_of(keys: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    sign = 1 << 8 * dtype.itemsize - 1
    if dtype.kind == "f":
        return np.where(keys < sign, ~keys, keys ^ sign).view(dtype)
    return (keys ^ sign if dtype.kind == "i" else keys).view(dtype)
