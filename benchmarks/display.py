"""How long `.show()` and reprs take, and how large a figure is."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

import cliplake
from benchmarks.catalog import CACHE, big_lake, filled_lake
from benchmarks.timing import duration, median_seconds, seconds, verdict
from cliplake.demo import render_clip
from cliplake.query.lake import Lake

Row = tuple[str, str, str, str]
_DESCRIBED: dict[str, Callable[[Lake], object]] = {
    "Lake": lambda lake: lake,
    "Selection": lambda lake: lake.select(),
    "Selection of 19 million windows": lambda lake: lake.select().windows(16),
}


def show(scratch: Path, looks: Sequence[str]) -> Iterator[Row]:
    for look in looks:
        source = scratch / look
        source.mkdir()
        for seed in range(16):
            clip = render_clip(seed, look=look, camera="moving" if seed % 2 else "static")
            np.savez(source / f"clip_{seed}.npz", rgb=clip.rgb)
        selection = cliplake.ingest(source, scratch / f"{look}.lake").select()

        def draw(selection=selection) -> str:
            return selection.show().html

        what = f"`.show()` of 16 {look} clips, 96×256×256"
        for when, time_s in (("first", seconds(draw)), ("later", median_seconds(draw, repeats=3))):
            yield f"{what}, {when}", duration(time_s), "1 s", verdict(time_s < 1)
        size = len(draw().encode())
        yield f"{what}, size", f"{size / 1e6:.2f} MB", "5 MB", verdict(size < 5e6)


def reprs(cache: Path) -> Iterator[Row]:
    """Each on a lake that was just opened, so with no column in memory."""
    for state, path in (("unfetched", big_lake(1, cache)), ("fetched", filled_lake(1, cache))):
        for name, make in _DESCRIBED.items():
            made = [make(cliplake.open(path)) for _ in range(5)]
            times = [seconds(lambda one=one: (repr(one), one._repr_html_())) for one in made]
            what = f"{name}, 237,150 {state} clips, text and HTML, slowest of 5"
            yield what, duration(max(times)), "200 ms", verdict(max(times) < 0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one look, and no large catalog")
    parser.add_argument("--cache", type=Path, default=CACHE, help="keeps the generated catalogs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = show(Path(folder), ["textured"] if options.quick else ["flat", "textured", "noisy"])
        print("| what | measured | target | |\n| --- | --- | --- | --- |")
        for row in rows if options.quick else chain(rows, reprs(options.cache)):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
