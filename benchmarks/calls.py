"""Every public call, once, on a small lake and on one of 237,150 clips.

    python -m benchmarks.calls [WORD ...] [--quick]

There are no targets: this is for seeing what is out of proportion. The calls run in order in one
process, so the first to need a module or a column pays for loading it. `inspect`, `ingest` and
`fetch_size` are in `benchmarks.commands`, and the calls that another benchmark times are left out.
"""

import argparse
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import cliplake
from benchmarks.analysis import RENDER
from benchmarks.catalog import filled_lake
from benchmarks.printing import header, row
from benchmarks.timing import duration, seconds
from cliplake.demo import write_toy


def add_pictures(clips: cliplake.Selection) -> cliplake.Selection:
    """The large lake's video is one pixel, which is nothing to draw."""
    pictures = np.random.default_rng(0).integers(0, 256, (len(clips), 96, 16, 16, 3), np.uint8)
    return clips.add_stream("picture", pictures)


def combine(one: cliplake.Selection, other: cliplake.Selection) -> list[int]:
    return [len(one | other), len(one & other), len(one - other)]


def calls(path: Path, scratch: Path) -> dict[str, Callable[[], object]]:
    lake = cliplake.open(path)
    every = lake.select()
    few, file = every[:64], scratch / "selection.jsonl"
    hits = "select sample_id, frame from frames where frame % 48 < 4 and frame > 8"
    frames, windows, rgb = lake.select(hits), every.windows(8), every["rgb"]
    scores = pl.DataFrame({"sample_id": every.table["sample_id"], "score": 0.5})
    dataset, sampler = windows.dataset("oracle", streams="rgb"), windows.sampler(6400, weights={})
    pairs = every.matched(RENDER, "camera")
    models = pl.concat(scores.with_columns(model=pl.lit(name)) for name in ("old", "new"))
    first = lake.snapshot
    return {
        "`open`": lambda: cliplake.open(path),
        "`repr` of a lake": lambda: repr(lake),
        "`select` of families": lambda: lake.select("select family_id from families"),
        "`select` with `ORDER BY`": lambda: lake.select("from clips order by geometry"),
        "`select` from a lent table": lambda: lake.select("from s", tables={"s": scores}),
        "`select` of a twelfth of the frames": lambda: lake.select(hits),
        "`sql` over `assets`": lambda: lake.sql("select status, count(*) from assets group by 1"),
        "`repr` of those frames": lambda: repr(frames),
        "`table`": lambda: every.table,
        "every other item": lambda: every[::2],
        "every other window": lambda: windows[::2],
        "`where`": lambda: every.where("camera = 'moving'"),
        "`where` on the starts of windows": lambda: windows.where("start = 0"),
        "`where` on the times of frames": lambda: frames.where("time > 1"),
        "`having` on windows": lambda: windows.having("rgb"),
        "`windows`, padded": lambda: every.windows(16, 2, 2, pad=(3, 3)),
        "the three set operators on clips": lambda: combine(every[::2], every[::3]),
        "the three set operators on frames": lambda: combine(frames[::2], frames[::3]),
        "a set operator, `-`, on windows": lambda: len(windows - every[::3].windows(8)),
        "`-` on windows of another stride": lambda: len(windows - every.windows(8, stride=40)),
        "`runs`": frames.runs,
        "`around`": lambda: frames.around(4, 3),
        "`sample`": lambda: every.sample(3),
        "`sample` of clips": lambda: every.sample(3, by="sample_id"),
        "`split`": lambda: every.split({"a": 0.5, "b": 0.5}),
        "`split`, exact": lambda: every.split({"a": 0.5, "b": 0.5}, exact=True),
        "`split` of frames": lambda: frames.split({"a": 0.5, "b": 0.5}),
        "`read` of every clip": rgb.read,
        "`read_padded` of every clip": rgb.read_padded,
        "`to_dask`": rgb.to_dask,
        "`to_xarray`": rgb.to_xarray,
        "`dataset` of windows": lambda: windows.dataset("oracle", streams="rgb"),
        "`dataset` of frames": lambda: frames.dataset("oracle", streams="rgb"),
        "pickling a dataset, both ways": lambda: pickle.loads(pickle.dumps(dataset)),
        "`sampler` of windows": lambda: windows.sampler(1, weights={}),
        "`sampler` of frames": lambda: frames.sampler(1, weights={}),
        "`probabilities`": sampler.probabilities,
        "100 `batches` of 64": lambda: list(dataset.batches(64, sampler)),
        "`mean_std` of `rgb`": lambda: every.mean_std("rgb"),
        "`matched`": lambda: every.matched(RENDER, "camera"),
        "its `table` and `incomplete`": lambda: (pairs.table, pairs.incomplete),
        "`coverage`": lambda: every.coverage(["split", "camera"]),
        "`shortcuts`": lambda: every.shortcuts(["split", "camera"]),
        "`scores`": lambda: every.scores(scores, "camera"),
        "`differences`": lambda: pairs.differences(scores),
        "`compare` of two models": lambda: every.compare(models, baseline="old"),
        "`worst`": lambda: every.worst(scores),
        "`plot` of scores, as SVG": lambda: cliplake.plot(every.scores(scores, "camera")).save(
            scratch / "scores.svg"
        ),
        "`overlap`": lambda: every[::2].overlap(every[1::2], read_arrays=False),
        "`audit`": lake.audit,
        "`export`": lambda: every.export(file),
        "`load_selection`": lambda: lake.load_selection(file),
        "`export` of 64 clips to NPZ": lambda: few.export(scratch / "npz", to="npz"),
        "`export` of 64 clips to a lake": lambda: few.export(scratch / "part", to="lake"),
        "`export` of 64 clips to DuckDB": lambda: few.export(scratch / "a.duckdb", to="duckdb"),
        "`fetch` with nothing to do": every.fetch,
        "`add_columns`": lambda: lake.add_columns(scores),
        "`add_stream` for 64 clips": lambda: add_pictures(few),
        "`show` of those": lambda: lake.select()[:64].show("picture").html,
        "`map` over 64 clips, to a `frames` column": lambda: few.map(
            lambda rgb: rgb.mean((2, 3, 4)), "brightness"
        ),
        "`add_signals` for those": lambda: lake.select()[:64].add_signals("picture", prefix="a_"),
        "`export` of those to LeRobot": lambda: lake.select()[:64].export(
            scratch / "lerobot", to="lerobot", streams="picture"
        ),
        "`save` of every clip": lambda: every.save("every"),
        "`save` of frames": lambda: frames.save("hits"),
        "`save` of a tenth of the windows": lambda: every[::10].windows(8).save("tenth"),
        "`select` of each saved one": lambda: [
            lake.select(f"from saved.{name}") for name in lake.saved
        ],
        "`save` of every window": lambda: windows.save("windows"),
        "`tag`, `tags` and `untag`": lambda: (lake.tag("a"), lake.tags, lake.untag("a")),
        "`sources` and `streams`": lambda: (lake.sources, lake.streams),
        "`update` of every clip": lambda: lake.select().update(split="val"),
        "`drop` of a column": lambda: lake.drop(columns="score"),
        "`drop` of a stream": lambda: lake.drop(streams="picture"),
        "`drop` of every other clip": lambda: lake.drop(lake.select()[::2]),
        "`diff` across all that": lambda: lake.diff(first),
        "`restore`": lambda: lake.restore(first),
        "`verify`": lambda: cliplake.verify(path),
        "`gc`": lambda: cliplake.gc(path, keep=1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows that have one of these")
    parser.add_argument("--quick", action="store_true", help="only the small lake")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        cliplake.ingest(write_toy(small / "source"), small / "lake")
        columns = {"76 clips": calls(small / "lake", small)}
        if not options.quick:
            # Files are written once, so links make a safe copy.
            shutil.copytree(filled_lake(), large / "lake", copy_function=os.link)
            columns["237,150 clips"] = calls(large / "lake", large)
        header("call", *columns)
        for name in columns["76 clips"]:
            if not options.words or any(word in name for word in options.words):
                row(name, *(duration(seconds(column[name])) for column in columns.values()))


if __name__ == "__main__":
    main()
