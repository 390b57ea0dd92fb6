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
    with for_this_caller(request) as wanted:
        if len(items) > 1:
            with suppress(RuntimeError):  # Python is shutting down, or may start no more threads.
                results = _pool().map(wanted, items)
        return list(results)


def most_requests() -> int:
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    is_limited = open_files != resource.RLIM_INFINITY
    return min(open_files // 4, _MOST_REQUESTS) if is_limited else _MOST_REQUESTS


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(most_requests(), "cliplake-request")


# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_pool.cache_clear)
