"""The `explore` command."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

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
    snapshot: int | str | None,
) -> None:
    """Choose a cohort by eye, in a browser."""
    from cliplake.explorer.server import Explorer

    explorer = Explorer(
        lambda: cliplake.open(lake, snapshot), edit=edit, host=host, port=port, proxy=proxy
    )
    with explorer, suppress(KeyboardInterrupt):
        click.echo(explorer.address)
        click.echo("Ctrl-C stops the explorer.", err=True)
        with nullcontext() if no_browser else _shown_in_browser(explorer.address):
            explorer.wait()


@contextmanager
def _shown_in_browser(address: str) -> Iterator[None]:
    """Every user of a machine can read a command line, so the token goes in a private file."""
    import webbrowser
    from html import escape
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="cliplake-") as folder:
        page = Path(folder, "explorer.html")
        page.write_text(
            f'<!doctype html><meta http-equiv="refresh" content="0; url={escape(address)}">',
            encoding="utf-8",
        )
        webbrowser.open(page.as_uri())
        yield
