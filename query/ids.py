"""From text ids to clip keys. Polars' own look-ups rebuild their table on every call."""

import numpy as np
import polars as pl


class IdTable:
    def __init__(self, sample_ids: pl.Series) -> None:
        self._ids = sample_ids
        hashes = sample_ids.hash()
        self._keys = hashes.arg_sort().cast(pl.Int32).to_numpy()
        self._hashes = hashes.to_numpy()[self._keys]
        # A hash's leading bits give the place at which to start looking for it.
        bits = len(hashes).bit_length() + 1
        self._shift = np.uint64(64 - bits)
        counts = np.bincount((self._hashes >> self._shift).astype(np.intp), minlength=1 << bits)
        self._starts = (counts.cumsum() - counts).clip(max=len(hashes) - 1).astype(np.int32)

    def keys_of(self, sample_ids: pl.Series) -> pl.Series:
        """The key of each id; null where the lake has no such clip."""
        ids = sample_ids.cast(pl.String)
        if ids.is_empty():
            return pl.Series(dtype=pl.Int32)
        # A result of frames repeats each id, and comparing neighbours is cheaper than a look-up.
        firsts = np.flatnonzero(np.append(True, ids[1:].ne_missing(ids[:-1]).to_numpy()))
        runs = ids if len(firsts) == len(ids) else ids.gather(firsts)
        wanted = runs.hash().to_numpy()
        at = self._starts[(wanted >> self._shift).astype(np.intp)]
        behind = np.flatnonzero(self._hashes[at] < wanted)
        while len(behind := behind[at[behind] < len(self._hashes) - 1]):
            at[behind] += 1
            behind = behind[self._hashes[at[behind]] < wanted[behind]]
        keys = pl.Series(self._keys[at])
        if not self._ids.gather(keys).eq_missing(runs).all():  # unknown, or two share a hash
            keys = runs.cast(pl.Enum(self._ids), strict=False).to_physical().cast(pl.Int32)
        lengths = np.diff(firsts, append=len(ids))
        if keys.has_nulls():
            return keys.gather(np.repeat(np.arange(len(keys)), lengths))
        return pl.Series(np.repeat(keys.to_numpy(), lengths))
