"""Running tasks on a Dask cluster."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

from cliplake.errors import ClusterError, import_extra

Result = TypeVar("Result")
log = logging.getLogger("cliplake")
CONNECT_TIMEOUT_S = 10.0


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """An executor on a Dask cluster, for a `with` statement. Leaving that cancels its tasks.

    Parameters
    ----------
    address : str
        The scheduler's, such as "tcp://node1:8786".

    Returns
    -------
    concurrent.futures.Executor
        What `ingest`, `fetch`, `map` and `verify` take as `executor`.

    Examples
    --------
    >>> from cliplake.cluster import dask_executor
    >>> with dask_executor("tcp://node1:8786") as executor:  # doctest: +SKIP
    ...     cliplake.verify(lake, executor=executor)
    """
    distributed = import_extra("distributed", extra="dask")
    if not address:  # Dask would start a cluster of its own
        raise ClusterError("the scheduler's address is empty; give one such as tcp://node:8786")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"no Dask scheduler answers at {address} ({error}); "
            "start one with `dask scheduler`, and give the address that it prints"
        ) from error
    with client:
        _require_same_version(client, address)
        yield _DaskExecutor(client, address)


class _DaskExecutor(Executor):
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def submit(
        self, function: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> Future[Result]:
        outcome: Future[Result] = Future()
        if self._client.status != "running":
            raise self._lost()
        # Tasks read and write files, so equal ones must not share a result. Inside a partial,
        # Dask does not search the arguments for tasks of its own.
        task = self._client.submit(partial(function, *args, **kwargs), pure=False)
        # Dask keeps a result, or the task that makes it, until it is released.
        outcome.add_done_callback(lambda _: task.release())
        self._client.loop.add_callback(self._deliver, task, outcome)
        return outcome

    async def _deliver(self, task: Any, outcome: Future[Any]) -> None:
        from distributed import KilledWorker

        with suppress(InvalidStateError):  # the caller has cancelled it
            try:
                outcome.set_result(await self._client.gather(task, asynchronous=True))
            except KilledWorker:
                message = (
                    f"{self._address}: one task was running on several workers when they died, "
                    "probably for lack of memory; give them more, and run the same command again"
                )
                outcome.set_exception(ClusterError(message))
            except BaseException as error:
                outcome.set_exception(error if task.status == "error" else self._lost())

    def _lost(self) -> ClusterError:
        return ClusterError(
            f"the Dask scheduler at {self._address} has gone, or has cancelled the work; "
            "run the same command again, and it resumes"
        )


def _require_same_version(client: Any, address: str) -> None:
    """The scheduler unpickles tasks too."""
    remedy = "start the scheduler and the workers from this Python environment"
    try:
        theirs = {address: client.run_on_scheduler(version, "cliplake")}
        theirs |= client.run(version, "cliplake", on_error="ignore")
    except PackageNotFoundError:
        raise ClusterError(f"{address} does not have cliplake; {remedy}") from None
    for process, found in theirs.items():
        if found != (ours := version("cliplake")):
            raise ClusterError(f"{process} has cliplake {found}, and this is {ours}; {remedy}")
    if len(theirs) == 1:
        log.warning("%s has no workers with cliplake yet; the work waits for them", address)
