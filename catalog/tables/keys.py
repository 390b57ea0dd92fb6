"""Sets of clips' keys, as arrays in rising order.

Keys are small numbers, so a table of flags does this many times faster than NumPy's set functions.
"""

import numpy as np

from cliplake.catalog.tables.schemas import Keys
from cliplake.catalog.tables.snapshot import KeyRanges


def distinct(*parts: Keys) -> Keys:
    """Each key of any of the parts, once and in order."""
    is_there = np.zeros(max((int(part.max(initial=0)) for part in parts), default=0) + 1, bool)
    for part in parts:
        is_there[part] = True
    return np.flatnonzero(is_there).astype(np.int32)


def among(keys: Keys, others: Keys) -> Keys:
    return keys[np.isin(keys, others, kind="table")]


def outside(keys: Keys, others: Keys) -> Keys:
    return keys[np.isin(keys, others, kind="table", invert=True)]


def keys_in(ranges: KeyRanges) -> Keys:
    return np.concatenate([np.empty(0, int), *(np.arange(*pair) for pair in ranges)])


def as_ranges(keys: Keys) -> KeyRanges:
    runs = np.split(keys, np.flatnonzero(np.diff(keys) > 1) + 1)
    return tuple((int(run[0]), int(run[-1]) + 1) for run in runs if len(run))
