"""Keeping some of the windows of each block, without ever listing all of them at once."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cliplake.query.select.items import Integers, Items, offsets_of

_ITEMS_A_TEST = 1 << 17


def thinned(
    items: Items,
    is_kept: NDArray[np.bool_],
    is_doubtful: NDArray[np.bool_],
    test: Callable[[Integers], NDArray[np.bool_]],
) -> Items:
    """The blocks that are kept, and of the doubtful blocks the items that pass a test.

    The test takes the numbers of some clips' doubtful blocks, each clip's in order, and answers for
    every item of those. Consecutive windows that pass stay one block.
    """
    if not is_doubtful.any():
        return items.take_blocks(is_kept)
    assert items.stride is not None, "a block of one item is either kept or not"
    all_sizes, whole = items.block_sizes, np.flatnonzero(is_kept & ~is_doubtful)
    runs = [np.stack([whole, np.zeros_like(whole), all_sizes[whole]])]
    for blocks in _whole_clips(items.key, all_sizes, np.flatnonzero(is_doubtful)):
        runs.append(_runs(blocks, all_sizes[blocks], test(blocks)))
    blocks, skipped, sizes = np.concatenate(runs, axis=1)
    order = blocks.argsort(kind="stable")
    taken = replace(items, offsets=None).take_blocks(blocks[order])
    start = taken.start + skipped[order] * taken.stride
    return replace(taken, start=start, offsets=offsets_of(sizes[order]))


def _whole_clips(keys: Integers, sizes: Integers, blocks: Integers) -> list[Integers]:
    """The blocks in parts of a bounded size, none of which divides a clip."""
    blocks = blocks[keys[blocks].argsort(kind="stable")]
    firsts = np.flatnonzero(np.diff(keys[blocks], prepend=-1))
    part = offsets_of(sizes[blocks])[firsts] // _ITEMS_A_TEST
    return np.split(blocks, firsts[np.flatnonzero(np.diff(part)) + 1])


def _runs(blocks: Integers, sizes: Integers, passes: NDArray[np.bool_]) -> Integers:
    """Three rows: each run's block, how many of its items come before the run, and its size."""
    offsets = offsets_of(sizes)
    is_edge = np.zeros(len(passes) + 1, bool)
    is_edge[1:-1] = passes[1:] != passes[:-1]
    is_edge[offsets] = True
    edges = np.flatnonzero(is_edge)
    is_run = passes[edges[:-1]]
    firsts = edges[:-1][is_run]
    at = offsets.searchsorted(firsts, "right") - 1
    return np.stack([blocks[at], firsts - offsets[at], np.diff(edges)[is_run]])
