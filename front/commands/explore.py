"""The `explore` command."""

import webbrowser
from contextlib import suppress

import click

import cliplake
from cliplake.commands.options import snapshot_option


@click.command()
@click.argument("lake")
@click.option("--port", type=int, default=0, help="The port to listen on.  [default: a free one]")
@click.option("--edit", is_flag=True, help="Allow changes to the lake, each as a snapshot.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--proxy", metavar="ADDRESS", help="Where a proxy shows the port; may hold {port}.")
@snapshot_option
def explore(
    lake: str,
    port: int,
    edit: bool,
    no_browser: bool,
    host: str,
    proxy: str | None,
    snapshot: int | None,
) -> None:
    """Choose a cohort by eye, in a browser."""
    from cliplake.explorer.server import Explorer

    explorer = Explorer(
        lambda: cliplake.open(lake, snapshot), edit=edit, host=host, port=port, proxy=proxy
    )
    with explorer, suppress(KeyboardInterrupt):
        click.echo(explorer.address)
        click.echo("Ctrl-C stops the explorer.", err=True)
        if not no_browser:
            webbrowser.open(explorer.address)
        explorer.wait()
