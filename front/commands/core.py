"""The commands of the main job: inspect, ingest, info, sql, select and fetch."""

import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

import cliplake
from cliplake.commands.options import (
    SELECTION_HELP,
    executor_at,
    format_option,
    is_selection_file,
    partial_option,
    print_table,
    revision_option,
    scheduler_option,
    selected,
    snapshot_option,
)
from cliplake.messages import size_text

if TYPE_CHECKING:
    from cliplake.catalog.recipe import Access


@click.command()
@click.argument("source")
@revision_option
def inspect(source: str, revision: str | None) -> None:
    """Print the recipe that ingest would use, with each guess."""
    click.echo(cliplake.inspect(source, revision=revision).to_toml(), nl=False)


@click.command()
@click.argument("source")
@click.argument("lake")
@click.option("--name", help="A name for one more source, which goes before its ids.")
@click.option(
    "--sync", is_flag=True, help="Replace the clips that have changed, and drop lost ones."
)
@click.option("--decode", is_flag=True, help="Store video and JPEG frames as plain pixels.")
@click.option("--recipe", metavar="FILE", help="A TOML recipe, in place of detection.")
@click.option(
    "--catalog-only/--with-arrays",
    default=None,
    help="Leave the arrays for `fetch`. This is the default for a remote source.",
)
@revision_option
@scheduler_option
def ingest(
    source: str,
    lake: str,
    name: str | None,
    sync: bool,
    decode: bool,
    recipe: str | None,
    catalog_only: bool | None,
    revision: str | None,
    scheduler: str | None,
) -> None:
    """Make a lake from a source, or add what the source has gained."""
    with executor_at(scheduler) as executor:
        made = cliplake.ingest(
            source,
            lake,
            recipe,
            name=name,
            sync=sync,
            decode=decode,
            catalog_only=catalog_only,
            revision=revision,
            executor=executor,
        )
    click.echo(repr(made))


@click.command()
@click.argument("lake")
@snapshot_option
def info(lake: str, snapshot: int | str | None) -> None:
    """Describe a lake: tables, splits, factors and streams."""
    click.echo(repr(cliplake.open(lake, snapshot)))


@click.command()
@click.argument("lake")
@click.argument("query")
@format_option
@partial_option
@snapshot_option
def sql(lake: str, query: str, style: str, partial: bool, snapshot: int | str | None) -> None:
    """Run a query over the catalog and print its result."""
    database = cliplake.open(lake, snapshot)._engine.database
    with _ended_by_ctrl_c(), closing(database.batches(query, partial=partial)) as batches:
        print_table(batches, style)


@click.command()
@click.argument("lake")
@click.argument("query")
@click.option("-o", "--output", default="selection.jsonl", show_default=True)
@click.option("--keep-duplicates", is_flag=True, help="Allow an item to be named twice.")
@partial_option
@snapshot_option
def select(
    lake: str,
    query: str,
    output: str,
    keep_duplicates: bool,
    partial: bool,
    snapshot: int | str | None,
) -> None:
    """Write the items that a query names as selection.jsonl."""
    selection = cliplake.open(lake, snapshot).select(
        query, partial=partial, duplicates="keep" if keep_duplicates else "error"
    )
    groups = selection._selected.provenance.groups
    named = f"{groups} → " if groups else ""
    click.echo(f"{named}{len(selection):,} {selection.kind} in {selection.export(output)}")


@click.command(epilog=SELECTION_HELP)
@click.argument("lake")
@click.argument("selection")
@click.option("--mode", type=click.Choice(["student", "teacher", "oracle"]))
@click.option("--stream", "streams", multiple=True, help="A stream to fetch; may be repeated.")
@click.option("--references", is_flag=True, help="Also fetch the banks of reference futures.")
@click.option("--dry-run", is_flag=True, help="Only say how much would be transferred and stored.")
@scheduler_option
def fetch(
    lake: str,
    selection: str,
    mode: "Access | None",
    streams: tuple[str, ...],
    references: bool,
    dry_run: bool,
    scheduler: str | None,
) -> None:
    """Convert the selected clips' arrays into the lake: all, or those of a mode."""
    wanted = selected(cliplake.open(lake), selection)
    if dry_run:
        size = wanted.fetch_size(streams or None, mode=mode, references=references)
        click.echo(
            f"to transfer: {size.transfer_bytes:,} bytes ({size_text(size.transfer_bytes)})\n"
            f"to store: about {size.store_bytes:,} bytes ({size_text(size.store_bytes)})"
        )
        return
    with executor_at(scheduler) as executor:
        fetched = wanted.fetch(streams or None, mode=mode, references=references, executor=executor)
    if fetched.snapshot == wanted.snapshot:
        click.echo("nothing to fetch")
        return
    if is_selection_file(selection):  # its digests that were unknown can be checked now
        fetched.lake.load_selection(selection)
    click.echo(f"fetched {len(fetched):,} {fetched.kind} as snapshot {fetched.snapshot}")


@contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """DuckDB can miss Ctrl-C while it streams, and a query leaves nothing to put in order."""
    handler = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.SIG_DFL if callable(handler) else handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
