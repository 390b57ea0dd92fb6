"""The `verify` and `gc` commands."""

import sys

import click

import cliplake
from cliplake.commands.options import executor_at, scheduler_option
from cliplake.messages import first_few, size_text


@click.command()
@click.argument("lake")
@click.option("--repair", is_flag=True, help="Keep what is intact, and fetch the rest again.")
@scheduler_option
def verify(lake: str, repair: bool, scheduler: str | None) -> None:
    """Check every file of a lake; exit with 1 on damage."""
    try:
        with executor_at(scheduler) as executor:
            damage = cliplake.verify(lake, repair=repair, executor=executor)
    except cliplake.DamageError as error:
        click.echo(error)
        sys.exit(1)
    for _, problem, clips in damage.iter_rows():
        named = f": {first_few(clips, 20)}" if clips else ""
        click.echo(f"{problem}\n  affects {len(clips):,} clips{named}")
    if damage.is_empty():
        click.echo("no damage")
    elif repair:
        click.echo(f"repaired, as snapshot {cliplake.open(lake).snapshot}")
    else:
        click.echo(
            f"`cliplake verify {lake} --repair` keeps what is intact, and refetches the rest"
        )
        sys.exit(1)


@click.command()
@click.argument("lake")
@click.option(
    "--keep",
    type=int,
    metavar="N",
    help="First expire all but the latest N snapshots and the tagged ones, and rewrite the arrays "
    "that hold dropped data.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
def gc(lake: str, keep: int | None, dry_run: bool) -> None:
    """Remove what no kept snapshot needs, and merge small arrays. Waits for writers."""
    files = cliplake.gc(lake, keep=keep, dry_run=dry_run)
    size = size_text(int(files["size_bytes"].sum()))
    click.echo(f"{'would remove' if dry_run else 'removed'} {len(files):,} files ({size})")
