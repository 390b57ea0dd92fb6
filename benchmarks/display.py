"""How long `.show()` and reprs take, and how large a figure is."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import cliplake
from benchmarks.catalog import big_lake, filled_lake
from benchmarks.timing import duration, markdown_table, median_seconds, seconds, verdict
from cliplake.demo import render_clip
from cliplake.query.lake import Lake

Row = tuple[str, str, str, str]
_DESCRIBED: dict[str, Callable[[Lake], object]] = {
    "Lake": lambda lake: lake,
    "Selection": lambda lake: lake.select(),
    "Selection of 19 million windows": lambda lake: lake.select().windows(16),
}


def show(scratch: Path, cache: Path) -> Iterator[Row]:
    for look in ("flat", "textured", "noisy"):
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


def reprs(scratch: Path, cache: Path) -> Iterator[Row]:
    """Each on a lake that was just opened, so with no column in memory."""
    for state, path in (("unfetched", big_lake(1, cache)), ("fetched", filled_lake(1, cache))):
        for name, make in _DESCRIBED.items():
            made = [make(cliplake.open(path)) for _ in range(5)]
            times = [seconds(lambda one=one: (repr(one), one._repr_html_())) for one in made]
            what = f"{name}, 237,150 {state} clips, text and HTML, slowest of 5"
            yield what, duration(max(times)), "200 ms", verdict(max(times) < 0.2)


def main() -> None:
    parts = {part.__name__: part for part in (show, reprs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--cache", type=Path, help="keep the generated catalogs here between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch, cache = Path(folder), options.cache or Path(folder, "cache")
        names = [options.only] if options.only else parts
        rows = [row for name in names for row in parts[name](scratch, cache)]
    print(markdown_table(("what", "measured", "target", ""), rows))


if __name__ == "__main__":
    main()
