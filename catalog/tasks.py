"""Running tasks in parallel, on threads or on any executor."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack
from typing import TypeVar

from cliplake.errors import ClusterError
from cliplake.storage.callers import for_this_caller
from cliplake.storage.threads import usable_cores

Work = TypeVar("Work")
Result = TypeVar("Result")

MOST_TASK_THREADS = 12  # each holds about 60 MB, and ingest stays under 1.5 GB
_MOST_TASKS_IN_FLIGHT = 256


def ahead(items: Iterator[Result]) -> Iterator[Result]:
    """The same items, none of them None. A thread makes the next while the caller uses one."""
    with ThreadPoolExecutor(1) as pool, for_this_caller(lambda: next(items, None)) as make:
        coming = pool.submit(make)
        while (item := coming.result()) is not None:
            coming = pool.submit(make)
            yield item


def run_tasks(
    function: Callable[[Work], Result],
    tasks: Iterable[Work],
    executor: Executor | None,
    on_exit: Callable[[], object] = lambda: None,
) -> Generator[tuple[Work, Result], None, None]:
    """Each task with its result, as they finish. The default executor has a thread a core."""
    running: dict[Future[Result], Work] = {}

    def finished() -> Iterator[tuple[Work, Result]]:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()

    with ExitStack() as stack:
        most_in_flight = _MOST_TASKS_IN_FLIGHT
        if executor is None:
            threads = min(usable_cores(), MOST_TASK_THREADS)
            executor = stack.enter_context(ThreadPoolExecutor(threads))
            most_in_flight = 2 * threads
        if isinstance(executor, ThreadPoolExecutor):  # any other may pickle the function
            function = stack.enter_context(for_this_caller(function))
        try:
            for task in tasks:
                running[executor.submit(function, task)] = task
                if len(running) >= most_in_flight:
                    yield from finished()
            while running:
                yield from finished()
        except BrokenExecutor as error:
            raise ClusterError(
                f"a worker has died ({error}); finished tasks are kept, so run the same command "
                "again on a new executor"
            ) from error
        finally:
            on_exit()
            for future in running:
                future.cancel()
