"""The `audit` command."""

import sys

import click

import cliplake
from cliplake.commands.options import snapshot_option


@click.command()
@click.argument("lake")
@click.option(
    "--holdout",
    multiple=True,
    metavar="CONDITION",
    help="A SQL condition that no training clip may meet. Repeatable.",
)
@click.option(
    "--invariant",
    multiple=True,
    metavar="SQL",
    help="A SQL condition that must always hold, or a query for the clips at fault. Repeatable.",
)
@click.option("--metadata-only", is_flag=True, help="Skip the checks that read arrays.")
@click.option("--html", metavar="FILE", help="Also write a self-contained report, with plots.")
@snapshot_option
def audit(
    lake: str,
    holdout: tuple[str, ...],
    invariant: tuple[str, ...],
    metadata_only: bool,
    html: str | None,
    snapshot: int | None,
) -> None:
    """Check for leaks between splits and other faults of the experiment; exit 1 on a finding."""
    opened = cliplake.open(lake, snapshot=snapshot)
    result = opened.audit(holdout, invariant, read_arrays=not metadata_only)
    click.echo(repr(result))
    if html is not None:
        click.echo(f"wrote {result.save(html)}")
    sys.exit(0 if result.ok else 1)
