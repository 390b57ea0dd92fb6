"""Drawing indices by known probabilities. Plain NumPy data."""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import UsageError
from cliplake.query.arguments import whole_number
from cliplake.query.memory import require_memory
from cliplake.query.select.items import Integers
from cliplake.query.training.identity import MarkedIndex

_DRAWS_AT_ONCE = 1 << 14
_GAMMA = np.uint64(0x9E3779B97F4A7C15)


class Sampler:
    """One rank's share of a sequence of draws, made with replacement.

    Draw k depends on the seed, the epoch and k alone. Ranks take the draws in turn.
    """

    def __init__(
        self,
        chances: NDArray[np.float64],
        offsets: Integers | None,
        fingerprint: str,
        *,
        draws: int,
        seed: int,
        rank: int,
        world_size: int,
    ) -> None:
        """`chances` is by block, and the windows `offsets[b]:offsets[b + 1]` share block b's."""
        self.world_size = whole_number("world_size", world_size, 1)
        self.draws, self.seed = whole_number("draws", draws, 1), whole_number("seed", seed)
        self.rank = whole_number("rank", rank)
        if rank >= world_size:
            raise UsageError(f"rank {rank} is outside a world of {world_size}; ranks count from 0")
        if draws < world_size:
            raise UsageError(f"{draws} draws leave some of {world_size} ranks none; draw more")
        self.fingerprint = fingerprint
        self._chances, self._offsets = chances, offsets
        edges = np.cumsum(chances)
        self._edges = edges / edges[-1]
        self._epoch = self._position = 0

    @property
    def epoch(self) -> int:
        return self._epoch

    def set_epoch(self, epoch: int, position: int | None = None) -> None:
        """Choose the epoch and, to resume, how many of its draws all ranks together have used.

        A position holds until that pass ends or the epoch changes.
        """
        epoch = whole_number("epoch", epoch)
        if position is None:
            position = self._position if epoch == self._epoch else 0
        if whole_number("position", position) > self.draws:
            raise UsageError(
                f"position {position:,} is past the {self.draws:,} draws of an epoch; "
                "count it from the start of the epoch"
            )
        self._epoch, self._position = epoch, int(position)

    def probabilities(self) -> NDArray[np.float64]:
        """The exact chance that one draw is each item, in the selection's order."""
        if self._offsets is None:
            return self._chances.copy()
        remedy = "take those of a smaller selection"
        require_memory(8 * int(self._offsets[-1]), "an array of probabilities", remedy)
        sizes = np.diff(self._offsets)
        return np.repeat(self._chances / sizes, sizes)

    def __len__(self) -> int:
        """The same on every rank: draws that do not go round are left out."""
        return (self.draws - self._position) // self.world_size

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._runs(self._epoch, self._position, len(self)))

    def __repr__(self) -> str:
        share = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        return f"<Sampler: {self.draws:,} draws, seed {self.seed}, epoch {self._epoch}{share}>"

    def _runs(self, epoch: int, position: int, count: int) -> Iterator[list[int]]:
        for first in range(0, count, _DRAWS_AT_ONCE):
            turns = np.arange(first, min(first + _DRAWS_AT_ONCE, count), dtype=np.uint64)
            numbers = turns * np.uint64(self.world_size) + np.uint64(position + self.rank)
            indices = self._draw(epoch, numbers).tolist()
            # One marked index is enough to stop a pass, and marking all would be slow.
            indices[0] = MarkedIndex(indices[0])
            indices[0].fingerprint = self.fingerprint
            yield indices
        if (self._epoch, self._position) == (epoch, position):
            self._position = 0

    def _draw(self, epoch: int, numbers: NDArray[np.uint64]) -> Integers:
        digest = blake2b(f"{self.seed}/{epoch}".encode(), digest_size=16).digest()
        block_key, window_key = np.frombuffer(digest, "<u8")
        blocks: Integers = self._edges.searchsorted(_uniform(block_key, numbers), "right")
        if self._offsets is None:
            return blocks
        first = self._offsets[blocks]
        within = _uniform(window_key, numbers) * (self._offsets[blocks + 1] - first)
        return np.asarray(first + within.astype(np.int64))


def _uniform(key: np.uint64, numbers: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Outputs of SplitMix64, in [0, 1). NumPy's generators may change between versions."""
    bits = key + numbers * _GAMMA
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(((bits ^ bits >> 31) >> 11) * 2.0**-53)
