"""Which item each draw of an epoch is: a pure function of the seed, the epoch and the draw.

The random bits are SplitMix64's, since NumPy's generators may change between versions.
"""

from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from cliplake.query.select.items import Integers

Unsigned = NDArray[np.uint64]
_SHUFFLE_ROUNDS = 8
# A network of fewer bits than this favours some orders.
_LEAST_SHUFFLE_BITS = 6


@dataclass(frozen=True)
class Chances:
    """Draws with replacement. The windows `offsets[b]:offsets[b + 1]` share block b's chance."""

    by_block: NDArray[np.float64]
    offsets: Integers | None

    def __len__(self) -> int:
        return len(self.by_block) if self.offsets is None else int(self.offsets[-1])

    @property
    def block_sizes(self) -> Integers:
        return np.ones(len(self), np.int64) if self.offsets is None else np.diff(self.offsets)

    def items_at(self, draws: Unsigned, seed: int, epoch: int) -> Integers:
        block_key, window_key = _keys(seed, epoch, 2)
        blocks: Integers = self._edges.searchsorted(_uniform(block_key, draws), "right")
        if self.offsets is None:
            return blocks
        first = self.offsets[blocks]
        within = _uniform(window_key, draws) * (self.offsets[blocks + 1] - first)
        return np.asarray(first + within.astype(np.int64))

    @cached_property
    def _edges(self) -> NDArray[np.float64]:
        edges = np.cumsum(self.by_block)
        return np.asarray(edges / edges[-1])


@dataclass(frozen=True)
class EachOnce:
    """Every item once. The shuffled order is computed draw by draw, so it takes no memory."""

    length: int
    shuffle: bool

    def __len__(self) -> int:
        return self.length

    def items_at(self, draws: Unsigned, seed: int, epoch: int) -> Integers:
        if not self.shuffle:
            return draws.astype(np.int64)
        keys = _keys(seed, epoch, _SHUFFLE_ROUNDS)
        bits = max((self.length - 1).bit_length(), _LEAST_SHUFFLE_BITS)
        items = _permuted(draws, bits, keys)
        # Permuting a number again until it is in range still sends no two to one place.
        while len(outside := np.flatnonzero(items >= self.length)):
            items[outside] = _permuted(items[outside], bits, keys)
        return items.astype(np.int64)


Order = Chances | EachOnce


def _permuted(numbers: Unsigned, bits: int, keys: Unsigned) -> Unsigned:
    """A Feistel network: a permutation of the numbers below 2 ** bits."""
    high_bits, low_bits = bits - bits // 2, bits // 2
    high, low = numbers >> np.uint64(low_bits), numbers & np.uint64(2**low_bits - 1)
    for high_key, low_key in keys.reshape(-1, 2):
        high ^= _splitmix64(high_key, low) >> (64 - high_bits)
        low ^= _splitmix64(low_key, high) >> (64 - low_bits)
    return np.asarray(high << low_bits | low)


def _keys(seed: int, epoch: int, count: int) -> Unsigned:
    digest = blake2b(f"{seed}/{epoch}".encode(), digest_size=8 * count).digest()
    return np.frombuffer(digest, "<u8")


def _uniform(key: np.uint64, numbers: Unsigned) -> NDArray[np.float64]:
    return np.asarray((_splitmix64(key, numbers) >> 11) * 2.0**-53)


def _splitmix64(key: np.uint64, numbers: Unsigned) -> Unsigned:
    bits = key + numbers * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ bits >> 31)
