"""The catalog at Toy v2.1's size, with metadata only: 237,150 clips and 2.4 million assets.

python -m benchmarks.catalog [PART ...] [--scale N] [--fetches N] [--cache FOLDER] [--quick]

`ingest --scale 10` needs 10 GB in the cache, and 7 GB under TMPDIR while it runs.
"""

import argparse
import json
import logging
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import sha256
from pathlib import Path

import duckdb
import numpy as np

import cliplake
from benchmarks import printing
from benchmarks.timing import compare, duration, median_seconds, seconds, verdict
from cliplake.demo import write_toy, write_toy_metadata
from cliplake.demo.packing import npz_bytes, tar_bytes

CACHE = Path(tempfile.gettempdir(), "cliplake-bench")
CLIPS, FRAMES = 237_150, 96
COHORT = """select sample_id from clips
    where split = 'train' and geometry = 'rigid' and 'enriched' in cohorts"""
_CLI = str(Path(sys.executable).with_name("cliplake"))
Row = tuple[str, str, str, str]
Show = Callable[[float], str]
Figure = tuple[str, float, float | None, Show]  # what, its value, its limit, and how to print them


def big_source(scale: int = 1, cache: Path = CACHE) -> Path:
    """Toy v2.1's manifests and index, `scale` times over. About 1 GB a scale, and no archives."""

    if scale == 1:
        return _cached(cache / "source-1", write_toy_metadata)
    return _cached(cache / f"source-{scale}", partial(_repeat, big_source(1, cache), scale))


def big_lake(scale: int = 1, cache: Path = CACHE) -> Path:
    """The catalog-only lake of `big_source`, built once. Copy it before changing it."""
    return _cached(cache / f"lake-{scale}", lambda lake: _ingest(big_source(scale, cache), lake))


def filled_lake(scale: int = 1, cache: Path = CACHE, *, one_in: int = 1) -> Path:
    """The same clips with arrays: `rgb` is one pixel, and `speed` a uniform column of `frames`.

    At scale 1 every clip is fetched, and above that only those of `COHORT`. `one_in` thins the
    clips out.
    """

    def build(folder: Path) -> None:
        source, rng = folder / "source", np.random.default_rng(0)
        _repeat(big_source(1, cache) / "manifests", scale, source)
        if one_in > 1:
            for path in source.glob("*.jsonl"):
                path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[::one_in]))
        np.save(source / "rgb.npy", rng.integers(0, 256, (4096, FRAMES, 1, 1, 3), np.uint8))
        np.save(source / "speed.npy", rng.random((4096, FRAMES), np.float32))
        stream = {"index": "hash(sample_id) % 4096", "timed": True}
        recipe = {
            "fps": 24,
            "factors": ["split", "geometry", "regime", "camera"],
            "clips": {"files": ["*.jsonl"], "n_frames": str(FRAMES)},
            "streams": {name: stream | {"path": f"'{name}.npy'"} for name in ("rgb", "speed")},
        }
        lake = cliplake.ingest(source, folder / "lake", recipe=recipe, catalog_only=True)
        lake.select(None if scale == 1 else COHORT).fetch()
        shutil.rmtree(source)

    return _cached(cache / f"filled-{scale / one_in:g}", build) / "lake"


def ingest(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """The time may grow with the catalog, but the memory has one limit."""
    scale = options.scale
    time_s, peak_bytes = _ingest(big_source(scale, options.cache), scratch / "lake")
    what = f"catalog-only ingest of {CLIPS * scale:,} clips, with detection"
    yield _row(what, time_s, 5 if scale == 1 else None)
    yield _row("its peak memory", peak_bytes, 1.5e9, _megabytes)


def query(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    def figures(scale: int) -> Iterator[Figure]:
        path = filled_lake(scale, options.cache)
        time_s = median_seconds(lambda: cliplake.open(path).sql("select count(*) from clips"))
        yield "open, and count the clips", time_s, 0.1, duration
        time_s = median_seconds(lambda: cliplake.open(path).select(COHORT)["rgb"], repeats=3)
        yield "open, and a first cohort query to a LazyArray", time_s, None, duration
        lake = cliplake.open(path)
        time_s = median_seconds(lambda: lake.select(COHORT)["rgb"])
        yield (
            f"cohort query to a LazyArray ({len(lake.select(COHORT)):,} clips)",
            time_s,
            0.05,
            duration,
        )
        every = lake.select()
        time_s = median_seconds(lambda: len(every.windows(16)))
        yield f"windows(16) ({len(every.windows(16)):,})", time_s, 0.01, duration
        tracemalloc.start()
        len(every.windows(16))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield "its peak NumPy and Python memory", peak_bytes, 1e7, _megabytes
        time_s = seconds(lambda: every.export(scratch / f"selection-{scale}.jsonl"))
        yield f"export of {len(every):,} clips", time_s, 0.7, duration

    return _at_scale(figures, options.scale)


def fetches(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Each fetch converts the video of one clip. A stopped run goes on."""
    folder = _cached(
        options.cache / f"fetches-{options.fetches}", lambda to: _fetchable(to, options)
    )
    path = folder / "lake"
    if not path.exists():
        _ingest(folder / "source", path)
    lake = cliplake.open(path)
    todo = json.loads((folder / "ids.json").read_text())[lake.snapshot - 1 :]
    one = "select sample_id from clips where sample_id = ?"
    times = [seconds(lambda n=name: lake.select(one, [n]).fetch("rgb")) for name in todo]
    if times:
        yield _row("one small fetch, median", float(np.median(times)))
    lakes = [cliplake.open(path, snapshot=1), cliplake.open(path)]
    calls: dict[str, Callable[[int], object]] = {
        "open": lambda at: cliplake.open(path, snapshot=(1, None)[at]),
        "cohort query": lambda at: lakes[at].select(COHORT),
        "open and first cohort query": lambda at: cliplake.open(
            path, snapshot=(1, None)[at]
        ).select(COHORT),
    }
    for name, call in calls.items():
        found = compare({at: partial(call, at) for at in (0, 1)}, repeats=9)
        yield _ratio(
            f"{name} after {options.fetches:,} fetches, against before", *found.values(), 2
        )


def frames(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    path = filled_lake(1, options.cache)
    lake = cliplake.open(path)
    tables = [str(lake._engine.catalog.path(file)) for file in lake._engine.catalog.files("frames")]
    connection = duckdb.connect()
    columns = ", ".join(connection.read_parquet(tables).columns[:2])
    for condition in ("speed > 0.999", "speed > 0.9"):
        ours = f"select sample_id, frame from frames where {condition}"
        bare = f"select {columns} from read_parquet({tables}) where {condition}"
        found = compare(
            {
                "bare": lambda sql=bare: connection.sql(sql).to_arrow_table(),
                "ours": lambda sql=ours: lake.select(sql)["speed"],
            }
        )
        what = f"{len(lake.select(ours)):,} of {CLIPS * FRAMES:,} frames, against bare DuckDB"
        yield _ratio(what, *found.values(), 1.5)


def cli(options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    cliplake.ingest(write_toy(scratch / "source", size=16, frames=16), scratch / "lake")
    for arguments, limit_s in (
        (["--help"], 0.15),
        (["sql", str(scratch / "lake"), "select split, count(*) from clips group by all"], 0.7),
    ):
        run = partial(subprocess.run, [_CLI, *arguments], check=True, capture_output=True)
        yield _row(f"`cliplake {arguments[0]}`", median_seconds(run), limit_s)


def _fetchable(folder: Path, options: argparse.Namespace) -> None:
    """The big source, in which some clips' videos exist, each in an archive of its own."""
    one, source = big_source(1, options.cache), folder / "source"
    shutil.copytree(one, source, ignore=shutil.ignore_patterns("asset_index.jsonl"))
    (source / "archives").mkdir()
    ids: list[str] = []
    video = npz_bytes(rgb=np.zeros((FRAMES, 8, 8, 3), np.uint8))
    with (one / "asset_index.jsonl").open() as old, (source / "asset_index.jsonl").open("w") as new:
        videos = 0
        for line in old:
            videos += (is_video := '/rgb.npz"' in line and "references/" not in line)
            if is_video and videos % (CLIPS // options.fetches) == 0 and len(ids) < options.fetches:
                row = json.loads(line)
                packed = tar_bytes([(row["member"], video)])
                row["archive"] = f"archives/{len(ids)}.tar"
                row["sha256"], row["archive_sha256"] = (
                    sha256(b).hexdigest() for b in (video, packed)
                )
                (source / row["archive"]).write_bytes(packed)
                ids.append(row["path"].split("/")[-2])
                line = json.dumps(row) + "\n"
            new.write(line)
    (folder / "ids.json").write_text(json.dumps(ids))


def _repeat(source: Path, scale: int, folder: Path) -> None:
    """Copy JSONL files `scale` times over, with other ids each time."""
    for path in source.rglob("*.json*"):
        target = folder / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        content = path.read_bytes()
        with target.open("wb") as file:
            for copy in range(2, 2 + (scale if path.suffix == ".jsonl" else 1)):
                file.write(
                    content.replace(b"v20_", b"v%d0_" % copy).replace(b"v22_", b"v%d2_" % copy)
                )


def _cached(folder: Path, build: Callable[[Path], object]) -> Path:
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        build(draft)
        draft.rename(folder)
    return folder


def _ingest(source: Path, lake: Path) -> tuple[float, float]:
    """The time and peak memory of the command, in a process of its own."""
    # A child inherits its parent's peak, so the measurement goes through a small go-between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, _CLI, "ingest", source, lake, "--catalog-only"]
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, int(done.stdout) * unit_bytes


def _at_scale(figures: Callable[[int], Iterator[Figure]], scale: int) -> Iterator[Row]:
    """Ten times the catalog may cost twelve times what the catalog itself does."""
    if scale == 1:
        yield from (_row(*figure) for figure in figures(1))
        return
    base = list(figures(1))
    for (_, before, _, _), (what, value, _, show) in zip(base, figures(scale), strict=True):
        yield _ratio(what, before, value, round(1.2 * scale, 1), show)


def _row(what: str, value: float, limit: float | None = None, show: Show = duration) -> Row:
    if limit is None:
        return what, show(value), "", ""
    return what, show(value), show(limit), verdict(value <= limit)


def _ratio(what: str, base: float, value: float, limit: float, show: Show = duration) -> Row:
    measured = f"{value / base:.2f}× ({show(value)} against {show(base)})"
    return what, measured, f"{limit:g}×", verdict(value <= limit * base)


def _megabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e6:,.0f} MB"


def main() -> None:
    parts = {part.__name__: part for part in (ingest, query, fetches, frames, cli)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--scale", type=int, default=1, help="of ingest and query")
    parser.add_argument("--fetches", type=int, default=1000)
    parser.add_argument("--cache", type=Path, default=CACHE, help="where generated data is kept")
    parser.add_argument("--quick", action="store_true", help="only the parts ingest and cli")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part {min(unknown)!r}")
    logging.getLogger("cliplake").setLevel(logging.ERROR)
    printing.header("what", "measured", "target", "")
    for name in options.parts or (("ingest", "cli") if options.quick else parts):
        with tempfile.TemporaryDirectory() as scratch:
            for row in parts[name](options, Path(scratch)):
                printing.row(*row)


if __name__ == "__main__":
    main()
