"""Work on other threads stops waiting for a server once its caller has failed or is interrupted."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LOOK_INTERVAL_S = 0.1


class _Callers(threading.local):
    # One for the caller of this thread's work, one for that caller's, and so on.
    departures: tuple[threading.Event, ...] = ()


_callers = _Callers()


@contextmanager
def for_this_caller(work: Callable[Arguments, Result]) -> Iterator[Callable[Arguments, Result]]:
    """`work`, for any thread to run. Leave this block before waiting for those threads to end."""
    departure = threading.Event()
    departures = (*_callers.departures, departure)

    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        before, _callers.departures = _callers.departures, departures
        try:
            return work(*arguments, **options)
        finally:
            _callers.departures = before

    try:
        yield run
    finally:
        departure.set()


def pause_while_wanted(seconds: float) -> bool:
    """False, and early, if nobody waits for this thread's work any more."""
    end = time.monotonic() + seconds
    while not any(departure.is_set() for departure in _callers.departures):
        if (left_s := end - time.monotonic()) <= 0:
            return True
        time.sleep(min(left_s, _LOOK_INTERVAL_S))
    return False
