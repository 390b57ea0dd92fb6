"""The `show` command."""

from pathlib import Path
from typing import Any

import click

import cliplake
from cliplake.commands.options import SELECTION_HELP, partial_option, selected, snapshot_option


@click.command(epilog=SELECTION_HELP)
@click.argument("lake")
@click.argument("selection")
@click.option(
    "-o",
    "--output",
    default="sheet.png",
    show_default=True,
    type=click.Path(path_type=Path),
    help="A contact sheet (.png), an animation (.gif) or a player (.html).",
)
@click.option(
    "--stream", "streams", multiple=True, default=["rgb"], help="A stream to draw; may be repeated."
)
@click.option("--curve", "curves", multiple=True, help="A column of `frames`; may be repeated.")
@click.option("--label", "labels", multiple=True, help="A column of `clips`; may be repeated.")
@click.option("--same", multiple=True, help="Show matched sets, which agree on this column.")
@click.option("--vary", multiple=True, help="The column in which a set's variants differ.")
@click.option("--limit", type=int, help="How many items or sets.  [default: up to 16]")
@click.option("--size", type=int, help="The longer side of a picture, in pixels.")
@click.option("--frames", type=int, help="Frames in a row of the sheet.  [default: 6]")
@click.option("--fps", type=float, help="The speed of an animation.  [default: the clip's]")
@click.option(
    "--colours",
    type=click.Choice(["image", "depth", "labels", "flow"]),
    help="How to colour values.  [default: by the stream's role]",
)
@partial_option
@snapshot_option
def show(
    lake: str,
    selection: str,
    output: Path,
    streams: tuple[str, ...],
    same: tuple[str, ...],
    vary: tuple[str, ...],
    partial: bool,
    snapshot: int | str | None,
    **options: Any,
) -> None:
    """Draw the first items of a selection."""
    from cliplake.query.display.figure import suffix_of

    suffix_of(output)
    if vary and not same:
        raise click.UsageError("--vary needs --same, as in --same trajectory_id --vary camera")
    chosen = selected(cliplake.open(lake, snapshot), selection, partial=partial)
    shown = chosen.matched(same, vary or None) if same else chosen
    figure = shown.show(streams, **{k: v for k, v in options.items() if v not in (None, ())})
    click.echo(f"{figure.save(output)}: {figure.scene.caption}")
