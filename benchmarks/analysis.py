"""Audits, matched sets and scores over 237,150 clips: `python -m benchmarks.analysis`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import cliplake
from benchmarks.catalog import big_lake, filled_lake
from benchmarks.timing import duration, markdown_table, median_seconds, verdict

RENDER = ["trajectory_id", "appearance", "renderer", "panel", "camera_ood"]
CELL = ["split", "geometry", "regime", "camera"]


def main() -> None:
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
    rows = []
    for what, call, limit_s in cases:
        time_s = median_seconds(call, repeats=3)
        target = ("", "") if limit_s is None else (duration(limit_s), verdict(time_s <= limit_s))
        rows.append((what, duration(time_s), *target))
    print(markdown_table((f"{len(table):,} clips", "measured", "target", ""), rows))


if __name__ == "__main__":
    main()
