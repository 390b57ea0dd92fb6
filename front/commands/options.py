"""Options that several commands share."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    import polars as pl

    from cliplake import Lake, Selection

SELECTION_HELP = "SELECTION is a query, or a file that `cliplake select` wrote."


def _number_or_tag(text: str) -> int | str:
    return int(text) if text.isdigit() else text


SNAPSHOT = click.types.FuncParamType(_number_or_tag)
SNAPSHOT.name = "snapshot"
snapshot_option = click.option(
    "--snapshot", type=SNAPSHOT, help="An earlier snapshot's number or tag."
)
format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["table", "csv", "jsonl"]),
    default="table",
    help="How to print the rows.",
)
revision_option = click.option("--revision", help="The tag, branch or commit of a Hub source.")
partial_option = click.option(
    "--partial", is_flag=True, help="Query what is fetched, although some clips are not."
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run the work on this Dask scheduler."
)


def is_selection_file(selection: str) -> bool:
    # `Path.exists` raises on a query that is too long for a file's name.
    return selection.endswith(".jsonl") or os.path.exists(selection)  # noqa: PTH110


def selected(lake: "Lake", selection: str, *, partial: bool = False) -> "Selection":
    if is_selection_file(selection):
        return lake.load_selection(selection)
    return lake.select(selection, partial=partial)


@contextmanager
def executor_at(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    from cliplake.cluster import dask_executor

    with dask_executor(scheduler) as executor:
        yield executor


def print_table(batches: "Iterator[pl.DataFrame]", style: str) -> None:
    from cliplake.query.export.table_text import table_text, write_csv, write_json_lines

    if style == "table":
        click.echo(table_text(batches))
        return
    for number, rows in enumerate(batches):
        if style == "csv":
            write_csv(rows, sys.stdout.buffer, with_header=not number)
        else:
            write_json_lines(rows, sys.stdout.buffer)
