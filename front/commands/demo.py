from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="[DIR]", default="cliplake-demo", type=click.Path(path_type=Path))
def demo(folder: Path) -> None:
    """Simulate a small dataset, ingest it, and select from it.

    Writes source/, lake/ and selection.jsonl in DIR (default: ./cliplake-demo).
    """
    from cliplake.demo.tour import tour

    for paragraph in tour(folder):
        click.echo(paragraph)
