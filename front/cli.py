"""The `cliplake` command. Its modules import nothing heavy until a command runs."""

import io
import logging
import sys

import click

from cliplake import __version__
from cliplake.commands import changes, core, upkeep
from cliplake.commands.audit import audit
from cliplake.commands.demo import demo
from cliplake.commands.explore import explore
from cliplake.commands.export import export
from cliplake.commands.show import show
from cliplake.errors import CliplakeError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def cliplake() -> None:
    """Select video and physics clips in SQL, and read their frames lazily and bit-exactly."""


for command in (
    demo,
    core.inspect,
    core.ingest,
    core.info,
    core.sql,
    core.select,
    core.fetch,
    explore,
    show,
    export,
    audit,
    changes.update,
    changes.drop,
    changes.log,
    changes.diff,
    changes.restore,
    changes.tag,
    upkeep.verify,
    upkeep.gc,
):
    cliplake.add_command(command)


def main(arguments: list[str] | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # tables have characters that Latin-1 lacks
    try:
        cliplake(arguments, prog_name="cliplake")
    except (CliplakeError, OSError) as error:  # the output may lead to a full disk
        click.echo(f"error: {error}", err=True)
        # `audit` and `verify` exit with 1 on a finding, which a script can then tell from this.
        sys.exit(2)
