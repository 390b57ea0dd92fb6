"""The commands that change a lake and show its history."""

import json
from contextlib import suppress
from typing import Any

import click

import cliplake
from cliplake.commands.options import SELECTION_HELP, SNAPSHOT, format_option, print_table, selected


@click.command()
@click.argument("lake")
@format_option
def log(lake: str, style: str) -> None:
    """List a lake's snapshots, and what each commit did."""
    print_table(iter([cliplake.open(lake).log()]), style)


@click.command()
@click.argument("lake")
@click.argument("before", type=SNAPSHOT)
@click.argument("after", type=SNAPSHOT, required=False)
@format_option
def diff(lake: str, before: int | str, after: int | str | None, style: str) -> None:
    """List the clips that differ between two snapshots; AFTER is the latest by default."""
    print_table(iter([cliplake.open(lake).diff(before, after)]), style)


@click.command()
@click.argument("lake")
@click.argument("snapshot", type=SNAPSHOT)
def restore(lake: str, snapshot: int | str) -> None:
    """Make a new snapshot with the content of an earlier one."""
    click.echo(f"snapshot {cliplake.open(lake).restore(snapshot).snapshot} is as {snapshot} was")


@click.command()
@click.argument("lake")
@click.argument("name")
@click.option("--snapshot", type=SNAPSHOT, help="The snapshot to name.  [default: the latest]")
@click.option("--delete", is_flag=True, help="Remove the tag.")
def tag(lake: str, name: str, snapshot: int | str | None, delete: bool) -> None:
    """Name a snapshot, which `gc --keep` then spares."""
    opened = cliplake.open(lake, snapshot)
    if delete:
        opened.untag(name)
        click.echo(f"removed the tag {name}")
    else:
        click.echo(f"{name} names snapshot {opened.tag(name).tags[name]}")


@click.command(epilog=SELECTION_HELP)
@click.argument("lake")
@click.argument("selection", required=False)
@click.option("--stream", "streams", multiple=True, help="A stream to drop; may be repeated.")
@click.option("--column", "columns", multiple=True, help="A column to drop; may be repeated.")
@click.option("--saved", multiple=True, help="A saved selection to drop; may be repeated.")
def drop(
    lake: str, selection: str | None, streams: list[str], columns: list[str], saved: list[str]
) -> None:
    """Drop the selected clips, or else streams, columns or saved selections."""
    opened = cliplake.open(lake)
    clips = None if selection is None else selected(opened, selection)
    opened.drop(clips, streams=streams, columns=columns, saved=saved)
    what = ", ".join((*streams, *columns, *saved)) if clips is None else f"{len(clips):,} clips"
    click.echo(f"dropped {what}; the lake is at snapshot {opened.snapshot}")


@click.command(epilog=f"{SELECTION_HELP} A VALUE is read as JSON, unless its column holds text.")
@click.argument("lake")
@click.argument("selection")
@click.argument("settings", metavar="COLUMN=VALUE...", nargs=-1, required=True)
def update(lake: str, selection: str, settings: list[str]) -> None:
    """Set columns of the selected clips, as in split=val bad=true; `null` empties one."""
    opened = cliplake.open(lake)
    described = opened.sql("describe clips")
    texts = set(described.filter(column_type="VARCHAR")["column_name"].str.to_lowercase())
    values: dict[str, Any] = {}
    for setting in settings:
        name, sign, text = setting.partition("=")
        if not sign:
            raise click.UsageError(f"{setting!r} has no value; write it as COLUMN=VALUE")
        values[name] = text
        if name.lower() not in texts or text == "null":
            with suppress(ValueError):
                values[name] = json.loads(text)
    chosen = selected(opened, selection)
    # One value an item, or a list would be taken for that.
    updated = chosen.update(**{name: [value] * len(chosen) for name, value in values.items()})
    click.echo(f"updated {len(chosen):,} {chosen.kind} as snapshot {updated.snapshot}")
