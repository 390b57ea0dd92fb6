"""Waiting for a server or a disk on many things at once."""

import os
import resource
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from cliplake.storage.callers import for_this_caller

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_REQUESTS = 256


def at_once(request: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The result for each item, in the time of the slowest.

    A request must be safe to repeat, and must not itself call this with several items.
    """
    results: Iterable[Result] = map(request, items)
    if len(items) < 2:
        return list(results)
    with for_this_caller(request) as wanted:
        with suppress(RuntimeError):  # Python is shutting down, or may start no more threads.
            results = _pool().map(wanted, items)
        return list(results)


def side_by_side(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    """The result for each item, on threads of its own, so `work` may itself call `at_once`."""
    if threads == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool, for_this_caller(work) as wanted:
        return list(pool.map(wanted, items))


def most_requests() -> int:
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    is_limited = open_files != resource.RLIM_INFINITY
    return min(open_files // 4, _MOST_REQUESTS) if is_limited else _MOST_REQUESTS


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(most_requests(), "cliplake-request")


# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_pool.cache_clear)
