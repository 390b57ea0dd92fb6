"""Making sure that workers see the same lake and source as the process that commits."""

import os
import socket
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from cliplake.catalog.ingest.convert import PENDING_FOLDER
from cliplake.catalog.sources.files import Files
from cliplake.errors import ClusterError, LakeError
from cliplake.storage.stores.store import Store

Work = TypeVar("Work")
Result = TypeVar("Result")


@dataclass(frozen=True)
class WorkerCheck:
    """A file of the lake that a worker must see before it runs a task."""

    store: Store
    name: str
    source: Path | None = None
    # Dask's own executor would answer a repeated task with its earlier result.
    call: str = field(default_factory=lambda: uuid.uuid4().hex)

    def guard(self, function: Callable[[Work], Result]) -> Callable[[Work], Result]:
        return partial(self._run, function)

    def _run(self, function: Callable[[Work], Result], task: Work) -> Result:
        if not self.store.exists(self.name):
            raise _unseen("lake", self.store.location)
        # A folder that is not mounted is absent or empty.
        if self.source and not (self.source.is_file() or any(self.source.glob("*"))):
            raise _unseen("source", self.source)
        return function(task)


@contextmanager
def on_shared_files(
    function: Callable[[Work], Result],
    store: Store,
    executor: Executor | None,
    source: Files | None = None,
) -> Iterator[Callable[[Work], Result]]:
    """Guard tasks that write. Workers look for a new file, which no copy of the lake has."""
    if executor is None:
        yield function
        return
    name = f"{PENDING_FOLDER}/{uuid.uuid4().hex}.witness"
    store.create(name, b"")
    folder = Path(source.location) if source and not source.remote else None
    try:
        yield WorkerCheck(store, name, folder).guard(function)
    finally:
        with suppress(OSError, LakeError):  # `gc` takes it
            store.delete(name)


def _unseen(what: str, location: str | os.PathLike[str]) -> ClusterError:
    return ClusterError(
        f"the worker on {socket.gethostname()} does not see the {what} at {location}; put it on a "
        "file system that every node mounts at that path, or on S3 with the same AWS settings"
    )
