"""Options that several commands share."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import click

snapshot_option = click.option("--snapshot", type=int, help="An earlier snapshot, by number.")
revision_option = click.option("--revision", help="The tag, branch or commit of a Hub source.")
partial_option = click.option(
    "--partial", is_flag=True, help="Query `frames` although some clips are not fetched."
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run the work on this Dask scheduler."
)


@contextmanager
def executor_at(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    from cliplake.cluster import dask_executor

    with dask_executor(scheduler) as executor:
        yield executor
