"""Every other public call, once, on a small lake and on one of 237,150 clips.

There are no targets: this is for seeing what is out of proportion. The calls run in order in one
process, so the first to need a module or a column pays for loading it.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import cliplake
from benchmarks.catalog import filled_lake
from benchmarks.timing import duration, markdown_table, seconds
from cliplake.demo import write_toy


def calls(path: Path, scratch: Path) -> dict[str, Callable[[], object]]:
    lake = cliplake.open(path)
    every = lake.select()
    few, file = every[:64], scratch / "selection.jsonl"
    hits = "select sample_id, frame from frames where frame % 48 < 4 and frame > 8"
    frames = lake.select(hits)
    scores = pl.DataFrame({"sample_id": every.table["sample_id"], "score": 0.5})
    return {
        "`select` of families": lambda: lake.select("select family_id from families"),
        "`select` with `ORDER BY`": lambda: lake.select("from clips order by geometry"),
        "`sql` over `assets`": lambda: lake.sql("select status, count(*) from assets group by 1"),
        "`table`": lambda: every.table,
        "`where`": lambda: every.where("camera = 'moving'"),
        "`where` on the starts of windows": lambda: every.windows(16).where("start = 0"),
        "`having` on windows": lambda: every.windows(16).having("rgb"),
        "`runs`": frames.runs,
        "`around`": lambda: frames.around(4, 3),
        "`sample`": lambda: every.sample(3),
        "`split`": lambda: every.split({"a": 0.5, "b": 0.5}),
        "`dataset` of windows": lambda: every.windows(8).dataset("oracle", streams=["rgb"]),
        "`mean_std` of `rgb`": lambda: every.mean_std("rgb"),
        "`overlap`": lambda: every[::2].overlap(every[1::2], read_arrays=False),
        "`export`": lambda: every.export(file),
        "`load_selection`": lambda: lake.load_selection(file),
        "`export` of 64 clips to NPZ": lambda: few.export(scratch / "npz", to="npz"),
        "`export` of 64 clips to a lake": lambda: few.export(scratch / "part", to="lake"),
        "`export` of 64 clips to DuckDB": lambda: few.export(scratch / "a.duckdb", to="duckdb"),
        "`fetch` with nothing to do": every.fetch,
        "`add_columns`": lambda: lake.add_columns(scores),
        "`add_stream` for 64 clips": lambda: few.add_stream("latent", np.ones((64, 8))),
        "`map` over 64 clips, to a `frames` column": lambda: few.map(
            lambda rgb: rgb.mean((2, 3, 4)), "brightness"
        ),
        "`verify`": lambda: cliplake.verify(path),
        "`gc`": lambda: cliplake.gc(path, keep=1),
    }


def main() -> None:
    times: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        cliplake.ingest(write_toy(small / "source"), small / "lake")
        # Files are written once, so links make a safe copy.
        shutil.copytree(filled_lake(), large / "lake", copy_function=os.link)
        for folder in (small, large):
            for name, call in calls(folder / "lake", folder).items():
                times.setdefault(name, []).append(duration(seconds(call)))
    rows = ([name, *measured] for name, measured in times.items())
    print(markdown_table(("call", "76 clips", "237,150 clips"), rows))


if __name__ == "__main__":
    main()
