"""The `export` command."""

from typing import Literal

import click

import cliplake
from cliplake.commands.options import SELECTION_HELP, partial_option, selected, snapshot_option


@click.command(epilog=SELECTION_HELP)
@click.argument("lake")
@click.argument("selection", required=False)
@click.option(
    "--to",
    "form",
    type=click.Choice(["npz", "lerobot", "lake", "duckdb"]),
    required=True,
    help="What to write.",
)
@click.option("-o", "--output", metavar="PATH", required=True, help="A path that is still free.")
@click.option("--stream", "streams", multiple=True, help="A stream to export; may be repeated.")
@partial_option
@snapshot_option
def export(
    lake: str,
    selection: str | None,
    form: Literal["npz", "lerobot", "lake", "duckdb"],
    output: str,
    streams: tuple[str, ...],
    partial: bool,
    snapshot: int | str | None,
) -> None:
    """Write a selection, or every clip, as NPZ files, LeRobot, a lake or a DuckDB file."""
    opened = cliplake.open(lake, snapshot)
    chosen = opened.select() if selection is None else selected(opened, selection, partial=partial)
    path = chosen.export(output, to=form, streams=streams or None)
    click.echo(f"{len(chosen):,} {chosen.kind} in {path}")
