"""Metrics and signals, through the public calls. Their lakes are built once, and kept.

python -m benchmarks.evaluating [--quick] [--build] [PART ...]
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from skimage.metrics import structural_similarity

import cliplake
from benchmarks.catalog import CACHE, _cached
from benchmarks.printing import peak_memory_bytes
from benchmarks.timing import compare, duration, median_seconds, seconds, verdict
from cliplake.demo import render_clip

OBSERVED, AHEAD = 36, 60
STATES = ("draw", "time", "object", "value")
PICTURES = ("draw", "time", "y", "x", "channel")
VIDEOS = {
    "flat 256": ("flat", 256, 96),
    "textured 256": ("textured", 256, 24),
    "flat 64": ("flat", 64, 1000),
}
Row = tuple[str, str, str, str]


def state_banks(folder: Path) -> None:
    """As in Toy v2.1: 36 families under four strengths, each with a bank of 128 draws."""
    (source := folder / "source").mkdir(parents=True)
    random, rows = np.random.default_rng(0), []

    def walks(*shape: int) -> np.ndarray:
        return random.normal(size=shape).cumsum(axis=-3).astype(np.float32)

    for number in range(144):
        objects = 3 + number // 4 % 3
        np.save(source / f"{number}.npy", walks(OBSERVED + AHEAD, objects, 3))
        np.save(source / f"bank_{number}.npy", walks(128, AHEAD, objects, 3))
        rows.append({"sample_id": str(number), "family_id": str(number // 4)})
    pl.DataFrame(rows).write_ndjson(source / "clips.jsonl")
    banks = {
        "files": ["clips.jsonl"],
        "bank_id": "sample_id",
        "applies_to": "clip.sample_id = bank.sample_id",
        "streams": {"position": {"path": "'bank_' || sample_id || '.npy'"}},
    }
    recipe = {
        "observed_frames": OBSERVED,
        "clips": {"files": ["clips.jsonl"]},
        "streams": {"position": {"path": "sample_id || '.npy'"}},
        "futures": [banks],
    }
    clips = cliplake.ingest(source, folder / "lake", recipe).select()
    clips.add_stream("pred", walks(144, 32, AHEAD, 5, 3), first_frame=OBSERVED, axes=STATES)
    windows = clips.windows(16)
    windows.add_stream("short", walks(len(windows), 4, 8, 5, 3), first_frame=8, axes=STATES)


def shifted(look: str, size: int, count: int, seed: int) -> Iterator[np.ndarray]:
    """Clips that all differ, at the price of one render."""
    video = render_clip(seed, size=size, frames=OBSERVED + AHEAD, look=look, camera="moving").rgb
    return (np.roll(video, divmod(7 * number, size), axis=(1, 2)) for number in range(count))


def videos(look: str, size: int, count: int, folder: Path) -> None:
    with cliplake.writer(folder) as writer:
        for video in shifted(look, size, count, 1000):
            writer.add({"rgb": video})
    cliplake.open(folder).select().add_stream(
        "pred", shifted(look, size, count, 1001), first_frame=0
    )


def picture_banks(folder: Path) -> None:
    with cliplake.writer(folder) as writer:
        writer.add({"rgb": next(shifted("flat", 256, 1, 1000))})
    for seed, name in enumerate(("bank", "pred"), 1000):
        draws = np.stack([video[OBSERVED:] for video in shifted("flat", 256, 32, seed)])
        cliplake.open(folder).select().add_stream(
            name, [draws], first_frame=OBSERVED, axes=PICTURES
        )


def states(lake: Path, repeats: int) -> Iterator[Row]:
    clips = cliplake.open(lake / "lake").select()
    evaluate = partial(clips.evaluate, "pred", "futures/position")
    time_s = median_seconds(evaluate, repeats=repeats)
    yield (
        "144 banks, 128 draws against 32, three metrics",
        duration(time_s),
        "3 s",
        verdict(time_s <= 3),
    )
    yield (
        "the same, pooled by family",
        duration(seconds(partial(evaluate, pool="family_id"))),
        "",
        "",
    )
    time_s = seconds(partial(evaluate, baselines=True))
    yield "the same, with three baselines", duration(time_s), "", ""
    windows = clips.windows(16)
    evaluate = partial(windows.evaluate, "short", "position", ["ade", "min_ade"], baselines=True)
    time_s = median_seconds(evaluate, repeats=repeats)
    yield f"ADE and minADE of {len(windows):,} windows, with baselines", duration(time_s), "", ""
    time_s = median_seconds(partial(windows.scores, evaluate(), "horizon"), repeats=repeats)
    yield "their scores by horizon", duration(time_s), "", ""


def pictures(name: str, lake: Path, repeats: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        clips = cliplake.open(shutil.copytree(lake, Path(folder, "lake"))).select()
        step = max(1, (64 << 20) // clips["rgb"][0].nbytes)

        def read(*streams: str) -> None:
            for array in map(clips.__getitem__, streams):
                for first in range(0, len(array), step):
                    array[first : first + step].read()

        calls = {
            "both": partial(read, "rgb", "pred"),
            "MSE": partial(clips.evaluate, "pred", "rgb", "mse"),
            "one": partial(read, "rgb"),
            "signals": partial(clips.add_signals, overwrite=True),
        }
        times = compare(calls, repeats=repeats)
        for what, reading in (("MSE", "both"), ("signals", "one")):
            share = times[reading] / times[what]
            figure = f"{duration(times[what])}, {share:.2f} of reading's speed"
            yield f"{what}, {len(clips)} clips, {name}", figure, "0.5", verdict(share >= 0.5)

        few = clips[: 2 * step]
        pairs = list(zip(few["pred"][0, :24].read(), few["rgb"][0, :24].read(), strict=True))
        calls = {
            "ours": partial(few.evaluate, "pred", "rgb", "ssim"),
            "theirs": lambda: [structural_similarity(*pair, channel_axis=-1) for pair in pairs],
        }
        assert np.allclose(calls["ours"]()["ssim"][: len(pairs)], calls["theirs"]())
        times = compare(calls, repeats=repeats)
        frame_s = times["ours"] / (len(few) * (OBSERVED + AHEAD))
        gain = times["theirs"] / len(pairs) / frame_s
        figure = f"{duration(frame_s)} a frame, {gain:.0f}× scikit-image"
        yield f"SSIM, {name}", figure, "5×", verdict(gain >= 5)


def bank_of_pictures(lake: Path, repeats: int) -> Iterator[Row]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        time_s, peak_bytes = pool.submit(_time_and_peak, lake).result()
    figure = f"{duration(time_s)}, {peak_bytes / 1e9:.2f} GB"
    yield "an RGB bank, 32 draws against 32 at 256×256", figure, "2 GB", verdict(peak_bytes < 2e9)


def _time_and_peak(lake: Path) -> tuple[float, int]:
    time_s = seconds(partial(cliplake.open(lake).select().evaluate, "pred", "bank"))
    return time_s, peak_memory_bytes()


PARTS = {
    "states": (state_banks, states),
    **{
        name.replace(" ", "-"): (partial(videos, *video), partial(pictures, name))
        for name, video in VIDEOS.items()
    },
    "rgb-bank": (picture_banks, bank_of_pictures),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--quick", action="store_true", help="states and small pictures, once each")
    parser.add_argument("--build", action="store_true", help="only build the lakes")
    options = parser.parse_args()
    print("| What | Measured | Target | |\n|---|---|---|---|")
    for name in options.parts or (["states", "flat-64"] if options.quick else PARTS):
        build, measure = PARTS[name]
        lake = _cached(CACHE / f"evaluating-{name}", build)
        for row in () if options.build else measure(lake, 1 if options.quick else 3):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
