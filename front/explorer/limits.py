"""Running a user's SQL under watch: it stops when it is too slow, too large or no longer wanted."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import psutil
from starlette.requests import Request

from cliplake.errors import QueryError
from cliplake.messages import size_text
from cliplake.query.select.engine import Engine

MOST_SECONDS = 30
MOST_BYTES = 2_000_000_000
_LOOK_EVERY_S = 0.05
_Result = TypeVar("_Result")


async def watched(request: Request, engine: Engine, work: Callable[[], _Result]) -> _Result:
    """DuckDB's own memory limit leaves out a query's result, so this watches the process."""
    threads: list[int] = []  # holds the worker for as long as it runs this work

    def run() -> _Result:
        threads.append(threading.get_ident())
        try:
            return work()
        finally:
            threads.clear()

    def interrupt() -> None:
        for thread in threads:
            engine.database.interrupt(thread)

    process, began = psutil.Process(), time.monotonic()
    most_bytes = process.memory_info().rss + MOST_BYTES
    task, reason = asyncio.ensure_future(asyncio.to_thread(run)), ""
    try:
        while not (await asyncio.wait([task], timeout=_LOOK_EVERY_S))[0]:
            if time.monotonic() - began > MOST_SECONDS:
                reason = reason or f"ran for {MOST_SECONDS} s"
            elif process.memory_info().rss > most_bytes:
                reason = reason or f"took {size_text(MOST_BYTES)} of memory"
            elif await request.is_disconnected():
                reason = reason or "was cancelled"
            if reason:
                interrupt()
    finally:
        interrupt()  # in case the server is closing
    if reason and task.exception():
        raise QueryError(
            f"the query {reason}, and was stopped; narrow it, or run it in Python with "
            "lake.select(), which has no such limit"
        )
    return task.result()
