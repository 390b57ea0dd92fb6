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
@click.option("--skip", multiple=True, metavar="CHECK", help="Leave out this check. Repeatable.")
@click.option("--metadata-only", is_flag=True, help="Skip the checks that read arrays.")
@click.option("--html", metavar="FILE", help="Also write a self-contained report, with plots.")
@click.option(
    "--list",
    "lists_clips",
    is_flag=True,
    help="Print every clip at fault, as JSON lines, in place of the report.",
)
@snapshot_option
def audit(
    lake: str,
    holdout: tuple[str, ...],
    invariant: tuple[str, ...],
    skip: tuple[str, ...],
    metadata_only: bool,
    html: str | None,
    lists_clips: bool,
    snapshot: int | str | None,
) -> None:
    """Check for leaks between splits, and for other faults of the data.

    Exits with 1 on a finding, or if nothing could be checked.
    """
    opened = cliplake.open(lake, snapshot=snapshot)
    result = opened.audit(holdout, invariant, read_arrays=not metadata_only, skip=skip)
    click.echo(result.at_fault.write_ndjson() if lists_clips else f"{result!r}\n", nl=False)
    if html is not None:
        click.echo(f"wrote {result.save(html)}", err=lists_clips)
    sys.exit(0 if result.ok else 1)
