"""From text ids to clip keys. Polars' own look-ups rebuild their table on every call."""

from itertools import count

import numpy as np
import polars as pl
from numpy.typing import NDArray


class IdTable:
    """Ids are told apart by 64-bit hashes, in a third of the time that comparing text takes.

    No two of the lake's ids share a hash. Among a million clips, an unknown id passes for one of
    them once in 10**13 tries.
    """

    def __init__(self, sample_ids: pl.Series) -> None:
        for self._seed in count():
            hashes = _hashes(sample_ids, self._seed)
            self._keys = hashes.argsort().astype(np.int32)
            self._hashes = hashes[self._keys]
            if np.diff(self._hashes).all():
                break
        # A hash's leading bits give the place at which to start looking for it.
        bits = len(hashes).bit_length() + 1
        self._shift = np.uint64(64 - bits)
        counts = np.bincount((self._hashes >> self._shift).astype(np.intp), minlength=1 << bits)
        self._starts = (counts.cumsum() - counts).clip(max=len(hashes) - 1).astype(np.int32)

    def keys_of(self, sample_ids: pl.Series) -> NDArray[np.int32]:
        """The key of each id; -1 where the lake has no such clip."""
        if sample_ids.is_empty():
            return np.empty(0, np.int32)
        hashes = _hashes(sample_ids.cast(pl.String), self._seed)
        # A result of frames repeats each id, and comparing neighbours is cheaper than a look-up.
        firsts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        wanted = hashes[firsts]
        at = self._starts[(wanted >> self._shift).astype(np.intp)]
        behind = np.flatnonzero(self._hashes[at] < wanted)
        while len(behind := behind[at[behind] < len(self._hashes) - 1]):
            at[behind] += 1
            behind = behind[self._hashes[at[behind]] < wanted[behind]]
        keys = np.where(self._hashes[at] == wanted, self._keys[at], -1)
        return np.repeat(keys, np.diff(firsts, append=len(hashes)))


def _hashes(ids: pl.Series, seed: int) -> NDArray[np.uint64]:
    return ids.hash(seed).to_numpy()
