"""How many cores a call may use, and helper threads for work that releases the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache

from cliplake.storage.callers import for_this_caller

# Memory bandwidth runs out before more would help.
MOST_THREADS = 16
_thread = threading.local()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def share_cores(readers: int) -> None:
    """Keep this thread's reads to its share of the cores, as one of several that read at once."""
    _thread.readers = readers


@contextmanager
def one_core() -> Iterator[None]:
    """Inside the `with`, this thread's reads put no other to work."""
    readers = getattr(_thread, "readers", 1)
    share_cores(usable_cores())
    try:
        yield
    finally:
        share_cores(readers)


def threads_for(wanted: int) -> int:
    """How many threads, with itself, this one may put to work."""
    return min(wanted, usable_cores() // getattr(_thread, "readers", 1) or 1, MOST_THREADS)


def run_together(work: Callable[[], None], stop: Callable[[], None], threads: int) -> None:
    """Run `work` here and on up to `threads - 1` helpers; none is running when this ends.

    Any one call of `work` must be able to finish the job alone, and may fail only before it has
    taken a part of it. `stop` makes them all end soon.
    """
    # A helper works only while it holds its gate, so one that starts late finds it shut.
    gates = [threading.RLock() for _ in range(threads_for(threads) - 1)]
    try:
        with for_this_caller(work) as wanted:
            with suppress(RuntimeError):  # Python is shutting down, or may start no more threads.
                for gate in gates:
                    _pool().submit(_help, wanted, gate)
            work()
            _shut(gates)
    except BaseException:
        stop()
        _shut(gates)
        raise


def run_each(jobs: Iterable[Callable[[], object]], threads: int) -> None:
    """Run the jobs in about their order, as `run_together` does. The first error ends them."""
    waiting, errors = deque(jobs), []

    def work() -> None:
        while True:
            try:
                job = waiting.popleft()
            except IndexError:
                return
            try:
                job()
            except Exception as error:
                errors.append(error)
                waiting.clear()

    run_together(work, waiting.clear, threads)
    if errors:
        raise errors[0]


def _help(work: Callable[[], None], gate: "threading.RLock") -> None:
    if gate.acquire(blocking=False):
        try:
            work()
        finally:
            gate.release()


def _shut(gates: "list[threading.RLock]") -> None:
    for gate in gates:
        gate.acquire()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS - 1, "cliplake-work")


# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_pool.cache_clear)
