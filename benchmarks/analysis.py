"""Audits, matched sets and scores: `python -m benchmarks.analysis [--quick]`."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import cliplake
from benchmarks.catalog import big_lake, filled_lake
from benchmarks.printing import header, row
from benchmarks.timing import duration, median_seconds, verdict
from cliplake.demo import render_clip
from cliplake.demo.camera import room_camera
from cliplake.query.analysis.audit.cameras import reprojection_check
from cliplake.query.analysis.audit.leaks import leak_checks
from cliplake.query.analysis.audit.physics import futures_check, physics_check
from cliplake.query.analysis.audit.values import finite_check, video_checks
from cliplake.query.select.engine import Engine

RENDER = ["trajectory_id", "appearance", "renderer", "panel", "camera_ood"]
CELL = ["split", "geometry", "regime", "camera"]


def physical_lake(folder: Path, clip_count: int = 4000) -> Path:
    """Pairs of renders of 96×32×32, with states, tracks, cameras and a bank of 16 draws a pair."""
    source, random, frames = folder / "source", np.random.default_rng(0), 96
    source.mkdir(parents=True)
    video, clips = render_clip(0, size=32, frames=frames, look="flat").rgb, []
    cameras = [room_camera(0, sweep=sweep, frames=frames, size=32) for sweep in (0, 0.7)]
    for pair in range(clip_count // 2):
        position = random.uniform(-1, 1, (frames, 16, 3)).astype(np.float32)
        draws = np.tile(position[:, :4], (16, 1, 1, 1))
        draws[:, 36:] += random.random((16, 1, 4, 3), np.float32)
        np.savez(source / f"bank_{pair}.npz", position=draws)
        for view, camera in enumerate(cameras):
            # Only the first frame tells clips apart, so the history check reads all that it can.
            video[0, 0] = random.integers(0, 256, (32, 3))
            np.savez(
                source / f"{pair}_{view}.npz",
                rgb=video,
                position=position[:, :4],
                points_3d=position,
                points_2d=camera.project(position).astype(np.float32),
                intrinsics=camera.intrinsics,
                extrinsics=np.broadcast_to(camera.extrinsics, (frames, 3, 4)),
            )
            split = "test" if pair % 5 == 0 else "train"
            clips.append({"sample_id": f"{pair}_{view}", "trajectory_id": pair, "split": split})
    pl.DataFrame(clips).write_ndjson(source / "clips.jsonl")
    pl.DataFrame({"id": range(clip_count // 2)}).write_ndjson(source / "banks.jsonl")
    banks = {
        "files": ["banks.jsonl"],
        "bank_id": "id",
        "applies_to": "clip.trajectory_id = bank.id::text",
        "streams": {"position": {"path": "'bank_' || id || '.npz'", "key": "position"}},
    }
    recipe = {
        "observed_frames": 36,
        "clips": {"files": ["clips.jsonl"]},
        "streams": {"arrays": {"path": "sample_id || '.npz'", "key": "*"}},
        "futures": [banks],
    }
    return Path(cliplake.ingest(source, folder / "lake", recipe).location)


def array_checks(path: Path) -> None:
    """Each check of the audit that looks at streams, on a lake that was just opened."""
    audit = cliplake.open(path).audit()
    assert set(audit.checks["status"]) == {"passed"}, audit
    cases: dict[str, Callable[[Engine], object]] = {
        "leaks and duplicates, with identical histories": partial(leak_checks, read_arrays=True),
        "blank and frozen videos": partial(video_checks, read_arrays=True),
        "NaN and infinity": partial(finite_check, read_arrays=True),
        "matched physics": physics_check,
        "future banks": partial(futures_check, read_arrays=True),
        "reprojection": partial(reprojection_check, read_arrays=True),
    }
    header(f"{len(cliplake.open(path).select()):,} clips with streams", "measured")
    for what, check in cases.items():
        time_s = median_seconds(lambda check=check: check(cliplake.open(path)._engine), repeats=3)
        row(what, duration(time_s))


def catalog_calls() -> None:
    listed, filled = big_lake(), filled_lake()
    table = cliplake.open(listed).select().table.select("sample_id")
    scores = table.with_columns(error=np.random.default_rng(0).random(len(table)))

    def audit(path: Path) -> object:
        return cliplake.open(path).audit("n_objects > 5", "n_objects >= 3", read_arrays=False)

    def clips() -> cliplake.Selection:
        """Opened anew each time, so that nothing is cached."""
        return cliplake.open(listed).select()

    cases: list[tuple[str, Callable[[], object], float | None]] = [
        ("metadata audit, catalog only", lambda: audit(listed), 3),
        ("metadata audit, every clip fetched", lambda: audit(filled), 3),
        ("matched, static against moving", lambda: clips().matched(RENDER, "camera"), 0.5),
        ("matched, unlabelled", lambda: clips().matched("trajectory_id"), 0.5),
        ("scores by camera, 1,000 draws", lambda: clips().scores(scores, "camera"), 2),
        ("scores by four factors, 1,000 draws", lambda: clips().scores(scores, CELL), 2),
        ("coverage of four factors", lambda: clips().coverage(CELL), None),
        ("shortcuts between four factors", lambda: clips().shortcuts(CELL), None),
    ]
    header(f"{len(table):,} clips", "measured", "target", "")
    for what, call, limit_s in cases:
        time_s = median_seconds(call, repeats=3)
        target = ("", "") if limit_s is None else (duration(limit_s), verdict(time_s <= limit_s))
        row(what, duration(time_s), *target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the audit of 400 clips' arrays")
    is_quick = parser.parse_args().quick
    if not is_quick:
        catalog_calls()
    with tempfile.TemporaryDirectory() as folder:
        array_checks(physical_lake(Path(folder), 400 if is_quick else 4000))


if __name__ == "__main__":
    main()
